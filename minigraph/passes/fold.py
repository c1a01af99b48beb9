"""Fold a scale and a shift of each channel, such as BatchNorm's, into the convolution before it."""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.base import is_storage_only
from minigraph.families.contraction import Convolve
from minigraph.families.map import elementwise
from minigraph.graph.build import apply, reshape
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node


def fold_into_weights(graph: Graph) -> Graph:
    """For inference, where the new weights are worked out once."""
    if not any(isinstance(node.op, Convolve) for node in graph.nodes):
        return graph
    readers, roots = graph.readers(), set(graph.roots)
    # A rewrite makes nodes anew, but keeps their origins.
    shared = {e.node.origins for e, each in readers.items() if len(each) > 1 or e in roots}

    def fold(node: Node) -> Sequence[Entry] | None:
        source = node.inputs[0].node if node.inputs else None
        if source is None or not isinstance(source.op, Convolve) or source.origins in shared:
            return None
        if is_storage_only(source.specs[0].dtype):  # scaled weights would round, or overflow
            return None
        terms = node.hooks.scale_and_shift(node.inputs)
        data, weight, *bias = source.inputs
        filters, *rest = weight.shape
        if terms is None or any(x.shape[-1:] != (filters,) or x.spec.size > filters for x in terms):
            return None
        scale, shift = (reshape(each, (filters,)) for each in terms)
        weight = elementwise(
            lambda w, s: w * s, weight, reshape(scale, (filters, *[1] * len(rest)))
        )
        if bias:
            shift = elementwise(lambda b, s, t: b * s + t, *bias, scale, shift)
        result = apply(source.op, data, weight, shift)
        result.node.origins = source.origins + node.origins
        if node.origins in shared:
            shared.add(result.node.origins)
        return [result]

    return graph.rewrite(fold)
