"""Run a large batch a few samples at a time, so that its values stay small and in cache.

The nodes in which no sample affects another become the body of a loop. It starts with a `TakeSlice`
of the data, and ends with a `JoinSlices` for each value that is needed for the whole batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.families.contraction import Contraction
from minigraph.families.copy import JoinSlices, Piece, Region, TakeSlice
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import Slices, divide_up

# Weights that outweigh the whole batch's data by this much are not worth reading for each slice.
_HEAVY = 4


def slice_batch(graph: Graph, slice_bytes: int) -> Graph:
    """The largest value of a slice takes about `slice_bytes`, or one sample's if that is more."""
    data = graph.inputs().get(graph.batch)
    if data is None or not data.shape or data.shape[0] < 2 or data.spec.stype != "default":
        return graph
    if graph.updates:  # a later slice must not see a state's next value
        return graph
    body, later = _divide(graph, data)
    if sum(isinstance(node.op, Contraction) for node in body) < 2:
        return graph  # then the copies in and out would cost more than the cache gives
    wanted = [*(entry for node in later for entry in node.inputs), *graph.roots]
    joined = list(dict.fromkeys(entry for entry in wanted if entry.node in body))
    roots = {entry.owner for entry in graph.roots}
    widest = max(entry.spec.nbytes for node in body for entry in node.entries)
    waiting = sum(entry.spec.nbytes for entry in joined if entry.owner not in roots)
    if widest <= slice_bytes or waiting >= widest:
        return graph
    slicing = _choose(data.shape[0], max(data.shape[0] * slice_bytes // widest, 1))

    spec = data.spec._replace(shape=slicing.shape(data.shape))
    take = TakeSlice(spec.shape, _first(spec.size), slicing=slicing)
    loop = [Node(take, [data], data.node.origins, [spec])]
    parts = {data: Entry(loop[0])}
    for node in body:
        op = node.hooks.sliced(node.inputs, [entry in parts for entry in node.inputs], slicing)
        assert op is not None
        specs = [spec._replace(shape=slicing.shape(spec.shape)) for spec in node.specs]
        loop.append(Node(op, [parts.get(e, e) for e in node.inputs], node.origins, specs))
        parts.update(zip(node.entries, loop[-1].entries, strict=True))
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for entry in joined:
        join = JoinSlices(entry.shape, _first(parts[entry].spec.size), None)
        loop.append(Node(join, [parts[entry]], entry.node.origins, [entry.spec]))
        changes[loop[-1]] = loop[-1], [entry]
    before = [node for node in graph.nodes if node not in body and node not in later]
    return replace(graph, nodes=[*before, *loop, *later]).substitute(changes)


def _divide(graph: Graph, data: Entry) -> tuple[dict[Node, None], dict[Node, None]]:
    """Of the nodes that depend on the data, in order: those that can be sliced, and the rest."""
    body: dict[Node, None] = {}
    later: dict[Node, None] = {}
    one = Slices(data.shape[0], 1)
    for node in graph.nodes:
        split = [entry == data or entry.node in body for entry in node.inputs]
        if any(entry.node in later for entry in node.inputs):
            later[node] = None
        elif any(split):
            (body if _can_slice(node, split, one) else later)[node] = None
    return body, later


def _can_slice(node: Node, split: Sequence[bool], slicing: Slices) -> bool:
    sizes = [entry.spec.nbytes for entry in node.inputs]
    weights = sum(size for size, is_split in zip(sizes, split, strict=True) if not is_split)
    return (
        all(spec.shape and spec.shape[0] % slicing.batch == 0 for spec in node.specs)
        and all(spec.stype == "default" for spec in node.specs)
        and weights <= _HEAVY * (sum(sizes) - weights + node.specs[0].nbytes)
        and node.hooks.sliced(node.inputs, split, slicing) is not None
    )


def _choose(batch: int, most: int) -> Slices:
    """The last slice moves back to fit, so prefer a size that repeats few samples."""
    sizes = range(most, most // 2, -1)
    return Slices(batch, min(sizes, key=lambda size: divide_up(batch, size) * size))


def _first(size: int) -> tuple[Piece]:
    return (Piece(0, Region.whole((size,)), Region.whole((size,))),)
