"""Reverse-mode differentiation. The backward pass is more nodes in the same graph."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from minigraph.base import MXNetError, is_floating
from minigraph.families.copy import Copy, merge_disjoint
from minigraph.families.map import Accumulate, elementwise, full
from minigraph.graph.build import CastStorage, apply, reshape
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node, Origin
from minigraph.graph.op import Variable
from minigraph.graph.spec import TensorSpec

_Share = tuple[Entry, tuple[Origin, ...]]  # a term of a gradient, and the nodes that it comes from
_UNREAD = Origin("zero_gradient", "zeros_like")  # of an argument that nothing reads


def differentiate(graph: Graph, wanted: Mapping[int, TensorSpec], head_count: int) -> Graph:
    """Add the gradients of the inputs numbered in `wanted`, each with the spec given there.

    The first `head_count` outputs get a head gradient, which stays only if something reads it.
    A graph that has its gradients already is left as it is.
    """
    if graph.gradients:
        return graph
    sources = {number: entry.node for number, entry in graph.inputs().items() if number in wanted}
    dependent = set(sources.values())
    for node in graph.nodes:
        if any(entry.node in dependent for entry in node.inputs):
            dependent.add(node)

    sums = _Sums(graph.nodes)
    for number, output in enumerate(graph.outputs[:head_count]):
        if output.node in dependent and is_floating(output.dtype):
            origin = Origin(f"head_gradient{number}", Variable.name)
            head = Node(Variable("head", number), (), (origin,), [output.spec])
            sums.add(output, Entry(head), _backward(output.node))
    for node in reversed(graph.nodes):
        if node in dependent and not node.is_variable:
            # The first input's gradient comes last, when it can overwrite the head.
            for entry, share in reversed(list(_shares(node, sums))):
                if entry.node in dependent and is_floating(entry.dtype):
                    sums.add(entry, share, _backward(node))

    gradients = {}
    for number, spec in wanted.items():
        source = sources.get(number)
        total = sums.total(Entry(source)) if source else None
        total = total or full(spec.shape, spec.dtype, 0)
        if total.spec.stype != spec.stype:
            total = apply(CastStorage(spec.stype), total)
        sums.emit(total, _backward(source) if source else (_UNREAD,))
        gradients[number] = total
    # A node of the backward pass that mutates a state's next value has the last word on that state.
    states = {entry: number for number, entry in graph.updates.items()}
    backward_updates = {
        states[node.inputs[position]]: Entry(node, output)
        for node in sums.order[len(graph.nodes) :]
        for position, output in node.op.mutates().items()
        if node.inputs[position] in states
    }
    result = replace(graph, gradients=gradients, backward_updates=backward_updates)
    return result.moved(sums.order, lambda entry: entry)


class _Sums:
    """Each value's gradient so far. A share is added at once, so that the sum can be in place.

    Two kinds of share wait, because adding each to the total would take quadratic time. The
    gradients of slices become one copy, and sparse ones are added in pairs.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.order = list(nodes)
        self._known = set(nodes)
        self._totals: dict[Entry, Entry] = {}
        self._slices: dict[Entry, list[_Share]] = {}
        self._sparse: dict[Entry, list[_Share]] = {}

    def add(self, entry: Entry, share: Entry, origins: tuple[Origin, ...]) -> None:
        op = share.owner.node.op
        if share.spec.stype != "default":
            self._sparse.setdefault(entry, []).append((share, origins))
        elif type(op) is Copy and op.has_gaps and op.fill == 0:
            self._slices.setdefault(entry, []).append((share, origins))
        else:
            self._add_now(entry, share, origins)

    def total(self, entry: Entry) -> Entry | None:
        """Ask for this only when every share has been added."""
        waiting = self._slices.pop(entry, [])
        if len(waiting) > 1 and (merged := merge_disjoint([x.owner.node for x, _ in waiting])):
            origins = tuple(dict.fromkeys(origin for _, each in waiting for origin in each))
            waiting = [(reshape(merged, entry.shape), origins)]
        sparse = deque(self._sparse.pop(entry, ()))
        while len(sparse) > 1:
            (first, origins), (second, others) = sparse.popleft(), sparse.popleft()
            self.emit(first, origins)
            self.emit(second, others)
            sparse.append((elementwise(operator.add, first, second, keeps_sparse=True), others))
        for share, origins in (*waiting, *sparse):
            self._add_now(entry, share, origins)
        return self._totals.get(entry)

    def _add_now(self, entry: Entry, share: Entry, origins: tuple[Origin, ...]) -> None:
        if entry in self._totals:
            share = elementwise(operator.add, self._totals[entry], share, keeps_sparse=True)
            if entry.owner.node.is_variable:
                share = apply(Accumulate(**vars(share.node.op)), *share.node.inputs)
        self.emit(share, origins)
        self._totals[entry] = share

    def emit(self, entry: Entry, origins: tuple[Origin, ...]) -> None:
        fresh = adopt([entry], self._known, origins)
        self.order += fresh
        self._known.update(fresh)


def _shares(node: Node, sums: _Sums) -> Iterable[tuple[Entry, Entry]]:
    """What `node` adds to the gradient of each of its inputs."""
    outputs = node.entries
    totals = [sums.total(entry) for entry in outputs]
    if not node.op.is_loss and not any(totals):
        return
    heads = [x or full(y.shape, y.dtype, 0) for x, y in zip(totals, outputs, strict=True)]
    try:
        shares = node.op.gradient(node.inputs, outputs, heads)
        if len(shares) != len(node.inputs):
            raise MXNetError(f"it gives {len(shares)} gradients for {len(node.inputs)} inputs")
        for entry, share in zip(node.inputs, shares, strict=True):
            if share is not None:
                if share.spec[:2] != entry.spec[:2]:
                    raise MXNetError(f"it gives a gradient {share.spec} for an input {entry.spec}")
                yield entry, share
    except MXNetError as error:
        raise error.at(node) from None


def _backward(node: Node) -> tuple[Origin, ...]:
    return tuple(origin._replace(backward=True) for origin in node.origins)
