"""`mx.contrib`: other names for `mx.nd.contrib` and `mx.sym.contrib`."""

from minigraph.ndarray import contrib as ndarray
from minigraph.symbol import contrib as symbol

__all__ = ["nd", "ndarray", "sym", "symbol"]
__path__: list[str] = []  # so that `import mxnet.contrib.symbol` looks inside it

nd, sym = ndarray, symbol
