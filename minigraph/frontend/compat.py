"""Standing in for the package `mxnet`, and saying so where a part of it is not offered."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigraph.base import MXNetError

MXNET_VERSION = "1.9.1"
NOT_OFFERED = (
    *("autograd", "contrib", "engine", "image", "img", "np", "npx", "numpy", "numpy_extension"),
    *("onnx", "profiler", "recordio", "rnn", "rtc"),
)


def not_offered(name: str) -> MXNetError:
    return MXNetError(
        f"minigraph does not offer mx.{name}: it has MXNet's symbols, arrays and Module",
        "export a Gluon model with MXNet, and load it with mx.gluon.SymbolBlock.imports"
        if name.startswith("gluon")
        else None,
    )


def absent_module(name: str) -> ModuleType:
    """It can be imported, as scripts often import more than they use, but not used."""

    def refuse(attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise not_offered(f"{name}.{attribute}")

    module = ModuleType(f"minigraph.{name}")
    vars(module).update(__getattr__=refuse, __path__=[], absent=name)
    return module


class _Finder:
    """Lets `import package.a.b` give whatever module `minigraph.a.b` is, as in `mx.mod`."""

    def __init__(self, package: str) -> None:
        self._prefix = f"{package}."

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        if not name.startswith(self._prefix):
            return None
        found: Any = sys.modules["minigraph"]
        for part in name.removeprefix(self._prefix).split("."):
            absent = vars(found).get("absent")
            found = absent_module(f"{absent}.{part}") if absent else getattr(found, part, None)
            if not isinstance(found, ModuleType):
                return None
        return ModuleSpec(name, self, loader_state=found)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = module.__spec__.loader_state


@functools.cache
def answer_for(package: str) -> None:
    # Real files come first for our own name. For MXNet's, none must be loaded a second time.
    sys.meta_path.insert(len(sys.meta_path) if package == "minigraph" else 0, _Finder(package))


def install_as_mxnet() -> None:
    """Make `import mxnet` and its submodules give this package, for the rest of the process."""
    minigraph = importlib.import_module("minigraph")
    present = sys.modules.get("mxnet")
    if present is not None:
        if vars(present).get("stands_in") is minigraph:
            return
        raise MXNetError("the real mxnet is already imported", "call install_as_mxnet first")
    module = ModuleType("mxnet", minigraph.__doc__)
    module.__spec__ = ModuleSpec("mxnet", None, is_package=True)
    forward = functools.partial(getattr, minigraph)
    vars(module).update(
        __getattr__=forward, __path__=[], __version__=MXNET_VERSION, stands_in=minigraph
    )
    sys.modules["mxnet"] = module
    answer_for("mxnet")
