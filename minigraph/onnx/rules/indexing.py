"""Reductions, sorting, and looking values up by number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigraph.base import FLOAT64, INT64, accumulator_type, is_floating
from minigraph.families.gather import Gather
from minigraph.graph.op import Op
from minigraph.onnx.table import NEEDS_FIXED_SIZES, Result, by_definition, refuse_if, rule
from minigraph.onnx.tensors import Size, Tensor, arange, constant, node, nodes, stack, vector, where
from minigraph.ops.indexing import OneHot, Pick, Take
from minigraph.ops.reduction import ArgMax, Norm, OverAxes
from minigraph.ops.sorting import Sort, TopK


def wide(x: Tensor) -> Tensor:
    """Runtimes have few kernels for the narrow types."""
    return x.cast(accumulator_type(x.dtype))


def _reduced(kind: str, x: Tensor, op: OverAxes, rank: int) -> Tensor:
    axes = op.axes(rank)
    result = x.reduce(kind, axes, op.keepdims)
    return result.reshape(1) if len(axes) == rank and not op.keepdims else result


@rule("sum mean max min prod nansum nanprod")
def _reduction(op: OverAxes, out: Result, x: Tensor) -> Tensor:
    kind = op.name.removeprefix("nan").title()
    values = x.cast(FLOAT64) if kind == "Mean" and not is_floating(x.dtype) else wide(x)
    if op.name.startswith("nan"):
        values = where(values.equals(values), values, int(kind == "Prod"))
    return _reduced(kind, values, op, x.rank)


@rule("norm")
def _norm(op: Norm, out: Result, x: Tensor) -> Tensor:
    return _reduced(f"L{op.ord}", x.widened(), OverAxes(op.axis, op.keepdims), x.rank)


@rule("argmax argmin")
def _arg_extreme(op: ArgMax, out: Result, x: Tensor) -> Tensor:
    kind, values = "ArgMax" if op.kind == "argmax" else "ArgMin", x.widened()
    if op.axis is None or x.rank == 1:
        return node(kind, values.reshape(-1), dtype=INT64).reshape(*[1] * len(out.shape))
    return node(kind, values, dtype=INT64, axis=op.axis, keepdims=op.keepdims)


def top(x: Tensor, count: Size, axis: int = -1, largest: bool = True) -> list[Tensor]:
    """The values and their positions. As in minigraph, equal values keep their order."""
    return nodes("TopK", [x, vector([count])], [x.dtype, INT64], axis=axis, largest=largest)


@rule("topk sort argsort")
def _topk(op: TopK | Sort, out: Result, x: Tensor) -> Sequence[Tensor]:
    op = op.whole() if isinstance(op, Sort) else op
    rows, axis = (wide(x).reshape(-1), 0) if op.axis is None else (wide(x), op.axis)
    whole = math.prod(x.sizes) if op.axis is None else x.sizes[axis]
    values, positions = top(rows, op.k if op.k > 0 else whole, axis, not op.is_ascend)
    if op.ret_typ != "mask":
        return {"value": [values], "indices": [positions], "both": [values, positions]}[op.ret_typ]
    zeros = constant(0, INT64).expand(*x.sizes if op.axis is not None else [whole])
    marked = node("ScatterElements", zeros, positions, positions * 0 + 1, axis=axis)
    return [marked.reshape(*x.sizes)]


def positions_in(indices: Tensor, size: Size, mode: str = "clip") -> Tensor:
    """Under the mode `raise`, the runtime refuses an index that is out of range."""
    whole = indices.cast(INT64)
    return whole.clip(0, size - 1) if mode == "clip" else whole % size if mode == "wrap" else whole


@rule("take")
def _take(op: Take, out: Result, x: Tensor, indices: Tensor) -> Tensor:
    return x.gather(positions_in(indices, x.sizes[op.axis], op.mode), op.axis)


@rule("Embedding")
def _embedding(op: Op, out: Result, indices: Tensor, weight: Tensor) -> Tensor:
    return weight.gather(positions_in(indices, weight.sizes[0]))


@rule(Gather)
def _gather(op: Gather, out: Result, x: Tensor, positions: Tensor) -> Tensor:
    return x.gather(positions_in(positions.reshape(-1), x.sizes[1]), 1)


@rule("pick")
def _pick(op: Pick, out: Result, x: Tensor, index: Tensor) -> Tensor:
    if op.axis is None or x.rank == 1:
        return x.reshape(-1).gather(positions_in(index, math.prod(x.sizes), op.mode))
    axis = op.axis % x.rank
    positions = positions_in(index, x.sizes[axis], op.mode)
    positions = positions if index.rank == x.rank else positions.unsqueeze(axis)
    picked = node("GatherElements", x, positions, axis=axis)
    return picked if op.keepdims else picked.squeeze(axis)


@rule("one_hot")
def _one_hot(op: OneHot, out: Result, indices: Tensor) -> Tensor:
    on = indices.cast(INT64).unsqueeze(-1).equals(arange(op.depth))
    return where(on, wide(constant(op.on_value, op.dtype)), op.off_value)


def _by_item(indices: Tensor) -> Tensor:
    """MXNet has a row for each coordinate, and ONNX one for each item."""
    return indices.cast(INT64).transpose(*range(1, indices.rank), 0)


@rule("gather_nd")
def _gather_nd(op: Op, out: Result, x: Tensor, indices: Tensor) -> Tensor:
    refuse_if(not indices.shape[0], NEEDS_FIXED_SIZES)
    result = node("GatherND", x, _by_item(indices))
    return result.reshape(1) if (indices.rank, indices.shape[0]) == (1, x.rank) else result


@rule("scatter_nd")
def _scatter_nd(op: Any, out: Result, x: Tensor, indices: Tensor) -> Tensor:
    """ONNX does not say which of two items for one place stays."""
    refuse_if(not indices.shape[0], NEEDS_FIXED_SIZES)
    items = x.reshape(*indices.sizes[1:], *op.shape[indices.shape[0] :])
    return node("ScatterND", constant(0, x.dtype).expand(*op.shape), _by_item(indices), items)


@rule("_contrib_index_copy")
def _index_copy(op: Op, out: Result, old: Tensor, index: Tensor, new: Tensor) -> Tensor:
    return node("ScatterND", old, index.cast(INT64).unsqueeze(1), new)


@rule("_contrib_index_array")
def _index_array(op: Any, out: Result, x: Tensor) -> Tensor:
    axes = [axis % x.rank for axis in op.axes or range(x.rank)]
    return stack([arange(x.sizes[a], x.rank - 1 - a).expand(*x.sizes) for a in axes], -1)


@rule("cumsum")
def _cumsum(op: Any, out: Result, x: Tensor) -> Tensor:
    terms = wide(x.cast(out.dtype))
    return node(
        "CumSum", terms.reshape(-1) if op.axis is None else terms, constant(op.axis or 0, INT64)
    )


@rule("_linalg_det")
def _determinant(op: Op, out: Result, x: Tensor) -> Tensor:
    return node("Det", x if x.rank > 2 else x.unsqueeze(0))


by_definition("argmax_channel batch_take _square_sum _unravel_index _linalg_sumlogdiag")
