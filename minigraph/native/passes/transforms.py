"""In inference, keep Winograd's transformed weights where reading them beats making them again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.base import BFLOAT16
from minigraph.graph.build import apply
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.native.processor import Processor
from minigraph.native.winograd import TransformWeights, Winograd


def keep_transforms(graph: Graph, processor: Processor) -> Graph:
    if not any(isinstance(node.op, Winograd) for node in graph.nodes):
        return graph

    def keep(node: Node) -> Sequence[Entry] | None:
        op = node.op
        if not isinstance(op, Winograd) or op.is_transformed:
            return None
        data, packed, *others = node.inputs
        kept = apply(TransformWeights(data.dtype, op.vectors), packed)
        # They take four times the memory in float32, but less than the plain ones in bfloat16.
        if data.dtype != BFLOAT16 and kept.spec.nbytes > processor.second_cache:
            return None
        return [apply(replace(op, is_transformed=True), data, kept, *others)]

    return graph.rewrite(keep)
