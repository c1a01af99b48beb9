"""A symbol as a Graphviz graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import graphviz

from minigraph.graph.node import Node
from minigraph.viz import captions, style
from minigraph.viz.blocks import Block, Part, boxes_of, choose_open, nodes_of
from minigraph.viz.folding import find_blocks
from minigraph.viz.layers import Layers, Network, is_missing, operator_of

MOST_BOXES = 40  # about two screens of a chain


def plot_network(
    symbol: Network,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
    *,
    fold: bool = True,
) -> graphviz.Digraph:
    """Draw the network from its inputs down to its outputs, which have heavy borders.

    Edges show the shapes that follow from `shape`, without the batch axis and with ? for an
    unknown dimension, and the types that follow from `dtype`. `node_attrs` go to Graphviz.
    With `fold`, a network of over 40 nodes is drawn with a box for each of its blocks. `symbol`
    may be the name of a file, and operators that minigraph lacks then have dashed red borders.
    It may also be a Gluon block, whose inputs `shape` gives in their order, by any names.
    """
    layers = Layers(symbol, shape, dtype)
    outputs = {entry.node for entry in layers.outputs}
    parts = find_blocks(layers)
    opened = choose_open(parts, MOST_BOXES if fold else math.inf)
    boxes = list(boxes_of(parts, opened))
    if not hide_weights:
        read = (entry.node for box in boxes if isinstance(box, Node) for entry in box.inputs)
        weights = [x for x in dict.fromkeys(read) if x in layers.weights and x not in outputs]
        parts, boxes = [*weights, *parts], [*weights, *boxes]
    numbers = {node: number for number, node in enumerate(layers.nodes)}
    ids = {node: f"n{numbers[nodes_of(box)[-1]]}" for box in boxes for node in nodes_of(box)}
    is_folded = any(isinstance(box, Block) for box in boxes)
    frames = itertools.count()

    def draw(graph: graphviz.Digraph, parts: Sequence[Part]) -> None:
        for part in parts:
            if not isinstance(part, Block) or part not in opened:
                looks = _looks(part, layers)
                looks |= {"penwidth": "2.5"} if outputs.intersection(nodes_of(part)) else {}
                graph.node(ids[nodes_of(part)[0]], **{**looks, **(node_attrs or {})})
            elif is_folded:
                with graph.subgraph(name=f"cluster{next(frames)}") as frame:
                    frame.attr(label=style.label(part.name), **style.FRAME)
                    draw(frame, part.parts)
            else:
                draw(graph, part.parts)

    dot = style.new_digraph(title, save_format, node_attrs)
    draw(dot, parts)
    for box in boxes:
        target = ids[nodes_of(box)[0]]
        inputs = [e for x in nodes_of(box) for e in x.inputs if ids.get(e.node, target) != target]
        if isinstance(box, Block):
            inputs = [entry for entry in dict.fromkeys(inputs) if entry.node not in layers.weights]
        for entry in inputs:
            names = entry.node.op.output_names()
            words = [
                names[entry.position] if len(names) > 1 else "",
                layers.shape_text(entry),
                str(layers.dtypes.get(entry, "")),
            ]
            # The space keeps the text off the line.
            text = style.label(*(f" {word}" for word in words if word))
            dot.edge(ids[entry.node], target, label=text or None)
    if layers.missing:
        style.add_legend(dot, {}, "A dashed red border marks an operator that minigraph lacks.")
    return dot


def _looks(part: Part, layers: Layers) -> dict[str, str]:
    looks = {"fillcolor": captions.colour(part, layers)}
    if isinstance(part, Block):
        lines = [part.name, part.contents(), captions.cost(part.nodes, layers)]
        lacking = dict.fromkeys(operator_of(node) for node in part.nodes if is_missing(node))
        lines += [f"{name} is not in minigraph" for name in lacking]
        looks |= style.FOLDED
    elif part.is_variable:
        lines = [part.name]
        looks |= {"shape": "oval", "style": "filled"}
    else:
        lines = [part.name, *captions.describe(part)]
    if any(map(is_missing, nodes_of(part))):
        looks |= {"color": style.RED, "style": "filled,dashed", "penwidth": "1.5"}
    return {"label": style.label(*lines), **looks}
