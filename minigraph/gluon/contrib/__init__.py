"""`mx.gluon.contrib`: further layers, cells and data sets. Each part is imported on first use."""

import importlib
from types import ModuleType

__all__ = ["cnn", "data", "nn", "rnn"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
