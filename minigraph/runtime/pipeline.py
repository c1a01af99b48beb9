"""The graph-to-graph passes, in their order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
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
from minigraph.passes.specialise import expand, lower
from minigraph.passes.tolerance import mark_tolerant
from minigraph.runtime.backend import Backend, Pass
from minigraph.runtime.options import BindOptions


class Backward(NamedTuple):
    """The gradients that are wanted, by the number of their input."""

    specs: tuple[tuple[int, TensorSpec], ...]
    added: frozenset[int]  # those with grad_req 'add'
    head_count: int  # later outputs are only watched
    saves_apart: bool = False  # whether what backward reads of forward lies outside the arena


def optimise(
    graph: Graph, backend: Backend, options: BindOptions, training: bool, backward: Backward | None
) -> Graph:
    if options.print_passes:
        print(f"The graph:\n{graph}")
    for each in _passes(backend, options, training, backward):
        before, graph = graph, each(graph)
        if options.print_passes:
            name, is_same = getattr(each, "func", each).__name__, str(graph) == str(before)
            print(f"After {name}:" + (" no change" if is_same else f"\n{graph}"))
    return graph


def _passes(
    backend: Backend, options: BindOptions, training: bool, backward: Backward | None
) -> Iterator[Pass]:
    yield partial(expand, training=training)
    if options._allows("winograd"):
        yield mark_tolerant
    if options._allows("layout"):
        yield choose_layout
    if backward:
        yield partial(differentiate, wanted=dict(backward.specs), head_count=backward.head_count)
    if not backward and options._allows("folding"):
        yield fold_into_weights
    yield lower
    if not backward and backend.slice_bytes and options._allows("slices"):
        yield partial(slice_batch, slice_bytes=backend.slice_bytes)
    if backward:  # the weights change at every step, so nothing that is made from them is kept
        options = replace(options, disable=(*options.disable, "folding"))
    yield partial(choose_kernels, backend=backend, options=options)
    yield merge_duplicates
    yield from backend.early_passes(options)
    if backward and options.recompute != "none":
        yield recompute_cheap
    if backward and options.recompute == "all":
        yield keep_checkpoints
    # A fused kernel could not say which of its nodes made a NaN.
    if options.fusion and not options.check_nan:
        yield fuse
        yield from backend.late_passes(options)


def choose_kernels(graph: Graph, backend: Backend, options: BindOptions) -> Graph:
    return graph.rewrite(lambda node: node.op.lower(node.inputs) or backend.lower(node, options))
