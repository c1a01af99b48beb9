"""Replace operators by their definitions: before the gradient is taken, and after it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.base import INT64, DType
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node, Origin
from minigraph.graph.op import Variable
from minigraph.graph.spec import Shape, TensorSpec

KEY_SPEC = TensorSpec((), INT64)


class _Mode:
    def __init__(self, training: bool) -> None:
        self.training = training
        self._key = Entry(Node(Variable("key"), (), (Origin("key", Variable.name),), [KEY_SPEC]))
        self._streams = 0
        self.results: Sequence[TensorSpec] = ()

    def expand(self, node: Node) -> Sequence[Entry] | None:
        self.results = node.specs
        return node.op.expand(node.inputs, self)

    def uniform(self, shape: Shape, dtype: DType) -> Entry:
        self._streams += 1
        stream = float(self._streams)
        return elementwise(
            lambda key: expr.call("uniform", key, stream, expr.index()),
            self._key,
            dtype=dtype,
            shape=shape,
        )


def expand(graph: Graph, training: bool) -> Graph:
    graph = graph.rewrite(_Mode(training).expand)
    changed = {
        number: entry
        for number, entry in graph.updates.items()
        if entry.node.op != Variable("input", number)
    }
    return replace(graph, updates=changed)


def lower(graph: Graph) -> Graph:
    return graph.rewrite(lambda node: node.op.lower(node.inputs))
