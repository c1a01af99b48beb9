"""A symbol as a NetworkX graph. NetworkX is slow to import, so this is imported on first use."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import networkx

from minigraph.graph.node import Entry, ancestors


class _Data(dict[str, Any]):
    """NetworkX's writers list `items`, and GraphML holds only numbers and strings. So there, and
    only there, a dict or a list is JSON text."""

    def items(self) -> Any:
        return {
            key: json.dumps(value) if isinstance(value, dict | list) else value
            for key, value in super().items()
        }.items()


class _Graph(networkx.MultiDiGraph):  # type: ignore[misc]
    graph_attr_dict_factory = node_attr_dict_factory = _Data


def to_networkx(outputs: Sequence[Entry]) -> networkx.MultiDiGraph:
    numbers = {node: number for number, node in enumerate(ancestors(outputs))}
    graph = _Graph(outputs=[(numbers[entry.node], entry.position) for entry in outputs])
    for node, number in numbers.items():
        graph.add_node(number, name=node.name, op=node.op.name, attrs=dict(node.attrs))
        for position, entry in enumerate(node.inputs):
            graph.add_edge(numbers[entry.node], number, output=entry.position, input=position)
    return graph
