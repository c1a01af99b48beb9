"""A small MXNet-style operator registry and graph engine. Use it as `import minigraph as mx`."""

import importlib
import pkgutil
from typing import Any

from minigraph import (
    attribute,
    base,
    context,
    executor,
    name,
    ndarray,
    operator,
    random,
    symbol,
)
from minigraph.attribute import AttrScope
from minigraph.base import MXNetError
from minigraph.context import Context, cpu, cpu_pinned, current_context, gpu
from minigraph.frontend.compat import NOT_OFFERED, absent_module, answer_for, install_as_mxnet
from minigraph.runtime.backend import LOADERS, Backend
from minigraph.runtime.options import BindOptions

__version__ = "0.1.0"

nd = ndarray
sym = symbol

for _module in pkgutil.iter_modules(importlib.import_module("minigraph.ops").__path__):
    importlib.import_module(f"minigraph.ops.{_module.name}")  # which registers its operators

# These are imported when they are first used.
_LAZY = {
    **{name: name for name in ("extend", "gluon", "model", "test_utils", "viz")},
    **{
        name: f"train.{name}"
        for name in ("callback", "initializer", "io", "kvstore", "lr_scheduler")
    },
    **{name: f"train.{name}" for name in ("metric", "module", "monitor", "optimizer")},
    **{"init": "train.initializer", "kv": "train.kvstore", "mod": "train.module"},
    **{"mon": "train.monitor", "visualization": "viz"},
}


def __getattr__(attribute_name: str) -> Any:
    if attribute_name in _LAZY:
        return importlib.import_module(f"minigraph.{_LAZY[attribute_name]}")
    if attribute_name in NOT_OFFERED:
        return absent_module(attribute_name)
    raise AttributeError(f"module 'minigraph' has no attribute {attribute_name!r}")


def __dir__() -> list[str]:
    return __all__


def _load_native(ctx: Context) -> Backend:
    from minigraph.native.backend import load

    return load()


def _load_cuda(ctx: Context) -> Backend:
    from minigraph.cuda.backend import load

    return load(ctx.device_id)


answer_for("minigraph")
LOADERS.update(native=_load_native, cuda=_load_cuda)

__all__ = [
    "AttrScope",
    "BindOptions",
    "Context",
    "MXNetError",
    "attribute",
    "base",
    "callback",
    "context",
    "cpu",
    "cpu_pinned",
    "current_context",
    "executor",
    "extend",
    "gluon",
    "gpu",
    "init",
    "initializer",
    "install_as_mxnet",
    "io",
    "kv",
    "kvstore",
    "lr_scheduler",
    "metric",
    "mod",
    "model",
    "module",
    "mon",
    "monitor",
    "name",
    "nd",
    "ndarray",
    "operator",
    "optimizer",
    "random",
    "sym",
    "symbol",
    "test_utils",
    "visualization",
    "viz",
]
