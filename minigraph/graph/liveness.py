"""How much memory is live at each step."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(eq=False)
class Block:
    """Memory that is in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


def live_bytes(blocks: Sequence[Block], steps: int) -> list[int]:
    changes = [0] * (steps + 1)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return list(itertools.accumulate(changes[:-1]))
