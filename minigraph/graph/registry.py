"""Operators by name."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from minigraph.base import MXNetError, NotOffered, suggest
from minigraph.graph.op import Op

OpClass = TypeVar("OpClass", bound=type[Op])

_operators: dict[str, type[Op]] = {}
# A live view, with aliases.
OPERATORS: Mapping[str, type[Op]] = _operators
# Patterns for the names of operators that exist elsewhere, and so are no slips of the keyboard.
NOT_OFFERED: list[str] = []


def register(name: str, *aliases: str) -> Callable[[OpClass], OpClass]:
    """Make an operator class available as `mx.sym.<name>` and `mx.nd.<name>`, and in files."""

    def add(operator: OpClass) -> OpClass:
        if not (isinstance(operator, type) and issubclass(operator, Op)):
            raise TypeError(f"{operator!r} is not a subclass of Op or Elementwise")
        for key in (name, *aliases):
            # The same class may come again, when a notebook cell is run twice.
            if key in _operators and _home(_operators[key]) != _home(operator):
                raise MXNetError(f"an operator {key!r} is already registered", "rename yours")
        if "__dataclass_fields__" not in vars(operator) and inspect.get_annotations(operator):
            dataclasses.dataclass(frozen=True, kw_only=True)(operator)
        operator.name = name
        _operators.update(dict.fromkeys((name, *aliases), operator))
        return operator

    return add


def register_row(base: type[Op], names: str, doc: str, **members: Any) -> None:
    """Register one row of a family's table: `base` with some members replaced.

    `names` is the name and the aliases, between spaces. A function becomes a static method.
    """
    body = {key: staticmethod(item) if callable(item) else item for key, item in members.items()}
    name, *aliases = names.split()
    caller = sys._getframe(1).f_globals["__name__"]  # as namedtuple finds its module
    operator = type(name, (base,), {"__doc__": doc, "__module__": caller, **body})
    register(name, *aliases)(operator)


def lookup(name: str) -> type[Op]:
    if name not in _operators:
        if any(fnmatchcase(name, pattern) for pattern in NOT_OFFERED):
            raise NotOffered(f"the operator {name!r}", "register one of your own by that name")
        raise MXNetError(f"there is no operator {name!r}", suggest(name, _operators))
    return _operators[name]


def _home(operator: type[Op]) -> tuple[str, str]:
    return operator.__module__, operator.__qualname__
