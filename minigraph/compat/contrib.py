"""`mx.contrib`: other names for `mx.nd.contrib`, `mx.sym.contrib` and `mx.onnx`; the old autograd."""

import importlib
from types import ModuleType

from minigraph.compat import old_autograd as autograd
from minigraph.compat.paths import complete
from minigraph.ndarray import contrib as ndarray
from minigraph.symbol import contrib as symbol

__all__ = ["autograd", "nd", "ndarray", "sym", "symbol"]
__path__: list[str] = []  # so that `import mxnet.contrib.symbol` looks inside it

nd, sym = ndarray, symbol


def __getattr__(name: str) -> ModuleType:
    if name == "onnx":  # which is imported when it is first used
        return complete(importlib.import_module("minigraph.onnx"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
