"""A symbol as a table of layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import MXNetError
from minigraph.frontend.names import name_some
from minigraph.graph.node import Entry, Node
from minigraph.viz.layers import Layers, Network, is_missing, operator_of
from minigraph.viz.style import printable


def print_summary(
    symbol: Network,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer's output shape, parameters and FLOPs, for the batch size in `shape`.

    A shared parameter is counted once, and a multiply-add is two FLOPs. `positions` are where
    the first three columns end, as fractions of `line_length` or in characters. `symbol` may
    be a Gluon block, or the name of a file. A star marks each operator that minigraph lacks.
    """
    layers = Layers(symbol, shape)
    unknown = [node.name for node in layers.variables if Entry(node) not in layers.shapes]
    if shape and unknown and not layers.missing:
        raise MXNetError(f"cannot decide the shape of {name_some(unknown)}", "add it to shape")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions[:3]]
    ends.append(ends[-1] + 14)

    def total(counts: Sequence[int | None]) -> str:
        """No shape that a user gives can settle what follows a missing operator."""
        known = sum(filter(None, counts))
        if None not in counts:
            return str(known)
        return f"{known} + ?" if known and layers.missing else "?"

    def row(*cells: str) -> None:
        line = ""
        for cell, end in zip(cells, [*ends, 0], strict=True):
            line = f"{line}{printable(cell)} ".ljust(end)
        print(line.rstrip())

    print("_" * line_length)
    row("Layer (type)", "Output Shape", "Param #", "FLOPs", "Previous Layer")
    print("=" * line_length)
    counted: set[Node] = set()
    work = []
    for node in (node for node in layers.nodes if node not in layers.weights):
        own = layers.parameters_of([node]) - counted
        counted |= own
        work.append(layers.flops(node))
        row(
            f"{node.name}({node.op.name}){' *' * is_missing(node)}",
            ", ".join(filter(None, map(layers.shape_text, node.visible_entries))),
            total([layers.size(each) for each in own]),
            total(work[-1:]),
            ", ".join(entry.node.name for entry in node.inputs if entry.node not in layers.weights),
        )
    print("=" * line_length)
    print(f"Total params: {total([*map(layers.size, layers.parameters)])}")
    if layers.states:
        print(f"Auxiliary values: {total([*map(layers.size, layers.states)])}")
    print(f"Total FLOPs: {total(work)}")
    if layers.missing:
        names = ", ".join(sorted({printable(operator_of(node)) for node in layers.missing}))
        print(f"* minigraph lacks these operators, so what they give is unknown: {names}")
    print("_" * line_length)
