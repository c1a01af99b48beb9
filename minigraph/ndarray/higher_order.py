"""A gradient as a graph of its own, which can be differentiated again.

Operators' rules build gradients from the families' primitives, some of which need no gradient in
ordinary training. Giving one to each of those gives every operator its higher derivatives.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import INT64, Array, MXNetError, is_floating
from minigraph.families.contraction import Convolve, ConvolveData, ConvolveWeight
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Accumulate, Map, elementwise
from minigraph.families.reduce import Reduce, sum_to
from minigraph.families.sweep import input_sizes, output_sizes, taps
from minigraph.families.window import Pool, Unpool
from minigraph.graph import expr
from minigraph.graph.build import apply, apply_all, densify
from minigraph.graph.expr import Expr
from minigraph.graph.formula import BOOL, placeholders, working_type
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node, Origin, ancestors
from minigraph.graph.op import Dispatch, Op, Output, Variable
from minigraph.graph.slopes import slope
from minigraph.graph.spec import StorageType, TensorSpec
from minigraph.planning.schedule import Home

Entries = Sequence[Entry]
Gradients = Sequence[Entry | None]


class GradientGraph(NamedTuple):
    graph: Graph
    inputs: Sequence[Home]  # where the first call had each of its inputs


def gradient_graph(graph: Graph) -> GradientGraph:
    """From a graph with gradients. Its outputs are read, and its other values computed again."""
    given = {
        Entry(node): Home(node.op.role, node.op.index)
        for node in graph.nodes
        if isinstance(node.op, Variable)
    }
    for number, entry in enumerate(graph.outputs):
        given.setdefault(entry, Home("output", number))
    needed = set(graph.gradients.values())
    for node in reversed(graph.nodes):
        if any(entry in needed and entry not in given for entry in node.entries):
            needed.update(node.inputs)

    moves: dict[Entry, Entry] = {}
    homes: list[Home] = []
    for node in graph.nodes:
        entries = [entry for entry in node.entries if entry in needed]
        if any(entry not in given for entry in entries):
            op = _Differentiable(node.op) if type(node.op) in _RULES else node.op
            copy = Node(op, [moves[entry] for entry in node.inputs], node.origins, node.specs)
            moves.update(zip(node.entries, copy.entries, strict=True))
        for entry in filter(given.__contains__, entries):
            origin = Origin(f"input{len(homes)}", Variable.name)
            moves[entry] = Entry(Node(Variable("input", len(homes)), (), (origin,), [entry.spec]))
            homes.append(given[entry])
    outputs = [moves[entry] for entry in graph.gradients.values()]
    return GradientGraph(Graph(ancestors(outputs), outputs), homes)


@dataclass(frozen=True)
class _Differentiable(Op):
    """A primitive, with its row of `_RULES`."""

    op: Op

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        return self.op.infer_storage_type(inputs)

    def lower(self, inputs: Entries) -> Entries | None:
        return apply_all(self.op, inputs)

    def gradient(self, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
        return _RULES[type(self.op)](self.op, inputs, outputs, heads)


def _expressions(op: Map, inputs: Sequence[Expr]) -> list[Expr]:
    """A map's results, as the expressions that it was compiled from."""
    values: list[Expr] = []
    for kind, dtype, args, value in op.formula.instructions:
        operands = [values[arg] for arg in args]
        if kind == "input":
            values.append(inputs[value])
        elif kind in ("literal", "constant"):
            is_literal = kind == "literal"
            values.append(
                expr.constant(value if is_literal else np.frombuffer(op.constants)[value])
            )
        elif kind == "cast":
            is_cut = dtype != BOOL and not is_floating(dtype)
            was_float = is_floating(op.formula.instructions[args[0]].dtype)
            values.append(expr.trunc(operands[0]) if is_cut and was_float else operands[0])
        else:
            values.append(expr.call(kind, *operands))
    return [values[result] for result in op.formula.results]


def _of_map(op: Map, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
    symbols = placeholders(len(inputs) + len(heads))
    pairs = list(zip(_expressions(op, symbols), symbols[len(inputs) :], strict=True))

    def gradient(entry: Entry, symbol: Expr) -> Entry | None:
        terms = [head * each for y, head in pairs if (each := slope(y, symbol)) is not None]
        if not terms or not is_floating(entry.dtype):
            return None
        total, dtype = functools.reduce(Expr.__add__, terms), working_type(entry.dtype)
        share = elementwise(lambda *_: total, *inputs, *heads, dtype=dtype, shape=op.shape)
        return sum_to(share, entry.shape, entry.dtype)

    return [*map(gradient, inputs, symbols)]


def _of_reduce(op: Reduce, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
    (data,), count = inputs, inputs[0].shape[1]

    def spread(entry: Entry) -> Entry:
        """Each span's value, for each of its items."""
        if op.span >= count:
            return entry
        spans = elementwise(lambda: expr.index() / op.span, dtype=INT64, shape=(count,))
        return apply(Gather(), entry, spans)

    head = spread(heads[0])
    if op.kind in ("max", "min"):  # equal extremes share it
        hits = elementwise(lambda x, y: expr.where(x == y, 1, 0), data, spread(outputs[0]))
        ties = spread(apply(Reduce("sum", op.span), hits))
        return [elementwise(lambda hit, grad, ties: hit * grad / ties, hits, head, ties)]
    if op.kind == "prod":
        raise MXNetError("it has no gradient")
    if op.kind == "sum_of_squares":
        return [elementwise(lambda x, grad: 2 * x * grad, data, head)]
    return [elementwise(lambda x, grad: grad, data, head)]


def _of_scatter(op: Scatter, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
    return [apply(Gather(), heads[0], inputs[1]), None]


def _of_weight(op: ConvolveWeight, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
    (data, head), weight = inputs, densify(heads[0])
    return [
        apply(ConvolveData(op.sweep, op.groups), head, weight),
        apply(Convolve(op.sweep, op.groups), data, weight),
    ]


def _of_unpool(op: Unpool, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
    if op.kind != "max":
        return [apply(Pool(**vars(op)), heads[0])]
    return [apply(_TakeWinners(op), heads[0], inputs[1]), None]


@dataclass(frozen=True)
class _TakeWinners(Op):
    """For each window of max pooling, the element at the tap that won."""

    unpool: Unpool

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(inputs[1].shape, inputs[0].dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        window, sweep = self.unpool, self.unpool.sweep
        data = window._as_outer_spatial_inner(inputs[0], input_sizes(sweep))
        winners = window._as_outer_spatial_inner(inputs[1], output_sizes(sweep))
        result = np.zeros(winners.shape, data.dtype)
        for tap, (to, source) in enumerate(taps(sweep)):
            np.copyto(result[to], data[source], where=winners[to] == tap)
        outputs[0].store(result.reshape(inputs[1].shape))

    def gradient(self, inputs: Entries, outputs: Entries, heads: Entries) -> Gradients:
        return [apply(self.unpool, heads[0], inputs[1]), None]


_RULES: Mapping[type[Op], Callable[[Any, Entries, Entries, Entries], Gradients]] = {
    Map: _of_map,
    Accumulate: _of_map,
    Reduce: _of_reduce,
    Scatter: _of_scatter,
    ConvolveWeight: _of_weight,
    Unpool: _of_unpool,
}
