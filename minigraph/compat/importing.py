"""Standing in for the package `mxnet`, under every form of `import`."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from minigraph.base import MXNetError
from minigraph.compat import names
from minigraph.compat.paths import path_of, stand_in

MXNET_VERSION = "1.9.1"


class _Finder:
    """Lets `import package.a.b` give whatever module the attribute `package.a.b` is.

    It comes after Python's own finders, so that real files are found first. But inside a package
    that has a second name, as `mx.mod` has, they would load a file twice. So there it goes first.
    """

    def __init__(self, package: str, is_first: bool) -> None:
        self._package, self._is_first = package, is_first

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> Any:
        parent_name, _, part = name.rpartition(".")
        parent = sys.modules.get(parent_name)
        if parent is None or name.partition(".")[0] != self._package:
            return None
        if self._is_first and parent.__name__ == parent_name:
            return None
        found = getattr(parent, part, None)
        if found is None and (full := f"{path_of(parent)}.{part}") in names.ONLY_BY_IMPORT:
            found = stand_in(full)
        if not isinstance(found, ModuleType):  # a function may hide the module of its name
            found = sys.modules.get(f"{parent.__name__}.{part}")
        if found is None:
            return None
        return ModuleSpec(name, self, loader_state=found)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        sys.modules[module.__name__] = module.__spec__.loader_state

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Libraries ask importlib.metadata for MXNet's version."""
        if self._is_first and self._package == getattr(context, "name", None) == "mxnet":
            yield _distribution()


def _distribution() -> Any:
    from importlib.metadata import Distribution  # slow to import

    class StandIn(Distribution):
        def read_text(self, filename: str) -> str | None:
            return f"Name: mxnet\nVersion: {MXNET_VERSION}\n" if filename == "METADATA" else None

        def locate_file(self, path: Any) -> Any:
            raise FileNotFoundError(path)

    return StandIn()


@functools.cache
def answer_for(package: str) -> None:
    sys.meta_path.insert(0, _Finder(package, is_first=True))
    sys.meta_path.append(_Finder(package, is_first=False))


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
    vars(module).update(
        __getattr__=functools.partial(getattr, minigraph),
        __path__=[],
        __version__=MXNET_VERSION,
        __all__=minigraph.__all__,
        stands_in=minigraph,
    )
    sys.modules["mxnet"] = module
    answer_for("mxnet")
