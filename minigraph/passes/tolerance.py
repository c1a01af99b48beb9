"""Mark the convolutions whose results can bear a small absolute error, as Winograd's algorithm has.

That error is relative to a whole tile, so a sum that should be zero may be slightly negative. This
is harmless in front of a normalisation or an activation. It is not harmless in an output, or in
front of a root, a logarithm, a division or a comparison.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from minigraph.base import MXNetError
from minigraph.families.contraction import Contraction
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node


def mark_tolerant(graph: Graph, roots: Iterable[Entry] | None = None) -> Graph:
    """`roots` are the results that cannot bear the error. By default that is all of them."""
    if not any(isinstance(node.op, Contraction) and node.op.sweep for node in graph.nodes):
        return graph
    exact = find_exact(graph, graph.roots if roots is None else roots)
    changes = {
        node: (
            Node(replace(op, tolerant=True), node.inputs, node.origins, node.specs),
            node.entries,
        )
        for node in graph.nodes
        if isinstance(op := node.op, Contraction) and node not in exact
    }
    return graph.substitute(changes)


def find_exact(graph: Graph, roots: Iterable[Entry]) -> set[Node]:
    """The nodes whose results cannot bear that error, given that `roots` cannot."""
    exact = {entry.node for entry in roots}
    for node in reversed(graph.nodes):
        try:
            effect = node.hooks.effect_on_errors(node.inputs)
        except MXNetError as error:
            raise error.at(node) from None
        if effect == "amplifies" or (effect == "passes" and node in exact):
            exact.update(entry.node for entry in node.inputs)
    return exact
