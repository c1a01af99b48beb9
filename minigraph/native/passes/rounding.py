"""Round a value to bfloat16 where it is made, if it is only on its way to contractions.

A contraction asks for its data through a cast. This moves that cast back across joins, transposes
and pooling, so that fusion can put it into the kernel that computes the value.
"""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.base import BFLOAT16, FLOAT32
from minigraph.families.copy import Copy
from minigraph.families.map import Map, cast
from minigraph.families.window import Pool
from minigraph.graph.build import apply_all
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node
from minigraph.passes.simplify import merge_duplicates


def round_early(graph: Graph) -> Graph:
    readers, roots = graph.readers(), set(graph.roots)
    movers: set[Node] = set()  # the nodes that are to work in bfloat16
    for node in reversed(graph.nodes):
        result, *others = node.entries
        if (
            (node.op.is_view or type(node.op) in (Copy, Pool))
            and all(x.spec[1:] == (FLOAT32, "default") for x in (result, *node.inputs))
            # Rounding would make ties, and so move a maximum's gradient.
            and not any(entry in readers for entry in others)
            and result not in roots
            and all(_rounds(reader) or reader in movers for reader in readers.get(result, ()))
        ):
            movers.add(node)
    if not movers:
        return graph

    order: list[Node] = []
    known: set[Node] = set()
    moves: dict[Entry, Entry] = {}
    for node in graph.nodes:
        inputs = [moves.get(entry, entry) for entry in node.inputs]
        results: Sequence[Entry]
        if node in movers:
            results = apply_all(node.op, [cast(entry, BFLOAT16) for entry in inputs])
        elif _rounds(node) and inputs[0].dtype == BFLOAT16:
            results = inputs
        else:
            results = (node if tuple(inputs) == node.inputs else node.with_inputs(inputs)).entries
        fresh = adopt(results, known, node.origins)
        order += fresh
        known.update(fresh)
        moves.update(zip(node.entries, results, strict=True))
    return merge_duplicates(graph.moved(order, moves.__getitem__))


def _rounds(node: Node) -> bool:
    """Before fusion, only a cast makes bfloat16."""
    return isinstance(node.op, Map) and node.specs[0].dtype == BFLOAT16
