"""The contraction family on the CPU: packed weights, and the launch that reads them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from minigraph.codegen.render import c_type
from minigraph.native.compiler import Kernel
from minigraph.native.launch import Launch, divide_up
from minigraph.families.contraction import Contraction, Convolve
from minigraph.families.copy import Copy, Piece, Region
from minigraph.families.sweep import as_three_axes, count_taps, output_sizes
from minigraph.graph.build import apply
from minigraph.graph.node import Entry
from minigraph.graph.spec import TensorSpec
from minigraph.runtime.backend import Step

_CHUNK_MULTIPLIES = 1 << 21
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


def with_packed_weights(
    op: Convolve, inputs: Sequence[Entry], vector_bytes: int, registers: int
) -> Entry:
    data, weight, *bias = inputs
    filters, channels, taps = weight.shape[0] // op.groups, weight.shape[1], count_taps(op.sweep)
    lanes = vector_bytes // weight.dtype.itemsize
    needed = divide_up(filters, lanes)
    # Narrow blocks waste fewer lanes, but load more for each multiplication.
    vectors = min(range(1, registers // 8 + 1), key=lambda n: divide_up(needed, n) * (n + 0.5))
    width = vectors * lanes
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
    # Contraction is safe here: every pixel goes through the same instructions.
    item = c_type(data.spec.dtype)
    kernel = Kernel.from_file("convolve.c", "convolve", "-ffp-contract=fast", ITEM=item)
    operands = [data, weight, bias[0] if bias else None, *step.outputs]
    scratch = 8 * (block_width + channels + 1 + taps * _WHOLE_TILES)
    yield Launch(kernel, args, operands, blocks * op.groups * divide_up(pixels, each), scratch)
