"""What the names of variables, inputs and outputs say."""

from __future__ import annotations

import functools


def is_label(name: str) -> bool:
    """A model's files do not say which inputs are labels, so MXNet's habit of naming decides."""
    return name.endswith("label")


def is_parameter(name: str) -> bool:
    """Whether a variable or an operator's input is named as anything but the samples would be."""
    return name.endswith(("weight", "bias", "gamma", "beta", "moving_mean", "moving_var", "label"))


@functools.lru_cache(maxsize=64)
def numbered_names(prefix: str, count: int) -> tuple[str, ...]:
    """These are kept, since each of a node's many inputs or outputs asks for all their names."""
    return tuple(f"{prefix}{number}" for number in range(count))
