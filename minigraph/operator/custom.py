"""The operator `Custom`, which runs a `CustomOpProp` and its `CustomOp` on the host."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import Array, MXNetError, as_dtype, suggest
from minigraph.graph.attributes import format_value, is_hidden, parse_shape
from minigraph.graph.build import apply_all
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Output, Req, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import TensorSpec, is_known
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.sharing import from_numpy
from minigraph.runtime.context import cpu

PROPERTIES: dict[str, Callable[..., Any]] = {}


@register("Custom")
@dataclass(frozen=True)
class Custom(Op):
    """Run the CustomOpProp registered as `op_type`. Other attributes go to it as strings."""

    variadic = True
    pure = False

    op_type: str
    _factory: Callable[..., Any]
    _settings: tuple[tuple[str, str], ...]

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Op | None:
        settings = {key: format_value(value) for key, value in attrs.items() if not is_hidden(key)}
        op_type = settings.pop("op_type", "")
        if op_type not in PROPERTIES:
            mend = "register it with mx.operator.register"
            mend += f", or {suggest(op_type, PROPERTIES)}" if PROPERTIES else ""
            raise MXNetError(f"there is no custom operator with op_type {op_type!r}", mend)
        return cls(op_type, PROPERTIES[op_type], tuple(settings.items()))

    @functools.cached_property
    def prop(self) -> Any:
        return self._factory(**dict(self._settings))

    def input_names(self) -> Sequence[str]:
        return [*self.prop.list_arguments(), *self.prop.list_auxiliary_states()]

    def output_names(self) -> Sequence[str]:
        return list(self.prop.list_outputs())

    def mutates(self) -> Mapping[int, int]:
        first, shown = len(self.prop.list_arguments()), len(self.output_names())
        return {first + n: shown + n for n in range(len(self.prop.list_auxiliary_states()))}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        arguments = inputs[: len(self.prop.list_arguments())]
        if arguments and not is_known(arguments[0]):
            return [], []
        try:
            found = self.prop.infer_shape([list(shape or ()) for shape in arguments])
        except (LookupError, AssertionError, ValueError):
            if all(map(is_known, arguments)):
                raise
            return [], []  # it may need a shape that is not known yet
        return self._sides(found, lambda shape: parse_shape(shape) or None)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        arguments = inputs[: len(self.prop.list_arguments())]
        if arguments and arguments[0] is None:
            return [], []
        found = self.prop.infer_type([(dtype or arguments[0]).type for dtype in arguments])  # type: ignore[union-attr]
        return self._sides(found, as_dtype)

    def _sides(self, found: Sequence[Any], parse: Callable[[Any], Any]) -> tuple[Any, Any]:
        arguments, outputs, states = ([*map(parse, each)] for each in [*found, ()][:3])
        if len(outputs) != len(self.output_names()) or len(states) != len(self.mutates()):
            raise MXNetError(f"{self.op_type} infers another number of values than it lists")
        return arguments + states, outputs + states

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        arguments = inputs[: len(self.prop.list_arguments())]
        shapes, dtypes = [list(x.shape) for x in arguments], [x.dtype.type for x in arguments]
        kernel = self.prop.create_operator(cpu(), shapes, dtypes)
        forward = CustomForward if self.prop.need_top_grad_ else CustomLoss
        return apply_all(forward(self, kernel, mode.training), inputs, mode.results)


@dataclass(frozen=True)
class CustomForward(Op):
    pure = False
    accumulates = False

    custom: Custom
    kernel: Any
    training: bool

    def output_names(self) -> Sequence[str]:
        return [*self.custom.output_names(), *self.custom.prop.list_auxiliary_states()]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        count, shown = len(self.custom.prop.list_arguments()), len(self.custom.output_names())
        for state, output in zip(inputs[count:], outputs[shown:], strict=True):
            output.array[...] = state
        out_data, requests = _results(outputs[:shown])
        self.kernel.forward(
            is_train=self.training,
            req=requests,
            in_data=[from_numpy(array) for array in inputs[:count]],
            out_data=out_data,
            aux=[from_numpy(output.array) for output in outputs[shown:]],
        )

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        prop = self.custom.prop
        count, shown = len(prop.list_arguments()), len(self.custom.output_names())
        values = [*heads[:shown], *inputs[:count], *outputs[:shown]]
        numbers = list(range(len(values)))
        needed = prop.declare_backward_dependency(*_three_ways(numbers, shown, count))
        specs = [TensorSpec(entry.shape, entry.dtype) for entry in inputs]
        backward = CustomBackward(self, tuple(needed))
        gradients = apply_all(backward, [*(values[n] for n in needed), *outputs[shown:]], specs)
        return [*gradients[:count], *[None] * (len(inputs) - count)]


class CustomLoss(CustomForward):
    is_loss = True


@dataclass(frozen=True)
class CustomBackward(Op):
    pure = False
    accumulates = False

    forward: CustomForward
    needed: tuple[int, ...]

    def output_names(self) -> Sequence[str]:
        return list(self.forward.custom.prop.list_arguments())

    def mutates(self) -> Mapping[int, int]:
        """It may write its states, as a centre loss does. They are its last inputs."""
        first, states = len(self.output_names()), range(len(self.forward.custom.mutates()))
        return {len(self.needed) + number: first + number for number in states}

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        count, shown = len(self.output_names()), len(self.forward.custom.output_names())
        for state, output in zip(inputs[len(self.needed) :], outputs[count:], strict=True):
            output.array[...] = state
        given = dict(zip(self.needed, inputs, strict=False))
        values = [from_numpy(given.get(n, np.zeros(0, "f4"))) for n in range(count + 2 * shown)]
        out_grad, in_data, out_data = _three_ways(values, shown, count)
        in_grad, requests = _results(outputs[:count])
        self.forward.kernel.backward(
            req=requests,
            out_grad=out_grad,
            in_data=in_data,
            out_data=out_data,
            in_grad=in_grad,
            aux=[from_numpy(output.array) for output in outputs[count:]],
        )


def _three_ways(
    values: list[Any], shown: int, count: int
) -> tuple[list[Any], list[Any], list[Any]]:
    """Split into the outputs' gradients, the inputs and the outputs."""
    return values[:shown], values[shown : shown + count], values[shown + count :]


def _results(outputs: Sequence[Output]) -> tuple[list[NDArray], list[str]]:
    for output in outputs:  # an operator often leaves a label's gradient alone
        output.array[...] = 0
    requests = ["null" if output.req is Req.NULL else "write" for output in outputs]
    return [from_numpy(output.array) for output in outputs], requests
