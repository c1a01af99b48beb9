"""Operators that look values up by number. Numbers may be of any type, and are truncated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from minigraph.base import FLOAT32, INT64, UINT8, Array, DType
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import Lookup, take
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, densify, reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, StorageType, normalise_axis, with_size
from minigraph.ops.creation import numbers_along
from minigraph.ops.rules import ShapedByInput, call, typed_like_first


@dataclass(frozen=True)
class _InRange(NumPyOp):
    size: int

    def forward(self, positions: Array) -> Any:
        wrong = positions[(positions < -self.size) | (positions >= self.size)]
        require(
            not wrong.size,
            f"index {wrong[:1].sum()} is out of range for an axis of size {self.size}",
        )
        return positions


def _positions(indices: Entry, size: int, mode: str) -> Entry:
    """As int64, in [0, size). No gradient goes back through integers."""
    whole, count = differentiable_cast(indices, INT64), float(size)
    if mode == "clip":
        return elementwise(lambda at: expr.clip(at, 0, count - 1), whole)

    def wrapped(at: Expr) -> Expr:
        rest = expr.call("fmod", at, count)
        return where(rest < 0, rest + count, rest)

    return elementwise(wrapped, apply(_InRange(size), whole) if mode == "raise" else whole)


@register("take")
@dataclass(frozen=True)
class Take(Op):
    """Take slices of `a` along an axis. Indices outside it are clipped, wrapped or refused."""

    arguments: ClassVar[tuple[str, ...]] = ("a", "indices")

    axis: int = 0
    mode: Literal["clip", "wrap", "raise"] = "clip"

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, indices = inputs
        if data is None or indices is None:
            return [], []
        axis = normalise_axis(self.axis, len(data))
        return [], [data[:axis] + indices + data[axis + 1 :]]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data, indices), axis = inputs, self.axis % len(inputs[0].shape)
        return [take(data, _positions(indices, data.shape[axis], self.mode), axis)]


@register("Embedding")
@dataclass(frozen=True)
class Embedding(Op):
    """Look up rows of the weight. Indices outside it are clipped.

    The weight may be row_sparse. With `sparse_grad`, its gradient is row_sparse.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "weight")

    input_dim: int
    output_dim: int
    dtype: DType | None = None
    sparse_grad: bool = False

    def __post_init__(self) -> None:
        require(
            min(self.input_dim, self.output_dim) > 0, "input_dim and output_dim must be positive"
        )

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, output = inputs[0], outputs[0]
        weight = self.input_dim, self.output_dim
        return [output and output[:-1], weight], [
            None if data is None else (*data, self.output_dim)
        ]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        """`dtype` is only the weight's default: MXNet saves float32 there, whatever is used."""
        dtype = inputs[1] or outputs[0] or self.dtype or FLOAT32
        return [None, dtype], [dtype]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        if inputs[1] == "row_sparse":
            return "default", Dispatch.COMPUTE_EX
        return super().infer_storage_type(inputs)

    def gradient_storage(self, position: int) -> StorageType | None:
        return None if position == 0 else "row_sparse" if self.sparse_grad else "default"

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        weight, positions = inputs[1], differentiable_cast(densify(inputs[0]), INT64)
        if self.sparse_grad or weight.spec.stype == "row_sparse":
            return [apply(Lookup(self.sparse_grad), weight, positions)]
        return [take(weight, positions, 0)]


@register("pick", "choose_element_0index")
@dataclass(frozen=True)
class Pick(Op):
    """From each row along an axis, or from the flattened data, pick the element at `index`."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "index")

    axis: int | None = -1
    keepdims: bool = False
    mode: Literal["clip", "wrap"] = "clip"

    def _rows(self, shape: Shape) -> tuple[Shape, int]:
        if self.axis is None:
            return (math.prod(shape),), 0
        return shape, normalise_axis(self.axis, len(shape))

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if inputs[0] is None:
            return [], []
        shape, axis = self._rows(inputs[0])
        kept, dropped = with_size(shape, axis, 1), shape[:axis] + shape[axis + 1 :] or (1,)
        index = kept if len(inputs[1] or ()) == len(kept) else dropped
        return [None, index], [kept if self.keepdims else dropped]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, axis = self._rows(inputs[0].shape)
        require(shape[axis], "there is nothing to pick from")
        index = reshape(_positions(inputs[1], shape[axis], self.mode), with_size(shape, axis, 1))
        chosen = elementwise(lambda a, b: a == b, index, numbers_along(shape, axis), dtype=UINT8)
        data = reshape(inputs[0], shape)
        picked = call("where", chosen, data, full(shape, data.dtype, 0))
        return [reshape(call("sum", picked, axis=axis), mode.results[0].shape)]


@register("one_hot")
@dataclass(frozen=True)
class OneHot(ShapedByInput):
    """Add a last axis that has `on_value` at each index, and `off_value` elsewhere."""

    arguments: ClassVar[tuple[str, ...]] = ("indices",)

    depth: int
    on_value: float = 1.0
    off_value: float = 0.0
    dtype: DType = FLOAT32

    def __post_init__(self) -> None:
        require(self.depth > 0, "depth must be positive")

    def output_shape(self, shape: Shape) -> PartialShape:
        return (*shape, self.depth)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        index = reshape(differentiable_cast(inputs[0], INT64), (*inputs[0].shape, 1))
        place = elementwise(expr.index, dtype=INT64, shape=(self.depth,))
        return [
            elementwise(
                lambda a, b: where(a == b, self.on_value, self.off_value),
                index,
                place,
                dtype=self.dtype,
            )
        ]
