"""The handle by which a hook is removed from a block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self


class HookHandle:
    """`detach` removes the hook, and so does the end of `with handle:`."""

    def __init__(self) -> None:
        self._hooks: dict[Any, Callable[..., Any]] = {}

    def attach(self, hooks_dict: dict[Any, Callable[..., Any]], hook: Callable[..., Any]) -> None:
        self.detach()
        self._hooks, hooks_dict[self] = hooks_dict, hook

    def detach(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()
