"""Nodes, the entries that name their outputs, and walks over them."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from minigraph.base import DType
from minigraph.graph.op import Op, Primitive, Variable
from minigraph.graph.spec import Shape, TensorSpec

_NO_ATTRS: Mapping[str, str] = {}
_DEFAULT_HOOKS = Primitive()


class Origin(NamedTuple):
    """The user's node that a node of a bound graph does the work of."""

    name: str
    operator: str
    backward: bool = False
    again: bool = False  # whether this is the forward work, which backward recomputes

    @property
    def label(self) -> str:
        return self.name + ("_backward" if self.backward else "_again" if self.again else "")

    def __str__(self) -> str:
        if self.operator == Variable.name:
            return f"variable {self.name!r}"
        return f"node {self.label!r} ({self.operator})"


class Node:
    """An operator applied to entries. Nodes compare by identity.

    A symbol's nodes have `attrs`, the strings that are saved. A bound graph's have `specs`.
    """

    __slots__ = ("attrs", "inputs", "op", "origins", "specs")

    def __init__(
        self,
        op: Op,
        inputs: Iterable[Entry] = (),
        origins: tuple[Origin, ...] = (),
        specs: Sequence[TensorSpec] = (),
        attrs: Mapping[str, str] = _NO_ATTRS,
    ) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.origins = origins
        self.specs = specs
        self.attrs = attrs

    @classmethod
    def named(cls, op: Op, inputs: Iterable[Entry], name: str, attrs: Mapping[str, str]) -> Node:
        """A node of a symbol."""
        return cls(op, inputs, (Origin(name, op.name),), attrs=attrs)

    @property
    def name(self) -> str:
        return "+".join(origin.label for origin in self.origins)

    @property
    def hooks(self) -> Primitive:
        return self.op if isinstance(self.op, Primitive) else _DEFAULT_HOOKS

    @property
    def is_variable(self) -> bool:
        return type(self.op) is Variable

    @property
    def entries(self) -> list[Entry]:
        count = len(self.specs) or self.op.count_outputs()
        return [Entry(self)] if count == 1 else [Entry(self, index) for index in range(count)]

    @property
    def visible_entries(self) -> list[Entry]:
        return [Entry(self, index) for index in range(len(self.op.output_names()))]

    def with_inputs(self, inputs: Iterable[Entry]) -> Node:
        return Node(self.op, inputs, self.origins, self.specs, self.attrs)

    def __str__(self) -> str:
        return " and ".join(map(str, self.origins)) or self.op.name


class Entry(NamedTuple):
    """One output of a node."""

    node: Node
    position: int = 0

    @property
    def spec(self) -> TensorSpec:
        return self.node.specs[self.position]

    @property
    def shape(self) -> Shape:
        return self.node.specs[self.position].shape

    @property
    def dtype(self) -> DType:
        return self.node.specs[self.position].dtype

    @property
    def name(self) -> str:
        """MXNet's name for this value."""
        if self.node.is_variable:
            return self.node.name
        names = self.node.op.output_names()
        suffix = names[self.position] if self.position < len(names) else f"output{self.position}"
        return f"{self.node.name}_{suffix}"

    @property
    def owner(self) -> Entry:
        """The entry whose memory this one is: itself, unless it is a view."""
        entry = self
        while entry.node.op.is_view:
            entry = entry.node.inputs[0]
        return entry


def ancestors(roots: Iterable[Entry], known: Container[Node] = ()) -> list[Node]:
    """The nodes that `roots` need, inputs first and in MXNet's order, stopping at `known` ones."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node, bool]] = [(root.node, False) for root in roots][::-1]
    while stack:
        node, inputs_done = stack.pop()
        if inputs_done:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            stack.append((node, True))
            stack.extend([(entry.node, False) for entry in reversed(node.inputs)])
    return order


def auxiliary_variables(nodes: Iterable[Node]) -> set[Node]:
    """The variables that some operator updates."""
    updated = (node.inputs[index].node for node in nodes for index in node.op.mutates())
    return {node for node in updated if node.is_variable}
