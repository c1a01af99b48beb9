"""`mx.gluon`: networks as Python objects, which run eagerly or as one compiled graph."""

import importlib
import sys
from types import ModuleType

from minigraph.compat.paths import complete
from minigraph.gluon import block, nn, parameter, trainer
from minigraph.gluon.block import Block, HybridBlock, SymbolBlock
from minigraph.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)
from minigraph.gluon.trainer import Trainer

# These are imported when they are first used.
_LAZY = ("contrib", "data", "loss", "model_zoo", "rnn", "utils")

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "Parameter",
    "ParameterDict",
    "SymbolBlock",
    "Trainer",
    "block",
    "nn",
    "parameter",
    "tensor_types",
    "trainer",
]
__all__ += _LAZY


def __getattr__(name: str) -> ModuleType:
    if name in _LAZY:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


complete(sys.modules[__name__])
