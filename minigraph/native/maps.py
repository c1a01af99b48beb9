"""Launches for the map, strided-copy, reduce, gather, sample and select families."""

from __future__ import annotations

import math
from collections.abc import Iterator

from minigraph.codegen.copies import Transfer, transfers
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.codegen.sampling import SampleArgs, describe_sampling
from minigraph.codegen.structures import i64
from minigraph.families.copy import Copy, broadcast_strides, merge_axes
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sample import Sampling, Unsample
from minigraph.families.select import Select
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.arguments import (
    CopyArgs,
    CopyAxis,
    GatherArgs,
    MapArgs,
    MapOperand,
    ReduceArgs,
    SelectArgs,
)
from minigraph.native.constants import TILE_COLUMNS, TYPE_CODES, Access
from minigraph.native.formulas import formula_kernel
from minigraph.native.launch import (
    CHUNK_ELEMENTS,
    Callee,
    Launch,
    Scratch,
    c_array,
    c_constants,
    runtime_function,
    tiles_in_chunks,
    worth_streaming,
)
from minigraph.runtime.backend import Step

_TILE_ELEMENTS = 1024  # of a map's staged operands, which should stay in the first-level cache
# A streamed tile is shorter than the distance that its inputs are prefetched at, so that reading
# the next tile overlaps with writing this one.
_STREAMED_TILE_ELEMENTS = 384
_WIDEST_VECTOR = 16  # elements; a tile of whole vectors needs no scalar loop at its end
_COPY_SIDE = 64  # a square of float32 this large fits the first-level cache with its transpose
_LEAST_REDUCED = 32  # a shorter reduction costs as much as this one, since its lanes are combined
# Each band of a table's gradient looks through all the windows, which costs about as much as adding
# this many items for each. So narrow windows get fewer bands.
_BAND_COST, _MOST_BANDS = 16, 64


def map_launches(op: Map, step: Step) -> Iterator[Launch]:
    operands = [*step.inputs, *step.outputs]
    size = math.prod(op.shape)
    shape, strides = merge_axes(
        op.shape, [broadcast_strides(operand.spec.shape, op.shape) for operand in operands]
    )
    # An input that is broadcast along the leading axes repeats with some period. If a tile is a
    # whole number of periods, every tile sees the same values, and they are expanded only once.
    periods = [
        next((math.prod(shape[axis:]) for axis, stride in enumerate(each) if stride), 1)
        for each in strides
    ]
    period = max([1, *(each for each in periods if each < size and each <= _TILE_ELEMENTS)])
    aligned = math.lcm(period, _WIDEST_VECTOR)
    unit = aligned if aligned <= _TILE_ELEMENTS else period
    # Streamed stores do not overlap with arithmetic, so they pay only where there is little.
    streams = op.formula.is_cheap and any(map(worth_streaming, step.outputs))
    tile = max((_STREAMED_TILE_ELEMENTS if streams else _TILE_ELEMENTS) // unit, 1) * unit
    accesses = [
        (Access.ADD if operand.req is Req.ADD else Access.DIRECT)
        if operand.spec.size == size
        else (Access.SPREAD if tile % each else Access.SPREAD_ONCE)
        for operand, each in zip(operands, periods, strict=True)
    ]
    for number, operand in enumerate(step.outputs, start=len(step.inputs)):
        if streams and worth_streaming(operand):
            accesses[number] = Access.STREAM
    chunk = CHUNK_ELEMENTS // tile * tile
    if all(access is Access.DIRECT for access in accesses):
        tile = chunk = CHUNK_ELEMENTS
    scratch = Scratch()
    described = [
        MapOperand(
            access=access,
            type=TYPE_CODES[dtype],
            item_bytes=dtype.itemsize,
            staged_at=0 if access is Access.DIRECT else scratch.reserve(tile * dtype.itemsize),
        )
        for operand, access in zip(operands, accesses, strict=True)
        for dtype in [operand.spec.dtype]
    ]
    args = MapArgs(
        size=size,
        chunk_size=chunk,
        tile_size=tile,
        streams=streams,
        operand_count=len(operands),
        rank=len(shape),
        operands=c_array(MapOperand, described),
        constants=c_constants(op.constants),
    )
    if Access.SPREAD in accesses or Access.SPREAD_ONCE in accesses:
        args.shape = c_array(i64, shape)
        args.strides = c_array(i64, [stride for each in strides for stride in each])
    numbers = tuple(n for n, operand in enumerate(step.inputs) if not operand.spec.shape)
    formula = Callee(args, "formula", formula_kernel(op.formula, numbers))
    chunks = divide_up(size, chunk)
    yield Launch(runtime_function("map"), args, operands, chunks, scratch.size, [formula])


def copy_launches(op: Copy, step: Step) -> Iterator[Launch]:
    return map(_copy_launch, transfers(op, step))


def _copy_launch(transfer: Transfer) -> Launch:
    source, target, axes, transposes, fill = transfer
    height, width = axes[-2][0], axes[-1][0]
    area = _COPY_SIDE * _COPY_SIDE
    columns = min(width, max(_COPY_SIDE, area // height) if transposes else area)
    rows = min(height, area // columns)
    tiles = math.prod(size for size, _, _ in axes[:-2])
    tiles *= divide_up(height, rows) * divide_up(width, columns)
    each, chunks = tiles_in_chunks(tiles, rows * columns)
    loops = [CopyAxis(size=size, source=read, target=write) for size, read, write in axes]
    args = CopyArgs(
        item_bytes=target.spec.dtype.itemsize,
        tile_rows=rows,
        tile_columns=columns,
        tiles=tiles,
        tiles_per_chunk=each,
        fill=fill,
        rank=len(axes),
        axes=c_array(CopyAxis, loops),
    )
    return Launch(runtime_function("copy"), args, [source, target], chunks)


def reduce_launches(op: Reduce, step: Step) -> Iterator[Launch]:
    spec = step.inputs[0].spec
    outer, count, inner = spec.shape
    macros = {"ITEM": c_type(spec.dtype), f"REDUCE_{op.kind.upper()}": 1}
    tiles = outer * divide_up(count, op.span) * divide_up(inner, TILE_COLUMNS)
    each, chunks = tiles_in_chunks(tiles, max(_LEAST_REDUCED, op.span * min(inner, TILE_COLUMNS)))
    kernel = Kernel.from_file("reduce.c", "reduce", **macros).taking(ReduceArgs)
    args = ReduceArgs(count=count, inner=inner, span=op.span, tiles=tiles, tiles_per_chunk=each)
    yield Launch(kernel, args, [*step.inputs, *step.outputs], chunks)


def gather_launches(op: Gather | Scatter, step: Step) -> Iterator[Launch]:
    source, positions = (operand.spec for operand in step.inputs)
    (outer, count, inner), taken = source.shape, positions.size
    if isinstance(op, Scatter):
        entry, count, tiles = "scatter", op.count, outer * divide_up(inner, TILE_COLUMNS)
        each, chunks = tiles_in_chunks(tiles, (count + taken) * min(inner, TILE_COLUMNS))
    else:
        entry, tiles = "gather", outer * taken
        each, chunks = tiles_in_chunks(tiles, inner)
    kernel = Kernel.from_file("gather.c", entry, ITEM=c_type(source.dtype)).taking(GatherArgs)
    args = GatherArgs(count=count, taken=taken, inner=inner, tiles=tiles, tiles_per_chunk=each)
    yield Launch(kernel, args, [*step.inputs, *step.outputs], chunks)


def sample_launches(op: Sampling, step: Step) -> Iterator[Launch]:
    (height, _, inner), across = op.table, step.inputs[2].spec.shape[2]
    bands = min(divide_up(across * inner, _BAND_COST), _MOST_BANDS)
    macros, args, operands = describe_sampling(op, step, divide_up(height, bands))
    work = CHUNK_ELEMENTS if isinstance(op, Unsample) else 4 * inner  # windows have 4 taps or more
    args.tiles_per_chunk, chunks = tiles_in_chunks(args.tiles, work)
    kernel = Kernel.from_file("sample.c", "sample", **macros).taking(SampleArgs)
    yield Launch(kernel, args, operands, chunks)


def select_launches(op: Select, step: Step) -> Iterator[Launch]:
    spec = step.inputs[0].spec
    rows, size = math.prod(spec.shape[:-1]), spec.shape[-1]
    each, chunks = tiles_in_chunks(rows, size)
    macros = {"ITEM": c_type(spec.dtype), "ASCENDING": int(op.ascending)}
    kernel = Kernel.from_file("select.c", "select_rows", **macros).taking(SelectArgs)
    args = SelectArgs(rows=rows, size=size, count=op.count, rows_per_chunk=each)
    yield Launch(kernel, args, [*step.inputs, *step.outputs], chunks)
