"""The gradient of a convolution's weights, natively: how it is cut into parts and chunks.

The parts set the order of the sums, so they never depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from minigraph.families.contraction import ConvolveWeight, WeightParts
from minigraph.families.sweep import count_taps, output_sizes
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.convolution import (
    POINTS,
    contraction_kernel,
    count_tiles,
    depthwise_batch,
    geometry,
    taps_per_pointer,
    taps_scratch,
)
from minigraph.native.launch import Launch, even_runs, odd_pitch, scratch_for
from minigraph.native.processor import TILE_ROWS, Processor
from minigraph.runtime.backend import Step

_LEAST_CHUNKS = 16
_LEAST_PIXELS = 512  # in a part, to dwarf the cost of storing and summing it
_MOST_PIXELS, _MOST_TILES = 128, 48  # that are summed in registers before they join the totals
_WINOGRAD_SIDE = 128  # channels and filters in a chunk, to dwarf the cost of the transforms


@dataclass(frozen=True, kw_only=True)
class Parts(WeightParts):
    """A chunk takes so many channels and filters of one part, `batch` pixels at a time."""

    channels: int
    filters: int
    batch: int
    vectors: int = 1


def _part_size(count: int, least: int, chunks_in_each: int) -> int:
    parts = min(divide_up(_LEAST_CHUNKS, chunks_in_each), max(count // least, 1))
    return divide_up(count, 1 << parts.bit_length() - 1)  # a power of two shares out evenly


class DirectParts(Parts):
    name = "ConvolveWeight"

    @classmethod
    def planned(cls, op: ConvolveWeight, images: int, weight: TensorSpec, cpu: Processor) -> Self:
        filters, channels = weight.shape[0] // op.groups, weight.shape[1]
        lanes, taps, item = cpu.lanes(weight.dtype), count_taps(op.sweep), weight.dtype.itemsize
        side = math.isqrt(cpu.second_cache // 2 // item)  # of a square of totals
        each_channels = channels
        if taps_per_pointer(op, channels) == 1:
            each_channels = even_runs(channels, max(side // taps, 1), 2 * lanes)
        each_filters = even_runs(filters, side, TILE_ROWS)
        vectors = cpu.tile_vectors(taps * each_channels, weight.dtype)
        chunks = op.groups * divide_up(channels, each_channels) * divide_up(filters, each_filters)
        pixels = _part_size(images * math.prod(output_sizes(op.sweep)), _LEAST_PIXELS, chunks)
        batch = even_runs(pixels, _MOST_PIXELS)
        sizes = {"channels": each_channels, "filters": each_filters, "batch": batch}
        return cls(op.sweep, op.groups, pixels=pixels, vectors=vectors, **sizes)


class WinogradParts(Parts):
    """Its pixels are tiles."""

    name = "WinogradWeight"

    def count_pixels(self, images: int) -> int:
        return images * count_tiles(self.sweep)

    @classmethod
    def planned(cls, op: ConvolveWeight, images: int, weight: TensorSpec, cpu: Processor) -> Self:
        filters, channels, lanes = *weight.shape[:2], cpu.lanes(weight.dtype)
        each_channels, each_filters = (
            even_runs(n, _WINOGRAD_SIDE, lanes) for n in (channels, filters)
        )
        chunks = divide_up(channels, each_channels) * divide_up(filters, each_filters)
        tiles = _part_size(images * count_tiles(op.sweep), _LEAST_PIXELS // 4, chunks)
        sizes = {
            "channels": each_channels,
            "filters": each_filters,
            "batch": even_runs(tiles, _MOST_TILES),
        }
        return cls(
            op.sweep, pixels=tiles, vectors=cpu.tile_vectors(each_channels, weight.dtype), **sizes
        )


class DepthwiseParts(Parts):
    name = "DepthwiseWeight"

    @classmethod
    def planned(cls, op: ConvolveWeight, images: int, weight: TensorSpec, cpu: Processor) -> Self:
        pixels = _part_size(images * math.prod(output_sizes(op.sweep)), 64, 1)
        batch = max(depthwise_batch(op.groups * weight.dtype.itemsize, cpu), 16)
        return cls(op.sweep, op.groups, pixels=pixels, channels=1, filters=1, batch=batch)


def weight_launches(op: Parts, step: Step) -> Iterator[Launch]:
    (parts, filters, channels, *_), dtype, _ = step.outputs[0].spec
    filters, item, taps = filters // op.groups, dtype.itemsize, count_taps(op.sweep)
    pixels = op.count_pixels(step.inputs[0].spec.shape[0])
    args = geometry(op, pixels, channels, filters, op.vectors, op.pixels)
    chunks = parts * divide_up(channels, op.channels) * divide_up(filters, op.filters)
    if isinstance(op, DepthwiseParts):
        entry = "depthwise_weight"
        args += [op.batch]
        room = [
            taps * odd_pitch(op.groups * item),
            *taps_scratch(op, 1, op.batch, op.groups * item),
        ]
    elif isinstance(op, WinogradParts):
        entry = "winograd_weight"
        args += [contraction_kernel("multiply", dtype), op.channels, op.filters, op.batch]
        planes = (op.batch, op.channels), (op.batch, op.filters), (op.filters, op.channels)
        room = [POINTS * odd_pitch(rows * odd_pitch(columns * item)) for rows, columns in planes]
        room += [max(op.channels, op.filters) * item, 8 * op.filters]
    else:
        entry, run, chunks = "convolve_weight", taps_per_pointer(op, channels), chunks * op.groups
        args += [contraction_kernel("multiply", dtype), run, op.channels, op.filters, op.batch]
        room = [(op.filters + op.batch) * odd_pitch(taps * op.channels * item)]
        room += [op.batch * odd_pitch(op.filters * item), 8 * op.filters]
        room += taps_scratch(op, run, op.batch, op.channels * item)
    operands = [*step.inputs, *step.outputs]
    yield Launch(contraction_kernel(entry, dtype), args, operands, chunks, scratch_for(*room))
