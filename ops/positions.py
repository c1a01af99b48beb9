"""Operators that give shapes and positions as numbers. No gradient goes back through them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.base import INT64
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise, full
from minigraph.families.reduce import reduce
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import (
    PartialShape,
    Shape,
    check_shape,
    dense_strides,
    merge_shapes,
    normalise_axis,
)
from minigraph.ops.creation import Arange
from minigraph.ops.rules import ShapedByInput, as_indices


def _listed(numbers: Sequence[int]) -> Entry:
    """An int64 vector. The numbers are arguments of its kernel, so others compile nothing."""
    chosen: Operand = 0
    for at, number in enumerate(numbers):
        chosen = expr.where(expr.index() == at, float(number), chosen)
    return elementwise(lambda: chosen, dtype=INT64, shape=(len(numbers),))


def _coordinates(flat: Entry, strides: Entry, sizes: Entry) -> Entry:
    """A size of -1 sets no limit."""

    def within(steps: Expr, size: Expr) -> Expr:
        return expr.where(size < 0, steps, expr.call("fmod", steps, size))

    return elementwise(within, elementwise(lambda at, stride: at / stride, flat, strides), sizes)


@dataclass(frozen=True)
class _OfShape(ShapedByInput):
    """It reads only its input's shape."""

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [INT64]


@register("shape_array")
class ShapeArray(_OfShape):
    """The data's shape, as an int64 vector."""

    def output_shape(self, shape: Shape) -> PartialShape:
        require(shape, "the data has no axes")
        return (len(shape),)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [_listed(inputs[0].shape)]


@register("size_array")
class SizeArray(_OfShape):
    """The number of the data's elements, as an int64 vector of length 1."""

    def output_shape(self, shape: Shape) -> PartialShape:
        return (1,)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [full((1,), INT64, float(inputs[0].spec.size))]


@register("_contrib_index_array")
@dataclass(frozen=True)
class IndexArray(_OfShape):
    """Add a last axis that holds each element's own int64 coordinates along `axes`, or all."""

    axes: tuple[int, ...] | None = None

    def _axes(self, rank: int) -> list[int]:
        require(rank, "the data has no axes")
        return [normalise_axis(axis, rank) for axis in self.axes or range(rank)]

    def output_shape(self, shape: Shape) -> PartialShape:
        return (*shape, len(self._axes(len(shape))))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, axes = inputs[0].shape, self._axes(len(inputs[0].shape))
        strides, sizes = (
            _listed([each[a] for a in axes]) for each in (dense_strides(shape), shape)
        )
        flat = elementwise(expr.index, dtype=INT64, shape=(*shape, 1))
        return [_coordinates(flat, strides, sizes)]


@register("_contrib_arange_like")
@dataclass(frozen=True)
class ArangeLike(ShapedByInput):
    """Values from `start`, each `repeat` times, in the data's shape or as many as one axis has."""

    start: float = 0.0
    step: float = 1.0
    repeat: int = 1
    ctx: str = ""
    axis: int | None = None

    def __post_init__(self) -> None:
        require(self.repeat > 0, "repeat must be positive")

    def output_shape(self, shape: Shape) -> PartialShape:
        return shape if self.axis is None else (shape[normalise_axis(self.axis, len(shape))],)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if not self.step:
            return [full(*mode.results[0][:2], self.start)]
        return Arange(self.start, None, self.step, self.repeat, infer_range=True).expand((), mode)


@dataclass(frozen=True)
class _Ravelling(Op):
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        sizes = self.shape[self.shape[:1] == (-1,) :]
        require(self.shape and 0 not in check_shape(sizes), "shape needs positive sizes")

    def columns(self, rank: int) -> list[Entry]:
        """The strides and the sizes, along the first of `rank` axes."""
        column = (len(self.shape), *[1] * (rank - 1))
        return [reshape(_listed(each), column) for each in (dense_strides(self.shape), self.shape)]


@register("_ravel_multi_index", "ravel_multi_index")
class RavelMultiIndex(_Ravelling):
    """Flat positions in `shape`, from a row of coordinates for each axis. Its first may be -1.

    They have the data's type, and a position that this cannot hold is an error.
    """

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data = merge_shapes(inputs[0], outputs[0] and (0, *outputs[0]))
        require(data is None or len(data) > 1, f"data {data} needs at least two axes")
        return [data and (len(self.shape), *data[1:])], [data and data[1:]]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), (strides, _) = inputs, self.columns(len(inputs[0].shape))
        terms = elementwise(lambda at, step: at * step, differentiable_cast(data, INT64), strides)
        flat = reshape(reduce("sum", terms, [0]), data.shape[1:])
        size = math.prod(self.shape) if self.shape[0] > 0 else 1 << 63
        return [as_indices(flat, size, data.dtype, "Cast the data to int64")]


@register("_unravel_index", "unravel_index")
class UnravelIndex(_Ravelling):
    """A row of coordinates for each axis of `shape`, from flat positions. Its first may be -1."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data = merge_shapes(inputs[0], outputs[0] and outputs[0][1:])
        return [data], [None if data is None else (len(self.shape), *data)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), columns = inputs, self.columns(len(inputs[0].shape) + 1)
        found = _coordinates(differentiable_cast(data, INT64), *columns)
        return [differentiable_cast(found, data.dtype)]
