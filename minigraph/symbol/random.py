"""`mx.sym.random`: symbols that draw anew at each forward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigraph.frontend.functions import lookups
from minigraph.runtime.context import Context
from minigraph.symbol.symbol import API

_find, __dir__ = lookups(API, __name__, "_random_")


def _with_type_fourth(draw: Callable[..., Any]) -> Callable[..., Any]:
    """The operators take a context fourth, where these functions of MXNet's take the type."""

    @functools.wraps(draw)
    def function(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 4 and args[3] is not None and not _names_a_context(args[3]):
            return draw(*args[:3], dtype=args[3], **kwargs)
        return draw(*args, **kwargs)

    return function


def _names_a_context(value: Any) -> bool:
    return isinstance(value, Context) or (
        isinstance(value, str) and value[:3] in ("", "cpu", "gpu")
    )


def __getattr__(name: str) -> Any:
    found = _find(name)
    return _with_type_fourth(found) if name in ("normal", "randint", "uniform") else found
