"""Diagonals and triangles of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import Array
from minigraph.families.copy import Region, assemble, copy_out
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import require
from minigraph.graph.build import apply
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, normalise_axis
from minigraph.ops.rules import FloatOp, ShapedByInput, call, widened


def _diagonal(shape: Shape, offset: int, rows: int = -2, columns: int = -1) -> Region:
    """The other axes, and then the diagonal that is `offset` above the main one."""
    rows, columns = (normalise_axis(axis, len(shape)) for axis in (rows, columns))
    require(rows != columns, "a diagonal needs two different axes")
    down, right = max(-offset, 0), max(offset, 0)
    length = min(shape[rows] - down, shape[columns] - right)
    require(length > 0 or not shape[rows] * shape[columns], f"{shape} has no diagonal {offset}")
    others = [axis for axis in range(len(shape)) if axis not in (rows, columns)]
    sizes, (*strides, row, column), _ = Region.whole(shape).permuted([*others, rows, columns])
    return Region(
        (*sizes[:-2], max(length, 0)), (*strides, row + column), down * row + right * column
    )


def square_size(shape: Shape) -> int:
    """The number of rows of a stack of square matrices."""
    require(
        len(shape) > 1 and (shape[-1] == shape[-2] or 0 in shape[-2:]),
        f"shape {shape} must end in a square matrix",
    )
    return max(shape[-2:])


@register("_linalg_extractdiag", "linalg_extractdiag")
@dataclass(frozen=True)
class ExtractDiag(ShapedByInput):
    """Of each matrix, the diagonal that is `offset` above the main one."""

    arguments: ClassVar[tuple[str, ...]] = ("A",)

    offset: int = 0

    def output_shape(self, shape: Shape) -> PartialShape:
        return _diagonal(shape, self.offset).shape

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [copy_out(inputs[0], _diagonal(inputs[0].shape, self.offset))]


@register("_linalg_makediag", "linalg_makediag")
class MakeDiag(ExtractDiag):
    """Square matrices with each row of A on the diagonal `offset`, and zeros elsewhere."""

    def output_shape(self, shape: Shape) -> PartialShape:
        require(shape, "it needs at least one axis")
        return (*shape[:-1], *[shape[-1] and shape[-1] + abs(self.offset)] * 2)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), shape = inputs, mode.results[0].shape
        place = _diagonal(shape, self.offset) if data.spec.size else Region.whole(data.shape)
        return [assemble(shape, [(data, place)])]


@register("diag")
@dataclass(frozen=True)
class Diag(ShapedByInput):
    """The diagonal that is `k` above the main one, of two axes, as the last axis.

    From a vector, it makes the matrix that has this diagonal.
    """

    k: int = 0
    axis1: int = 0
    axis2: int = 1

    def output_shape(self, shape: Shape) -> PartialShape:
        if len(shape) == 1:
            return MakeDiag(self.k).output_shape(shape)
        return _diagonal(shape, self.k, self.axis1, self.axis2).shape

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        if len(data.shape) == 1:
            return MakeDiag(self.k).expand(inputs, mode)
        return [copy_out(data, _diagonal(data.shape, self.k, self.axis1, self.axis2))]


@register("_linalg_sumlogdiag", "linalg_sumlogdiag")
class SumLogDiag(ShapedByInput, FloatOp):
    """For each square matrix, the sum of the logarithms of its diagonal."""

    arguments: ClassVar[tuple[str, ...]] = ("A",)

    def output_shape(self, shape: Shape) -> PartialShape:
        square_size(shape)
        return shape[:-2] or (1,)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        logs = call("log", widened(apply(ExtractDiag(), inputs[0])))
        return [differentiable_cast(call("sum", logs, axis=-1), inputs[0].dtype)]


@dataclass(frozen=True)
class _Triangle(NumPyOp, ShapedByInput):
    arguments: ClassVar[tuple[str, ...]] = ("A",)
    keeps_inputs = keeps_outputs = False

    offset: int = 0
    lower_: bool = True

    def places(self, size: int) -> tuple[Array, ...]:
        is_lower = self.offset < 0 or (self.lower_ and not self.offset)
        return np.tril_indices(size, -abs(self.offset))[:: 1 if is_lower else -1]

    def matrix_size(self, count: int) -> int:
        side = math.isqrt(2 * count)
        require(side * (side + 1) == 2 * count, f"{count} values do not fill a triangle")
        return side + abs(self.offset)

    def packed(self, matrices: Array) -> Array:
        rows, columns = self.places(matrices.shape[-1])
        return matrices[..., rows, columns]

    def unpacked(self, values: Array) -> Array:
        size = self.matrix_size(values.shape[-1])
        result = np.zeros((*values.shape[:-1], size, size), values.dtype)
        rows, columns = self.places(size)
        result[..., rows, columns] = values
        return result


@register("_linalg_extracttrian", "linalg_extracttrian")
class ExtractTrian(_Triangle):
    """A triangle of each square matrix: a lower one by rows, or an upper one by columns.

    It lies beyond the diagonal `offset`, and includes that. For 0, `lower` says on which side.
    """

    def output_shape(self, shape: Shape) -> PartialShape:
        size = square_size(shape)
        side = size and size - abs(self.offset)
        require(side > 0 or not size, f"{shape} has no diagonal {self.offset}")
        return (*shape[:-2], side * (side + 1) // 2)

    def forward(self, matrices: Array) -> Any:
        return self.packed(matrices)

    def backward(self, grad: Array, matrices: None, output: None) -> Any:
        return self.unpacked(grad)


@register("_linalg_maketrian", "linalg_maketrian")
class MakeTrian(_Triangle):
    """The inverse of extracttrian, with zeros outside the triangle."""

    def output_shape(self, shape: Shape) -> PartialShape:
        require(shape, "it needs at least one axis")
        return (*shape[:-1], *[shape[-1] and self.matrix_size(shape[-1])] * 2)

    def forward(self, rows: Array) -> Any:
        return self.unpacked(rows)

    def backward(self, grad: Array, rows: None, output: None) -> Any:
        return self.packed(grad)
