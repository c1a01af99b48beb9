"""What the plots, the summary and the explorer all need to know about a symbol."""

from __future__ import annotations

import math
import os
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from minigraph.base import FLOAT32, MXNetError, as_dtype, require_type
from minigraph.formats import symbol_json
from minigraph.formats.files import PathLike
from minigraph.gluon.block import Block
from minigraph.gluon.tracing import Traced
from minigraph.graph.attributes import as_partial_shape
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import TensorSpec, format_shape, is_known
from minigraph.symbol.executor import Executor
from minigraph.symbol.inference import Inventory
from minigraph.symbol.symbol import Symbol

_LEARNED = ("weight", "bias", "gamma", "beta")
_STATES = ("moving_mean", "moving_var", "running_mean", "running_var")

Network = Symbol | Block | PathLike


def is_missing(node: Node) -> bool:
    return isinstance(node.op, symbol_json.Missing)


def operator_of(node: Node) -> str:
    """With its op_type, if that is what is missing."""
    kind = node.attrs.get("op_type") if is_missing(node) else None
    return f"{node.op.name} {kind}" if kind else node.op.name


def read_outputs(symbol: Symbol | PathLike) -> list[Entry]:
    """A file may have operators that minigraph lacks, so its graph never becomes a Symbol."""
    require_type(
        symbol, Symbol | str | os.PathLike, "symbol", "a Symbol, the name of its file, or a Block"
    )
    if isinstance(symbol, Symbol):
        return list(symbol._outputs)
    try:
        return symbol_json.loads(Path(symbol).read_bytes(), to_look_at=True)
    except MXNetError as error:
        raise error.at(symbol) from None


class Layers(Inventory):
    """Shapes and types are whatever follows from those given."""

    def __init__(
        self,
        symbol: Network,
        shape: Mapping[str, Any] | None,
        dtype: Mapping[str, Any] | None = None,
    ) -> None:
        require_type(shape or {}, Mapping, "shape", "a dict by name")
        require_type(dtype or {}, Mapping, "dtype", "a dict by name")
        owned: Container[str] = ()
        if isinstance(symbol, Block):
            traced = Traced(symbol, shape or dtype or {})
            symbol, owned = traced.symbol, traced.parameters
            shape, dtype = traced.by_name(shape or {}), traced.by_name(dtype or {})
        super().__init__(read_outputs(symbol))
        self.missing = [node for node in self.nodes if is_missing(node)]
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
            or node.name in owned
            or "__init__" in node.attrs
            or (node.name.endswith(_LEARNED) and node.name not in (shape or {}))
        }
        # An operator that is missing cannot say which of its inputs are states, but names can.
        unclaimed = (e.node for node in self.missing for e in node.inputs if e.node.is_variable)
        guessed = {node for node in unclaimed if node.name.endswith(_STATES)}
        self.parameters -= guessed
        self.weights = self.parameters.union(self.states, guessed)

    @classmethod
    def of(cls, executor: Executor) -> Layers:
        """With the shapes and types that are bound."""
        layers, arrays = cls(executor._symbol, None), {**executor.arg_dict, **executor.aux_dict}
        layers.shapes = infer_shapes(layers.nodes, {k: x.shape for k, x in arrays.items()})
        layers.dtypes = infer_types(layers.nodes, {k: as_dtype(x.dtype) for k, x in arrays.items()})
        return layers

    def shape_text(self, entry: Entry) -> str:
        """As MXNet writes it: without the batch axis, which a weight does not have."""
        shape = self.shapes.get(entry, ())
        return format_shape(shape if entry.node in self.weights else shape[1:])

    def parameters_of(self, nodes: Iterable[Node]) -> set[Node]:
        return {entry.node for node in nodes for entry in node.inputs} & self.parameters

    def size(self, variable: Node) -> int | None:
        return math.prod(self.shapes.get(Entry(variable), (0,))) or None

    def flops(self, node: Node) -> int | None:
        if node.is_variable:
            return 0
        sides = node.inputs, node.entries
        if is_missing(node) or not all(is_known(self.shapes.get(e)) for x in sides for e in x):
            return None
        inputs, outputs = ([TensorSpec(self.shapes[e], FLOAT32) for e in side] for side in sides)
        return node.op.flops(inputs, outputs)
