"""Which operator a function of `mx.nd.random` or `mx.sym.random` applies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigraph.base import numeric_types
from minigraph.frontend.arithmetic import Arithmetic

__all__ = ["draw", "rate_of"]


def draw(family: type[Arithmetic], law: str, parameters: Mapping[str, Any], **attrs: Any) -> Any:
    """Draw from a distribution whose parameters are numbers, or else arrays or symbols.

    Beside an array, a number stands for an array that is filled with it.
    """
    attrs = {key: value for key, value in attrs.items() if value is not None}
    if not (given := [value for value in parameters.values() if isinstance(value, family)]):
        return family._call(f"_random_{law}", **parameters, **attrs)
    arrays = [
        family._call("zeros_like", given[0]) + value if isinstance(value, numeric_types) else value
        for value in parameters.values()
    ]
    return family._call(f"_sample_{law}", *arrays, **attrs)


def rate_of(scale: Any) -> Any:
    """The exponential distribution's lam, from its mean."""
    if not isinstance(scale, Arithmetic) and not scale > 0:
        raise ValueError(f"scale must be positive, not {scale}")
    return 1.0 / scale
