"""What a box of a network says, and its colour."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from minigraph.families.elementwise import Elementwise
from minigraph.graph.attributes import format_value, parameters
from minigraph.graph.node import Node
from minigraph.viz import style
from minigraph.viz.blocks import Block, Part
from minigraph.viz.layers import Layers, is_missing, operator_of

_NOT_WORTH_SHOWING = {"workspace", "cudnn_tune", "cudnn_off", "num_args", "is_int"}
_SELF_EXPLANATORY = {"act_type", "pool_type", "op_type"}
_LINE_WIDTH = 30


def colour(node: Part, layers: Layers) -> str:
    if isinstance(node, Block):
        return style.PALE
    if is_missing(node):
        return "#ffffff"
    if node.is_variable:
        return style.GREY if node in layers.weights else style.GREEN
    if node.op.is_loss:
        return style.ORANGE
    if isinstance(node.op, Elementwise):
        return style.YELLOW
    if any(entry.node in layers.weights for entry in node.inputs):
        return style.SALMON
    return style.BLUE if "kernel" in parameters(type(node.op)) else style.VIOLET


def describe(node: Node) -> list[str]:
    """The operator, and those of its parameters that make a difference."""
    if is_missing(node):
        return [operator_of(node), "not in minigraph"]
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


def cost(nodes: Sequence[Node], layers: Layers) -> str:
    """The parameters and FLOPs of some nodes, where they are known."""
    totals = {
        "params": [*map(layers.size, layers.parameters_of(nodes))],
        "FLOPs": [*map(layers.flops, nodes)],
    }
    known = {unit: sum(filter(None, each)) for unit, each in totals.items() if None not in each}
    return ", ".join(f"{format_count(count)} {unit}" for unit, count in known.items() if count)


def format_count(count: int) -> str:
    for prefix, scale in ("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3):
        if count >= scale:
            return f"{count / scale:.1f} {prefix}"
    return str(count)
