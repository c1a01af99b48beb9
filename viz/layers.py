"""What a plot and a summary both need to know about a symbol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigraph.base import as_dtype, require_type
from minigraph.graph.attributes import as_partial_shape
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import format_shape
from minigraph.symbol.inference import Inventory
from minigraph.symbol.symbol import Symbol

_LEARNED = ("weight", "bias", "gamma", "beta")


class Layers(Inventory):
    """Shapes and types are whatever follows from those given."""

    def __init__(
        self,
        symbol: Symbol,
        shape: Mapping[str, Any] | None,
        dtype: Mapping[str, Any] | None = None,
    ) -> None:
        require_type(symbol, Symbol, "symbol", "a Symbol")
        require_type(shape or {}, Mapping, "shape", "a dict by name")
        require_type(dtype or {}, Mapping, "dtype", "a dict by name")
        super().__init__(symbol._outputs)
        self.shapes = infer_shapes(self.nodes, self.given((), shape or {}, as_partial_shape))
        self.dtypes = (
            infer_types(self.nodes, self.given((), dtype, as_dtype), True) if dtype else {}
        )
        slots = {
            entry.node: slot
            for node in self.nodes
            for slot, entry in zip(node.op.input_names(), node.inputs, strict=True)
            if slot in _LEARNED
        }
        self.parameters: set[Node] = {
            node
            for node in self.arguments
            if node in slots
            or "__init__" in node.attrs
            or (node.name.endswith(_LEARNED) and node.name not in (shape or {}))
        }
        self.weights = self.parameters.union(self.states)

    def shape_text(self, entry: Entry) -> str:
        """As MXNet writes it: without the batch axis, which a weight does not have."""
        shape = self.shapes.get(entry, ())
        return format_shape(shape if entry.node in self.weights else shape[1:])
