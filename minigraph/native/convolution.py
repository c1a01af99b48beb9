"""Native convolutions, and how each is cut into chunks. No cut changes a bit of the result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from minigraph.base import DType
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.families.contraction import Contraction
from minigraph.families.fused import FusedContraction
from minigraph.families.sweep import Sweep, as_three_axes, count_taps, output_sizes
from minigraph.graph.spec import divide_up
from minigraph.native.launch import CHUNK_ELEMENTS, Launch, even_runs, odd_pitch, scratch_for
from minigraph.native.processor import TILE_ROWS, Processor, count_threads
from minigraph.native.rows import epilogue_of
from minigraph.runtime.backend import Step

POINTS = 36  # as in winograd.h
_LEAST_MULTIPLIES = 1 << 17  # in a chunk, to dwarf the cost of claiming it
_MOST_TILES, _MOST_FILTERS = 24, 256  # in a direct chunk: more saves nothing, and shares out worse
_LEAST_TILES = 48  # in a chunk of Winograd's, to dwarf the cost of transforming the weights
_FEW_CHANNELS = 16  # below this, a tap is too short a run for the inner loop

# Kernels that an image's size chooses between are compiled together.
_UNITS = (
    ["multiply"],
    ["convolve", "winograd"],
    ["convolve_weight", "winograd_weight"],
    ["depthwise"],
)
_FILES = {entry: unit for unit in _UNITS for entry in unit} | {"depthwise_weight": ["depthwise"]}


@dataclass(frozen=True, kw_only=True)
class _Native(FusedContraction):
    vectors: int  # in a block of filters
    processor: Processor


class Direct(_Native):
    name = "Convolve"


class Winograd(_Native):
    pass


class Depthwise(_Native):
    """One filter for each channel."""


def contraction_kernel(entry: str, dtype: DType) -> Kernel:
    source = "".join(f'#include "{name}.c"\n' for name in _FILES[entry])
    # Contraction is safe here: every result goes through the same instructions.
    flags = ["-ffp-contract=fast", f"-DITEM={c_type(dtype)}"]
    # -O3 would copy each of the tiles for a step of one, which gains nothing.
    return Kernel(source, entry, (*flags, "-O2") if entry == "multiply" else (*flags,))


def count_tiles(sweep: Sweep) -> int:
    """Winograd's, in one image."""
    return math.prod(divide_up(size, 4) for size in output_sizes(sweep))


def geometry(
    op: Contraction, pixels: int, channels: int, filters: int, vectors: int, each: int
) -> list[int | Kernel]:
    """The fields of ConvolveArgs. The channels and filters are one group's."""
    axes = [number for axis in as_three_axes(op.sweep) for number in axis]
    return [*axes, pixels, op.groups, channels, channels * op.groups, filters, vectors, each]


def taps_per_pointer(op: Contraction, channels: int) -> int:
    """A row of taps is one run of memory, but needs a copy where it crosses the padding."""
    width = as_three_axes(op.sweep)[2]
    return width.kernel if op.groups == width.dilation == 1 and channels < _FEW_CHANNELS else 1


def taps_scratch(op: Contraction, run: int, pixels: int, channel_bytes: int) -> list[int]:
    """What `new_taps` takes."""
    taps = count_taps(op.sweep)
    return [
        8 * taps // run * pixels,
        run * channel_bytes,
        (run > 1) * taps * pixels * channel_bytes,
    ]


def _share_out(
    rows: int,
    most_rows: int,
    blocks: int,
    most_blocks: int,
    others: int,
    costs: tuple[float, float],
) -> tuple[int, int]:
    """The rows and the blocks in a chunk, such that the last thread is done soonest.

    A chunk costs its rows times its blocks, as if there were `costs` more of each: that is the
    work of reading its weights, and of reading its data.
    """
    threads = count_threads()

    def duration(choice: tuple[int, int]) -> float:
        chunks = divide_up(rows, choice[0]) * divide_up(blocks, choice[1]) * others
        # A thread may be held up, and then smaller chunks let the others take over.
        turns = divide_up(chunks, threads) + 0.25 * (threads > 1)
        return turns * (choice[0] + costs[0]) * (choice[1] + costs[1])

    def runs(count: int, most: int) -> list[int]:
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
    _, blocks, *_, channels, width = step.inputs[1].spec.shape
    dtype, (*leading, filters) = step.inputs[0].spec.dtype, op.epilogue.shape
    pixels, patch = math.prod(leading), count_taps(op.sweep) * channels
    run = taps_per_pointer(op, channels)
    steps = op.processor.first_cache // (width * dtype.itemsize)
    # A panel's worth of each pixel, and its sums, stay in the second-level cache.
    most_blocks = max(_MOST_FILTERS // width, 1)
    row_bytes = (min(patch, steps) + min(blocks, most_blocks) * width) * dtype.itemsize
    most_tiles = min(op.processor.second_cache // 2 // row_bytes // TILE_ROWS + 1, _MOST_TILES)
    tiles, each = _share_out(
        divide_up(pixels, TILE_ROWS), most_tiles, blocks, most_blocks, op.groups, (1, 16 / width)
    )
    if pixels * patch * filters < 2 * _LEAST_MULTIPLIES:
        tiles, each = min(divide_up(pixels, TILE_ROWS), most_tiles), min(blocks, most_blocks)
    rows = tiles * TILE_ROWS
    epilogue, operands = epilogue_of(op, step)
    args = geometry(op, pixels, channels, filters // op.groups, op.vectors, rows)
    args += [contraction_kernel("multiply", dtype), run, each, steps, *epilogue]
    scratch = scratch_for(
        rows * odd_pitch(each * width * dtype.itemsize),
        *taps_scratch(op, run, rows, channels * dtype.itemsize),
    )
    chunks = divide_up(pixels, rows) * op.groups * divide_up(blocks, each)
    yield Launch(contraction_kernel("convolve", dtype), args, operands, chunks, scratch)


def winograd_launches(op: Winograd, step: Step) -> Iterator[Launch]:
    _, blocks, *_, channels, width = step.inputs[1].spec.shape
    dtype, filters = step.inputs[0].spec.dtype, op.epilogue.shape[-1]
    count, item = op.epilogue.shape[0] * count_tiles(op.sweep), dtype.itemsize
    # The second-level cache holds the transformed data and sums, and a row of points of weights.
    steps = divide_up(op.processor.second_cache // 6, 6 * width * item)
    most = op.processor.second_cache // (POINTS * (channels + width) * item)
    tiles, each = _share_out(count, max(most, _LEAST_TILES), blocks, blocks, 1, (6, 32 / width))
    epilogue, operands = epilogue_of(op, step)
    args = geometry(op, count, channels, filters, op.vectors, tiles)
    args += [contraction_kernel("multiply", dtype), each, steps, *epilogue]
    scratch = scratch_for(
        POINTS * odd_pitch(tiles * odd_pitch(channels * item)),
        POINTS * odd_pitch(tiles * width * item),
        6 * odd_pitch(steps * width * item),
        *(tiles * 16 * width * item, tiles * 8, channels * item),
    )
    chunks = divide_up(count, tiles) * divide_up(blocks, each)
    yield Launch(contraction_kernel("winograd", dtype), args, operands, chunks, scratch)


def depthwise_batch(row_bytes: int, processor: Processor) -> int:
    """The pixels whose sums fill a quarter of the first-level cache."""
    return 4 * divide_up(processor.first_cache // 4, 4 * row_bytes)


def depthwise_launches(op: Depthwise, step: Step) -> Iterator[Launch]:
    dtype, pixels = step.inputs[0].spec.dtype, math.prod(op.epilogue.shape[:-1])
    row_bytes = op.groups * dtype.itemsize
    batch = depthwise_batch(row_bytes, op.processor)
    each = even_runs(pixels, divide_up(CHUNK_ELEMENTS // 2, op.groups), batch)
    epilogue, operands = epilogue_of(op, step)
    args = [*geometry(op, pixels, 1, 1, 1, each), batch, *epilogue]
    scratch = scratch_for(batch * row_bytes, *taps_scratch(op, 1, batch, row_bytes))
    kernel = contraction_kernel("depthwise", dtype)
    yield Launch(kernel, args, operands, divide_up(pixels, each), scratch)
