"""Compute each value once. Dead nodes go with every rewrite."""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op


def merge_duplicates(graph: Graph) -> Graph:
    first: dict[tuple[Op, tuple[Entry, ...]], Node] = {}

    def merge(node: Node) -> Sequence[Entry] | None:
        if not node.op.pure:
            return None
        twin = first.setdefault((node.op, node.inputs), node)
        return None if twin is node or twin.specs != node.specs else twin.entries

    return graph.rewrite(merge)
