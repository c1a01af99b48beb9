"""A symbol as a table of layers."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import FLOAT32, MXNetError
from minigraph.frontend.names import name_some
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import TensorSpec, is_known
from minigraph.symbol.symbol import Symbol
from minigraph.viz.layers import Layers
from minigraph.viz.style import printable


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Print each layer's output shape, parameters and FLOPs, for the batch size in `shape`.

    A shared parameter is counted once, and a multiply-add is two FLOPs. `positions` are where
    the first three columns end, as fractions of `line_length` or in characters.
    """
    layers = Layers(symbol, shape)
    unknown = [node.name for node in layers.variables if Entry(node) not in layers.shapes]
    if shape and unknown:
        raise MXNetError(f"cannot decide the shape of {name_some(unknown)}", "add it to shape")
    ends = [int(end * line_length if positions[-1] <= 1 else end) for end in positions[:3]]
    ends.append(ends[-1] + 14)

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
        own = {entry.node for entry in node.inputs} & layers.parameters - counted
        counted |= own
        work.append(_flops(node, layers))
        row(
            f"{node.name}({node.op.name})",
            ", ".join(filter(None, map(layers.shape_text, node.visible_entries))),
            _total([_size(each, layers) for each in own]),
            _total(work[-1:]),
            ", ".join(entry.node.name for entry in node.inputs if entry.node not in layers.weights),
        )
    print("=" * line_length)
    print(f"Total params: {_total([_size(node, layers) for node in layers.parameters])}")
    if layers.states:
        print(f"Auxiliary values: {_total([_size(node, layers) for node in layers.states])}")
    print(f"Total FLOPs: {_total(work)}")
    print("_" * line_length)


def _total(counts: Sequence[int | None]) -> str:
    return "?" if None in counts else str(sum(filter(None, counts)))


def _size(variable: Node, layers: Layers) -> int | None:
    return math.prod(layers.shapes.get(Entry(variable), (0,))) or None


def _flops(node: Node, layers: Layers) -> int | None:
    if node.is_variable:
        return 0
    sides = node.inputs, node.entries
    if not all(is_known(layers.shapes.get(entry)) for side in sides for entry in side):
        return None
    inputs, outputs = (
        [TensorSpec(layers.shapes[entry], FLOAT32) for entry in side] for side in sides
    )
    return node.op.flops(inputs, outputs)
