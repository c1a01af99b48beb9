"""`mx.contrib`: the old autograd, and other names for `nd.contrib`, `sym.contrib` and `onnx`."""

from minigraph.compat import old_autograd as autograd
from minigraph.ndarray import contrib as ndarray
from minigraph.symbol import contrib as symbol

__all__ = ["autograd", "nd", "ndarray", "sym", "symbol"]
__path__: list[str] = []  # so that `import mxnet.contrib.symbol` looks inside it

nd, sym = ndarray, symbol
