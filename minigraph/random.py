"""Random arrays, and the state that all operators draw from."""

from __future__ import annotations

import operator

from minigraph.frontend.functions import lookups
from minigraph.ndarray.ndarray import API
from minigraph.ndarray.random import (
    exponential,
    gamma,
    generalized_negative_binomial,
    multinomial,
    negative_binomial,
    normal,
    poisson,
    randint,
    randn,
    shuffle,
    uniform,
)
from minigraph.runtime import keys
from minigraph.runtime.context import Context

__all__ = [
    "exponential",
    "gamma",
    "generalized_negative_binomial",
    "multinomial",
    "negative_binomial",
    "normal",
    "poisson",
    "randint",
    "randn",
    "seed",
    "shuffle",
    "uniform",
]
__getattr__, __dir__ = lookups(API, __name__, "_random_", __all__)  # for the `_like` forms


def seed(seed_state: int, ctx: Context | str = "all") -> None:
    """Make later draws repeatable. One generator serves every context, with the same numbers."""
    keys.seed(operator.index(seed_state))
