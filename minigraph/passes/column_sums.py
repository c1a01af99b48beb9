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


def fuse_column_sums(graph: Graph) -> Graph:
    sums: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if _sums_columns(node):
            sums.setdefault(node.inputs[0].owner.node, []).append(node)
    if not sums:
        return graph
    readers, roots, forward = graph.readers(), set(graph.roots), graph.forward_nodes()

    def is_needed(entry: Entry, taken: Sequence[Node]) -> bool:
        return entry in roots or any(
            is_needed(Entry(reader), taken) if reader.op.is_view else reader not in taken
            for reader in readers.get(entry, ())
        )

    changes: dict[Node, tuple[Node, Sequence[Entry]]] = {}
    for source, found in sums.items():
        kind = found[0].op, found[0].specs, source in forward
        taken = [node for node in found if (node.op, node.specs, node in forward) == kind]
        stored = [entry for entry in source.entries if is_needed(entry, taken)]
        # If every result is stored anyway, the map does better as a convolution's epilogue.
        if taken and len(stored) < len(source.specs) and len(taken) <= len(source.specs):
            changes[source] = _fused(source, stored, taken), [*stored, *map(Entry, taken)]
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
        and runs_by_rows(data.owner.node)
    )


def _fused(source: Node, stored: Sequence[Entry], sums: Sequence[Node]) -> Node:
    op, reduction = source.op, sums[0].op
    assert isinstance(op, Map) and isinstance(reduction, Reduce)
    wanted = [*stored, *(node.inputs[0].owner for node in sums)]
    results = tuple([op.formula.results[entry.position] for entry in wanted])
    reordered = replace(op, formula=op.formula._replace(results=results))
    node = apply_all(ColumnSums(reordered, len(sums), reduction.span), source.inputs)[0].node
    node.origins = tuple(dict.fromkeys(o for each in (source, *sums) for o in each.origins))
    return node
