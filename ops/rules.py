"""Rules that several operators share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from minigraph.base import MXNetError, is_floating
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.attributes import make_op, require
from minigraph.graph.build import apply
from minigraph.graph.formula import working_type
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
