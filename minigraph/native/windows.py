"""Launches for the window family."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import Any

from minigraph.base import DType
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.codegen.structures import i64, three_axes
from minigraph.families.sweep import Sweep, as_three_axes, count_taps, input_sizes, output_sizes
from minigraph.families.window import Unpool, Window
from minigraph.graph.formula import working_type
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.arguments import WINDOW_TAPS, WindowArgs, WindowPlanes
from minigraph.native.constants import CACHE_LINE, Store
from minigraph.native.launch import Launch, Scratch, even_runs, tiles_in_chunks, worth_streaming
from minigraph.native.processor import Processor
from minigraph.runtime.backend import Step

# The channels-first kernel stages the padding, and a plane for each phase of the strides, so it
# takes neither larger than this.
_MOST_PLANAR = 32
_STAGED_ELEMENTS = 4096  # of a channels-first tile, which should stay in the first-level cache
_LEAST_PLANE_ELEMENTS = 256  # a smaller plane would be mostly its border and slack
_LEAST_PLANE_ROWS = 4  # so that neighbouring windows share the rows that are staged
_ROW_ELEMENTS = 1 << 14  # of a channels-last tile, so that threads can share one long row
# Ctrl-C is not seen inside a chunk, so very large windows get chunks of about this many taps.
_CHUNK_TAPS = 1 << 24
# The channels-first kernel also pools the border of each row, which is as wide as the window. This
# bounds the taps that it wastes on one row.
_MOST_BORDER_TAPS = 1 << 29


def window_launches(op: Window, step: Step, processor: Processor) -> Iterator[Launch]:
    backward = isinstance(op, Unpool)
    source, target = step.inputs[0], step.outputs[0]
    winners = [*step.inputs[1:], *step.outputs[1:], None][0]
    outer, inner = op.outer_and_inner(source.spec.shape)
    # A stride that is never taken would only make the tiles larger.
    sweep = as_three_axes([a._replace(stride=1) if a.outputs == 1 else a for a in op.sweep])
    strides = math.prod(axis.stride for axis in sweep)
    work = working_type(source.spec.dtype)
    tap, scratch = WINDOW_TAPS[work.itemsize], Scratch()
    args = WindowArgs(
        **three_axes(sweep),
        inner=inner,
        count_padding=op.count_padding,
        source_size=source.spec.size,
    )
    most_windows = divide_up(_CHUNK_TAPS, count_taps(sweep))
    planar = inner == 1 and _suits_planes(sweep)
    if planar:
        depth, height, width = _planar_grid(sweep, backward)
        rows, columns = _planar_tile(sweep, height, width, most_windows)
        args.tile_rows, args.tile_columns = rows, columns
        elements = rows * columns * strides
        _reserve_planes(args, scratch, backward, work, processor)
        windows = rows * args.planes.pitch
    else:
        depth, height, width = input_sizes(sweep) if backward else output_sizes(sweep)
        rows, columns = 1, min(width, divide_up(min(_ROW_ELEMENTS, most_windows), inner))
        args.tile_rows, args.tile_columns = rows, columns
        elements = columns * inner * (1 if backward else strides)
        windows = divide_up(elements, strides)
    listed = count_taps(sweep)
    if backward and not planar:  # it keeps a list of taps for each phase of the stride
        deep, high, wide = sweep
        args.taps_per_phase = deep.kernel * high.kernel * divide_up(wide.kernel, wide.stride)
        args.counts_at = scratch.reserve(wide.stride * ctypes.sizeof(i64))
        listed = wide.stride * args.taps_per_phase
    args.taps_at = scratch.reserve(listed * ctypes.sizeof(tap))
    args.tiles = tiles = outer * depth * divide_up(height, rows) * divide_up(width, columns)
    each, _ = tiles_in_chunks(tiles, elements)
    args.tiles_per_chunk = each = min(each, divide_up(most_windows, windows))
    # Streaming needs each row to be whole cache lines. A row is a pixel's channels or, in
    # channels-first data, the whole width of an image.
    row = sweep[2].size * (columns == width) if planar else inner
    is_whole_lines = row and row * target.spec.dtype.itemsize % CACHE_LINE == 0
    if backward and worth_streaming(target) and is_whole_lines:
        args.store = Store.STREAM
    else:
        args.store = Store.ADD if target.req is Req.ADD else Store.WRITE
    kernel = Kernel.from_file(
        "window_first.c" if planar else "window_last.c",
        "window",
        *(["-DBACKWARD"] if backward else []),
        ITEM=c_type(source.spec.dtype),
        WINNER=c_type(op.winner_type),
        KIND=f"POOL_{op.kind.upper()}",
        STRIDE=sweep[2].stride,
    ).taking(WindowArgs, tap)
    chunks, flops = divide_up(tiles, each), tiles * windows * count_taps(sweep)
    yield Launch(kernel, args, [source, target, winners], chunks, scratch.size, flops=flops)


def _suits_planes(sweep: Sweep) -> bool:
    """Whether window_first.c suits. window_last.c takes any window in either layout."""
    if sweep[2].kernel // sweep[2].stride * count_taps(sweep) > _MOST_BORDER_TAPS:
        return False
    return all(axis.stride <= _MOST_PLANAR and axis.pad <= _MOST_PLANAR for axis in sweep)


def _planar_grid(sweep: Sweep, backward: bool) -> tuple[int, ...]:
    """The sizes that window_first.c tiles: outputs forward, and strides of the input backward."""
    if not backward:
        return output_sizes(sweep)
    deep, high, wide = sweep
    return (
        deep.size,
        divide_up(high.size + high.pad, high.stride),
        divide_up(wide.size, wide.stride),
    )


def _planar_tile(sweep: Sweep, height: int, width: int, most_windows: int) -> tuple[int, int]:
    """The rows and columns of a tile."""
    deep, high, wide = sweep
    room = max(_STAGED_ELEMENTS // (deep.kernel * high.stride * wide.stride), _LEAST_PLANE_ELEMENTS)
    # A plane has a border for the windows at its edges, so a smaller tile wastes more.
    border_rows, border_columns = (high.kernel - 1) // high.stride, wide.kernel // wide.stride + 2
    widest = min(room // min(height, _LEAST_PLANE_ROWS), max(most_windows, border_columns))
    columns = even_runs(width, widest)
    pitch = columns + border_columns
    return even_runs(height, min(max(room // pitch, border_rows), most_windows // pitch)), columns


def _reserve_planes(
    args: Any, scratch: Scratch, backward: bool, work: DType, processor: Processor
) -> None:
    """Lay out the scratch space of window_first.c, for the tile that `args` describes."""
    deep, high, wide, lanes = args.depth, args.height, args.width, processor.lanes(work)
    extra_rows, extra_columns = ((axis.kernel - 1) // axis.stride for axis in (high, wide))
    if backward:
        args.first_output = divide_up(wide.pad + 1 - wide.kernel, wide.stride)
        extra_columns = divide_up(wide.pad, wide.stride) - args.first_output
    columns = args.tile_columns + extra_columns
    # Short rows are packed, so that a vector spans several. Longer ones start on a whole vector.
    pitch = columns if columns < lanes else divide_up(columns, lanes) * lanes
    used = (args.tile_rows + extra_rows) * pitch + extra_columns
    # The last group of vectors, and a packed row's last vector, may reach past what is used.
    size = (divide_up(used, lanes) + processor.most_vectors + 1) * lanes
    args.planes = WindowPlanes(
        extra_rows=extra_rows, extra_columns=extra_columns, pitch=pitch, size=size
    )
    # The side that is read has planes for each depth of the window.
    output_depths, input_depths = (deep.kernel, 1) if backward else (1, deep.kernel)
    plane_bytes = size * work.itemsize
    args.winners_at = scratch.reserve(output_depths * plane_bytes)
    args.per_column_at = scratch.reserve(0 if backward else plane_bytes)
    args.outputs_at = scratch.reserve(output_depths * plane_bytes)
    args.phases_at = scratch.reserve(input_depths * high.stride * wide.stride * plane_bytes)
