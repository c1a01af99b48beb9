"""Let convolutions write straight into the result of the Concat that joins their channels.

Each passes the partly written result to the next, which works on it in place. So every value still
has one writer, and the memory planner needs no special case.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.families.copy import Copy, CopyInto, Piece, Region
from minigraph.families.fused import Destination, FusedContraction
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node


def write_into_joins(graph: Graph) -> Graph:
    joins = [node for node in graph.nodes if _joins_columns(node)]
    if not joins:
        return graph
    readers, roots = graph.readers(), {entry.owner for entry in graph.roots}
    positions = {node: position for position, node in enumerate(graph.nodes)}

    def can_write(entry: Entry) -> bool:
        alone = len(entry.node.specs) == len(readers[entry]) == 1 and entry not in roots
        return alone and isinstance(entry.node.op, FusedContraction)

    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for join in joins:
        assert isinstance(join.op, Copy)
        direct = [piece for piece in join.op.pieces if can_write(join.inputs[piece.operand])]
        if not direct or Entry(join) in roots:  # a step cannot work in place on a bound array
            continue
        partial: list[Entry] = []
        for piece in sorted(direct, key=lambda piece: positions[join.inputs[piece.operand].node]):
            old = join.inputs[piece.operand].node
            assert isinstance(old.op, FusedContraction)
            destination = Destination(join.op.shape[-1], piece.target.offset, bool(partial))
            new = Node(
                replace(old.op, destination=destination),
                (*old.inputs, *partial),
                old.origins,
                join.specs,
            )
            partial = new.entries
            changes[old] = new, partial
        if rest := [piece for piece in join.op.pieces if piece not in direct]:
            changes[join] = _copy_rest(join, rest, partial[0]), join.entries
        else:
            changes[old] = new, join.entries
    return graph.substitute(changes)


def _joins_columns(node: Node) -> bool:
    op = node.op
    if type(op) is not Copy or len(op.pieces) < 2 or op.has_gaps:
        return False
    whole = Region.whole(op.shape)
    return len({piece.operand for piece in op.pieces}) == len(op.pieces) and all(
        source == Region.whole(node.inputs[operand].shape)
        and target.shape[:-1] == op.shape[:-1]
        and target.strides == whole.strides
        for operand, source, target in op.pieces
    )


def _copy_rest(join: Node, pieces: Sequence[Piece], partial: Entry) -> Node:
    inputs = [partial, *(join.inputs[piece.operand] for piece in pieces)]
    numbered = tuple(piece._replace(operand=number) for number, piece in enumerate(pieces, 1))
    return Node(CopyInto(partial.shape, numbered, None), inputs, join.origins, join.specs)
