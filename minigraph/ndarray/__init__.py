"""`mx.nd`: arrays, and every registered operator as a function that runs at once."""

from minigraph.frontend.arithmetic import BINARY, binary_function, split_v2
from minigraph.frontend.functions import lookups, namespace
from minigraph.ndarray import contrib, random, sparse
from minigraph.ndarray.cached import CachedOp
from minigraph.ndarray.creation import (
    arange,
    array,
    concatenate,
    empty,
    eye,
    full,
    linspace,
    moveaxis,
    ones,
    zeros,
)
from minigraph.ndarray.functions import all_finite, histogram, multi_all_finite, onehot_encode
from minigraph.ndarray.ndarray import API, NDArray
from minigraph.ndarray.sharing import (
    from_dlpack,
    from_numpy,
    to_dlpack_for_read,
    to_dlpack_for_write,
)
from minigraph.ndarray.stored import load, load_frombuffer, save
from minigraph.runtime.backend import synchronize as waitall

globals().update({name: binary_function(NDArray, name) for name in BINARY})
true_divide = binary_function(NDArray, "divide")
op = namespace(API, "op")
linalg = namespace(API, "linalg", "_linalg_")
image = namespace(API, "image", "_image_")
_internal = namespace(API, "_internal")

_OWN = (
    *("NDArray", "arange", "array", "empty", "full", "ones", "zeros", "waitall"),
    *("from_dlpack", "from_numpy", "to_dlpack_for_read", "to_dlpack_for_write"),
    *("concatenate", "moveaxis", "load", "load_frombuffer", "save", "true_divide", *BINARY),
    *("CachedOp", "eye", "histogram", "linspace", "onehot_encode", "split_v2"),
    *("contrib", "image", "linalg", "op", "random", "sparse"),
)
__getattr__, __dir__ = lookups(API, __name__, own=_OWN)
