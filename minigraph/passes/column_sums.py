"""Sum a map's results as it makes them, as channels-last BatchNorm does forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from minigraph.base import is_floating
from minigraph.families.fused import ColumnSums, runs_by_rows
from minigraph.families.map import Map
from minigraph.families.reduce import SUMS, Reduce
from minigraph.graph.build import apply_all
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import MAX_SIZE
from minigraph.passes.fuse import MAX_INSTRUCTIONS, merge_maps

_MOST_SUMS = 4  # in one kernel


def fuse_column_sums(graph: Graph, has_epilogues: bool, most_items: int = MAX_SIZE) -> Graph:
    """`most_items` is the size of the largest map that the back end's kernel takes."""
    sums = _find_sums(graph, most_items)
    if not sums:
        return graph
    is_needed, forward = _need_test(graph), graph.forward_nodes()
    positions = {node: position for position, node in enumerate(graph.nodes)}
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for source in filter(runs_by_rows, graph.nodes):
        # A sum of one of its inputs can come along too, if the map can run as early as that.
        ready = max((positions[entry.node] for entry in source.inputs), default=0)
        terms = [
            entry
            for entry in (*source.entries, *dict.fromkeys(source.inputs))
            if entry in sums
            and positions[sums[entry]] > ready
            and entry.shape == source.specs[0].shape
            and (sums[entry] in forward) == (source in forward)
        ]
        kinds = [(sums[entry].op, entry.dtype) for entry in terms]
        terms = [x for x, kind in zip(terms, kinds, strict=True) if kind == kinds[0]][:_MOST_SUMS]
        taken = [sums[entry] for entry in terms]
        stored = [entry for entry in source.entries if is_needed(entry, taken)]
        # If every result is stored anyway, the map does better as a convolution's epilogue.
        if taken and not (has_epilogues and len(stored) == len(source.specs)):
            first = min(source, *taken, key=positions.__getitem__)
            changes[first] = _fused(source, stored, taken), [*stored, *map(Entry, taken)]
            for entry in terms:
                del sums[entry]
    return graph.substitute(changes)


def fuse_terms_of_sums(graph: Graph) -> Graph:
    """A map whose results are only summed joins the map that makes its last input.

    So one kernel applies ReLU's gradient and takes both of BatchNorm's sums of the result. This is
    for back ends without epilogues, where that gradient has no convolution to join.
    """
    sums, is_needed, forward = _find_sums(graph, MAX_SIZE), _need_test(graph), graph.forward_nodes()
    positions = {node: position for position, node in enumerate(graph.nodes)}
    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for node in filter(runs_by_rows, graph.nodes):
        if not node.inputs or any(x not in sums or is_needed(x, [sums[x]]) for x in node.entries):
            continue
        maker = max((entry.node for entry in node.inputs), key=positions.__getitem__)
        alike = runs_by_rows(maker) and maker.specs[0].shape == node.specs[0].shape
        if alike and (maker in forward) == (node in forward):
            grown, made = changes.get(maker, (maker, maker.entries))
            exports = [*made, *node.entries]
            members = [(grown.op, grown.inputs, made), (node.op, node.inputs, node.entries)]
            op, inputs = merge_maps(members, exports)
            origins = tuple(dict.fromkeys(grown.origins + node.origins))
            merged = Node(op, inputs, origins, [entry.spec for entry in exports])
            if runs_by_rows(merged) and len(op.formula.instructions) <= MAX_INSTRUCTIONS:
                changes[maker] = merged, exports
    return graph.substitute(changes)


def _find_sums(graph: Graph, most_items: int) -> dict[Entry, Node]:
    """The nodes that sum columns, by the entry that each sums."""
    return {
        node.inputs[0].owner: node
        for node in graph.nodes
        if _sums_columns(node) and node.inputs[0].spec.size <= most_items
    }


def _need_test(graph: Graph) -> Callable[[Entry, Sequence[Node]], bool]:
    """A test of whether an entry must still be stored once some of its readers have gone."""
    readers, roots = graph.readers(), set(graph.roots)

    def is_needed(entry: Entry, gone: Sequence[Node]) -> bool:
        return entry in roots or any(
            is_needed(Entry(reader), gone) if reader.op.is_view else reader not in gone
            for reader in readers.get(entry, ())
        )

    return is_needed


def _sums_columns(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.op.kind not in SUMS:
        return False
    (data,) = node.inputs
    outer, _, columns = data.shape
    return (
        outer == 1
        and columns > 1  # a single column is summed in another order
        and is_floating(data.dtype)
        and data.owner.shape[-1:] == (columns,)
    )


def _fused(source: Node, stored: Sequence[Entry], sums: Sequence[Node]) -> Node:
    op, reduction = source.op, sums[0].op
    assert isinstance(op, Map) and isinstance(reduction, Reduce)
    numbers = dict(zip(source.entries, op.formula.results, strict=True))
    for number, step in enumerate(op.formula.instructions):
        if step.kind == "input":
            numbers[source.inputs[step.value]] = number
    results = tuple([numbers[e] for e in (*stored, *(node.inputs[0].owner for node in sums))])
    reordered = replace(op, formula=op.formula._replace(results=results))
    node = apply_all(ColumnSums(reordered, len(sums), reduction), source.inputs)[0].node
    node.origins = tuple(dict.fromkeys(o for each in (source, *sums) for o in each.origins))
    return node
