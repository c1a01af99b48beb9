"""One call of a C kernel, as `runtime.c` takes it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from minigraph.codegen.loader import Kernel
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.runtime.backend import Operand

# Enough work to dwarf the cost of claiming it, and little enough to share out evenly.
CHUNK_ELEMENTS = 1 << 15
# A result this large, with its input, has left most last-level caches before it is read again.
_STREAMED_BYTES = 16 << 20
_LINE = 64


class Launch(NamedTuple):
    """`args` are the 8-byte fields of the kernel's struct. A `Kernel` there is its address."""

    kernel: Kernel
    args: Sequence[int | Kernel]
    operands: Sequence[Operand | None]
    chunks: int
    scratch_bytes: int = 0


def runtime_function(name: str) -> Kernel:
    """A function of the one library that every program needs."""
    return Kernel('#include "runtime.c"\n#include "map.c"\n#include "copy.c"\n', name)


def share_out(tiles: int, tile_elements: int) -> tuple[int, int]:
    """Return the tiles in a chunk, and the number of chunks."""
    each = max(1, CHUNK_ELEMENTS // tile_elements)
    return each, divide_up(tiles, each)


def worth_streaming(output: Operand) -> bool:
    """Whether to write past the cache, which saves reading each line before overwriting it."""
    return output.req is Req.WRITE and output.spec.nbytes >= _STREAMED_BYTES


def even_runs(count: int, most: int, unit: int = 1) -> int:
    """The length of runs of about `most`, in whole units, that cut up `count` evenly."""
    units = divide_up(count, unit)
    return min(divide_up(units, divide_up(units, max(most // unit, 1))) * unit, count)


def odd_pitch(size: int) -> int:
    """As in tile.h, but in bytes."""
    return (divide_up(size, _LINE) | 1) * _LINE


def scratch_for(*sizes: int) -> int:
    """The room that `carve` needs for pieces of so many bytes."""
    return sum(divide_up(size, _LINE) * _LINE for size in sizes)
