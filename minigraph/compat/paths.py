"""Giving minigraph's modules and classes the further names that MXNet's have."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from minigraph.base import NotOffered, cached
from minigraph.compat import names
from minigraph.compat.absent import Absent
from minigraph.frontend.arithmetic import Arithmetic
from minigraph.graph import registry

# Importing one of these adds members to the classes of the module that it is listed for.
_EXTENSIONS = {"module": "compat.module", "optimizer": "compat.optimizer"}


def path_of(module: ModuleType) -> str:
    """Its path under mx."""
    return re.sub(r"^minigraph(\.train|\.compat)?\.?", "", module.__name__)


@cached
def complete(module: ModuleType) -> ModuleType:
    """Make a module answer for the names that it lacks and MXNet's has."""
    path, own = path_of(module), vars(module).get("__getattr__")

    def find(name: str) -> Any:
        try:
            if own is None:
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return own(name)
        except AttributeError:
            if (found := _further(module, path, name)) is None:
                raise
            return found

    vars(module)["__getattr__"] = find
    if any(key.startswith(f"{path}.") for key in names.MOVED):
        vars(module).setdefault("__path__", [])  # only a package has modules to import
    if path in _EXTENSIONS:
        importlib.import_module(f"minigraph.{_EXTENSIONS[path]}")
    return module


def _further(module: ModuleType, path: str, name: str) -> Any:
    full = f"{path}.{name}".lstrip(".")
    if full in names.MOVED:
        return stand_in(full)
    if name.startswith("__"):
        return None
    if path in names.LIKE_THEIR_PACKAGE:
        return getattr(importlib.import_module(module.__package__ or ""), name, None)
    if not _is_listed(name, names.NOT_OFFERED.get(path, "")) and not _is_operator(path, name):
        return None
    if PathFinder.find_spec(name, vars(module).get("__path__", [])):
        return importlib.import_module(f"{module.__name__}.{name}")
    return stand_in(full)


@cached
def stand_in(path: str) -> Any:
    """What lies elsewhere under minigraph, or else a placeholder."""
    if path not in names.MOVED:
        return Absent(path, _member)
    found = pkgutil.resolve_name(f"minigraph.{names.MOVED[path]}")
    return complete(found) if isinstance(found, ModuleType) else found


def _member(path: str) -> Any:
    """A placeholder has any name at all, unless its names are listed. Scripts tell MXNet's versions
    apart by probing for such as gluon.metric."""
    parent, _, name = path.rpartition(".")
    if path not in names.MOVED and not _is_listed(name, names.NOT_OFFERED.get(parent, "*")):
        raise AttributeError(f"mx.{parent} has no {name!r}")
    return stand_in(path)


def _is_listed(name: str, patterns: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def _is_operator(path: str, name: str) -> bool:
    inside = re.fullmatch(r"(?:ndarray|symbol)(.*)", path)
    prefix = names.OPERATOR_PREFIXES.get(inside[1]) if inside else None
    return prefix is not None and _is_listed(prefix + name, names.OPERATORS_NOT_OFFERED)


def complete_core(*modules: ModuleType) -> None:
    """Complete these modules and those inside them, and the errors for operators and methods."""
    for module in modules:
        for each in module, *vars(module).values():
            if isinstance(each, ModuleType) and each.__name__.startswith(module.__name__):
                complete(each)
    registry.NOT_OFFERED.extend(names.OPERATORS_NOT_OFFERED.split())
    operator_method = Arithmetic.__getattr__

    def find(self: Arithmetic, name: str) -> Any:
        try:
            return operator_method(self, name)
        except AttributeError:
            lacking = names.MEMBERS_NOT_OFFERED + names.OPERATORS_NOT_OFFERED
            if name[:1].islower() and _is_listed(name, lacking):
                raise AttributeError(str(NotOffered(f"{type(self).__name__}.{name}"))) from None
            raise

    Arithmetic.__getattr__ = find  # type: ignore[method-assign]


def adds_to(target: type) -> Callable[[type], None]:
    """Move the members of the decorated class, which must all be new, into `target`."""

    def add(members: type) -> None:
        for name, member in vars(members).items():
            if not name.startswith("__"):
                assert not hasattr(target, name), name
                setattr(target, name, member)

    return add
