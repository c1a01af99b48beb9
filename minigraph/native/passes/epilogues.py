"""Run a map in the kernel of the convolution that feeds it: bias, BatchNorm, sums, activations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.families.fused import FACTORS, FusedContraction, runs_by_rows
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.passes.fuse import merge_maps


def attach_epilogues(graph: Graph) -> Graph:
    """The convolution moves to where its first reader stood, so every other still comes later."""
    if not any(isinstance(node.op, FusedContraction) for node in graph.nodes):
        return graph
    readers, roots, forward = graph.readers(), set(graph.roots), graph.forward_nodes()
    positions = {node: position for position, node in enumerate(graph.nodes)}
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for node in filter(runs_by_rows, graph.nodes):
        sources = [
            entry
            for entry in node.inputs
            if isinstance(entry.node.op, FusedContraction)
            and readers[entry][0] is node
            and entry.shape == node.specs[0].shape
            and (entry.node in forward) == (node in forward)
        ]
        if sources:
            source = max(sources, key=lambda entry: positions[entry.node])
            shared = source in roots or any(reader is not node for reader in readers[source])
            exports = [source] * shared + node.entries
            changes[node] = _attached(source.node, node, exports), exports
    return graph.substitute(changes)


def _attached(convolution: Node, reader: Node, exports: Sequence[Entry]) -> Node:
    op = convolution.op
    assert isinstance(op, FusedContraction)
    # The convolution's own entry stands for its sums on the way into its present epilogue.
    sums = Entry(Node(op, specs=convolution.specs))
    present = (op.epilogue, (sums, *convolution.inputs[FACTORS:]), convolution.entries)
    epilogue, (_, *operands) = merge_maps(
        [present, (reader.op, reader.inputs, reader.entries)], exports
    )
    return Node(
        replace(op, epilogue=epilogue),
        (*convolution.inputs[:FACTORS], *operands),
        tuple(dict.fromkeys(convolution.origins + reader.origins)),
        [entry.spec for entry in exports],
    )
