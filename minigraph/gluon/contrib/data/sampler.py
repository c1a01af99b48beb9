"""The order that makes each batch of a language model go on from the batch before."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from minigraph.gluon.data.sampler import Sampler

__all__ = ["IntervalSampler"]


class IntervalSampler(Sampler):
    """Every `interval`-th index from 0. With `rollover` it goes on from 1, then 2, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 1 <= interval <= length:
            raise ValueError(f"interval must be from 1 to the length, {length}, not {interval}")
        self._runs = [range(x, length, interval) for x in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(self._runs)

    def __len__(self) -> int:
        return sum(map(len, self._runs))
