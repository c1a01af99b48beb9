"""The passes, in their order."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from minigraph.graph.graph import Graph
from minigraph.graph.spec import TensorSpec
from minigraph.passes.checkpoints import keep_checkpoints
from minigraph.passes.fold import fold_into_weights
from minigraph.passes.fuse import fuse
from minigraph.passes.gradient import differentiate
from minigraph.passes.layout import choose_layout
from minigraph.passes.recompute import recompute_cheap
from minigraph.passes.simplify import merge_duplicates
from minigraph.passes.slices import slice_batch
from minigraph.passes.specialise import specialise
from minigraph.runtime.backend import Backend
from minigraph.runtime.options import BindOptions


class Backward(NamedTuple):
    """The gradients to compute, by the number of their input."""

    specs: Mapping[int, TensorSpec]
    added: Collection[int]
    head_count: int


def optimise(
    graph: Graph, backend: Backend, options: BindOptions, training: bool, backward: Backward | None
) -> Graph:
    allows = options._allows
    graph = specialise(graph, training)
    if allows("layout"):
        graph = choose_layout(graph)
    if backward:
        graph = differentiate(graph, backward.specs, backward.head_count)
    if not backward and allows("folding"):
        graph = fold_into_weights(graph)
    if not backward and backend.slice_bytes and allows("slices"):
        graph = graph.rewrite(lambda node: node.op.lower(node.inputs))
        graph = slice_batch(graph, backend.slice_bytes)
    graph = graph.rewrite(lambda node: node.op.lower(node.inputs) or backend.lower(node, options))
    graph = merge_duplicates(graph)

    if backward and options.recompute != "none":
        graph = recompute_cheap(graph)
    if backward and options.recompute == "all":
        graph = keep_checkpoints(graph)

    # A fused kernel could not say which of its nodes made a NaN.
    if options.fusion and not options.check_nan:
        graph = fuse(graph)
        for late_pass in backend.late_passes(options):
            graph = late_pass(graph)
    return graph
