"""Operators that reshape, cut, join and repeat."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import INT64
from minigraph.families.copy import Copy, Permute
from minigraph.graph.build import View
from minigraph.graph.op import Op, Output, Req
from minigraph.graph.spec import is_known, with_size
from minigraph.onnx.table import NEEDS_FIXED_SIZES, Result, by_definition, refuse_if, rule
from minigraph.onnx.tensors import (
    END,
    Size,
    Tensor,
    at_most,
    concat,
    constant,
    node,
    nodes,
    stack,
    vector,
)
from minigraph.ops.joining import Concat, Pad, SliceChannel, SplitAt, Stack
from minigraph.ops.repeating import BroadcastLike, Repeat, Stretch, Tile
from minigraph.ops.reshape import ExpandDims, Reshape, ReshapeLike, Squeeze
from minigraph.ops.slicing import Crop, DepthToSpace, Permuting, SliceAxis, SliceLike, Slicing


def _reshaped(x: Tensor, out: Result, sizes: Sequence[Size]) -> Tensor:
    """Where one size is free, the new shape can be a constant."""
    return x.reshape(*([size or -1 for size in out.shape] if out.shape.count(0) < 2 else sizes))


@rule(View)
def _view(op: View, out: Result, x: Tensor) -> Tensor:
    sizes = [out.size(axis) for axis in range(len(out.shape))]
    refuse_if(sum(size is None for size in sizes) > 1, NEEDS_FIXED_SIZES)
    return _reshaped(x, out, [-1 if size is None else size for size in sizes])


@rule("Reshape")
def _reshape(op: Reshape, out: Result, x: Tensor) -> Tensor:
    codes = list(op.shape) or [size or -1 for size in op.target_shape]
    if op.keep_highest and not op.shape:
        codes[0] = 0
    step = -1 if op.reverse and op.shape else 1
    source, codes, sizes = x.sizes[::step], codes[::step], list[Size]()
    while codes:
        code = codes.pop(0)
        count = {-2: len(source), -3: 2}.get(code, 1)
        read, source = source[:count], source[count:]
        if code == -4:
            parts = codes.pop(0), codes.pop(0)
            sizes += [read[0] // max(parts) if part == -1 else part for part in parts]
        else:
            sizes += read if code in (0, -2) else [read[0] * read[1] if code == -3 else code]
    return _reshaped(x, out, sizes[::step])


@rule("reshape_like")
def _reshape_like(op: ReshapeLike, out: Result, lhs: Tensor, rhs: Tensor) -> Tensor:
    sizes = [*lhs.sizes]
    sizes[op.lhs_begin : op.lhs_end] = rhs.sizes[op.rhs_begin : op.rhs_end]
    return _reshaped(lhs, out, sizes)


@rule("Flatten")
def _flatten(op: Op, out: Result, x: Tensor) -> Tensor:
    return node("Flatten", x, axis=min(x.rank, 1))


@rule("expand_dims")
def _expand_dims(op: ExpandDims, out: Result, x: Tensor) -> Tensor:
    return x.unsqueeze(op.axis)


@rule("squeeze")
def _squeeze(op: Squeeze, out: Result, x: Tensor) -> Tensor:
    refuse_if(op.axis is None and not is_known(x.shape), NEEDS_FIXED_SIZES)
    axes = {axis % x.rank for axis in op.axis or ()}
    return _reshaped(x, out, [size for axis, size in enumerate(x.sizes) if axis not in axes])


@rule("transpose SwapAxis", Permute)
def _transpose(op: Permuting | Permute, out: Result, x: Tensor) -> Tensor:
    return x.transpose(*(op.axes if isinstance(op, Permute) else op.order(x.rank)))


@rule("depth_to_space space_to_depth")
def _blocks(op: DepthToSpace, out: Result, x: Tensor) -> Tensor:
    return node(op.name.title().replace("_", ""), x.widened(), blocksize=op.block_size)


@rule("slice reverse _image_crop")
def _slice(op: Slicing, out: Result, x: Tensor) -> Tensor:
    for axis, span in enumerate(op.spans(x.shape)):
        if (span.start or 0, span.stop, span.step or 1) != (0, None, 1):
            start, end = (0, END) if (span.step or 1) > 0 else (-1, -END)
            start, end = (a if b is None else b for a, b in ((start, span.start), (end, span.stop)))
            x = x.slice(axis, start, end, span.step or 1)
    return x


@rule("slice_axis")
def _slice_axis(op: SliceAxis, out: Result, x: Tensor) -> Tensor:
    """Its bounds must lie within the axis. So if both count from one end, its size is fixed."""
    part, is_from_end = _slice(op, out, x), op.end is None or op.end < 0
    if (op.begin < 0) != is_from_end:
        return part
    return part.shaped(with_size(x.shape, op.axis, (op.end or 0) - op.begin))


@rule("slice_like")
def _slice_like(op: SliceLike, out: Result, x: Tensor, like: Tensor) -> Tensor:
    for axis in [axis % x.rank for axis in op.axes] or range(x.rank):
        x = x.slice(axis, 0, like.sizes[axis])
    return x


@rule("Crop")
def _crop(op: Crop, out: Result, x: Tensor, like: Tensor | None = None) -> Tensor:
    kept = op.h_w if like is None else like.sizes[2:]
    for axis, size, count, offset in zip((2, 3), x.sizes[2:], kept, op.offset, strict=True):
        start = (size - count) // 2 if op.center_crop else offset
        x = x.slice(axis, start, start + count)
    return x


@rule("Concat")
def _concat(op: Concat, out: Result, *parts: Tensor) -> Tensor:
    return concat(parts, op.dim)


@rule("stack")
def _stack(op: Stack, out: Result, *parts: Tensor) -> Tensor:
    return stack(parts, op.axis)


@rule("SliceChannel")
def _split(op: SliceChannel, out: Result, x: Tensor) -> list[Tensor]:
    parts = nodes("Split", [x], [x.dtype] * op.num_outputs, axis=op.axis)
    return [part.squeeze(op.axis) for part in parts] if op.squeeze_axis and x.rank > 1 else parts


@rule("_split_v2")
def _split_at(op: SplitAt, out: Result, x: Tensor) -> list[Tensor]:
    size, count = x.sizes[op.axis], op.sections
    starts = [n * (size // count) + at_most(size % count, n) for n in range(count)] or op.indices
    parts = [x.slice(op.axis, *pair) for pair in itertools.pairwise([*starts, END])]
    return [part.squeeze(op.axis) for part in parts] if op.squeeze_axis and x.rank > 1 else parts


@rule("shape_array")
def _shape_array(op: Op, out: Result, x: Tensor) -> Tensor:
    return vector(x.sizes)


@rule("size_array")
def _size_array(op: Op, out: Result, x: Tensor) -> Tensor:
    return vector([math.prod(x.sizes)])


def padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float = 0) -> Tensor:
    return node("Pad", x, vector([*before, *after]), value) if any((*before, *after)) else x


@rule("Pad")
def _pad(op: Pad, out: Result, x: Tensor) -> Tensor:
    widths = vector(op.pad_width[::2] + op.pad_width[1::2])
    return node("Pad", x, widths, op.constant_value, mode=op.mode)


@rule(Stretch)
def _stretch(op: Stretch, out: Result, x: Tensor) -> Tensor:
    own = (1,) * (len(out.shape) - x.rank) + x.shape
    sizes = [out.size(axis) if size == 1 else 1 for axis, size in enumerate(own)]
    refuse_if(any(size is None for size in sizes), NEEDS_FIXED_SIZES)
    return x.expand(*(size for size in sizes if size is not None))


@rule("broadcast_to")
def _broadcast_to(op: Any, out: Result, x: Tensor) -> Tensor:
    return x.expand(*(size or 1 for size in op.shape))


@rule("broadcast_axis")
def _broadcast_axis(op: Any, out: Result, x: Tensor) -> Tensor:
    sizes = {axis % x.rank: size for axis, size in zip(op.axis, op.size, strict=True)}
    return x.expand(*(sizes.get(axis, 1) for axis in range(x.rank)))


@rule("broadcast_like")
def _broadcast_like(op: BroadcastLike, out: Result, lhs: Tensor, rhs: Tensor) -> Tensor:
    rank = len(out.shape)
    pairs = zip(op.lhs_axes or range(rank), op.rhs_axes or range(rhs.rank), strict=True)
    sizes = {axis % rank: rhs.sizes[other] for axis, other in pairs}
    return lhs.expand(*(sizes.get(axis, 1) for axis in range(rank)))


@rule("tile")
def _tile(op: Tile, out: Result, x: Tensor) -> Tensor:
    more = len(op.reps) - x.rank
    return node("Tile", x.unsqueeze(*range(more)), vector((1,) * -more + op.reps))


@rule("repeat")
def _repeat(op: Repeat, out: Result, x: Tensor) -> Tensor:
    if op.axis is None:
        return x.reshape(-1, 1).expand(op.repeats).reshape(-1)
    axis = op.axis % x.rank
    copies = x.unsqueeze(axis + 1).expand(op.repeats, *[1] * (x.rank - axis - 1))
    return _reshaped(copies, out, [*x.sizes[:axis], -1, *x.sizes[axis + 1 :]])


@rule(Copy)
def _copy(op: Copy, out: Result, *inputs: Tensor) -> Tensor:
    """Any pieces at all: the copy is run on the elements' numbers, which are then looked up."""
    refuse_if(not all(is_known(x.shape) for x in inputs), NEEDS_FIXED_SIZES)
    ends = np.cumsum([1, *(math.prod(x.shape) for x in inputs)])
    numbers = [np.arange(a, b) for a, b in itertools.pairwise(ends)]
    places = np.zeros(op.shape, INT64)
    Copy(op.shape, op.pieces).compute(numbers, [Output(places, Req.WRITE)])
    pool = [constant([op.fill or 0], out.dtype), *(x.reshape(-1) for x in inputs)]
    return concat(pool, 0).gather(places)


by_definition("_image_to_tensor _image_normalize _image_flip_left_right _image_flip_top_bottom")
by_definition("_image_adjust_lighting diag _linalg_extractdiag _linalg_makediag")
