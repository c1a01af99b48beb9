"""Rematerialisation: backward computes values again instead of keeping them, to the same bits."""

from __future__ import annotations

from collections.abc import Container

from minigraph.families.map import Map
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node

_LONGEST_CHAIN = 4  # of cheap operators between a kept value and one that is recomputed from it
_SMALL = 16  # an operand so many times smaller than the result costs nothing to keep


def saved_values(graph: Graph, forward: Container[Node]) -> set[Entry]:
    """What the backward pass reads of the forward one's values and of the inputs."""
    read = (e.owner for node in graph.nodes if node not in forward for e in node.inputs)
    return {entry for entry in read if entry.node in forward or entry.node.is_variable}


def can_repeat(node: Node) -> bool:
    return node.op.pure and all(spec.stype == "default" for spec in node.specs)


def recompute_cheap(graph: Graph) -> Graph:
    """Drop the results of cheap operators whose inputs backward needs anyway."""
    forward, roots = graph.forward_nodes(), {entry.owner for entry in graph.roots}
    saved = saved_values(graph, forward)
    distances = dict.fromkeys(saved, 0)  # from what is kept
    for node in graph.nodes:
        result = Entry(node)
        if node in forward and node.hooks.is_cheap and result not in roots and can_repeat(node):
            large = [e.owner for e in node.inputs if e.spec.size * _SMALL > result.spec.size]
            distance = 1 + max([distances.get(e, _LONGEST_CHAIN) for e in large], default=0)
            if distance <= _LONGEST_CHAIN and not result.spec.is_vector:
                distances[result] = distance
    return repeat(graph, {entry for entry, distance in distances.items() if distance})


def repeat(graph: Graph, dropped: set[Entry]) -> Graph:
    """Copy the nodes that make `dropped`, to just before backward first needs each."""
    if not dropped:
        return graph
    forward = graph.forward_nodes()
    order: list[Node] = []
    moves: dict[Node, Node] = {}
    shared: dict[Node, Node] = {}

    def read(entry: Entry, copies: dict[Node, Node]) -> Entry:
        again = entry.node in forward and entry.owner in dropped
        return Entry(copies[entry.node] if again else moves.get(entry.node, entry.node), entry[1])

    for node in graph.nodes:
        if node not in forward:
            missing, copies = _missing(node, forward, dropped, shared), shared
            if (own := _missing(node, forward, dropped, (), _LONGEST_CHAIN)) and _fuse(own, node):
                missing, copies = own, {}  # these cost no memory, and let a shared copy die sooner
            for old in missing:
                origins = tuple(origin._replace(again=True) for origin in old.origins)
                copies[old] = Node(
                    old.op, [read(e, copies) for e in old.inputs], origins, old.specs
                )
                order.append(copies[old])
            inputs = tuple([read(entry, copies) for entry in node.inputs])
            if inputs != node.inputs:
                moves[node] = node.with_inputs(inputs)
        order.append(moves.get(node, node))
    return graph.moved(order, lambda entry: Entry(moves.get(entry.node, entry.node), entry[1]))


def _missing(
    reader: Node,
    forward: Container[Node],
    dropped: Container[Entry],
    made: Container[Node],
    most: int | None = None,
) -> list[Node]:
    """The nodes that must run again for `reader`, inputs first; none if there are over `most`."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(reader, False)]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen and node not in made:
            if most is not None and len(seen) > most:
                return []
            seen.add(node)
            stack.append((node, True))
            stack += [
                (entry.node, False)
                for entry in reversed(node.inputs)
                if entry.node in forward and entry.owner in dropped
            ]
    return order[:-1]


def _fuse(nodes: list[Node], reader: Node) -> bool:
    """Whether they will all become part of the reader's kernel, and hardly slow it."""
    return isinstance(reader.op, Map) and all(
        isinstance(node.op, Map) and node.op.shape == reader.op.shape and node.op.formula.is_cheap
        for node in nodes
    )
