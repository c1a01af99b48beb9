"""The switches of an executor."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BindOptions:
    """Pass as `options=` to `bind` or `simple_bind`. No switch changes a result."""

    inplace: bool = True  # let a step overwrite an input that nothing reads later
    reuse: bool = True  # let values whose lifetimes do not overlap share memory
    fusion: bool = True  # run chains of elementwise operators as one kernel
    poison: bool = False  # fill dead memory with NaN, and test each in-place step
    check_nan: bool = False  # stop at the first node that makes a NaN or an infinity
