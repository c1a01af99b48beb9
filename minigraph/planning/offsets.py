"""Offsets in one arena for blocks whose sizes and lifetimes are all known."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Sequence

from minigraph.graph.liveness import Block

# Largest-first packs more tightly, but takes quadratic time.
MAX_BLOCKS_BY_SIZE = 2000


def assign_offsets(blocks: Sequence[Block], reuse: bool) -> dict[Block, int]:
    """`blocks` are in the order of their first steps."""
    if not reuse:
        starts = itertools.accumulate((block.size for block in blocks), initial=0)
        return dict(zip(blocks, starts, strict=False))
    return _by_size(blocks) if len(blocks) <= MAX_BLOCKS_BY_SIZE else _by_time(blocks)


def _by_size(blocks: Sequence[Block]) -> dict[Block, int]:
    offsets = {}
    placed: list[tuple[int, int, int, int]] = []
    for block in sorted(blocks, key=lambda block: -block.size):
        offset = 0
        for start, end, first, last in placed:
            if first <= block.last and block.first <= last:
                if offset + block.size <= start:
                    break
                offset = max(offset, end)
        offsets[block] = offset
        bisect.insort(placed, (offset, offset + block.size, block.first, block.last))
    return offsets


def _by_time(blocks: Sequence[Block]) -> dict[Block, int]:
    offsets = {}
    holes = _Holes()
    in_use: list[tuple[int, int, int]] = []
    for block in blocks:
        while in_use and in_use[0][0] < block.first:
            holes.release(*heapq.heappop(in_use)[1:])
        offsets[block] = start = holes.take(block.size)
        heapq.heappush(in_use, (block.last, start, start + block.size))
    return offsets


class _Holes:
    """A best-fit free list that joins neighbouring holes."""

    def __init__(self) -> None:
        self._top = 0
        self._by_size: list[tuple[int, int]] = []
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        at = bisect.bisect_left(self._by_size, (size, 0))
        if at == len(self._by_size):
            self._top += size
            return self._top - size
        room, start = self._by_size[at]
        self._remove(start)
        if room > size:
            self.release(start + size, start + room)
        return start

    def release(self, start: int, end: int) -> None:
        if start in self._start_of:
            start = self._start_of[start]
            self._remove(start)
        if end in self._end_of:
            end = self._remove(end)
        if end == self._top:
            self._top = start
        else:
            self._end_of[start], self._start_of[end] = end, start
            bisect.insort(self._by_size, (end - start, start))

    def _remove(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
