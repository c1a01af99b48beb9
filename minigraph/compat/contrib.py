"""`mx.contrib`: other names for `mx.nd.contrib`, `mx.sym.contrib` and `mx.onnx`; the old autograd."""

from minigraph.compat import old_autograd as autograd
from minigraph.ndarray import contrib as ndarray
from minigraph.symbol import contrib as symbol

__all__ = ["autograd", "nd", "ndarray", "sym", "symbol"]
__path__: list[str] = []  # so that `import mxnet.contrib.symbol` looks inside it

nd, sym = ndarray, symbol
