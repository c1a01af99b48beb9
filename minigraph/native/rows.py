"""Formulas that run on blocks of rows (rows.h): epilogues, and column sums."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types
from minigraph.families.fused import FACTORS, ColumnSums, FusedContraction
from minigraph.families.map import Map
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.native.formulas import row_kernel
from minigraph.native.launch import Launch, even_runs, scratch_for
from minigraph.runtime.backend import Operand, Step

_MAX_OPERANDS = 16  # as in rows.h
_STAGED_ITEMS = 2048  # of each sum's terms, which should stay in the first-level cache
_MOST_COLUMNS = 256


def _row_args(op: Map, pitches: Sequence[int]) -> list[int | Kernel]:
    sizes = [dtype.itemsize for dtype in (*input_types(op.formula), *output_types(op.formula))]
    spare = [0] * (_MAX_OPERANDS - len(sizes))
    assert len(pitches) == len(sizes) <= _MAX_OPERANDS
    constants = np.frombuffer(op.constants, np.int64).tolist()
    return [row_kernel(op.formula), len(sizes), *sizes, *spare, *pitches, *spare, *constants]


def _pitch(operand: Operand) -> int:
    columns = operand.spec.shape[-1]
    return 0 if operand.spec.size == columns else columns


def epilogue_of(op: FusedContraction, step: Step) -> tuple[list[int | Kernel], list[Operand]]:
    """The arguments that end a convolution's own, and all its operands."""
    inputs, outputs = list(step.inputs), list(step.outputs)
    if op.destination:
        assert not op.destination.in_place or outputs[0].req is Req.INPLACE
        inputs = inputs[: len(inputs) - op.destination.in_place]
        skipped = op.destination.first * outputs[0].spec.dtype.itemsize
        outputs[0] = outputs[0]._replace(offset=outputs[0].offset + skipped)
    pitches = [0, *map(_pitch, [*inputs[FACTORS:], *outputs])]
    return _row_args(op.epilogue, pitches), inputs + outputs


def column_sums_launches(op: ColumnSums, step: Step) -> Iterator[Launch]:
    rows, columns = math.prod(op.map.shape[:-1]), op.map.shape[-1]
    dtype, operands = output_types(op.map.formula)[-1], [*step.inputs, *step.outputs]
    each = even_runs(columns, _MOST_COLUMNS, 16)
    batch = divide_up(_STAGED_ITEMS, each)
    args = [rows, columns, op.reduction.span, each, batch, op.summed]
    macros = {"ITEM": c_type(dtype), f"REDUCE_{op.reduction.kind.upper()}": 1}
    yield Launch(
        Kernel.from_file("column_sums.c", "column_sums", **macros),
        [*args, *_row_args(op.map, [*map(_pitch, operands)])],
        operands,
        divide_up(rows, op.reduction.span) * divide_up(columns, each),
        scratch_for(8 * op.summed * each, *[dtype.itemsize * batch * each] * op.summed),
    )
