"""Operators that are made of other operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minigraph.base import MXNetError, require_type
from minigraph.graph import build
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.names import numbered_names
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.op import Mode, Op, Shapes, Types, Variable
from minigraph.graph.spec import TensorSpec, is_known
from minigraph.name import NameManager
from minigraph.symbol.symbol import Symbol


class _Definition:
    """A small graph whose variables stand for an operator's inputs."""

    def __init__(self, inputs: Sequence[Symbol], result: Symbol) -> None:
        self.inputs = [symbol._outputs[0] for symbol in inputs]
        self.visible = result._outputs
        self.nodes = ancestors([*self.inputs, *self.visible])
        self.states: dict[int, Entry] = {}  # next values, by the position of their input
        for node in self.nodes:
            if node.is_variable and Entry(node) not in self.inputs:
                raise MXNetError(
                    f"its definition needs {node.name!r}, which is not one of its inputs",
                    "take that as an input, and pass it on",
                )
            for position, output in node.op.mutates().items():
                state = node.inputs[position]
                if state not in self.inputs or self.inputs.index(state) in self.states:
                    raise MXNetError(f"each state of {node} must be an input of its own")
                self.states[self.inputs.index(state)] = Entry(node, output)
        self.outputs = [*self.visible, *self.states.values()]

    def infer(self, rule: Any, known: Sequence[Any]) -> dict[Entry, Any]:
        pairs = zip(self.inputs, known, strict=True)
        return dict(rule(self.nodes, {x.name: fact for x, fact in pairs if fact is not None}))

    def sides(self, facts: Mapping[Entry, Any]) -> tuple[list[Any], list[Any]]:
        return [*map(facts.get, self.inputs)], [*map(facts.get, self.outputs)]

    def specs(self, inputs: Sequence[TensorSpec]) -> dict[Entry, TensorSpec]:
        shapes = self.infer(infer_shapes, [spec.shape for spec in inputs])
        dtypes = self.infer(infer_types, [spec.dtype for spec in inputs])
        entries = [entry for node in self.nodes for entry in node.entries]
        for entry in entries:
            if not is_known(shapes.get(entry)) or entry not in dtypes:
                raise MXNetError(f"the shape and type of {entry.name!r} are not decided")
        return {entry: TensorSpec(shapes[entry], dtypes[entry]) for entry in entries}

    def apply(self, inputs: Sequence[Entry]) -> list[Entry]:
        specs = self.specs([entry.spec for entry in inputs])
        typed = dict(zip(self.inputs, inputs, strict=True))
        for node in self.nodes:
            if not node.is_variable:
                operands, results = [typed[x] for x in node.inputs], [*map(specs.get, node.entries)]
                made = build.apply_all(node.op, operands, results)  # type: ignore[arg-type]
                typed.update(zip(node.entries, made, strict=True))
        return [typed[entry] for entry in self.outputs]


def _variables(names: Sequence[str]) -> list[Symbol]:
    return [Symbol([Entry(Node.named(Variable(), (), name, {}))]) for name in names]


def apply(op: Op | str, /, *inputs: Entry, **attrs: Any) -> Any:
    """Apply an operator to entries, in `expand`, `lower` or `gradient`.

    Given an operator's name, this takes the parameters that `mx.sym` does. It then returns an
    entry, or a list of them if there are several outputs or there are states, whose next values
    come last. Given an `Op`, it returns that operator's first output.
    """
    if not isinstance(op, str):
        return build.apply(op, *inputs, **attrs)
    for entry in inputs:
        require_type(entry, Entry, f"an input of {op}", "an Entry")
    variables = _variables(numbered_names("input", len(inputs)))
    with NameManager():
        results = _Definition(variables, Symbol._call(op, *variables, **attrs)).apply(inputs)
    return results[0] if len(results) == 1 else results


@dataclass(frozen=True)
class Composed(Op):
    """Define it with `mx.sym`. Its rules, its gradient and its kernels follow from its parts."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        define = vars(cls).get("define")
        if inspect.isfunction(define) and "arguments" not in vars(cls):
            cls.arguments = define.__code__.co_varnames[1 : define.__code__.co_argcount]

    def define(self, *args: Any, **kwargs: Any) -> Symbol | Sequence[Symbol]:
        """From one symbol for each input, the output or a list of outputs."""
        raise MXNetError("it has no definition", "give it a method define")

    @functools.cached_property
    def _definition(self) -> _Definition:
        inputs = _variables(self.input_names())
        with NameManager():  # the parts must not use up the names of the user's own nodes
            result = self.define(*inputs)
        parts = result if isinstance(result, Sequence) else [result]
        for part in parts:
            require_type(part, Symbol, f"the result of {self.name}'s define", "a Symbol")
        try:
            return _Definition(inputs, Symbol([x for part in parts for x in part._outputs]))
        except MXNetError as error:
            raise error.at(self.name) from None

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return all(node.op.pure or node.is_variable for node in self._definition.nodes)

    @property
    def is_loss(self) -> bool:  # type: ignore[override]
        return any(node.op.is_loss for node in self._definition.nodes)

    def output_names(self) -> Sequence[str]:
        count = len(self._definition.visible)
        return ("output",) if count == 1 else numbered_names("output", count)

    def mutates(self) -> Mapping[int, int]:
        first = len(self._definition.visible)
        return {position: first + n for n, position in enumerate(self._definition.states)}

    def input_attrs(self, name: str) -> Mapping[str, str]:
        """An input is initialised as the part that reads it would have it."""
        return {
            key: value
            for node in self._definition.nodes
            for slot, entry in zip(node.op.input_names(), node.inputs, strict=True)
            if entry.name == name
            for key, value in node.op.input_attrs(slot).items()
        }

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return self._definition.sides(self._definition.infer(infer_shapes, inputs))

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return self._definition.sides(self._definition.infer(infer_types, inputs))

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        specs = self._definition.specs(inputs)
        return sum(
            node.op.flops([specs[x] for x in node.inputs], [specs[y] for y in node.entries])
            for node in self._definition.nodes
        )

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return self._definition.apply(inputs)
