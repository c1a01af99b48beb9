"""`mx.sym`: symbols, and every registered operator as a function that adds a node."""

from minigraph.frontend.arithmetic import binary_function, split_v2
from minigraph.frontend.functions import lookups, namespace
from minigraph.symbol import random
from minigraph.symbol.creation import (
    Group,
    Variable,
    arange,
    eye,
    full,
    histogram,
    linspace,
    load,
    ones,
    var,
    zeros,
)
from minigraph.symbol.symbol import API, Symbol, load_json

maximum = binary_function(Symbol, "maximum")
minimum = binary_function(Symbol, "minimum")
pow = power = binary_function(Symbol, "power")
hypot = binary_function(Symbol, "hypot")
op = namespace(API, "op")
contrib = namespace(API, "contrib", "_contrib_")
linalg = namespace(API, "linalg", "_linalg_")
sparse = namespace(API, "sparse")
image = namespace(API, "image", "_image_")
_internal = namespace(API, "_internal")

_OWN = (
    *("Group", "Symbol", "Variable", "var", "load", "load_json"),
    *("arange", "full", "ones", "zeros", "hypot", "random"),
    *("eye", "histogram", "linspace", "split_v2", "linalg"),
    *("maximum", "minimum", "pow", "power", "contrib", "image", "op", "sparse"),
)
__getattr__, __dir__ = lookups(API, __name__, own=_OWN)
