"""Operators that read and write at coordinates, which may be of any type and are truncated.

Coordinates are checked on the host. The values themselves move in gather kernels.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import INT64, UINT8, Array, MXNetError
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import take
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise, full
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec, check_shape, is_known, merge_shapes
from minigraph.ops.creation import numbers_along
from minigraph.ops.joining import concatenate
from minigraph.ops.repeating import stretch
from minigraph.ops.rules import call, typed_like_first


@dataclass(frozen=True)
class _Offsets(NumPyOp):
    sizes: Shape
    from_end: bool

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(inputs[0].shape[1:], INT64)]

    def forward(self, coordinates: Array) -> Any:
        result = np.zeros(coordinates.shape[1:], INT64)
        for along, size in zip(coordinates, self.sizes, strict=True):
            if (wrong := along[(along < -size * self.from_end) | (along >= size)]).size:
                raise MXNetError(f"index {wrong[0]} is out of range for an axis of size {size}")
            result = result * size + np.where(along < 0, along + size, along)
        return result


def offsets(coordinates: Entry, sizes: Shape, from_end: bool = True) -> Entry:
    """Flat positions among `sizes`, from a row of coordinates for each of those axes."""
    rows = reshape(coordinates, (len(sizes), coordinates.spec.size // len(sizes)))
    return apply(_Offsets(sizes, from_end), differentiable_cast(rows, INT64))


@dataclass(frozen=True)
class _Sources(NumPyOp):
    """For each of `count` rows, its place among the old rows followed by the new ones."""

    count: int
    old_count: int  # 1 where all the old rows are the same

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec((self.count,), INT64)]

    def forward(self, positions: Array) -> Any:
        sources = np.arange(self.count).clip(max=self.old_count - 1)
        np.maximum.at(sources, positions, self.old_count + np.arange(len(positions)))
        return sources


def _replaced(old: Entry, count: int, positions: Entry, new: Entry) -> Entry:
    """`count` rows: the last new one that names each, or else the old one."""
    new = reshape(new, (positions.spec.size, *old.shape[1:]))
    return take(concatenate([old, new], 0), apply(_Sources(count, old.shape[0]), positions), 0)


def _gathered_shape(data: Shape, indices: Shape) -> Shape | None:
    require(indices, "indices needs an axis for the coordinates")
    require(
        indices[0] <= len(data),
        f"indices {indices} has {indices[0]} coordinates for each item, too many for shape {data}",
    )
    return (indices[1:] + data[indices[0] :] or (1,)) if indices[0] else None


@dataclass(frozen=True)
class _Indexed(Op):
    arguments: ClassVar[tuple[str, ...]] = ("data", "indices")

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)


@register("gather_nd")
class GatherND(_Indexed):
    """data[indices[0], indices[1], ...]. A negative index counts from the end."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, indices = inputs
        return [], [None if data is None or indices is None else _gathered_shape(data, indices)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data, indices), rank = inputs, inputs[1].shape[0]
        rows = reshape(data, (math.prod(data.shape[:rank]), *data.shape[rank:]))
        return [reshape(take(rows, offsets(indices, data.shape[:rank]), 0), mode.results[0].shape)]


@register("scatter_nd")
@dataclass(frozen=True)
class ScatterND(_Indexed):
    """Zeros of `shape`, with the data where gather_nd would read it. Of two, the later stays."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        require(self.shape and is_known(check_shape(self.shape)), "shape needs positive sizes")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [None if inputs[1] is None else _gathered_shape(self.shape, inputs[1])], [self.shape]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data, indices), rank = inputs, inputs[1].shape[0]
        sizes, zeros = self.shape[:rank], full((1, *self.shape[rank:]), data.dtype, 0)
        rows = _replaced(zeros, math.prod(sizes), offsets(indices, sizes), data)
        return [reshape(rows, self.shape)]


@register("_contrib_index_copy")
class IndexCopy(Op):
    """The old tensor, with the rows that `index_vector` names replaced by the new tensor's."""

    arguments: ClassVar[tuple[str, ...]] = ("old_tensor", "index_vector", "new_tensor")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        old, index = merge_shapes(inputs[0], outputs[0]), inputs[1]
        require(old != (), "old_tensor has no axes")
        require(index is None or len(index) == 1, f"index_vector {index} must have one axis")
        return [old, index, old and index and index + old[1:]], [old]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        (dtype, _), outputs = super().infer_type(inputs[::2], outputs)
        return [dtype, inputs[1] or dtype, dtype], outputs

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        old, index, new = inputs
        return [_replaced(old, old.shape[0], offsets(index, old.shape[:1]), new)]


@register("batch_take")
class BatchTake(_Indexed):
    """From each row along the last axis, the element at its index, which is clipped."""

    arguments: ClassVar[tuple[str, ...]] = ("a", "indices")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, indices = inputs[0], merge_shapes(inputs[1], outputs[0])
        if data is not None:
            require(len(data) > 1, f"a {data} needs at least two axes")
            indices = data[:-1] if indices is None else indices
            counts = math.prod(data[:-1]), math.prod(indices)
            require(
                0 in counts or counts[0] == counts[1],
                f"indices {indices} must have one element for each row of {data}",
            )
        return [None, indices], [indices]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, indices = inputs
        return [reshape(call("pick", data, reshape(indices, data.shape[:-1])), indices.shape)]


@register("fill_element_0index")
class FillElement(Op):
    """The matrix lhs, with the element of each row i in the column rhs[i] replaced by mhs[i]."""

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "mhs", "rhs")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], outputs[0])
        require(shape is None or len(shape) == 2, f"lhs {shape} must have two axes")
        return [shape, *[shape and shape[:1]] * 2], [shape]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        (dtype, _), outputs = super().infer_type(inputs[:2], outputs)
        return [dtype, dtype, inputs[2] or dtype], outputs

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data, values, columns), shape = inputs, inputs[0].shape
        columns = reshape(offsets(columns, shape[1:]), (shape[0], 1))
        chosen = elementwise(lambda a, b: a == b, columns, numbers_along(shape, 1), dtype=UINT8)
        return [call("where", chosen, stretch(reshape(values, columns.shape), shape), data)]
