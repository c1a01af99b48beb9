"""Find the steps that can share one trip to memory, by running a band of rows at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import divide_up
from minigraph.native.bands import Bands, RowBands, Separable, Stage, Use
from minigraph.native.convolution import Depthwise, Direct
from minigraph.native.processor import Processor

_BAND_ITEMS = 2048  # in each tensor of a band, so that several fit the first-level cache
_LEAST_BANDS = 8  # with fewer, the threads would share the work badly
_MOST_STAGES = 24  # each value between them has its own scratch space
_SMALL_SHARE = 16  # a step on this many times less data may move, to let a run go on


def join_separable(graph: Graph, processor: Processor) -> Graph:
    """Run a depthwise convolution inside the 1x1 convolution that follows it."""
    readers, roots, forward = graph.readers(), set(graph.roots), graph.forward_nodes()
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for node in graph.nodes:
        if not isinstance(node.op, Direct) or not _is_pointwise(node.op):
            continue
        data, weights = node.inputs[:2]
        if (
            isinstance(data.node.op, Depthwise)
            and len(data.node.specs) == len(readers[data]) == 1
            and data not in roots
            and (data.node in forward) == (node in forward)
            # Each band reads all the weights, so they must stay in the cache.
            and weights.spec.nbytes <= min(data.spec.nbytes * 2, processor.second_cache)
        ):
            stages, stored, inputs = _numbered([data.node, node], node.entries)
            joined = _node(Separable(stages, stored), inputs, [data.node, node])
            changes[node] = joined, node.entries
    return graph.substitute(changes)


def _is_pointwise(op: Direct) -> bool:
    return (
        op.groups == 1
        and op.destination is None
        and all((a.kernel, a.stride, a.pad, a.size) == (1, 1, 0, a.outputs) for a in op.sweep)
    )


class _Run:
    """Steps on the same rows. `nodes` also has the views and small steps that depend on them."""

    def __init__(self, first: Node) -> None:
        self.rows = _count_rows(first)
        self.members: dict[Node, None] = {}
        self.nodes: dict[Node, None] = {}
        self.touched: set[Entry] = set()
        self.add(first)

    def add(self, node: Node) -> None:
        self.members[node] = self.nodes[node] = None
        self.touched |= {x.owner for x in (*node.inputs, *node.entries) if self._is_split(x, node)}

    def _is_split(self, entry: Entry, node: Node) -> bool:
        return isinstance(node.op, Reduce) or math.prod(entry.shape[:-1]) == self.rows

    def can_take(self, node: Node) -> bool:
        """A band has only its own rows of the values that the run makes."""
        return (
            _count_rows(node) == self.rows
            and len(self.members) < _MOST_STAGES
            and any(entry.owner in self.touched for entry in node.inputs)
            and all(
                maker not in self.nodes
                or (maker in self.members and self._is_split(x, node) and not _sums_columns(maker))
                for x in node.inputs
                for maker in [x.owner.node]
            )
        )


def band_rows(graph: Graph, processor: Processor) -> Graph:
    """Join the maps and reductions of softmax, LayerNorm and their like, if their data is large."""
    least_bytes = processor.second_cache // 4
    anchors = {
        node
        for node in graph.nodes
        if isinstance(node.op, Reduce) and node.inputs[0].shape[2] == 1
        if node.inputs[0].spec.nbytes >= least_bytes and node.inputs[0].shape[0] >= _LEAST_BANDS
    }
    if not anchors:
        return graph
    readers: dict[Entry, list[Node]] = {}
    for node in graph.nodes:
        for entry in () if node.op.is_view else node.inputs:
            readers.setdefault(entry.owner, []).append(node)
    roots = {entry.owner for entry in graph.roots}
    order: list[Node] = []
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for run in _runs(graph, {_count_rows(node) for node in anchors}):
        if isinstance(run, Node):
            order.append(run)
        elif len(run.members) < 2 or anchors.isdisjoint(run.members):
            order += run.nodes
        else:
            members = [*run.members]
            kept = [
                entry
                for node in members
                for entry in node.entries
                if entry in roots or any(x not in run.members for x in readers.get(entry, ()))
            ]
            stages, stored, inputs = _numbered(members, kept)
            op = RowBands(stages, stored, run.rows, _height(members, run.rows))
            changes[members[-1]] = _node(op, inputs, members), kept
            order += [members[-1], *(node for node in run.nodes if node not in run.members)]
    return replace(graph, nodes=order).substitute(changes) if changes else graph


def _runs(graph: Graph, row_counts: set[int]) -> Iterator[Node | _Run]:
    """The graph's nodes in a valid order. Only views, variables and small steps change places."""
    forward = graph.forward_nodes()
    run: _Run | None = None
    for node in graph.nodes:
        if run:
            first = next(iter(run.members))
            in_phase = (node in forward) == (first in forward)
            if in_phase and run.can_take(node):
                run.add(node)
                continue
            is_small = node.op.pure and _largest(node) * _SMALL_SHARE <= _largest(first)
            if node.is_variable or node.op.is_view or (is_small and in_phase):
                if any(entry.node in run.nodes for entry in node.inputs):
                    run.nodes[node] = None
                else:
                    yield node
                continue
            yield run
        run = _Run(node) if _count_rows(node) in row_counts else None
        if not run:
            yield node
    if run:
        yield run


def _largest(node: Node) -> int:
    return max(entry.spec.size for entry in (*node.inputs, *node.entries))


def _sums_columns(node: Node) -> bool:
    return isinstance(node.op, Reduce) and node.inputs[0].shape[0] == 1


def _count_rows(node: Node) -> int:
    """The rows that a step works on independently, or 0 if it cannot be part of a band."""
    op = node.op
    if any(x.spec.stype != "default" or not x.spec.size for x in (*node.inputs, *node.entries)):
        return 0
    if isinstance(op, Reduce):
        outer, count, _ = node.inputs[0].shape
        return outer if outer > 1 else count * (op.span < count)
    if type(op) is Map and not op.formula.reads_index:
        rows = math.prod(op.shape[:-1])
        return rows * all(math.prod(entry.shape[:-1]) in (1, rows) for entry in node.inputs)
    return 0


def _height(members: Sequence[Node], rows: int) -> int:
    """A band has whole spans of any sum down the columns, so that no sum changes its order."""
    spans = [x.op.span for x in members if isinstance(x.op, Reduce) and _sums_columns(x)]
    width = max(map(_largest, members)) // rows
    return math.lcm(*spans) if spans else min(divide_up(_BAND_ITEMS, width), rows // _LEAST_BANDS)


def _numbered(
    members: Sequence[Node], kept: Sequence[Entry]
) -> tuple[tuple[Stage, ...], tuple[Use, ...], list[Entry]]:
    """The stages and the stored values of a `Bands`, and its inputs."""
    made = [entry for node in members for entry in node.entries]
    read = dict.fromkeys(entry.owner for node in members for entry in node.inputs)
    inputs = [entry for entry in read if entry not in made]
    numbers = {entry: number for number, entry in enumerate([*inputs, *made])}

    def uses(entries: Sequence[Entry]) -> tuple[Use, ...]:
        return tuple(Use(numbers[entry.owner], entry.spec) for entry in entries)

    stages = tuple(Stage(node.op, uses(node.inputs), uses(node.entries)) for node in members)
    return stages, uses(kept), inputs


def _node(op: Bands, inputs: Sequence[Entry], members: Sequence[Node]) -> Node:
    origins = tuple(dict.fromkeys(origin for node in members for origin in node.origins))
    return Node(op, inputs, origins, op.result_specs(()))
