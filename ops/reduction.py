"""Reductions over any axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import (
    FLOAT32,
    FLOAT64,
    INT64,
    DType,
    accumulator_type,
    is_floating,
)
from minigraph.families.elementwise import Elementwise, differentiable_cast
from minigraph.families.map import cast, elementwise
from minigraph.families.reduce import Reduction, reduce
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, isnan, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Primitive, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, TensorSpec, channels_last_axes, normalise_axis
from minigraph.ops.powers import SafeScale, lp_norm
from minigraph.ops.rules import ShapedByInput, as_indices, call, holds_indices


@dataclass(frozen=True)
class OverAxes(ShapedByInput, Primitive):
    """With no `axis`, all are reduced. A result with no axes left has the shape (1,)."""

    kind: ClassVar[Reduction] = "sum"

    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    exclude: bool = False

    def axes(self, rank: int) -> list[int]:
        named = {normalise_axis(axis, rank) for axis in self.axis or ()}
        require(len(named) == len(self.axis or ()), f"axis {self.axis} names an axis twice")
        return [axis for axis in range(rank) if not named or (axis in named) != self.exclude]

    def output_shape(self, shape: Shape) -> PartialShape:
        axes = self.axes(len(shape))
        if self.keepdims:
            return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        return tuple(size for axis, size in enumerate(shape) if axis not in axes) or (1,)

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return inputs[0].size

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        rank = len(inputs[0].shape)
        axes = channels_last_axes(self.axes(rank), rank)
        return (type(self)(axes, keepdims=True), inputs) if self.keepdims and axes else None

    def reduced(self, data: Entry, axes: list[int]) -> Entry:
        """The result, with its axes kept, in any type."""
        return reduce(self.kind, data, axes)

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        """The data's gradient. `head` and `result` have their axes kept."""
        return elementwise(lambda grad: grad, head, dtype=data.dtype, shape=data.shape)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        (data,), (spec,) = inputs, self.result_specs([inputs[0].spec])
        return [
            reshape(cast(self.reduced(data, self.axes(len(data.shape))), spec.dtype), spec.shape)
        ]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        (data,), axes = inputs, self.axes(len(inputs[0].shape))
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(data.shape))
        return [self.spread(reshape(heads[0], kept), data, reshape(outputs[0], kept), axes)]


@register("sum", "sum_axis")
class Sum(OverAxes):
    """The sum over `axis`, or with `exclude` over the other axes."""


@register("mean")
class Mean(OverAxes):
    """The mean over `axis`, or with `exclude` over the other axes."""

    def reduced(self, data: Entry, axes: list[int]) -> Entry:
        if data.dtype == INT64:
            return _mean_of_int64(data, axes)
        return _divided(reduce("sum", data, axes), data, axes, data.dtype, None)

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        return _divided(head, data, axes, data.dtype, data.shape)


def _divided(
    value: Entry, data: Entry, axes: list[int], dtype: DType, shape: Shape | None
) -> Entry:
    count = float(math.prod(data.shape[axis] for axis in axes))
    return elementwise(lambda x: x / count, value, dtype=dtype, shape=shape)


def _mean_of_int64(data: Entry, axes: list[int]) -> Entry:
    """The sum could overflow, so each element is divided first, and the remainders added apart."""
    count = float(math.prod(data.shape[axis] for axis in axes))
    quotients = reduce("sum", elementwise(lambda x: x / count, data), axes)
    rests = reduce("sum", elementwise(lambda x: expr.call("fmod", x, count), data), axes)

    def towards_zero(quotients: Expr, carry: Expr, rests: Expr) -> Expr:
        whole, rest = quotients + carry, rests - carry * count
        return where(expr.sign(whole) * rest < 0, whole - expr.sign(whole), whole)

    return elementwise(towards_zero, quotients, elementwise(lambda x: x / count, rests), rests)


@register("max", "max_axis")
class Max(OverAxes):
    """The maximum over `axis`, or NaN if there is one. Ties share the gradient equally."""

    kind: ClassVar[Reduction] = "max"

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        wide = accumulator_type(data.dtype)
        tied = elementwise(lambda x, y: (x == y) | isnan(x), data, result, dtype=wide)
        count = reduce("sum", tied, axes)
        return elementwise(
            lambda x, y, grad, n: where((x == y) | isnan(x), grad / n, 0), data, result, head, count
        )


@register("min", "min_axis")
class Min(Max):
    """The minimum over `axis`, or NaN if there is one. Ties share the gradient equally."""

    kind: ClassVar[Reduction] = "min"


@register("prod")
class Prod(OverAxes):
    """The product over `axis`. Its gradient is right where there are zeros, too."""

    kind: ClassVar[Reduction] = "prod"

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        wide = accumulator_type(data.dtype)
        zeros = reduce("sum", elementwise(lambda x: x == 0, data, dtype=wide), axes)
        rest = reduce("prod", elementwise(lambda x: where(x == 0, 1, x), data, dtype=wide), axes)
        return elementwise(
            lambda x, zeros, rest, grad: where(
                zeros == (x == 0), grad * rest / where(x == 0, 1, x), 0
            ),
            *(data, zeros, rest, head),
        )


@dataclass(frozen=True)
class _WithoutNan(Elementwise):
    stand_in: int

    def scalar(self, x: Expr) -> Expr:
        return where(isnan(x), self.stand_in, x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return where(isnan(x), 0, grad)


@register("nansum")
class NanSum(OverAxes):
    """The sum over `axis` of what is not NaN."""

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        plain = (Sum if self.kind == "sum" else Prod)(self.axis, self.keepdims, self.exclude)
        return [apply(plain, apply(_WithoutNan(int(self.kind == "prod")), inputs[0]))]


@register("nanprod")
class NanProd(NanSum):
    """The product over `axis` of what is not NaN."""

    kind: ClassVar[Reduction] = "prod"


@register("argmax")
@dataclass(frozen=True)
class ArgMax(ShapedByInput):
    """The position of the first NaN or maximum along `axis`, or in the flattened data.

    As in MXNet it has the data's type, and a position that this cannot hold is an error.
    """

    kind: ClassVar[Reduction] = "argmax"

    axis: int | None = None
    keepdims: bool = False

    def _over(self) -> OverAxes:
        return OverAxes(None if self.axis is None else (self.axis,), self.keepdims)

    def output_shape(self, shape: Shape) -> PartialShape:
        return self._over().output_shape(shape)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data, (shape, dtype, _) = inputs[0], self.result_specs([inputs[0].spec])[0]
        positions = reshape(reduce(self.kind, data, self._over().axes(len(data.shape))), shape)
        size = data.spec.size // positions.spec.size
        mend = f"Cast the data to {'float32' if holds_indices(FLOAT32, size) else 'float64'}"
        return [as_indices(positions, size, dtype, mend)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [None]


@register("argmin")
class ArgMin(ArgMax):
    """Like argmax, for the minimum."""

    kind: ClassVar[Reduction] = "argmin"


@register("argmax_channel")
class ArgMaxChannel(ShapedByInput):
    """argmax along axis 1."""

    def output_shape(self, shape: Shape) -> PartialShape:
        return ArgMax(1).output_shape(shape)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [apply(ArgMax(1), *inputs)]


@register("norm")
@dataclass(frozen=True)
class Norm(ShapedByInput):
    """The L1 or L2 norm over `axis`. Its gradient is 0 where it is 0."""

    ord: Literal[1, 2] = 2
    axis: tuple[int, ...] | None = None
    out_dtype: DType | None = None
    keepdims: bool = False

    def output_shape(self, shape: Shape) -> PartialShape:
        return Sum(self.axis, self.keepdims).output_shape(shape)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return ([], [self.out_dtype]) if self.out_dtype else super().infer_type(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), total = inputs, functools.partial(apply, Sum(self.axis, self.keepdims))
        if self.ord == 1:
            dtypes = data.dtype, mode.results[0].dtype
            wide = working_type(*dtypes) if any(map(is_floating, dtypes)) else INT64
            norm = total(call("abs", differentiable_cast(data, wide)))
        elif data.dtype != FLOAT64:
            norm = lp_norm(data, 2, total)
        else:  # no type is wider, so the data is moved to where its squares are in range
            scale = apply(SafeScale(), apply(Max(self.axis, keepdims=True), call("abs", data)))
            norm = lp_norm(call("broadcast_mul", data, scale), 2, total)
            norm = call("elemwise_div", norm, reshape(scale, norm.shape))
        return [differentiable_cast(norm, mode.results[0].dtype)]
