"""Find the steps that need not run at every call: packing weights, and folding constants."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigraph.families.contraction import Contraction
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node


def find_prologue(
    graph: Graph, steps: Sequence[Node], bound: Mapping[Entry, str]
) -> list[list[Node]]:
    """Groups of `steps` that share nothing, so that a write to an input reruns only its own.

    `bound` gives the role of each entry that lives outside the arena.
    """
    batch = graph.inputs().get(graph.batch)
    weight_only: set[Node] = set()
    constant: set[Node] = set()
    wanted = []
    for node in graph.nodes:
        roles = {bound[entry] for entry in node.entries if entry in bound}
        sources = {entry.node for entry in node.inputs}
        if node.is_variable:
            if roles == {"input"} and Entry(node) != batch:
                weight_only.add(node)
        elif not roles and sources <= weight_only and _can_keep(node):
            weight_only.add(node)
            if sources <= constant:
                constant.add(node)
            if node.hooks.prepares:
                wanted.append(Entry(node))
        else:  # of its inputs, it is worth keeping constants, weights, and values for each channel
            weights = node.inputs[1:2] if isinstance(node.op, Contraction) else ()
            wanted += [
                entry
                for entry in node.inputs
                if entry.node in constant
                or (entry.node in weight_only and (entry.spec.is_vector or entry in weights))
            ]
    chosen = graph.needed_by(wanted)
    return _connected([node for node in steps if node in chosen])


def _can_keep(node: Node) -> bool:
    """A contraction stays out of the prologue, since it may write into a Concat in the arena."""
    return node.op.pure and not isinstance(node.op, Contraction)


def _connected(steps: Sequence[Node]) -> list[list[Node]]:
    leaders = {node: node for node in steps}

    def leader(node: Node) -> Node:
        while leaders[node] is not node:
            leaders[node] = node = leaders[leaders[node]]
        return node

    for node in steps:
        for entry in node.inputs:
            if entry.owner.node in leaders:
                leaders[leader(node)] = leader(entry.owner.node)
    groups: dict[Node, list[Node]] = {}
    for node in steps:
        groups.setdefault(leader(node), []).append(node)
    return list(groups.values())
