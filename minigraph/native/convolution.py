"""The contraction family on the CPU: packed weights, tiles and launches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from minigraph.base import DType
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.families.contraction import (
    Contraction,
    Convolve,
    ConvolveData,
    ConvolveWeight,
    WeightParts,
)
from minigraph.families.copy import Copy, Piece, Region
from minigraph.families.reduce import sum_to
from minigraph.families.sweep import as_three_axes, count_taps, output_sizes
from minigraph.graph.build import apply
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.launch import CHUNK_ELEMENTS, Launch
from minigraph.runtime.backend import Operand, Step

_CHUNK_MULTIPLIES = 1 << 21
_LEAST_CHUNKS = 32
_STRETCH, _BATCH = 96, 64  # as in convolve_weight.c
_WHOLE_TILES = 24  # pixels: a multiple of every tile's height


class PackWeights(Copy):
    prepares = True


@dataclass(frozen=True, kw_only=True)
class PackedConvolve(Contraction):
    """`Convolve`, with its weights as convolve.c reads them."""

    filters: int
    vectors: int

    flops = Convolve.flops

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        shape = (inputs[0].shape[0], *output_sizes(self.sweep), self.filters)
        return [TensorSpec(shape, inputs[0].dtype)]


@dataclass(frozen=True, kw_only=True)
class TiledWeightParts(WeightParts):
    vectors: int
    width: int


class Depthwise(PackedConvolve):
    """`Convolve` with one filter for each channel."""


class DepthwiseWeightParts(WeightParts):
    pass


class Registers(NamedTuple):
    """The processor's vector registers."""

    number: int
    size: int

    def block(self, filters: int, dtype: DType) -> tuple[int, int]:
        """How many vectors, and so how many filters, a tile is wide."""
        lanes = self.size // dtype.itemsize
        needed = divide_up(filters, lanes)
        # Narrow blocks waste fewer lanes, but load more for each multiplication.
        widths = range(1, self.number // 8 + 1)
        vectors = min(widths, key=lambda n: divide_up(needed, n) * (n + 0.5))
        return vectors, vectors * lanes


def lower_contraction(node: Node, registers: Registers) -> Sequence[Entry] | None:
    op = node.op
    if isinstance(op, Convolve | ConvolveWeight) and (depthwise := _depthwise(op, node, registers)):
        return [depthwise]
    if isinstance(op, Convolve):
        return [_with_packed_weights(op, node.inputs, registers)]
    if isinstance(op, ConvolveWeight):
        return [_in_parts(op, node.inputs, node.specs[0], registers)]
    return op.as_convolution(node.inputs) if isinstance(op, ConvolveData) else None


def _depthwise(op: Convolve | ConvolveWeight, node: Node, registers: Registers) -> Entry | None:
    data, other, *bias = node.inputs
    shape, dtype, _ = other.spec if isinstance(op, Convolve) else node.specs[0]
    if shape[:2] != (op.groups, 1) or op.groups * dtype.itemsize < registers.size:
        return None
    if isinstance(op, ConvolveWeight):
        pixels = max(divide_up(math.prod(other.shape[:-1]), _LEAST_CHUNKS), _BATCH)
        return sum_to(
            apply(DepthwiseWeightParts(op.sweep, op.groups, pixels=pixels), data, other),
            shape,
            dtype,
        )
    by_tap = Region.whole((op.groups, count_taps(op.sweep))).permuted((1, 0))
    pack = PackWeights(by_tap.shape, (Piece(0, by_tap, Region.whole(by_tap.shape)),))
    return apply(
        Depthwise(op.sweep, op.groups, filters=op.groups, vectors=1),
        data,
        apply(pack, other),
        *bias,
    )


def _in_parts(
    op: ConvolveWeight, inputs: Sequence[Entry], spec: TensorSpec, registers: Registers
) -> Entry:
    """Small weights give threads too little to share, so then the pixels are cut up too."""
    filters, patch = spec.shape[0] // op.groups, math.prod(spec.shape[1:])
    vectors, width = registers.block(filters, spec.dtype)
    parts = divide_up(
        _LEAST_CHUNKS, op.groups * divide_up(filters, width) * divide_up(patch, _STRETCH)
    )
    pixels = max(divide_up(math.prod(inputs[1].shape[:-1]), parts), 16 * _BATCH)
    partial = TiledWeightParts(op.sweep, op.groups, pixels=pixels, vectors=vectors, width=width)
    return sum_to(apply(partial, *inputs), spec.shape, spec.dtype)


def _with_packed_weights(op: Convolve, inputs: Sequence[Entry], registers: Registers) -> Entry:
    data, weight, *bias = inputs
    filters, channels, taps = weight.shape[0] // op.groups, weight.shape[1], count_taps(op.sweep)
    vectors, width = registers.block(filters, weight.dtype)
    packed = Region.whole((op.groups, divide_up(filters, width), taps, channels, width))
    whole, rest = divmod(filters, width)
    pieces = []
    for first, blocks, kept in (0, whole, width), (whole, 1, rest):
        if blocks and kept:
            target = packed.along(1, slice(first, first + blocks)).along(4, slice(kept))
            each = channels * taps
            strides = (filters * each, width * each, 1, taps, each)
            pieces.append(Piece(0, Region(target.shape, strides, first * width * each), target))
    convolve = PackedConvolve(op.sweep, op.groups, filters=weight.shape[0], vectors=vectors)
    return apply(convolve, data, apply(PackWeights(packed.shape, tuple(pieces)), weight), *bias)


def convolve_launches(op: PackedConvolve, step: Step) -> Iterator[Launch]:
    data, weight, *bias = step.inputs
    _, blocks, taps, channels, block_width = weight.spec.shape
    depth, height, width = as_three_axes(op.sweep)
    inside = width.pad <= 0 and (
        (width.outputs - 1) * width.stride - width.pad + width.kernel <= width.size
    )
    if op.groups == width.dilation == 1 and inside:  # a row of taps is then one run of memory
        taps, channels = taps // width.kernel, channels * width.kernel
        width = width._replace(kernel=1)
    pixels = math.prod(step.outputs[0].spec.shape[:-1])
    each = divide_up(_CHUNK_MULTIPLIES, taps * channels * block_width * _WHOLE_TILES) * _WHOLE_TILES
    args = [*depth, *height, *width, pixels, op.groups, channels, data.spec.shape[-1]]
    args += [op.filters // op.groups, op.vectors, each]
    kernel = _kernel("convolve", data.spec.dtype)
    operands = [data, weight, bias[0] if bias else None, *step.outputs]
    scratch = 8 * (block_width + channels + 1 + taps * _WHOLE_TILES)
    yield Launch(kernel, args, operands, blocks * op.groups * divide_up(pixels, each), scratch)


def weight_launches(op: TiledWeightParts, step: Step) -> Iterator[Launch]:
    data, head = (operand.spec for operand in step.inputs)
    parts, _, channels, *_ = step.outputs[0].spec.shape
    filters = head.shape[-1] // op.groups
    args = [number for axis in as_three_axes(op.sweep) for number in axis]
    args += [
        math.prod(head.shape[:-1]),
        op.groups,
        channels,
        data.shape[-1],
        filters,
        op.vectors,
        op.pixels,
    ]
    stretches = divide_up(channels * count_taps(op.sweep), _STRETCH)
    chunks = parts * op.groups * divide_up(filters, op.width) * stretches
    scratch = data.dtype.itemsize * ((_STRETCH + _BATCH) * op.width + _BATCH * _STRETCH)
    yield Launch(
        _kernel("convolve_weight", data.dtype), args, [*step.inputs, *step.outputs], chunks, scratch
    )


def depthwise_launches(op: Depthwise | DepthwiseWeightParts, step: Step) -> Iterator[Launch]:
    data, other, *bias = step.inputs
    taps = count_taps(op.sweep)
    pixels = data.spec.shape[0] * math.prod(output_sizes(op.sweep))
    operands: list[Operand | None] = [data, other, *step.outputs]
    if isinstance(op, Depthwise):
        entry, each = "depthwise", divide_up(CHUNK_ELEMENTS // 2, op.groups)
        operands.insert(2, bias[0] if bias else None)
    else:
        entry, each = "depthwise_weight", op.pixels
    args = [number for axis in as_three_axes(op.sweep) for number in axis]
    args += [pixels, op.groups, 1, op.groups, 1, 1, each]
    scratch = 8 * ((taps + 1) * op.groups + 1 + 2 * taps)
    kernel = _kernel("depthwise", data.spec.dtype)._replace(entry=entry)
    yield Launch(kernel, args, operands, divide_up(pixels, each), scratch)


def _kernel(name: str, dtype: DType) -> Kernel:
    # Contraction is safe here: every result goes through the same instructions.
    return Kernel.from_file(f"{name}.c", name, "-ffp-contract=fast", ITEM=c_type(dtype))
