"""Which of a program's values are images with their channels last."""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.families.contraction import Contraction, ConvolveWeight, WeightParts
from minigraph.families.copy import Copy, Region
from minigraph.families.fused import FACTORS, ColumnSums
from minigraph.families.map import Map
from minigraph.families.window import Window
from minigraph.graph.node import Entry, Node


def find_channels_last(steps: Sequence[Node]) -> set[Entry]:
    """Convolutions and poolings know their layout. It spreads through steps that keep the axes."""
    waiting = [entry for node in steps for entry in _images(node)]
    alike: dict[Entry, list[list[Entry]]] = {}
    for group in map(_same_order, steps):
        for entry in group:
            alike.setdefault(entry, []).append(group)
    found: set[Entry] = set()
    while waiting:
        entry = waiting.pop()
        # The layout of a view says nothing of the shape that its owner has.
        if entry not in found and not entry.node.op.is_view:
            found.add(entry)
            for group in alike.get(entry, ()):
                waiting += group
                group.clear()
    return found


def _images(node: Node) -> list[Entry]:
    op = node.op
    if isinstance(op, Window) and op.channels_last:
        return [*node.inputs, *node.entries]
    if not isinstance(op, Contraction) or not op.sweep:
        return []
    # The weights' gradient reads two images and writes none. A GPU's layers say so by a field.
    if isinstance(op, ConvolveWeight | WeightParts) or vars(op).get("writes") == "weight":
        return list(node.inputs[:FACTORS])
    added = [entry for entry in node.inputs[FACTORS:] if entry.shape == node.specs[0].shape]
    return [node.inputs[0], *added, *node.entries]


def _same_order(node: Node) -> list[Entry]:
    """The operands whose axes all mean the same."""
    op, operands = node.op, [*node.inputs, *node.entries]
    if isinstance(op, Map | ColumnSums):
        shape = op.shape if isinstance(op, Map) else op.map.shape
        return [entry for entry in operands if entry.shape == shape]
    if isinstance(op, Copy) and all(len(entry.shape) == len(op.shape) for entry in operands):
        regions = (region for piece in op.pieces for region in (piece.source, piece.target))
        return operands if all(map(_keeps_axes, regions)) else []
    return []


def _keeps_axes(region: Region) -> bool:
    axes = zip(region.shape, region.strides, strict=True)
    strides = [abs(stride) for size, stride in axes if size > 1]
    return strides == sorted(strides, reverse=True)
