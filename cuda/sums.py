"""Launches of the tuned sums: along rows, down columns, and down the columns of a map's results."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from minigraph.base import FLOAT16, FLOAT32, DType, accumulator_type, is_floating
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, output_types
from minigraph.codegen.structures import structure, u32
from minigraph.cuda.launch import (
    MOST_ITEMS,
    PACK_BYTES,
    WARP,
    Divisor,
    Launch,
    divisor,
    generated_kernel,
    sized_structure,
    template_kernel,
)
from minigraph.cuda.maps import arithmetic_of, constants_of, is_heavy, pointers_of
from minigraph.families.fused import ColumnSums
from minigraph.families.map import Map
from minigraph.families.reduce import SUMS, Reduce
from minigraph.graph.build import apply, reshape
from minigraph.graph.formula import Formula, compile_expression, placeholders
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import Shape, divide_up
from minigraph.runtime.backend import Step

_RowArgs = structure("RowArgs", spans=Divisor, count=u32, span=u32, results=u32)
_SHORT_ROWS = {"THREADS": 128, "TEAM": 4, "ROUNDS": 2}
_LONG_ROWS = {"THREADS": 256, "TEAM": WARP, "ROUNDS": 8}


class _Columns(NamedTuple):
    """A class of column_sums.h, its block's threads, and the rows that each loads at once."""

    method: str
    across: int
    down: int
    rows: int


class _Sums(NamedTuple):
    """How many of a formula's results are summed, whether squared, and the type of the sums."""

    number: int
    squares: bool
    dtype: DType


def sum_launches(op: Reduce, step: Step) -> Iterator[Launch]:
    data = step.inputs[0].spec
    item = accumulator_type(data.dtype)
    if op.kind not in SUMS or not is_floating(data.dtype):
        return
    if data.shape[-1] > 1:
        formula, constants, _ = compile_expression(placeholders(1), [data.dtype], item)
        yield _column_launch(
            ColumnSums(Map(formula, constants, data.shape), 1, op), data.shape, step
        )
    elif item == FLOAT32:
        yield _row_launch(op, step)


def column_sums_launches(op: ColumnSums, step: Step) -> Iterator[Launch]:
    *leading, columns = op.map.shape
    yield _column_launch(op, (1, math.prod(leading), columns), step)


def sum_float16_directly(graph: Graph) -> Graph:
    """The tuned sums widen float16 as they read it, which saves writing a float32 copy."""
    widening = compile_expression(placeholders(1), [FLOAT16], FLOAT32)[0]

    def skip_copy(node: Node) -> Sequence[Entry] | None:
        if not isinstance(node.op, Reduce) or node.op.kind not in SUMS:
            return None
        (data,) = node.inputs
        source = data.owner.node
        if isinstance(source.op, Map) and source.op.formula == widening:
            (halves,) = source.inputs
            if halves.spec.size == data.spec.size <= MOST_ITEMS:
                return [apply(node.op, reshape(halves, data.shape))]
        return None

    return graph.rewrite(skip_copy)


def _row_launch(op: Reduce, step: Step) -> Launch:
    data, results = step.inputs[0].spec, step.outputs[0].spec.size
    count = data.shape[1]
    short = count <= min(WARP * _SHORT_ROWS["ROUNDS"], op.span) and data.nbytes % PACK_BYTES == 0
    function, plan = ("sum_short_rows", _SHORT_ROWS) if short else ("sum_long_rows", _LONG_ROWS)
    plan = {**plan, "SQUARES": op.kind == "sum_of_squares"}
    source, target = f"const {c_type(data.dtype)}", c_type(step.outputs[0].spec.dtype)
    spans = divisor(divide_up(count, op.span))
    return Launch(
        template_kernel("row_sums.h", function, plan, _RowArgs, source=source, target=target),
        _RowArgs(spans=spans, count=count, span=op.span, results=results),
        [*step.inputs, *step.outputs],
        divide_up(results * plan["TEAM"], plan["THREADS"]),
        plan["THREADS"],
        PACK_BYTES if short else 1,
    )


def _choose_columns(op: ColumnSums, rows: int, results: int, streams: int) -> _Columns:
    """`streams` counts the dense inputs.

    The order of a sum follows from the method and `down`. Those depend on the shapes alone, so
    fusing a sum with a map changes no bit.
    """
    # A thread for each pack of columns is fastest where such threads fill the card or finish soon.
    if rows <= 8 or (rows <= 64 and results >= 1 << 16):
        return _Columns("Alone", 256, 1, 4)
    # A long span is the second stage of a sum. It has few blocks, so each takes more rows at once.
    is_long = rows > 256
    if op.reduction.any_order:
        loads = 8 if streams <= 2 else 4  # more would not fit in registers
        return _Columns("Split", 2, 128, loads) if is_long else _Columns("Split", 8, 32, loads)
    # A batch's terms must fit in shared memory.
    return _Columns("Staged", 8, 32, 8 // op.summed) if is_long else _Columns("Staged", 8, 16, 4)


def _column_launch(op: ColumnSums, shape: Shape, step: Step) -> Launch:
    (outer, count, inner), span = shape, op.reduction.span
    dense = tuple(operand.spec.size == math.prod(shape) for operand in step.inputs)
    spans = divide_up(count, span)
    columns = _choose_columns(op, min(count, span), outer * spans * inner, sum(dense))
    width = PACK_BYTES // output_types(op.map.formula)[-1].itemsize
    width = 1 if inner % width else width
    is_alone = columns.method == "Alone"
    groups = divide_up(inner, width if is_alone else width * columns.across)
    strips, constants = outer * spans * groups, constants_of(op.map)
    kind = sized_structure(
        "ColumnArgs",
        (len(constants),),
        constants=type(constants),
        groups=Divisor,
        spans=Divisor,
        count=u32,
        inner=u32,
        span=u32,
        strips=u32,
    )
    args = kind(
        constants=constants,
        groups=divisor(groups),
        spans=divisor(spans),
        count=count,
        inner=inner,
        span=span,
        strips=strips,
    )
    sums = _Sums(op.summed, op.reduction.kind == "sum_of_squares", step.outputs[-1].spec.dtype)
    return Launch(
        _column_kernel(op.map.formula, sums, dense, columns, width, kind),
        args,
        [*step.inputs, *step.outputs],
        divide_up(strips, columns.across) if is_alone else strips,
        columns.across * columns.down,
        PACK_BYTES if width > 1 else 1,
    )


@functools.cache
def _column_kernel(
    formula: Formula, sums: _Sums, dense: tuple[bool, ...], columns: _Columns, width: int, args: Any
) -> Kernel:
    summed, stored = sums.number, len(formula.results) - sums.number
    totals = [f"total{n}" for n in range(summed)]
    pointers = pointers_of(formula)[:-summed] + [f"{c_type(sums.dtype)} *{x}" for x in totals]
    uniform, arithmetic = arithmetic_of(formula, "sums")
    batch = [
        *(f"const auto x{n} = sums.dense(in{n}, done);" for n, each in enumerate(dense) if each),
        *arithmetic,
        *(f"sums.write(out{n}, y{n}, done);" for n in range(stored)),
        *(f"sums.add({n}, y{stored + n}, done);" for n in range(summed)),
        "sums.end_batch(done);",
    ]
    body = [
        *uniform,
        # The terms are never stored, but the arithmetic takes their type from a pointer.
        *(f"const Plan::Item *out{stored + n} = nullptr;" for n in range(summed)),
        f"{columns.method}<Plan> sums(args);",
        *(f"const auto x{n} = sums.per_column(in{n});" for n, each in enumerate(dense) if not each),
        "ROLLED_FOR (u32 done = 0; done < sums.rows; done += sums.BATCH) {",
        *(f"    {line}" for line in batch),
        "}",
        f"sums.finish({{{', '.join(totals)}}});",
    ]
    plan: dict[str, int | str] = {
        "THREADS": columns.across * columns.down,
        "ACROSS": columns.across,
        "DOWN": columns.down,
        "WIDTH": width,
        "ROWS": columns.rows,
        "SUMS": summed,
        "ROOMY": is_heavy(formula),
        "SQUARES": sums.squares,
        "Item": c_type(output_types(formula)[-1]),
        "Result": c_type(sums.dtype),
    }
    name = f"sum_columns_{columns.method.lower()}"
    return generated_kernel("column_sums.h", name, plan, args, pointers, body)
