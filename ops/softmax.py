"""Softmax and its relatives, from maps and reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import INT64, DType
from minigraph.families.map import elementwise
from minigraph.families.reduce import reduce
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import TensorSpec, merge_shapes, normalise_axis, with_size
from minigraph.ops.rules import FloatOp


@register("softmax")
@dataclass(frozen=True)
class Softmax(FloatOp):
    """exp(x / temperature), scaled to sum to 1 along `axis`.

    With `use_length`, only the first `length` values of each row count, and the rest give 0.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "length")
    sign: ClassVar[float] = 1.0

    axis: int = -1
    temperature: float | None = None
    dtype: DType | None = None
    use_length: bool | None = False

    def __post_init__(self) -> None:
        require(self.temperature != 0, "the temperature cannot be 0")
        require(not self.use_length or "length" in self.arguments, "only softmax takes a length")

    def input_names(self) -> Sequence[str]:
        return self.arguments if self.use_length else ("data",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], outputs[0])
        if shape is None:
            return [], []
        axis = normalise_axis(self.axis, len(shape))
        return [shape, shape[:axis] + shape[axis + 1 :] or (1,)], [shape]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        data, output = super().infer_type(inputs[:1], [None] if self.dtype else outputs)
        return data, [self.dtype or output[0]]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 5 * inputs[0].size

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data, axes = inputs[0], [self.axis % len(inputs[0].shape)]
        dtype = self.dtype or data.dtype
        work = working_type(data.dtype, dtype)
        scores = self._masked(elementwise(self._scaled, data, dtype=work), inputs, -math.inf)
        top = reduce("max", scores, axes)
        # An infinite maximum is 0 away from itself, which gives the limit.
        shifted = elementwise(lambda x, top: where(x == top, 0, x - top), scores, top)
        powers = elementwise(expr.exp, shifted)
        result = self.normalised(shifted, powers, reduce("sum", powers, axes), dtype)
        return [self._masked(result, inputs, 0)]

    def normalised(self, shifted: Entry, powers: Entry, total: Entry, dtype: DType) -> Entry:
        return elementwise(lambda power, total: power / total, powers, total, dtype=dtype)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        data, head = inputs[0], self._masked(heads[0], inputs, 0)
        share = self.data_gradient(head, outputs[0], [self.axis % len(data.shape)], data.dtype)
        return [self._masked(share, inputs, 0), None][: len(inputs)]

    def data_gradient(self, head: Entry, result: Entry, axes: list[int], dtype: DType) -> Entry:
        weighted = elementwise(
            lambda grad, y: grad * y, head, result, dtype=working_type(head.dtype)
        )
        mean = reduce("sum", weighted, axes)
        return elementwise(
            lambda grad, y, mean: self._scaled(y * (grad - mean)), head, result, mean, dtype=dtype
        )

    def _scaled(self, x: Expr) -> Expr:
        temperature = self.sign * (1.0 if self.temperature is None else self.temperature)
        return x if temperature == 1 else x / temperature

    def _masked(self, values: Entry, inputs: Sequence[Entry], beyond: float) -> Entry:
        if not self.use_length:
            return values
        shape = values.shape
        row = with_size((1,) * len(shape), self.axis, shape[self.axis])
        position = elementwise(expr.index, dtype=INT64, shape=row)
        length = reshape(inputs[1], with_size(shape, self.axis, 1))
        return elementwise(lambda x, i, n: where(i < n, x, beyond), values, position, length)


@register("softmin")
class Softmin(Softmax):
    """The softmax of -x."""

    arguments: ClassVar[tuple[str, ...]] = ("data",)
    sign: ClassVar[float] = -1.0


@register("log_softmax")
class LogSoftmax(Softmax):
    """The logarithm of softmax, without its loss of small values."""

    arguments: ClassVar[tuple[str, ...]] = ("data",)

    def normalised(self, shifted: Entry, powers: Entry, total: Entry, dtype: DType) -> Entry:
        return elementwise(lambda x, y: x - y, shifted, elementwise(expr.log, total), dtype=dtype)

    def data_gradient(self, head: Entry, result: Entry, axes: list[int], dtype: DType) -> Entry:
        return elementwise(
            lambda grad, y, total: self._scaled(grad - expr.exp(y) * total),
            *(head, result, reduce("sum", head, axes)),
            dtype=dtype,
        )


@register("SoftmaxActivation")
@dataclass(frozen=True)
class SoftmaxActivation(FloatOp):
    """Softmax over each whole sample (`instance`), or over the channels at each position."""

    mode: Literal["instance", "channel"] = "instance"

    flops = Softmax.flops

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        require(len(data.shape) > 1, f"data {data.shape} needs a batch axis and a class axis")
        if self.mode == "channel":
            return [apply(Softmax(axis=1), data)]
        rows = reshape(data, (data.shape[0], math.prod(data.shape[1:])))
        return [reshape(apply(Softmax(), rows), data.shape)]
