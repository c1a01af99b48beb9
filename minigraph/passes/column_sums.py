"""Sum a map's results as it makes them, as channels-last BatchNorm does forward and backward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from minigraph.families.epilogue import ColumnSums, runs_by_rows
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.graph.build import apply_all
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import MAX_SIZE

_MOST_SUMS = 4  # in one kernel


def fuse_column_sums(graph: Graph, has_epilogues: bool, most_items: int = MAX_SIZE) -> Graph:
    """`most_items` is the size of the largest map that the back end's kernel takes."""
    sums = {
        node.inputs[0].owner: node
        for node in graph.nodes
        if _sums_columns(node) and node.inputs[0].spec.size <= most_items
    }
    if not sums:
        return graph
    readers, roots, forward = graph.readers(), set(graph.roots), graph.forward_nodes()
    positions = {node: position for position, node in enumerate(graph.nodes)}

    def is_needed(entry: Entry, taken: Sequence[Node]) -> bool:
        return entry in roots or any(
            is_needed(Entry(reader), taken) if reader.op.is_view else reader not in taken
            for reader in readers.get(entry, ())
        )

    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for source in filter(runs_by_rows, graph.nodes):
        # A sum of one of its inputs can come along too, if the map can run as early as that.
        ready = max((positions[entry.node] for entry in source.inputs), default=0)
        terms = [
            entry
            for entry in (*source.entries, *dict.fromkeys(source.inputs))
            if entry in sums
            and positions[sums[entry]] > ready
            and (entry.shape, entry.dtype) == source.specs[-1][:2]
            and (sums[entry] in forward) == (source in forward)
        ]
        terms = [entry for entry in terms if sums[entry].op == sums[terms[0]].op][:_MOST_SUMS]
        taken = [sums[entry] for entry in terms]
        stored = [entry for entry in source.entries if is_needed(entry, taken)]
        # If every result is stored anyway, the map does better as a convolution's epilogue.
        if taken and not (has_epilogues and len(stored) == len(source.specs)):
            first = min(source, *taken, key=positions.__getitem__)
            changes[first] = _fused(source, stored, taken), [*stored, *map(Entry, taken)]
            for entry in terms:
                del sums[entry]
    return graph.substitute(changes)


def _sums_columns(node: Node) -> bool:
    if not isinstance(node.op, Reduce) or node.op.kind != "sum":
        return False
    (data,) = node.inputs
    outer, _, columns = data.shape
    return (
        outer == 1
        and columns > 1  # a single column is summed in another order
        and data.dtype.kind == "f"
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
