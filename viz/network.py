"""A symbol as a Graphviz graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import graphviz

from minigraph.families.elementwise import Elementwise
from minigraph.graph.attributes import format_value, parameters
from minigraph.graph.node import Node
from minigraph.symbol.symbol import Symbol
from minigraph.viz import style
from minigraph.viz.layers import Layers

_NOT_WORTH_SHOWING = {"workspace", "cudnn_tune", "cudnn_off", "num_args", "is_int"}
_SELF_EXPLANATORY = {"act_type", "pool_type", "op_type"}
_LINE_WIDTH = 30


def plot_network(
    symbol: Symbol,
    title: str = "plot",
    save_format: str = "pdf",
    shape: Mapping[str, Any] | None = None,
    dtype: Mapping[str, Any] | None = None,
    node_attrs: Mapping[str, str] | None = None,
    hide_weights: bool = True,
) -> graphviz.Digraph:
    """Draw the network from its inputs down to its outputs, which have heavy borders.

    Edges show the shapes that follow from `shape`, without the batch axis and with ? for an
    unknown dimension, and the types that follow from `dtype`. `node_attrs` go to Graphviz.
    """
    layers = Layers(symbol, shape, dtype)
    outputs = {entry.node for entry in layers.outputs}
    hidden = layers.weights - outputs if hide_weights else set()
    ids = {node: f"n{number}" for number, node in enumerate(layers.nodes) if node not in hidden}
    dot = style.new_digraph(title, save_format, node_attrs)
    for node, node_id in ids.items():
        looks = {"fillcolor": _colour(node, layers)}
        looks.update({"shape": "oval", "style": "filled"} if node.is_variable else {})
        looks.update({"penwidth": "2.5"} if node in outputs else {})
        lines = [node.name] if node.is_variable else [node.name, *_describe(node)]
        dot.node(node_id, **{"label": style.label(*lines), **looks, **(node_attrs or {})})
        for entry in (entry for entry in node.inputs if entry.node in ids):
            names = entry.node.op.output_names()
            words = [
                names[entry.position] if len(names) > 1 else "",
                layers.shape_text(entry),
                str(layers.dtypes.get(entry, "")),
            ]
            # The space keeps the text off the line.
            text = style.label(*(f" {word}" for word in words if word))
            dot.edge(ids[entry.node], node_id, label=text or None)
    return dot


def _colour(node: Node, layers: Layers) -> str:
    if node.is_variable:
        return style.GREY if node in layers.weights else style.GREEN
    if node.op.is_loss:
        return style.ORANGE
    if isinstance(node.op, Elementwise):
        return style.YELLOW
    if any(entry.node in layers.weights for entry in node.inputs):
        return style.SALMON
    return style.BLUE if "kernel" in parameters(type(node.op)) else style.VIOLET


def _describe(node: Node) -> list[str]:
    """The operator, and those of its parameters that make a difference."""
    title, settings = [node.op.name], []
    for name, parameter in parameters(type(node.op)).items():
        value = getattr(node.op, parameter.field)
        neutral = {"stride": {1}, "dilate": {1}, "pad": {0}}.get(name)
        if name in _SELF_EXPLANATORY:
            title.append(str(value))
        elif name not in _NOT_WORTH_SHOWING and (
            parameter.default is dataclasses.MISSING or value != parameter.default
        ):
            if isinstance(value, tuple) and (neutral or name == "kernel"):
                settings += [] if set(value) == neutral else [f"{name} {'x'.join(map(str, value))}"]
            elif isinstance(value, float):
                settings.append(f"{name} {value:g}")
            else:
                settings.append(name if value is True else f"{name} {format_value(value)}")
    lines = [" ".join(title)]
    for setting in settings:
        if len(lines) > 1 and len(lines[-1]) + len(setting) < _LINE_WIDTH:
            lines[-1] += f", {setting}"
        else:
            lines.append(setting)
    return lines
