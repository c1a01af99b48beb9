"""Which native kernel computes a contraction, and how its weights are packed for that."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from minigraph.base import BFLOAT16, FLOAT32
from minigraph.families.contraction import (
    LONG_SUM,
    Contraction,
    Convolve,
    ConvolveData,
    ConvolveWeight,
    add_bias,
)
from minigraph.families.copy import PackWeights, Piece, Region, permute, read_through
from minigraph.families.map import Map, cast
from minigraph.families.reduce import sum_to
from minigraph.families.sweep import Sweep, count_taps, output_sizes
from minigraph.graph.build import apply, reshape
from minigraph.graph.formula import compile_expression, placeholders
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.convolution import Depthwise, Direct
from minigraph.native.pairs import PairWeights, padded_to_even
from minigraph.native.processor import Processor
from minigraph.native.weight_gradient import DepthwiseParts, DirectParts, Parts, WinogradParts
from minigraph.native.winograd import Winograd, count_tiles
from minigraph.runtime.options import BindOptions

_Kind = type[Direct | Winograd | Depthwise]
_PARTS: dict[_Kind, type[DirectParts | WinogradParts | DepthwiseParts]] = {
    Direct: DirectParts,
    Winograd: WinogradParts,
    Depthwise: DepthwiseParts,
}
# With fewer channels or filters, rearranging a convolution costs about what it saves.
_MANY_CHANNELS = 32
# Rows of a few filters are padded to a whole vector, which the fastest loop needs. With more rows
# than this, the padding would take over half a megabyte, and memory matters more.
_MOST_PADDED_ROWS = 8192
# Packing is a copy. Weights this much larger than a layer's data and result are not worth one.
_WEIGHTS_TO_DATA = 2


def lower_contraction(
    node: Node, processor: Processor, options: BindOptions
) -> Sequence[Entry] | None:
    op = node.op
    is_dense = isinstance(op, Convolve | ConvolveData) and not op.sweep and op.groups == 1
    if is_dense and not options._allows("folding") and _is_mostly_weights(node, processor):
        return [_without_packing(node)]
    if isinstance(op, ConvolveData):
        if options._allows("phases") and _suits_one_convolution(op, node.inputs[1].spec, processor):
            return op.as_one_convolution(node.inputs)
        return op.as_convolution(node.inputs)
    if not isinstance(op, Convolve | ConvolveWeight):
        return None
    weight = node.inputs[1].spec if isinstance(op, Convolve) else node.specs[0]
    rounds = processor.has_bfloat16 and options.precision == "fast"
    rounds = rounds and weight.dtype == FLOAT32 and not op.strict
    kind = _choose_kernel(op, weight, processor, rounds)
    if isinstance(op, Convolve):
        if kind is Depthwise and count_taps(op.sweep) > LONG_SUM:
            kind = Direct  # the depthwise kernel keeps one running sum
        return [_packed_and_fused(kind, op, node, processor, rounds)]
    is_ragged = any(size % processor.lanes(weight.dtype) for size in weight.shape[:2])
    if kind is Winograd and (rounds or is_ragged):
        kind = Direct  # Winograd's gradient takes only whole vectors of float32
    (data, head), images = node.inputs, node.inputs[1].shape[0]
    if rounds and kind is Direct:
        parts: Parts = DirectParts.planned(op, images, weight, processor, paired=True)
        data, head = cast(data, BFLOAT16), cast(head, BFLOAT16)
    else:
        parts = _PARTS[kind].planned(op, images, weight, processor)
        data = cast(data, BFLOAT16) if rounds and kind is Depthwise else data
    return [sum_to(apply(parts, data, head), weight.shape, weight.dtype)]


def _is_mostly_weights(node: Node, processor: Processor) -> bool:
    data, weight = (entry.spec for entry in node.inputs[:2])
    others = data.nbytes + node.specs[0].nbytes
    return weight.nbytes >= max(_WEIGHTS_TO_DATA * others, processor.second_cache)


def _without_packing(node: Node) -> Entry:
    """A dense layer that reads its weights where they lie. Its small data is rearranged instead."""
    op, (data, weight, *bias) = node.op, node.inputs
    assert isinstance(op, Contraction)
    source, region = read_through(weight, weight.shape)
    is_transposed = region == Region.whole(weight.shape[::-1]).permuted((1, 0))
    if is_transposed := is_transposed and source.spec.size == weight.spec.size:
        weight = reshape(source, weight.shape[::-1])
    if isinstance(op, Convolve) == is_transposed:
        sums = apply(ConvolveWeight((), strict=op.strict), weight, permute(data, (1, 0)))
    else:
        sums = permute(apply(Convolve((), strict=op.strict), weight, data), (1, 0))
    return add_bias(sums, bias)


def _suits_one_convolution(op: ConvolveData, weight: TensorSpec, processor: Processor) -> bool:
    """Whether to compute all the phases of the stride as the filters of one convolution.

    An image's few channels would leave most lanes of a vector idle in a convolution for each phase.
    But the joined weights are padded with zeros, which can spread a NaN, so this is done only where
    it gains much.
    """
    filters, channels, *_ = weight.shape
    return (
        op.groups == 1
        and 2 * channels <= processor.lanes(weight.dtype)
        and filters >= _MANY_CHANNELS
        and any(axis.stride > 1 for axis in op.sweep)
        and all(axis.dilation == 1 and axis.stride <= axis.kernel for axis in op.sweep)
    )


def _choose_kernel(
    op: Contraction, weight: TensorSpec, processor: Processor, rounds: bool
) -> _Kind:
    filters, channels, *_ = weight.shape
    if filters == op.groups >= processor.lanes(weight.dtype) and channels == 1:
        return Depthwise
    window = [(axis.kernel, axis.stride, axis.dilation) for axis in op.sweep]
    fits = weight.dtype == FLOAT32 and op.groups == 1 and window == [(3, 1, 1)] * 2
    fits = fits and (not rounds or channels % 2 == 0)
    pays = fits and _winograd_pays(op.sweep, min(channels, filters))
    return Winograd if pays and op.tolerant else Direct


def _winograd_pays(sweep: Sweep, channels: int) -> bool:
    """The batch plays no part, so that a sample's result does not depend on it.

    Transforming the weights costs about as much as four tiles, and a tile as four direct pixels.
    """
    is_large = 4 * (count_tiles(sweep) + 4) < math.prod(output_sizes(sweep))
    return is_large and channels >= _MANY_CHANNELS


def _packed_and_fused(
    kind: _Kind, op: Convolve, node: Node, processor: Processor, rounds: bool
) -> Entry:
    data, weight, *bias = node.inputs
    shape, dtype, _ = node.specs[0]
    sums, offsets = placeholders(2)
    formula, constants, _ = compile_expression(
        [sums + offsets if bias else sums], [dtype] * 2, dtype
    )
    epilogue = Map(formula, constants, shape)
    filters, lanes = shape[-1] // op.groups, processor.lanes(dtype)
    vectors = processor.tile_vectors(filters, dtype)
    convolve = kind(op.sweep, op.groups, epilogue=epilogue, vectors=vectors, processor=processor)
    wastes_memory = 2 * filters <= lanes and weight.spec.size > filters * _MOST_PADDED_ROWS
    if kind is Depthwise:
        data = cast(data, BFLOAT16) if rounds else data
        by_tap = Region.whole((op.groups, count_taps(op.sweep))).permuted((1, 0))
        packed = apply(
            PackWeights(by_tap.shape, (Piece(0, by_tap, Region.whole(by_tap.shape)),)), weight
        )
    elif isinstance(convolve, Direct) and wastes_memory:
        convolve, packed = replace(convolve, unpadded=True), _unpadded(weight, op, lanes)
    elif kind is Direct and rounds and _suits_pairs(op, weight.shape[1]):
        data, weight = cast(padded_to_even(data, -1), BFLOAT16), padded_to_even(weight, 1)
        packed = apply(PairWeights(), pack_in_blocks(weight, op, vectors * lanes))
    else:
        data = cast(data, BFLOAT16) if rounds and kind is Winograd else data
        packed = pack_in_blocks(weight, op, vectors * lanes)
    return apply(convolve, data, packed, *bias)


def _suits_pairs(op: Convolve, channels: int) -> bool:
    """An odd channel is paired with zeros, which gains nothing if it is the only one."""
    return channels % 2 == 0 or (op.groups == 1 and channels > 1)


def _filters_last(weight: Entry, op: Convolve) -> tuple[Entry, Region]:
    """Where the weights can be read as (groups, *kernel, channels, filters of a group)."""
    filters, channels, *kernel = weight.shape
    weight, source = read_through(weight, (op.groups, filters // op.groups, channels, *kernel))
    return weight, source.permuted((0, *range(3, len(source.shape)), 2, 1))


def _unpadded(weight: Entry, op: Convolve, lanes: int) -> Entry:
    """The kernel reads a whole vector from each row, so zeros follow the last."""
    weight, source = _filters_last(weight, op)
    piece = Piece(0, source, Region.whole(source.shape))
    return apply(PackWeights((math.prod(source.shape) + lanes,), (piece,)), weight)


def pack_in_blocks(weight: Entry, op: Convolve, width: int) -> Entry:
    """Pack weights as (groups, blocks, *kernel, channels, width), padded with zero filters."""
    weight, source = _filters_last(weight, op)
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
            read = Region(target.shape, strides, source.offset + first * step)
            # Flipped taps are read forwards and written backwards, so that vectors can read them.
            turns = [slice(None, None, -1 if stride < 0 else 1) for stride in strides]
            pieces.append(Piece(0, read.sliced(turns), target.sliced(turns)))
    return apply(PackWeights(packed.shape, tuple(pieces)), weight)
