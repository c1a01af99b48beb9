"""Attributes for all the symbols that are made in a block."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Self

from minigraph.base import require_type

__all__ = ["AttrScope"]


class AttrScope:
    """`with AttrScope(lr_mult="0.1"):` gives those attributes to each new node. Scopes nest."""

    def __init__(self, **attrs: str) -> None:
        if not all(isinstance(value, str) for value in attrs.values()):
            raise ValueError(f"attributes must be strings, not {attrs}")
        self._attrs = attrs

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        if attr is not None:
            require_type(attr, Mapping, "attr", "a dict")
        return {**self._attrs, **(attr or {})}

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), AttrScope(**current().get(self._attrs))))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])


_entered: ContextVar[tuple[AttrScope, ...]] = ContextVar("attributes", default=(AttrScope(),))


def current() -> AttrScope:
    return _entered.get()[-1]
