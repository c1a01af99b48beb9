"""Join map nodes into one, so that the values between them never reach memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.families.map import Map
from minigraph.graph.formula import FormulaBuilder
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op

# Larger kernels compile slowly, run out of registers and follow too many streams of memory.
MAX_INSTRUCTIONS = 128
MAX_OPERANDS = 10


@dataclass
class _Group:
    """Maps that become one kernel, which takes the place of the last. That one is listed first."""

    position: int
    members: list[Node]
    inputs: set[Entry]
    exports: list[Entry]
    instructions: int


def fuse(graph: Graph) -> Graph:
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for node, group in _form_groups(graph).items():
        if group.members[0] is node and len(group.members) > 1:
            members = group.members[::-1]
            op, inputs = merge_maps([(n.op, n.inputs, n.entries) for n in members], group.exports)
            origins = tuple(dict.fromkeys(origin for each in members for origin in each.origins))
            specs = [entry.spec for entry in group.exports]
            changes[node] = Node(op, inputs, origins, specs), group.exports
    return graph.substitute(changes)


def _form_groups(graph: Graph) -> dict[Node, _Group]:
    """A node may join the group of its first reader, since its other readers still come later."""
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
        type(node.op) is Map
        and isinstance(last.op, Map)
        and node.op.shape == last.op.shape
        and (node in forward) == (last in forward)
        and node.specs[0].stype == last.specs[0].stype == "default"
    )


def merge_maps(
    members: Sequence[tuple[Op, Sequence[Entry], Sequence[Entry]]], exports: Sequence[Entry]
) -> tuple[Map, list[Entry]]:
    """One map and its inputs, from several in order, each with its inputs and its outputs."""
    builder = FormulaBuilder()
    numbers: dict[Entry, int] = {}
    inputs: list[Entry] = []
    for op, sources, results in members:
        assert isinstance(op, Map)
        for entry in sources:
            if entry not in numbers:
                numbers[entry] = builder.add("input", entry.dtype, value=len(inputs))
                inputs.append(entry)
        made = builder.inline(op.formula, op.constants, [numbers[entry] for entry in sources])
        numbers.update(zip(results, made, strict=True))
    formula, constants = builder.finish([numbers[entry] for entry in exports])
    return Map(formula, constants, exports[0].shape), inputs
