"""`mx.executor`: a symbol that is bound to arrays."""

from minigraph.symbol.executor import Executor

__all__ = ["Executor"]
