"""The switches of an executor."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, get_args

from minigraph.base import require_choice

Recompute = Literal["none", "cheap", "all"]
Optimisation = Literal[
    "layout", "folding", "winograd", "phases", "epilogues", "sums", "concat", "slices"
]


@dataclass(frozen=True, kw_only=True)
class BindOptions:
    """Pass as `options=` to `bind`, `simple_bind` or `Module`.

    Disabling layout, folding, winograd or phases changes rounding. No other switch changes a bit.
    """

    inplace: bool = True  # let a step overwrite an input that nothing reads later
    reuse: bool = True  # let values whose lifetimes do not overlap share memory
    fusion: bool = True  # run chains of elementwise operators as one kernel
    recompute: Recompute = "cheap"  # what backward works out again, in place of keeping it
    poison: bool = False  # fill dead memory with NaN, and test each in-place step
    check_nan: bool = False  # stop at the first node that makes a NaN or an infinity
    disable: Collection[str] = ()  # lesser optimisations to leave out

    def __post_init__(self) -> None:
        names = (self.disable,) if isinstance(self.disable, str) else tuple(self.disable)
        object.__setattr__(self, "disable", names)
        require_choice(self.recompute, get_args(Recompute), "recompute")
        for name in names:
            require_choice(name, get_args(Optimisation), "a name in disable")

    def _allows(self, name: Optimisation) -> bool:
        return name not in self.disable
