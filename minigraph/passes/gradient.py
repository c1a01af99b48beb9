"""Reverse-mode differentiation. The backward pass is more nodes in the same graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from minigraph.base import MXNetError, is_floating
from minigraph.families.map import elementwise, full
from minigraph.graph.build import CastStorage, apply
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node, Origin
from minigraph.graph.op import Variable
from minigraph.graph.spec import TensorSpec


def differentiate(graph: Graph, wanted: Mapping[int, TensorSpec], head_count: int) -> Graph:
    """Add the gradients of the inputs numbered in `wanted`, each with the spec given there.

    The first `head_count` outputs get a head gradient, which stays only if something reads it.
    """
    sources = {
        node.op.index: node
        for node in graph.nodes
        if isinstance(node.op, Variable) and node.op.role == "input" and node.op.index in wanted
    }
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
            for entry, share in reversed(list(_shares(node, sums.totals))):
                if entry.node in dependent and is_floating(entry.dtype):
                    sums.add(entry, share, _backward(node))

    gradients = {}
    for number, spec in wanted.items():
        source = sources.get(number)
        total = sums.totals.get(Entry(source)) if source else None
        total = total or full(spec.shape, spec.dtype, 0)
        if total.spec.stype != spec.stype:
            total = apply(CastStorage(spec.stype), total)
        sums.emit(total, _backward(source) if source else ())
        gradients[number] = total
    result = Graph(sums.order, graph.outputs, graph.updates, gradients)
    return result.moved(sums.order, lambda entry: entry)


class _Sums:
    """Each value's gradient so far. A share is added at once, so that the sum can be in place."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.totals: dict[Entry, Entry] = {}
        self.order = list(nodes)
        self._known = set(nodes)

    def add(self, entry: Entry, share: Entry, origins: tuple[Origin, ...]) -> None:
        if entry in self.totals:
            share = elementwise(lambda a, b: a + b, self.totals[entry], share, keeps_sparse=True)
        self.emit(share, origins)
        self.totals[entry] = share

    def emit(self, entry: Entry, origins: tuple[Origin, ...]) -> None:
        fresh = adopt([entry], self._known, origins)
        self.order += fresh
        self._known.update(fresh)


def _shares(node: Node, totals: Mapping[Entry, Entry]) -> Iterable[tuple[Entry, Entry]]:
    """What `node` adds to the gradient of each of its inputs."""
    outputs = node.entries
    if not node.op.is_loss and not any(entry in totals for entry in outputs):
        return
    heads = [totals.get(entry) or full(entry.shape, entry.dtype, 0) for entry in outputs]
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
