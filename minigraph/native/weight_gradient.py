"""The gradient of a convolution's weights, and how it is divided into parts and chunks.

The parts set the order of the sums, so they never depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from minigraph.base import Array
from minigraph.families.contraction import SUM_BLOCK, ConvolveWeight, WeightParts
from minigraph.families.sweep import count_taps, output_sizes
from minigraph.graph.op import Output, Req
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.arguments import DepthwiseWeightArgs, WeightArgs, WinogradWeightArgs
from minigraph.native.constants import TILE_ROWS, WINOGRAD_OUTPUTS
from minigraph.native.convolution import (
    contraction_kernel,
    depthwise_batch,
    geometry,
    multiply_for,
    reserve_taps,
    taps_per_pointer,
)
from minigraph.native.launch import POINTER_BYTES, Launch, Scratch, even_runs, odd_pitch
from minigraph.native.processor import Processor
from minigraph.native.winograd import count_tiles, reserve_planes
from minigraph.runtime.backend import Step

# Enough chunks for the threads of most machines. The real number of threads must play no part.
_LEAST_CHUNKS = 16
# Each part stores a whole gradient, which is then summed. It must cover at least this much for that
# cost to be small: pixels of the direct kernel, tiles of Winograd's, and pixels of the depthwise.
_LEAST_PIXELS, _LEAST_TILES, _LEAST_DEPTHWISE_PIXELS = 512, 128, 64
# A batch is summed in registers and then added to the totals. A longer one would outgrow the cache,
# and a shorter one would spend more of its time loading and storing totals.
_BATCH_PIXELS, _BATCH_TILES, _LEAST_DEPTHWISE_BATCH = 128, 48, 16
# The channels, and the filters, in a chunk of Winograd's. Its products grow with the square of this
# and its transforms only in proportion.
_WINOGRAD_SIDE = 128


@dataclass(frozen=True, kw_only=True)
class Parts(WeightParts):
    """A chunk takes so many channels and filters of one part, `batch` pixels at a time."""

    channels: int
    filters: int
    batch: int
    vectors: int = 1


def _part_size(count: int, least: int, batch: int, chunks_in_each: int) -> int:
    """A part's total is a running sum of its batches, so it has at most SUM_BLOCK of them."""
    parts = min(divide_up(_LEAST_CHUNKS, chunks_in_each), max(count // least, 1))
    parts = 1 << parts.bit_length() - 1  # a power of two suits most counts of threads
    return divide_up(count, max(parts, divide_up(count, SUM_BLOCK * batch)))


class DirectParts(Parts):
    name = "ConvolveWeight"

    @classmethod
    def planned(
        cls,
        op: ConvolveWeight,
        images: int,
        weight: TensorSpec,
        cpu: Processor,
        paired: bool = False,
    ) -> Self:
        filters, channels = weight.shape[0] // op.groups, weight.shape[1]
        lanes, taps, item = cpu.lanes(weight.dtype), count_taps(op.sweep), weight.dtype.itemsize
        side = math.isqrt(cpu.second_cache // 2 // item)  # the totals take half that cache
        each_channels = channels
        if taps_per_pointer(op, channels) == 1:
            each_channels = even_runs(channels, max(side // taps, 1), 2 * lanes)
        each_filters = even_runs(filters, side, TILE_ROWS)
        vectors = cpu.tile_vectors(taps * each_channels, weight.dtype)
        chunks = op.groups * divide_up(channels, each_channels) * divide_up(filters, each_filters)
        pixels = _part_size(
            images * math.prod(output_sizes(op.sweep)), _LEAST_PIXELS, _BATCH_PIXELS, chunks
        )
        batch = (
            even_runs(pixels, 2 * _BATCH_PIXELS, 2) if paired else even_runs(pixels, _BATCH_PIXELS)
        )
        sizes = {"channels": each_channels, "filters": each_filters, "batch": batch}
        return cls(
            op.sweep, op.groups, op.tolerant, op.strict, pixels=pixels, vectors=vectors, **sizes
        )


class WinogradParts(Parts):
    """Here `pixels` and `batch` count tiles of outputs, so a part is a run of tiles."""

    name = "WinogradWeight"

    def count_pixels(self, images: int) -> int:
        return images * count_tiles(self.sweep)

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data, head = inputs
        image, y, x, _ = np.indices((*head.shape[:-1], 1), sparse=True)
        down, across = (divide_up(size, WINOGRAD_OUTPUTS) for size in output_sizes(self.sweep))
        tile = (image * down + y // WINOGRAD_OUTPUTS) * across + x // WINOGRAD_OUTPUTS
        parts = np.empty_like(outputs[0].array)
        for number, part in enumerate(parts):
            own = np.where(tile // self.pixels == number, head, 0)
            ConvolveWeight(self.sweep).compute([data, own], [Output(part, Req.WRITE)])
        outputs[0].store(parts)

    @classmethod
    def planned(cls, op: ConvolveWeight, images: int, weight: TensorSpec, cpu: Processor) -> Self:
        filters, channels, lanes = *weight.shape[:2], cpu.lanes(weight.dtype)
        each_channels, each_filters = (
            even_runs(n, _WINOGRAD_SIDE, lanes) for n in (channels, filters)
        )
        chunks = divide_up(channels, each_channels) * divide_up(filters, each_filters)
        tiles = _part_size(images * count_tiles(op.sweep), _LEAST_TILES, _BATCH_TILES, chunks)
        sizes = {
            "channels": each_channels,
            "filters": each_filters,
            "batch": even_runs(tiles, _BATCH_TILES),
        }
        vectors = cpu.tile_vectors(each_channels, weight.dtype)
        return cls(
            op.sweep, op.groups, op.tolerant, op.strict, pixels=tiles, vectors=vectors, **sizes
        )


class DepthwiseParts(Parts):
    name = "DepthwiseWeight"

    @classmethod
    def planned(cls, op: ConvolveWeight, images: int, weight: TensorSpec, cpu: Processor) -> Self:
        pixels = _part_size(
            images * math.prod(output_sizes(op.sweep)),
            _LEAST_DEPTHWISE_PIXELS,
            _LEAST_DEPTHWISE_BATCH,
            1,
        )
        batch = max(depthwise_batch(op.groups * weight.dtype.itemsize, cpu), _LEAST_DEPTHWISE_BATCH)
        return cls(op.sweep, op.groups, pixels=pixels, channels=1, filters=1, batch=batch)


def weight_launches(op: Parts, step: Step) -> Iterator[Launch]:
    (parts, filters, channels, *_), dtype, _ = step.outputs[0].spec
    filters, item, taps = filters // op.groups, dtype.itemsize, count_taps(op.sweep)
    pixels = op.count_pixels(step.inputs[0].spec.shape[0])
    shape = geometry(
        op,
        pixels=pixels,
        channels=channels,
        filters=filters,
        vectors=op.vectors,
        pixels_per_chunk=op.pixels,
    )
    chunks = parts * divide_up(channels, op.channels) * divide_up(filters, op.filters)
    scratch, data_type = Scratch(), step.inputs[0].spec.dtype
    if isinstance(op, DepthwiseParts):
        entry = "depthwise_weight"
        args = DepthwiseWeightArgs(
            shape=shape,
            batch=op.batch,
            totals=scratch.matrix(taps, op.groups, item),
            taps=reserve_taps(scratch, op, 1, op.batch, op.groups, item),
        )
    elif isinstance(op, WinogradParts):
        entry, pitch = "winograd_weight", odd_pitch(op.channels, item)
        args = WinogradWeightArgs(
            shape=shape,
            channels_per_chunk=op.channels,
            filters_per_chunk=op.filters,
            batch=op.batch,
            data=reserve_planes(scratch, op.batch, pitch, item),
            heads=reserve_planes(scratch, op.batch, odd_pitch(op.filters, item), item),
            sums=reserve_planes(scratch, op.filters, pitch, item),
            zeros_at=scratch.reserve(max(op.channels, op.filters) * item),
            rows_at=scratch.reserve(op.filters * POINTER_BYTES),
        )
    else:
        entry, run, chunks = "convolve_weight", taps_per_pointer(op, channels), chunks * op.groups
        args = WeightArgs(
            shape=shape,
            channels_per_chunk=op.channels,
            filters_per_chunk=op.filters,
            batch=op.batch,
            totals=scratch.matrix(op.filters, taps * op.channels, item),
            patches=scratch.matrix(op.batch, taps * op.channels, item),
            heads=scratch.matrix(op.batch, op.filters, item),
            rows_at=scratch.reserve(op.filters * POINTER_BYTES),
            taps=reserve_taps(scratch, op, run, op.batch, op.channels, item),
        )
    callees = [] if isinstance(op, DepthwiseParts) else [multiply_for(args, data_type)]
    operands = [*step.inputs, *step.outputs]
    kernel = contraction_kernel(entry, data_type)
    yield Launch(kernel, args, operands, chunks, scratch.size, callees)
