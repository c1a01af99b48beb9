"""Rules that several operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from minigraph.base import Array, DType, MXNetError, is_floating
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import make_op, require
from minigraph.graph.build import apply
from minigraph.graph.formula import cast_array, working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Shapes, Types
from minigraph.graph.registry import lookup
from minigraph.graph.spec import PartialShape, Shape

Layout = Literal["NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"]
_MAX_WINDOW = 1 << 24


@dataclass(frozen=True)
class FloatOp(Op):
    """All its inputs and outputs have one floating-point type."""

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        inputs, outputs = super().infer_type(inputs, outputs)
        if inputs[0] is not None and not is_floating(inputs[0]):
            raise MXNetError(f"it cannot work on {inputs[0]}", "Cast its input to float32")
        return inputs, outputs


@dataclass(frozen=True)
class ShapedByInput(Op):
    """Its one output's shape follows from its first input's."""

    def output_shape(self, shape: Shape) -> PartialShape:
        raise NotImplementedError

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [None if inputs[0] is None else self.output_shape(inputs[0])]


def typed_like_first(inputs: Types, outputs: Types) -> tuple[Types, Types]:
    """The outputs have the first input's type. The others may have any, by default that one."""
    dtype = inputs[0] or next(filter(None, outputs), None)
    return [dtype, *(other or dtype for other in inputs[1:])], [dtype] * len(outputs)


def call(name: str, *inputs: Entry, **attrs: Any) -> Entry:
    """Apply a registered operator, in the definition of another."""
    return apply(make_op(lookup(name), attrs), *inputs)


def widened(entry: Entry) -> Entry:
    """The entry in the type that arithmetic on it is done in."""
    return differentiable_cast(entry, working_type(entry.dtype))


def whole_bound(bound: float) -> float:
    """The int64 that limits integers as `bound` does, without taking them through a float."""
    return int(max(-(1 << 63), min(bound, (1 << 63) - 1)))


@dataclass(frozen=True)
class _ExactIndex(NumPyOp):
    dtype: DType
    mend: str

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype]

    def forward(self, positions: Array) -> Any:
        result = cast_array(positions, self.dtype)
        if (wrong := positions[result != positions]).size:
            raise MXNetError(f"the index {wrong[0]} does not fit in {self.dtype}", self.mend)
        return result

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [None]


def holds_indices(dtype: DType, size: int) -> bool:
    """Whether the type has every index of an axis of this size."""
    return size - 1 <= (2 << np.finfo(dtype).nmant if is_floating(dtype) else np.iinfo(dtype).max)


def as_indices(positions: Entry, size: int, dtype: DType, mend: str) -> Entry:
    """Convert int64 positions on an axis of this size. One that would change is an error."""
    if holds_indices(dtype, size):
        return differentiable_cast(positions, dtype)
    return apply(_ExactIndex(dtype, mend), positions)


def laid_out(name: str, shape: PartialShape, *axes: str | int) -> Shape:
    """Check a shape against the names or sizes of its axes. Return it, with 0 for the unknown."""
    shape = (0,) * len(axes) if shape is None else shape
    fixed = [(size, axis) for size, axis in zip(shape, axes, strict=False) if type(axis) is int]
    require(
        len(shape) == len(axes) and all(size in (0, axis) for size, axis in fixed),
        f"{name} has shape {shape}, but must be ({', '.join(map(str, axes))})",
    )
    return shape


def is_channels_last(layout: Layout | None) -> bool:
    return layout is not None and layout.endswith("C")


def split_image(shape: PartialShape, rank: int, layout: Layout | None) -> tuple[int, int, Shape]:
    """The batch size, the channels and the spatial sizes of data with `rank` spatial axes."""
    shape = (0,) * (rank + 2) if shape is None else shape
    require(
        len(shape) == rank + 2,
        f"a {rank}-D window needs data with {rank + 2} dimensions, not shape {shape}",
        "give the data a batch axis and a channel axis",
    )
    if is_channels_last(layout):
        return shape[0], shape[-1], shape[1:-1]
    return shape[0], shape[1], shape[2:]


def join_image(batch: int, channels: int, spatial: Sequence[int], layout: Layout | None) -> Shape:
    return (batch, *spatial, channels) if is_channels_last(layout) else (batch, channels, *spatial)


def check_window(kernel: Shape, layout: Layout | None, **others: tuple[Shape, int]) -> None:
    """Check a kernel, and each of its companions against the lowest value that it may have."""
    require(1 <= len(kernel) <= 3, f"kernel {kernel} must have one, two or three sizes")
    require(
        layout is None or len(layout) == len(kernel) + 2,
        f"layout {layout} does not go with kernel {kernel}",
    )
    for name, (values, lowest) in {"kernel": (kernel, 1), **others}.items():
        require(
            len(values) in (0, len(kernel)),
            f"{name} {values} must have one number for each axis of kernel {kernel}",
        )
        require(
            all(lowest <= value < 1 << 31 for value in values),
            f"{name} {values} must be at least {lowest}, and under 2^31",
        )
        # A kernel's scratch space grows with these, whatever the size of the data.
        require(
            name == "target_shape" or math.prod(filter(None, values)) <= _MAX_WINDOW,
            f"{name} {values} is over the limit of 2^24, as a product",
        )
