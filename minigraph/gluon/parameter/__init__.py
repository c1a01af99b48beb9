"""A block's weights, and collections of them."""

from minigraph.gluon.parameter.base import Constant, DeferredInitializationError, Parameter
from minigraph.gluon.parameter.base import Contexts as Contexts
from minigraph.gluon.parameter.collection import ParameterDict
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = Symbol, NDArray
