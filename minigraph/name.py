"""Automatic names for nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Self

__all__ = ["NameManager", "Prefix"]


class NameManager:
    """Numbers unnamed nodes by their operator. `with NameManager():` starts again from 0."""

    def __init__(self) -> None:
        self._counters: dict[str, Iterator[int]] = {}

    def get(self, name: str | None, hint: str) -> str:
        # Each of these steps is atomic, so two threads never get one number.
        return name or f"{hint}{next(self._counters.setdefault(hint, itertools.count()))}"

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])


class Prefix(NameManager):
    """Puts `prefix` in front of every node's name."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + super().get(name, hint)


_entered: ContextVar[tuple[NameManager, ...]] = ContextVar("names", default=(NameManager(),))


def current() -> NameManager:
    return _entered.get()[-1]
