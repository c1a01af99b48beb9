"""One call of a C kernel: its arguments, its scratch space, and its division into chunks."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigraph.codegen.loader import Kernel
from minigraph.codegen.structures import f64
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.arguments import (
    BandArgs,
    BandOperand,
    BandStage,
    CopyArgs,
    MapArgs,
    Matrix,
    Place,
    RowMapArgs,
    TableRow,
)
from minigraph.native.constants import CACHE_LINE
from minigraph.runtime.backend import Operand

# A chunk of this size takes some microseconds. That is far longer than the atomic operation that
# claims it, and short enough for the threads to finish at nearly the same time.
CHUNK_ELEMENTS = 1 << 15
# A result this large, with its input, has left most last-level caches before it is read again.
_STREAMED_BYTES = 16 << 20
POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)


class Callee(NamedTuple):
    """A function that a kernel calls. Its address is put in `holder.field` once it is compiled."""

    holder: ctypes.Structure
    field: str
    kernel: Kernel


class Launch(NamedTuple):
    kernel: Kernel
    args: ctypes.Structure
    operands: Sequence[Operand | None]
    chunks: int
    scratch_bytes: int = 0
    callees: Sequence[Callee] = ()
    flops: int = 0  # if the kernel may do far more than its operator counts
    parts: Sequence[Launch] = ()  # those that its arguments point to


class Scratch:
    """Lays out a thread's scratch space. The kernel is told where each piece starts."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, size: int) -> int:
        """Return the offset of a new piece of so many bytes, which starts on a cache line."""
        offset = self.size
        self.size += divide_up(size, CACHE_LINE) * CACHE_LINE
        return offset

    def matrix(self, rows: int, columns: int, item_bytes: int) -> Any:
        pitch = odd_pitch(columns, item_bytes)
        return Matrix(at=self.reserve(rows * pitch * item_bytes), pitch=pitch)


def odd_pitch(items: int, item_bytes: int) -> int:
    """Pad a row to an odd number of cache lines, so that rows fall in different cache sets."""
    line = CACHE_LINE // item_bytes
    return (divide_up(items, line) | 1) * line


def c_array(kind: Any, items: Sequence[Any]) -> Any:
    """An array for a pointer field. The structure that points to it keeps it alive."""
    return (kind * len(items))(*items)


def c_constants(packed: bytes) -> Any:
    """The same for a map's constants."""
    return (f64 * (len(packed) // ctypes.sizeof(f64))).from_buffer_copy(packed)


@functools.cache
def runtime_function(name: str) -> Kernel:
    """A function of the one library that every program needs."""
    source = "".join(f'#include "{file}.c"\n' for file in ("runtime", "map", "copy", "bands"))
    structures = Place, TableRow, MapArgs, CopyArgs, BandArgs, BandStage, BandOperand, RowMapArgs
    return Kernel(source, name).taking(*structures)


def tiles_in_chunks(tiles: int, tile_elements: int) -> tuple[int, int]:
    """Return the number of tiles in a chunk, and the number of chunks."""
    each = max(1, CHUNK_ELEMENTS // tile_elements)
    return each, divide_up(tiles, each)


def worth_streaming(output: Operand) -> bool:
    """Whether to use non-temporal stores, which save reading each line before overwriting it."""
    return output.req is Req.WRITE and output.spec.nbytes >= _STREAMED_BYTES


def even_runs(count: int, most: int, unit: int = 1) -> int:
    """A length of about `most`, in whole units, that divides `count` into nearly equal runs."""
    units = divide_up(count, unit)
    return min(divide_up(units, divide_up(units, max(most // unit, 1))) * unit, count)
