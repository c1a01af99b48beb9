"""Launches for the map, strided-copy and reduce families."""

from __future__ import annotations

import enum
import math
from collections.abc import Iterator

import numpy as np

from minigraph.base import ELEMENT_TYPES
from minigraph.codegen.copies import Transfer, transfers
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type
from minigraph.families.copy import Copy, broadcast_strides, merge_axes
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.formulas import formula_kernel
from minigraph.native.launch import (
    CHUNK_ELEMENTS,
    Launch,
    runtime_function,
    share_out,
    worth_streaming,
)
from minigraph.runtime.backend import Step

_TILE_ELEMENTS = 1024  # of a map's staged operands, which should stay in the first-level cache
_STREAMED_TILE_ELEMENTS = 384
_COLUMNS = 256  # as in reduce.c and gather.c


class _Access(enum.IntEnum):
    DIRECT = 0
    SPREAD = 1
    SPREAD_ONCE = 2
    ADD = 3
    STREAM = 4


def map_launches(op: Map, step: Step) -> Iterator[Launch]:
    operands = [*step.inputs, *step.outputs]
    size = math.prod(op.shape)
    shape, strides = merge_axes(
        op.shape, [broadcast_strides(operand.spec.shape, op.shape) for operand in operands]
    )
    # An input that is stretched along the leading axes repeats, so a tile of whole periods can be
    # spread once.
    periods = [
        next((math.prod(shape[axis:]) for axis, stride in enumerate(each) if stride), 1)
        for each in strides
    ]
    period = max([1, *(each for each in periods if each < size and each <= _TILE_ELEMENTS)])
    unit = math.lcm(period, 16) if math.lcm(period, 16) <= _TILE_ELEMENTS else period
    # Streamed stores do not overlap with arithmetic, so they pay only where there is little.
    streams = op.formula.is_cheap and any(map(worth_streaming, step.outputs))
    tile = max((_STREAMED_TILE_ELEMENTS if streams else _TILE_ELEMENTS) // unit, 1) * unit
    accesses = [
        (_Access.ADD if operand.req is Req.ADD else _Access.DIRECT)
        if operand.spec.size == size
        else (_Access.SPREAD if tile % each else _Access.SPREAD_ONCE)
        for operand, each in zip(operands, periods, strict=True)
    ]
    for number, operand in enumerate(step.outputs, start=len(step.inputs)):
        if streams and worth_streaming(operand):
            accesses[number] = _Access.STREAM
    chunk = CHUNK_ELEMENTS // tile * tile
    scratch = len(operands) * divide_up(tile, 8) * 64
    if not any(accesses):
        tile, chunk, scratch = CHUNK_ELEMENTS, CHUNK_ELEMENTS, 0
    args: list[int | Kernel] = [formula_kernel(op.formula), size, chunk, tile, streams]
    args += [len(operands), len(shape)]
    for operand, access in zip(operands, accesses, strict=True):
        args += [access, ELEMENT_TYPES[operand.spec.dtype].code, operand.spec.dtype.itemsize]
    args += [*shape, *(stride for each in strides for stride in each)]
    args += np.frombuffer(op.constants, np.int64).tolist()
    yield Launch(runtime_function("map"), args, operands, divide_up(size, chunk), scratch)


def copy_launches(op: Copy, step: Step) -> Iterator[Launch]:
    return map(_copy_launch, transfers(op, step))


def _copy_launch(transfer: Transfer) -> Launch:
    source, target, axes, transposes, fill = transfer
    height, width = axes[-2][0], axes[-1][0]
    area = 64 * 64
    columns = min(width, max(64, area // height) if transposes else area)
    rows = min(height, area // columns)
    tiles = math.prod(size for size, _, _ in axes[:-2])
    tiles *= divide_up(height, rows) * divide_up(width, columns)
    each, chunks = share_out(tiles, rows * columns)
    args = [target.spec.dtype.itemsize, rows, columns, tiles, each, fill, len(axes)]
    args += [number for axis in axes for number in axis]
    return Launch(runtime_function("copy"), args, [source, target], chunks)


def reduce_launches(op: Reduce, step: Step) -> Iterator[Launch]:
    spec = step.inputs[0].spec
    outer, count, inner = spec.shape
    macros = {"ITEM": c_type(spec.dtype), f"REDUCE_{op.kind.upper()}": 1}
    tiles = outer * divide_up(count, op.span) * divide_up(inner, _COLUMNS)
    each, chunks = share_out(tiles, max(32, op.span * min(inner, _COLUMNS)))
    kernel = Kernel.from_file("reduce.c", "reduce", **macros)
    yield Launch(
        kernel, [count, inner, op.span, tiles, each], [*step.inputs, *step.outputs], chunks
    )


def gather_launches(op: Gather | Scatter, step: Step) -> Iterator[Launch]:
    source, positions = (operand.spec for operand in step.inputs)
    (outer, count, inner), taken = source.shape, positions.size
    if isinstance(op, Scatter):
        entry, count, tiles = "scatter", op.count, outer * divide_up(inner, _COLUMNS)
        each, chunks = share_out(tiles, (count + taken) * min(inner, _COLUMNS))
    else:
        entry, tiles = "gather", outer * taken
        each, chunks = share_out(tiles, inner)
    kernel = Kernel.from_file("gather.c", entry, ITEM=c_type(source.dtype))
    yield Launch(kernel, [count, taken, inner, tiles, each], [*step.inputs, *step.outputs], chunks)
