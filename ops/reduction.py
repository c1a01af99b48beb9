"""Reductions over any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import DType
from minigraph.families.map import cast, elementwise
from minigraph.families.reduce import Reduction, accumulator_type, reduce
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.expr import isnan, where
from minigraph.graph.node import Entry
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, TensorSpec, normalise_axis
from minigraph.ops.rules import ShapedByInput


@dataclass(frozen=True)
class OverAxes(ShapedByInput):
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
        return _divided(reduce("sum", data, axes), data, axes, data.dtype, None)

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        return _divided(head, data, axes, data.dtype, data.shape)


def _divided(
    value: Entry, data: Entry, axes: list[int], dtype: DType, shape: Shape | None
) -> Entry:
    count = float(math.prod(data.shape[axis] for axis in axes))
    return elementwise(lambda x: x / count, value, dtype=dtype, shape=shape)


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
