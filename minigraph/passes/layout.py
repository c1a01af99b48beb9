"""Keep data channels-last from one convolution to the next.

A convolution ends in a transpose back to channels-first. Moving that past every operator that
can work in either order brings it to the next convolution's own, and the two cancel.
"""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.families.copy import Permute, channels_first, channels_last, permute
from minigraph.graph.build import apply_all, reshape
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import channels_last_order


def choose_layout(graph: Graph) -> Graph:
    made: set[Node] = set()

    def move(node: Node) -> Sequence[Entry] | None:
        if isinstance(node.op, Permute):
            follows = isinstance(node.inputs[0].node.op, Permute)
            return [permute(node.inputs[0], node.op.axes)] if follows else None
        if node in made or not _gains(node):
            return None
        moved = node.hooks.channels_last_form(node.inputs, node.specs)
        if moved is None:
            return None
        op, inputs = moved
        rank = len(node.specs[0].shape)
        padded = [reshape(x, (1,) * (rank - len(x.shape)) + x.shape) for x in inputs]
        order = channels_last_order(rank)
        specs = [spec._replace(shape=tuple(spec.shape[a] for a in order)) for spec in node.specs]
        results = apply_all(op, [channels_last(entry) for entry in padded], specs)
        made.add(results[0].node)
        return [channels_first(entry) for entry in results]

    return graph.rewrite(move)


def _gains(node: Node) -> bool:
    """Whether at least half of what it reads has just been made channels-first."""
    rank = len(node.specs[0].shape)
    if rank < 3:
        return False
    back = Permute((0, rank - 1, *range(1, rank - 1)))
    moved = sum(entry.spec.size for entry in node.inputs if entry.node.op == back)
    return moved > 0 and 2 * moved >= sum(
        entry.spec.size for entry in node.inputs if sum(size > 1 for size in entry.shape) > 1
    )
