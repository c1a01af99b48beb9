"""Formulas that run on blocks of rows (rows.h): epilogues, and column sums."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from minigraph.base import FLOAT64
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types
from minigraph.families.fused import FACTORS, ColumnSums, FusedContraction
from minigraph.families.map import Map
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.arguments import Rows, SumsArgs
from minigraph.native.constants import TILE_COLUMNS
from minigraph.native.formulas import row_kernel
from minigraph.native.launch import Callee, Launch, Scratch, c_constants, even_runs
from minigraph.runtime.backend import Operand, Step

_STAGED_ITEMS = 2048  # of each sum's terms, which should stay in the first-level cache
_COLUMN_UNIT = 16  # so that a chunk's columns are whole vectors of any width


def row_args(op: Map, pitches: Sequence[int]) -> Any:
    sizes = [dtype.itemsize for dtype in (*input_types(op.formula), *output_types(op.formula))]
    assert len(pitches) == len(sizes)
    return Rows(
        constants=c_constants(op.constants),
        count=len(sizes),
        item_bytes=tuple(sizes),
        pitches=tuple(pitches),
    )


def row_formula(rows: Any, op: Map) -> Callee:
    return Callee(rows, "formula", row_kernel(op.formula))


def _pitch(operand: Operand) -> int:
    columns = operand.spec.shape[-1]
    return 0 if operand.spec.size == columns else columns


def epilogue_of(op: FusedContraction, step: Step) -> tuple[Any, list[Operand]]:
    """The `Rows` that describe a convolution's epilogue, and all the operands of its launch."""
    inputs, outputs = list(step.inputs), list(step.outputs)
    if op.destination:
        assert not op.destination.in_place or outputs[0].req is Req.INPLACE
        inputs = inputs[: len(inputs) - op.destination.in_place]
        skipped = op.destination.first * outputs[0].spec.dtype.itemsize
        outputs[0] = outputs[0]._replace(offset=outputs[0].offset + skipped)
    pitches = [0, *map(_pitch, [*inputs[FACTORS:], *outputs])]
    return row_args(op.epilogue, pitches), inputs + outputs


def column_sums_launches(op: ColumnSums, step: Step) -> Iterator[Launch]:
    rows, columns = math.prod(op.map.shape[:-1]), op.map.shape[-1]
    dtype, operands = output_types(op.map.formula)[-1], [*step.inputs, *step.outputs]
    each = even_runs(columns, TILE_COLUMNS, _COLUMN_UNIT)
    batch = divide_up(_STAGED_ITEMS, each)
    scratch = Scratch()
    args = SumsArgs(
        rows=rows,
        columns=columns,
        span=op.reduction.span,
        columns_per_chunk=each,
        batch=batch,
        summed=op.summed,
        totals_at=scratch.reserve(op.summed * each * FLOAT64.itemsize),
        terms=scratch.matrix(op.summed, batch * each, dtype.itemsize),
        map=row_args(op.map, [*map(_pitch, operands)]),
    )
    macros = {"ITEM": c_type(dtype), f"REDUCE_{op.reduction.kind.upper()}": 1}
    kernel = Kernel.from_file("column_sums.c", "column_sums", **macros).taking(SumsArgs)
    chunks = divide_up(rows, op.reduction.span) * divide_up(columns, each)
    yield Launch(kernel, args, operands, chunks, scratch.size, [row_formula(args.map, op.map)])
