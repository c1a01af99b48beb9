"""Join map nodes into one, so that the values between them never reach memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.families.map import Map
from minigraph.graph.formula import FormulaBuilder
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node

# Larger kernels compile slowly, run out of registers and follow too many streams of memory.
MAX_INSTRUCTIONS = 128
MAX_OPERANDS = 10


@dataclass
class _Group:
    """Nodes, last first, that run as one where the last of them stood."""

    position: int
    members: list[Node]
    inputs: set[Entry]
    exports: list[Entry]
    instructions: int


def fuse(graph: Graph) -> Graph:
    groups = _form_groups(graph)
    moves: dict[Entry, Entry] = {}
    order = []
    for node in graph.nodes:
        group = groups[node]
        if group.members[0] is not node:
            continue
        if len(group.members) > 1:
            old, new = group.exports, _merge(group)
        else:
            old, new = node.entries, node
        inputs = tuple([moves.get(entry, entry) for entry in new.inputs])
        new = new if inputs == new.inputs else new.with_inputs(inputs)
        moves.update(zip(old, new.entries, strict=True))
        order.append(new)
    return graph.moved(order, moves.__getitem__)


def _form_groups(graph: Graph) -> dict[Node, _Group]:
    """A node may join the group that reads it first: every other reader still comes later."""
    readers, roots, forward = graph.readers(), set(graph.roots), graph.forward_nodes()
    groups: dict[Node, _Group] = {}
    for position, node in reversed(list(enumerate(graph.nodes))):
        size = len(node.op.formula.instructions) if isinstance(node.op, Map) else 0
        entries = node.entries
        reading = [[groups[reader] for reader in readers.get(entry, ())] for entry in entries]
        first = min((g for each in reading for g in each), key=lambda g: g.position, default=None)
        if first and _can_join(node, first.members[0], forward):
            exports = [
                entry
                for entry, each in zip(entries, reading, strict=True)
                if entry in roots or any(group is not first for group in each)
            ]
            inputs = first.inputs.difference(entries).union(node.inputs)
            operands = len(inputs) + len(exports) + len(first.exports)
            if first.instructions + size <= MAX_INSTRUCTIONS and operands <= MAX_OPERANDS:
                first.members.append(node)
                first.inputs = inputs
                first.exports += exports
                first.instructions += size
                groups[node] = first
                continue
        groups[node] = _Group(position, [node], set(node.inputs), entries, size)
    return groups


def _can_join(node: Node, last: Node, forward: set[Node]) -> bool:
    return (
        isinstance(node.op, Map)
        and isinstance(last.op, Map)
        and node.op.shape == last.op.shape
        and (node in forward) == (last in forward)
        and node.specs[0].stype == last.specs[0].stype == "default"
    )


def _merge(group: _Group) -> Node:
    builder = FormulaBuilder()
    numbers: dict[Entry, int] = {}
    inputs: list[Entry] = []
    members: Sequence[Node] = group.members[::-1]
    for node in members:
        assert isinstance(node.op, Map)
        for entry in node.inputs:
            if entry not in numbers:
                numbers[entry] = builder.add("input", entry.dtype, value=len(inputs))
                inputs.append(entry)
        arguments = [numbers[entry] for entry in node.inputs]
        results = builder.inline(node.op.formula, node.op.constants, arguments)
        numbers.update(zip(node.entries, results, strict=True))
    formula, constants = builder.finish([numbers[entry] for entry in group.exports])
    origins = tuple(dict.fromkeys(origin for node in members for origin in node.origins))
    specs = [entry.spec for entry in group.exports]
    return Node(Map(formula, constants, specs[0].shape), inputs, origins, specs)
