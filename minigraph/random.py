"""Random arrays, and the state that all operators draw from."""

from __future__ import annotations

import operator

from minigraph.ndarray.random import normal, randint, randn, uniform
from minigraph.runtime import keys
from minigraph.runtime.context import Context

__all__ = ["normal", "randint", "randn", "seed", "uniform"]


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Make later draws repeatable. One generator serves every context, with the same numbers."""
    keys.seed(operator.index(seed_state))
