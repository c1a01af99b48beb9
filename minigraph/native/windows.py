"""Launches for the window family."""

from __future__ import annotations

import math
from collections.abc import Iterator

from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.families.sweep import Sweep, as_three_axes, count_taps, input_sizes, output_sizes
from minigraph.families.window import Unpool, Window
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.launch import Launch, share_out, worth_streaming
from minigraph.runtime.backend import Step

_TAP_BYTES = 24  # at least sizeof(Tap)
_STORES = ("write", "add", "stream")  # Store in lanes.h
_LANES = 16  # at least LANES
_GROUP = 4  # at least GROUP
_MOST_PLANAR = 32
_STAGED_ELEMENTS = 4096  # of a channels-first tile, which should stay in the first-level cache
_ROW_ELEMENTS = 1 << 14  # of a channels-last tile


def window_launches(op: Window, step: Step) -> Iterator[Launch]:
    backward = isinstance(op, Unpool)
    source, target = step.inputs[0], step.outputs[0]
    winners = [*step.inputs[1:], *step.outputs[1:], None][0]
    outer, inner = op.outer_and_inner(source.spec.shape)
    # A stride that is never taken would only make the tiles larger.
    sweep = as_three_axes([a._replace(stride=1) if a.outputs == 1 else a for a in op.sweep])
    strides = math.prod(axis.stride for axis in sweep)
    scratch = (
        (count_taps(sweep) // sweep[2].kernel + 1)
        * (sweep[2].kernel + sweep[2].stride)
        * _TAP_BYTES
    )
    planar = inner == 1 and _suits_planes(sweep)
    if not planar:
        depth, height, width = input_sizes(sweep) if backward else output_sizes(sweep)
        rows, columns = 1, min(width, divide_up(_ROW_ELEMENTS, inner))
        elements = columns * inner * (1 if backward else strides)
    else:
        depth, height, width = _planar_grid(sweep, backward)
        rows, columns, staged = _planar_tile(sweep, height, width)
        elements, scratch = rows * columns * strides, scratch + staged
    tiles = outer * depth * divide_up(height, rows) * divide_up(width, columns)
    each, chunks = share_out(tiles, elements)
    # Rows must start at the starts of cache lines: pixels, or whole rows of one channel.
    row = sweep[2].size * (columns == width) if planar else inner
    streams = (
        backward and worth_streaming(target) and row and row * target.spec.dtype.itemsize % 64 == 0
    )
    store = _STORES.index("stream" if streams else "add" if target.req is Req.ADD else "write")
    kernel = Kernel.from_file(
        "window_first.c" if planar else "window_last.c",
        "window",
        *(["-DBACKWARD"] if backward else []),
        ITEM=c_type(source.spec.dtype),
        WINNER=c_type(op.winner_type),
        KIND=f"POOL_{op.kind.upper()}",
        STRIDE=sweep[2].stride,
    )
    args = [number for axis in sweep for number in axis]
    args += [inner, op.count_padding, store, source.spec.size]
    args += [tiles, each, rows, columns]
    yield Launch(kernel, args, [source, target, winners], chunks, scratch)


def _suits_planes(sweep: Sweep) -> bool:
    """window_first.c stores the padding, and a plane for each phase of the strides. The other
    kernel takes any layout, and visits only what is there."""
    return all(axis.stride <= _MOST_PLANAR and axis.pad <= _MOST_PLANAR for axis in sweep)


def _planar_grid(sweep: Sweep, backward: bool) -> tuple[int, ...]:
    """What window_first.c cuts into tiles: outputs, or strides of the input."""
    if not backward:
        return output_sizes(sweep)
    deep, high, wide = sweep
    return (
        deep.size,
        divide_up(high.size + high.pad, high.stride),
        divide_up(wide.size, wide.stride),
    )


def _planar_tile(sweep: Sweep, height: int, width: int) -> tuple[int, int, int]:
    """The rows and columns of a tile, and a bound on the bytes of its planes."""
    deep, high, wide = sweep
    phases = deep.kernel * high.stride * wide.stride
    room = max(_STAGED_ELEMENTS // phases, 4 * _GROUP * _LANES)
    extra_rows, extra_columns = (high.kernel - 1) // high.stride, wide.kernel // wide.stride + 2
    columns = divide_up(width, divide_up(width, room // min(height, 4)))
    pitch = columns + extra_columns
    rows = divide_up(height, divide_up(height, max(room // pitch, extra_rows, 1)))
    plane = (rows + extra_rows) * (pitch + _LANES) + extra_columns + (_GROUP + 2) * _LANES
    return rows, columns, 8 * plane * (phases + 2 * deep.kernel + 3)
