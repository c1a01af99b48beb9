"""Which native kernel works out a contraction, and how its weights are packed for that."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minigraph.base import FLOAT32, DType
from minigraph.families.contraction import Contraction, Convolve, ConvolveData, ConvolveWeight
from minigraph.families.copy import Copy, Piece, Region
from minigraph.families.map import Map
from minigraph.families.reduce import sum_to
from minigraph.families.sweep import Sweep, count_taps, output_sizes
from minigraph.graph.build import apply
from minigraph.graph.formula import compile_expression, placeholders
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import divide_up
from minigraph.native.convolution import Depthwise, Direct, Winograd, count_tiles
from minigraph.native.processor import Processor
from minigraph.native.weight_gradient import DepthwiseParts, DirectParts, WinogradParts

# With fewer channels or filters, Winograd's transforms cost more than its products save.
_LEAST_WINOGRAD_CHANNELS = 32


class PackWeights(Copy):
    prepares = True
    is_cheap = False


def lower_contraction(node: Node, processor: Processor, winograd: bool) -> Sequence[Entry] | None:
    op = node.op
    if isinstance(op, ConvolveData):
        channels, dtype = node.inputs[1].shape[1], node.specs[0].dtype
        # A few channels, as in an image, fill the lanes only if all the phases share them.
        few = op.groups == 1 and 2 * channels <= processor.lanes(dtype)
        return op.as_one_convolution(node.inputs) if few else op.as_convolution(node.inputs)
    if not isinstance(op, Convolve | ConvolveWeight):
        return None
    (filters, channels, *_), dtype, _ = (
        node.inputs[1].spec if type(op) is Convolve else node.specs[0]
    )
    depthwise = filters == op.groups >= processor.lanes(dtype) and channels == 1
    winograd = winograd and _suits_winograd(op, channels, filters, dtype)
    if isinstance(op, Convolve):
        kind = Depthwise if depthwise else Winograd if winograd else Direct
        return [_packed_and_finished(kind, op, node, processor)]
    whole_vectors = not (channels % processor.lanes(dtype) or filters % processor.lanes(dtype))
    parts = (
        DepthwiseParts
        if depthwise
        else WinogradParts
        if winograd and whole_vectors
        else DirectParts
    )
    partial = parts.planned(op, node.inputs[1].shape[0], node.specs[0], processor)
    return [sum_to(apply(partial, *node.inputs), node.specs[0].shape, dtype)]


def _suits_winograd(op: Contraction, channels: int, filters: int, dtype: DType) -> bool:
    window = [(axis.kernel, axis.stride, axis.dilation) for axis in op.sweep]
    fits = dtype == FLOAT32 and op.groups == 1 and window == [(3, 1, 1)] * 2
    return fits and _winograd_pays(op.sweep, min(channels, filters))


def _winograd_pays(sweep: Sweep, channels: int) -> bool:
    """The batch plays no part, so that a sample's result does not depend on it.

    Transforming the weights costs about as much as four tiles, and a tile as four direct pixels.
    """
    is_large = 4 * (count_tiles(sweep) + 4) < math.prod(output_sizes(sweep))
    return is_large and channels >= _LEAST_WINOGRAD_CHANNELS


def _packed_and_finished(
    kind: type[Direct | Winograd | Depthwise], op: Convolve, node: Node, processor: Processor
) -> Entry:
    data, weight, *bias = node.inputs
    shape, dtype, _ = node.specs[0]
    sums, offsets = placeholders(2)
    formula, constants, _ = compile_expression(
        [sums + offsets if bias else sums], [dtype] * 2, dtype
    )
    epilogue = Map(formula, constants, shape)
    vectors = processor.tile_vectors(shape[-1] // op.groups, dtype)
    if kind is Depthwise:
        by_tap = Region.whole((op.groups, count_taps(op.sweep))).permuted((1, 0))
        packed = apply(
            PackWeights(by_tap.shape, (Piece(0, by_tap, Region.whole(by_tap.shape)),)), weight
        )
    else:
        packed = _in_blocks(weight, op, vectors * processor.lanes(dtype))
    convolve = kind(op.sweep, op.groups, epilogue=epilogue, vectors=vectors, processor=processor)
    return apply(convolve, data, packed, *bias)


def _in_blocks(weight: Entry, op: Convolve, width: int) -> Entry:
    """As (groups, blocks, *taps, channels, width)."""
    filters, channels, *kernel = weight.shape
    weight, source = _read_through(weight, (op.groups, filters // op.groups, channels, *kernel))
    source = source.permuted((0, *range(3, len(source.shape)), 2, 1))
    groups, *middle, filters = source.shape
    packed = Region.whole((groups, divide_up(filters, width), *middle, width))
    whole, rest = divmod(filters, width)
    pieces = []
    for first, blocks, kept in (0, whole, width), (whole, 1, rest):
        if blocks and kept:
            target = packed.along(1, slice(first, first + blocks)).along(
                len(middle) + 2, slice(kept)
            )
            step = width * source.strides[-1]
            strides = (source.strides[0], step, *source.strides[1:])
            pieces.append(
                Piece(0, Region(target.shape, strides, source.offset + first * step), target)
            )
    return apply(PackWeights(packed.shape, tuple(pieces)), weight)


def _read_through(entry: Entry, shape: tuple[int, ...]) -> tuple[Entry, Region]:
    """Where the entry's elements can be read, as `shape`: at their source, if they are a copy."""
    op = entry.owner.node.op
    if (
        type(op) is Copy
        and op.shape == shape
        and [p.target for p in op.pieces] == [Region.whole(shape)]
    ):
        return entry.owner.node.inputs[op.pieces[0].operand], op.pieces[0].source
    return entry, Region.whole(shape)
