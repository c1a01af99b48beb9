"""The switches of an executor."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

from minigraph.base import MXNetError, require_choice, suggest

Recompute = Literal["none", "cheap", "all"]
Optimisation = Literal[
    "layout",
    "folding",
    "winograd",
    "phases",
    "epilogues",
    "sums",
    "concat",
    "slices",
    "bands",
    "libraries",
]
Precision = Literal["strict", "fast"]
_PRECISIONS = get_args(Precision)


def default_precision() -> Precision:
    name = os.environ.get("MINIGRAPH_PRECISION") or "strict"
    if name not in _PRECISIONS:
        raise MXNetError(f"MINIGRAPH_PRECISION cannot be {name!r}", suggest(name, _PRECISIONS))
    return cast(Precision, name)


@dataclass(frozen=True, kw_only=True)
class BindOptions:
    """Pass as `options=` to `bind`, `simple_bind` or `Module`.

    The precision changes rounding, and so does disabling layout, folding, winograd, phases or
    libraries. No other switch changes a bit.
    """

    inplace: bool = True  # let a step overwrite an input that nothing reads later
    reuse: bool = True  # let values whose lifetimes do not overlap share memory
    fusion: bool = True  # run chains of elementwise operators as one kernel
    recompute: Recompute = "cheap"  # which values backward computes again, so as not to keep them
    poison: bool = False  # fill dead memory with NaN, and test each in-place step
    check_nan: bool = False  # stop at the first node that makes a NaN or an infinity
    print_passes: bool = False  # print the graph after each pass
    disable: Collection[str] = ()  # lesser optimisations to leave out
    # "fast" lets a GPU round float32 factors to TF32, and some CPUs round them to bfloat16
    precision: Precision = field(default_factory=default_precision)

    def __post_init__(self) -> None:
        names = (self.disable,) if isinstance(self.disable, str) else tuple(self.disable)
        object.__setattr__(self, "disable", names)
        require_choice(self.recompute, get_args(Recompute), "recompute")
        require_choice(self.precision, _PRECISIONS, "precision")
        for name in names:
            require_choice(name, get_args(Optimisation), "a name in disable")

    def _allows(self, name: Optimisation) -> bool:
        return name not in self.disable
