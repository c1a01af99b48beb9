"""Native convolutions, and how each is divided into chunks. The division never changes a result."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import BFLOAT16, FLOAT64, Array, DType, accumulator_type
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.codegen.structures import ConvolveArgs, three_axes
from minigraph.families.contraction import LONG_SUM, SUM_BLOCK, Contraction
from minigraph.families.fused import FusedContraction
from minigraph.families.sweep import as_three_axes, count_taps, kernel_sizes
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.native.arguments import (
    DepthwiseArgs,
    DepthwiseWeightArgs,
    DirectArgs,
    TapSpace,
    WeightArgs,
    WinogradArgs,
    WinogradWeightArgs,
)
from minigraph.native.constants import TILE_ROWS
from minigraph.native.launch import (
    CHUNK_ELEMENTS,
    POINTER_BYTES,
    Callee,
    Launch,
    Scratch,
    even_runs,
)
from minigraph.native.pairs import unpair
from minigraph.native.processor import Processor, count_threads
from minigraph.native.rows import epilogue_of, row_formula
from minigraph.runtime.backend import Operand, Step

# A convolution with fewer multiplications takes microseconds, and gains nothing from threads.
_LEAST_SHARED_MULTIPLIES = 1 << 18
# The most register tiles and filters in a direct chunk. Larger chunks reuse their operands hardly
# any better, and balance worse between threads.
_MOST_TILES, _MOST_FILTERS = 24, 256
_FEW_CHANNELS = 16  # with fewer, one tap is too short a run for the inner loop
_DEPTHWISE_UNIT = 4  # pixels; the depthwise kernel is fastest on multiples of this

# Estimates for `chunk_shape`, of what a chunk spends on its operands. Reading the weights costs as
# much as so many more tiles would, and reading the data as much as so many more filters.
_DIRECT_WEIGHT_TILES, _DIRECT_DATA_FILTERS = 1, 16
# The expected wait for a thread that was delayed, as a share of one chunk's time. It favours small
# chunks, which the other threads can steal.
_STRAGGLER_CHUNKS = 0.25

# The files that are compiled together, and the structures that they take. An image's size chooses
# between the direct kernel and Winograd's, and a new size must not need the compiler.
_FORWARD = ("convolve.c", "winograd.c"), (DirectArgs, WinogradArgs)
_WEIGHT = ("convolve_weight.c", "winograd_weight.c"), (WeightArgs, WinogradWeightArgs)
_DEPTHWISE = ("depthwise.c",), (DepthwiseArgs, DepthwiseWeightArgs)
_DEPTHWISE_ENTRIES = "depthwise", "depthwise_weight"
_UNITS: dict[str, tuple[tuple[str, ...], tuple[Any, ...]]] = {
    "multiply": (("multiply.c",), ()),
    "convolve": _FORWARD,
    "winograd": _FORWARD,
    "winograd_transform": _FORWARD,
    "convolve_weight": _WEIGHT,
    "winograd_weight": _WEIGHT,
    **dict.fromkeys(_DEPTHWISE_ENTRIES, _DEPTHWISE),
}


@dataclass(frozen=True, kw_only=True)
class PackedContraction(FusedContraction):
    vectors: int  # in a block of filters
    processor: Processor

    def plain_weights(self, weights: Array) -> Array:
        return unpack_blocks(weights, self.epilogue.shape[-1])


def unpack_blocks(weights: Array, filters: int) -> Array:
    """Undo the packing (groups, blocks, *kernel, channels, filters of a block)."""
    groups, _, *kernel, channels, _ = weights.shape
    padded = np.moveaxis(weights, (-1, -2), (2, 3)).reshape(groups, -1, channels, *kernel)
    return padded[:, : filters // groups].reshape(filters, channels, *kernel)


@dataclass(frozen=True, kw_only=True)
class Direct(PackedContraction):
    """Weights that are `unpadded` are one block, flattened, with a spare vector at its end."""

    name = "Convolve"

    unpadded: bool = False

    def plain_weights(self, weights: Array) -> Array:
        if weights.dtype == BFLOAT16:
            weights = unpair(weights)
        if self.unpadded:
            block = self.groups, 1, *kernel_sizes(self.sweep), -1
            weights = weights[: -self.processor.lanes(weights.dtype)]
            weights = weights.reshape(*block, self.epilogue.shape[-1] // self.groups)
        return super().plain_weights(weights)


class Depthwise(PackedContraction):
    """One filter for each channel."""

    def plain_weights(self, weights: Array) -> Array:
        """Undo the packing (taps, channels)."""
        return weights.T.reshape(self.groups, 1, *kernel_sizes(self.sweep))


@functools.cache
def contraction_kernel(entry: str, dtype: DType) -> Kernel:
    """`dtype` is the type of the data that it reads."""
    files, structures = _UNITS[entry]
    # The compiler may fuse multiply-adds here, since every result takes the same instructions.
    flags = ["-ffp-contract=fast", f"-DITEM={c_type(accumulator_type(dtype))}"]
    if dtype == BFLOAT16:
        if entry == "convolve_weight":  # Winograd's gradient has no such form
            files, structures = files[:1], structures[:1]
        flags.append(
            "-DDATA=bf16" if entry in ("convolve_weight", *_DEPTHWISE_ENTRIES) else "-DPAIRS"
        )
    if entry == "multiply":
        flags.append("-O2")  # -O3 would compile each tile again for a step of one, for no gain
    source = "".join(f'#include "{name}"\n' for name in files)
    return Kernel(source, entry, tuple(flags)).taking(*structures)


def multiply_for(args: Any, dtype: DType) -> Callee:
    return Callee(args, "multiply", contraction_kernel("multiply", dtype))


def geometry(op: Contraction, *, channels: int, **sizes: int) -> Any:
    """The `ConvolveArgs` with these fields. The channels and filters are those of one group."""
    return ConvolveArgs(
        **three_axes(op.sweep),
        groups=op.groups,
        channels=channels,
        pixel_stride=channels * op.groups,
        **sizes,
    )


def taps_per_pointer(op: Contraction, channels: int) -> int:
    """With few channels, one pointer serves a whole row of taps, which is contiguous in memory.

    The price is a copy of each row that crosses the padding.
    """
    width = as_three_axes(op.sweep)[2]
    return width.kernel if op.groups == width.dilation == 1 and channels < _FEW_CHANNELS else 1


def reserve_taps(
    scratch: Scratch, op: Contraction, run: int, pixels: int, channels: int, item_bytes: int
) -> Any:
    """Room for the pointers of so many pixels, each to `run` taps of so many channels."""
    pointers, depth = count_taps(op.sweep) // run * pixels, run * channels
    reads_padding = any(
        a.pad > 0 or (a.outputs - 1) * a.stride + (a.kernel - 1) * a.dilation - a.pad >= a.size
        for a in op.sweep
    )
    zeros = depth if reads_padding else 0
    return TapSpace(
        run=run,
        reads_at=scratch.reserve(pointers * POINTER_BYTES),
        zeros_at=scratch.reserve(zeros * item_bytes),
        zeros=zeros,
        edges_at=scratch.reserve(pointers * zeros * item_bytes if run > 1 else 0),
    )


def chunk_shape(
    rows: int,
    most_rows: int,
    blocks: int,
    most_blocks: int,
    others: int,
    costs: tuple[float, float],
) -> tuple[int, int]:
    """The rows, and the blocks of filters, in a chunk that let the last thread finish soonest.

    A chunk's time is modelled as (rows + costs[0]) * (blocks + costs[1]), where the two costs stand
    for reading its weights and its data. The whole division is repeated `others` times.
    """
    threads = count_threads()

    def duration(choice: tuple[int, int]) -> float:
        chunks = divide_up(rows, choice[0]) * divide_up(blocks, choice[1]) * others
        turns = divide_up(chunks, threads) + _STRAGGLER_CHUNKS * (threads > 1)
        return turns * (choice[0] + costs[0]) * (choice[1] + costs[1])

    def runs(count: int, most: int) -> list[int]:
        """Lengths to try: those of a few more parts than needed, and of enough for all threads."""
        fewest = divide_up(count, most)
        more = [
            *range(fewest, fewest + 4),
            *(fewest << n for n in range(1, threads.bit_length() + 2)),
        ]
        return sorted({divide_up(count, parts) for parts in more}, reverse=True)

    return min(
        ((r, b) for r in runs(rows, most_rows) for b in runs(blocks, most_blocks)), key=duration
    )


def direct_launches(op: Direct, step: Step) -> Iterator[Launch]:
    launch = direct_launch(op, step.inputs[0].spec, *epilogue_of(op, step))
    yield _prefetching(launch, op, step.inputs[0])


def _prefetching(launch: Launch, op: PackedContraction, data: Operand) -> Launch:
    """Let each chunk prefetch the part of `data` that `op` reaches in the next chunk."""
    args: Any = launch.args
    bytes_per_pixel = data.spec.nbytes / args.shape.pixels
    # More than the cache holds would be evicted before its use, and be read twice.
    is_too_much = bytes_per_pixel * args.shape.pixels_per_chunk > op.processor.second_cache
    if is_too_much or len(op.sweep) > 2 or any(axis.stride > axis.kernel for axis in op.sweep):
        return launch
    _, height, width = as_three_axes(op.sweep)
    pixel_bytes = data.spec.shape[-1] * data.spec.dtype.itemsize
    args.bytes_per_pixel = bytes_per_pixel
    args.lead = ((height.kernel - 1) * height.dilation - height.pad) * width.size * pixel_bytes
    return launch._replace(operands=[*launch.operands, data])


def direct_launch(
    op: Direct,
    data: TensorSpec,
    epilogue: Any,
    operands: Sequence[Operand],
    gates: int = 1,
    band_tiles: int = 0,
) -> Launch:
    """With several `gates`, there are as many sets of weights, and the epilogue takes all sums.

    If `band_tiles` is given, a chunk has so many tiles. A pair of bfloat16 counts as one channel.
    """
    *leading, filters = op.epilogue.shape
    dtype = accumulator_type(data.dtype)
    channels = data.shape[-1] // op.groups * data.dtype.itemsize // dtype.itemsize
    width = op.vectors * op.processor.lanes(dtype)
    blocks, run = divide_up(filters // op.groups, width), taps_per_pointer(op, channels)
    pixels, patch, item = math.prod(leading), count_taps(op.sweep) * channels, dtype.itemsize
    # A panel of weights fills the first-level cache. In a dense layer a tile's rows of data can
    # stay there instead, so it takes deeper panels from the second, and stores its sums less often.
    panel_bytes = op.processor.first_cache if op.sweep else op.processor.second_cache // 6
    steps = panel_bytes // (width * item)
    # The data that one panel multiplies, and the chunk's sums, take half the second-level cache.
    most_blocks = max(_MOST_FILTERS // (gates * width), 1)
    row_bytes = (min(patch, steps) + min(blocks, most_blocks) * gates * width) * item
    most_tiles = min(op.processor.second_cache // 2 // row_bytes // TILE_ROWS + 1, _MOST_TILES)
    all_tiles = divide_up(pixels, TILE_ROWS)
    if band_tiles:
        tiles, each = band_tiles, even_runs(blocks, most_blocks)
    elif pixels * patch * gates * filters < _LEAST_SHARED_MULTIPLIES:
        tiles, each = min(all_tiles, most_tiles), min(blocks, most_blocks)
    else:
        costs = _DIRECT_WEIGHT_TILES, _DIRECT_DATA_FILTERS / (gates * width)
        tiles, each = chunk_shape(all_tiles, most_tiles, blocks, most_blocks, op.groups, costs)
    rows, scratch = tiles * TILE_ROWS, Scratch()
    args = DirectArgs(
        shape=geometry(
            op,
            pixels=pixels,
            channels=channels,
            filters=filters // op.groups,
            vectors=op.vectors,
            pixels_per_chunk=rows,
        ),
        gates=gates,
        blocks_per_chunk=each,
        panel_steps=steps,
        weights_pitch=filters // op.groups if op.unpadded else width,
        span_taps=count_taps(op.sweep) // run,
        span_depth=run * channels,
        sums=scratch.matrix(rows, gates * each * width, item),
        taps=reserve_taps(scratch, op, run, rows, channels, item),
        epilogue=epilogue,
    )
    if patch > LONG_SUM:
        args.span_depth = min(args.span_depth, SUM_BLOCK)
        args.span_taps = SUM_BLOCK // args.span_depth
        args.totals_at = scratch.reserve(rows * args.sums.pitch * FLOAT64.itemsize)
    chunks = divide_up(pixels, rows) * op.groups * divide_up(blocks, each)
    callees = multiply_for(args, data.dtype), row_formula(args.epilogue, op.epilogue)
    return Launch(
        contraction_kernel("convolve", data.dtype), args, operands, chunks, scratch.size, callees
    )


def depthwise_batch(row_bytes: int, processor: Processor) -> int:
    """The pixels whose sums fill a quarter of the first-level cache. The data needs the rest."""
    return _DEPTHWISE_UNIT * divide_up(processor.first_cache // 4, _DEPTHWISE_UNIT * row_bytes)


def depthwise_launches(op: Depthwise, step: Step, band: int = 0) -> Iterator[Launch]:
    """If `band` is given, a chunk has so many pixels."""
    dtype, pixels = step.inputs[0].spec.dtype, math.prod(op.epilogue.shape[:-1])
    row_bytes = op.groups * accumulator_type(dtype).itemsize
    batch = depthwise_batch(row_bytes, op.processor)
    each = band or even_runs(pixels, divide_up(CHUNK_ELEMENTS // 2, op.groups), batch)
    epilogue, operands = epilogue_of(op, step)
    scratch = Scratch()
    args = DepthwiseArgs(
        shape=geometry(op, pixels=pixels, channels=1, filters=1, pixels_per_chunk=each),
        batch=batch,
        sums_at=scratch.reserve(batch * row_bytes),
        taps=reserve_taps(scratch, op, 1, batch, op.groups, dtype.itemsize),
        epilogue=epilogue,
    )
    kernel, formula = (
        contraction_kernel("depthwise", dtype),
        row_formula(args.epilogue, op.epilogue),
    )
    yield Launch(kernel, args, operands, divide_up(pixels, each), scratch.size, [formula])


def separable_launches(
    depthwise: Depthwise, pointwise: Direct, first: Step, second: Step
) -> tuple[int, list[Launch]]:
    """The pixels in a band, and two launches whose chunks do not cross the bands' edges."""
    data = second.inputs[0].spec
    row_bytes = data.shape[-1] * data.dtype.itemsize
    most = min(max(pointwise.processor.second_cache // 8 // row_bytes // TILE_ROWS, 1), _MOST_TILES)
    all_tiles = divide_up(data.size // data.shape[-1], TILE_ROWS)
    tiles, _ = chunk_shape(all_tiles, most, 1, 1, 1, (_DIRECT_WEIGHT_TILES, 0))
    product = direct_launch(pointwise, data, *epilogue_of(pointwise, second), band_tiles=tiles)
    product = _prefetching(product, depthwise, first.inputs[0])
    return tiles * TILE_ROWS, [*depthwise_launches(depthwise, first, tiles * TILE_ROWS), product]
