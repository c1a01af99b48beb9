"""A small MXNet-style operator registry and graph engine. Use it as `import minigraph as mx`."""

import importlib
import pkgutil
import sys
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
from minigraph.compat.importing import answer_for, install_as_mxnet
from minigraph.compat.paths import complete, complete_core
from minigraph.context import Context, cpu, cpu_pinned, current_context, gpu
from minigraph.runtime.backend import LOADERS, Backend
from minigraph.runtime.context import GPU_AS_CPU
from minigraph.runtime.options import BindOptions

__version__ = "0.1.0"

nd = ndarray
rnd = random
sym = symbol

for _module in pkgutil.iter_modules(importlib.import_module("minigraph.ops").__path__):
    importlib.import_module(f"minigraph.ops.{_module.name}")  # which registers its operators

# These are imported when they are first used.
_LAZY = {
    **{name: name for name in ("extend", "gluon", "model", "profiler", "test_utils", "viz")},
    **{name: name for name in ("autograd", "image", "onnx", "recordio", "rnn")},
    **{name: f"compat.{name}" for name in ("contrib", "executor_manager", "log", "util")},
    "registry": "compat.registry",
    **{
        name: f"train.{name}"
        for name in ("callback", "initializer", "io", "kvstore", "lr_scheduler")
    },
    **{name: f"train.{name}" for name in ("metric", "module", "monitor", "optimizer")},
    **{"init": "train.initializer", "kv": "train.kvstore", "mod": "train.module"},
    **{"img": "image", "mon": "train.monitor", "visualization": "viz"},
}


def __getattr__(attribute_name: str) -> Any:
    if attribute_name in _LAZY:
        return complete(importlib.import_module(f"minigraph.{_LAZY[attribute_name]}"))
    raise AttributeError(f"module 'minigraph' has no attribute {attribute_name!r}")


def __dir__() -> list[str]:
    return __all__


def _load_native(ctx: Context) -> Backend:
    """Every eager call comes here, and looking a module up is quicker than importing it again."""
    name = "minigraph.native.backend"
    loaded = getattr(sys.modules.get(name), "load", None)
    backend: Backend = (loaded or importlib.import_module(name).load)()
    return backend


def _load_cuda(ctx: Context) -> Backend:
    from minigraph.cuda.backend import load

    try:
        return load(ctx.device_id)
    except MXNetError as error:
        if ctx.device_id >= context.num_gpus():
            error.args = (
                f"{str(error).rstrip('.')}. Or set {GPU_AS_CPU}=1, to use the CPU for it.",
            )
        raise


complete_core(base, ndarray, random, symbol)
complete(sys.modules[__name__])
answer_for("minigraph")
LOADERS.update(native=_load_native, cuda=_load_cuda)

__all__ = [
    "AttrScope",
    "BindOptions",
    "Context",
    "MXNetError",
    "attribute",
    "autograd",
    "base",
    "callback",
    "context",
    "contrib",
    "cpu",
    "cpu_pinned",
    "current_context",
    "executor",
    "executor_manager",
    "extend",
    "gluon",
    "gpu",
    "image",
    "img",
    "init",
    "initializer",
    "install_as_mxnet",
    "io",
    "kv",
    "kvstore",
    "log",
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
    "onnx",
    "operator",
    "optimizer",
    "profiler",
    "random",
    "recordio",
    "registry",
    "rnd",
    "rnn",
    "sym",
    "symbol",
    "test_utils",
    "util",
    "visualization",
    "viz",
]
