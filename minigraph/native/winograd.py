"""3x3 convolutions by Winograd's algorithm: its tiles, its weights and its chunks."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import BFLOAT16, FLOAT32, Array, DType
from minigraph.codegen.structures import ConvolveArgs
from minigraph.families.sweep import Sweep, output_sizes
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.arguments import PlaneSpace, WinogradArgs
from minigraph.native.constants import PAIRED_WINOGRAD_OUTPUTS, WINOGRAD_OUTPUTS
from minigraph.native.convolution import (
    PackedContraction,
    chunk_shape,
    contraction_kernel,
    geometry,
    multiply_for,
)
from minigraph.native.launch import POINTER_BYTES, Launch, Scratch, even_runs, odd_pitch
from minigraph.native.pairs import pair, unpair
from minigraph.native.rows import epilogue_of, row_formula
from minigraph.runtime.backend import Step

# Each chunk reads or transforms its weights again, so it may take this many tiles even if they
# overflow the cache.
_LEAST_TILES = 48
# For `chunk_shape`: a chunk's weights cost as much as so many more tiles would, and transforming
# its data as much as so many more filters.
_WEIGHT_TILES, _KEPT_WEIGHT_TILES, _DATA_FILTERS = 6, 3, 32
# What `weights_to_points` in winograd.h multiplies by, for each type of factor.
_TO_POINTS = {
    FLOAT32: np.array([[1, x, x * x] for x in (0, 0.625, -0.625, 1.5, -1.5)] + [[0, 0, 1]]),
    BFLOAT16: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
}


@dataclass(frozen=True, kw_only=True)
class Winograd(PackedContraction):
    """Its weights are packed as the direct kernel's are, or else come from `TransformWeights`."""

    is_transformed: bool = False

    def plain_weights(self, weights: Array) -> Array:
        if self.is_transformed:
            back = np.linalg.pinv(_TO_POINTS[weights.dtype])
            weights = _both_ways(back, unpair(weights) if weights.dtype == BFLOAT16 else weights)
        return super().plain_weights(weights)


@dataclass(frozen=True)
class TransformWeights(Primitive):
    """Packed 3x3 weights at each of Winograd's points, as factors of type `dtype`."""

    accumulates = False
    prepares = True

    dtype: DType
    vectors: int

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        (groups, blocks, _, _, channels, width), side = inputs[0].shape, tile_side(self.dtype) + 2
        inner = (channels // 2, width, 2) if self.dtype == BFLOAT16 else (channels, width)
        return [TensorSpec((groups, blocks, side, side, *inner), self.dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        points = _both_ways(_TO_POINTS[self.dtype], inputs[0])
        outputs[0].store(pair(points) if self.dtype == BFLOAT16 else points)


def _both_ways(matrix: Array, weights: Array) -> Array:
    return np.asarray(np.einsum("yi,xj,gbijcf->gbyxcf", matrix, matrix, weights), FLOAT32)


def tile_side(dtype: DType) -> int:
    """The outputs along each side of a tile, for factors of this type."""
    return PAIRED_WINOGRAD_OUTPUTS if dtype == BFLOAT16 else WINOGRAD_OUTPUTS


def count_tiles(sweep: Sweep, dtype: DType = FLOAT32) -> int:
    """The number of tiles in one image."""
    return math.prod(divide_up(size, tile_side(dtype)) for size in output_sizes(sweep))


def reserve_planes(
    scratch: Scratch, tiles: int, tile_pitch: int, item_bytes: int, side: int = WINOGRAD_OUTPUTS + 2
) -> Any:
    """Room for so many transformed tiles at each point."""
    planes = scratch.matrix(side * side, tiles * tile_pitch, item_bytes)
    return PlaneSpace(at=planes.at, point_pitch=planes.pitch, tile_pitch=tile_pitch)


def transform_launches(op: TransformWeights, step: Step) -> Iterator[Launch]:
    _, blocks, _, _, channels, *_ = step.outputs[0].spec.shape
    args = ConvolveArgs(channels=channels, vectors=op.vectors)
    kernel = contraction_kernel("winograd_transform", op.dtype)
    yield Launch(kernel, args, [*step.inputs, *step.outputs], blocks)


def winograd_launches(op: Winograd, step: Step) -> Iterator[Launch]:
    """A pair of bfloat16 counts as one channel."""
    data, filters, item = step.inputs[0].spec, op.epilogue.shape[-1], FLOAT32.itemsize
    channels, outputs = data.shape[-1] * data.dtype.itemsize // item, tile_side(data.dtype)
    side, width = outputs + 2, op.vectors * op.processor.lanes(FLOAT32)
    count, blocks = data.shape[0] * count_tiles(op.sweep, data.dtype), divide_up(filters, width)
    # The weights are transformed a row of points at a time, into panels that take a sixth of the
    # second-level cache. They must leave most of it to the transformed data and sums.
    cache = op.processor.second_cache
    depth = even_runs(channels, divide_up(cache // 6, (WINOGRAD_OUTPUTS + 2) * width * item))
    share = cache * outputs // WINOGRAD_OUTPUTS
    most = max(share // (side * side * (channels + width) * item), _LEAST_TILES)
    costs = _KEPT_WEIGHT_TILES if op.is_transformed else _WEIGHT_TILES, _DATA_FILTERS / width
    tiles, each = chunk_shape(count, most, blocks, blocks, 1, costs)
    epilogue, operands = epilogue_of(op, step)
    scratch = Scratch()
    args = WinogradArgs(
        shape=geometry(
            op,
            pixels=count,
            channels=channels,
            filters=filters,
            vectors=op.vectors,
            pixels_per_chunk=tiles,
        ),
        blocks_per_chunk=each,
        is_transformed=op.is_transformed,
        panel_depth=depth,
        data=reserve_planes(scratch, tiles, odd_pitch(channels, item), item, side),
        sums=reserve_planes(scratch, tiles, width, item, side),
        panels=scratch.matrix(side * (not op.is_transformed), depth * width, item),
        staged_at=scratch.reserve(tiles * outputs**2 * width * item),
        rows_at=scratch.reserve(tiles * POINTER_BYTES),
        zeros_at=scratch.reserve(channels * item),
        epilogue=epilogue,
    )
    chunks = divide_up(count, tiles) * divide_up(blocks, each)
    callees = multiply_for(args, data.dtype), row_formula(args.epilogue, op.epilogue)
    kernel = contraction_kernel("winograd", data.dtype)
    yield Launch(kernel, args, operands, chunks, scratch.size, callees)
