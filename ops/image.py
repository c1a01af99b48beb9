"""`mx.sym.image` and `mx.nd.image`: the operators that move, convert and resize pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from minigraph import opencv
from minigraph.base import FLOAT32, FLOAT64, INT64, Array, DType
from minigraph.families.copy import permute
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import take
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.expr import Expr, Operand, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Types
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import PartialShape, Shape
from minigraph.ops.rules import ShapedByInput, call, widened
from minigraph.ops.slicing import Slicing

_MAX_EDGE = 1 << 30


def split_pixels(shape: Shape) -> tuple[Shape, int, int, int]:
    """The batch axis if there is one, the height, the width and the channels."""
    require(
        len(shape) in (3, 4),
        f"data {shape} must be (height, width, channels), or a batch of those",
    )
    return shape[:-3], *shape[-3:]  # type: ignore[return-value]


def per_channel(values: Sequence[float], dtype: DType, shape: Shape) -> Entry:
    """A small constant array."""

    def choose() -> Operand:
        result: Operand = float(values[0])
        for number, value in enumerate(values[1:], 1):
            result = where(expr.index() == number, float(value), result)
        return result

    return elementwise(choose, dtype=dtype, shape=shape)


@register("_image_to_tensor")
class ToTensor(ShapedByInput):
    """Put the channels before the height and width, and divide by 255, in float32."""

    def output_shape(self, shape: Shape) -> PartialShape:
        batch, height, width, channels = split_pixels(shape)
        return (*batch, channels, height, width)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [FLOAT32]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        moved = permute(inputs[0], (2, 0, 1) if len(inputs[0].shape) == 3 else (0, 3, 1, 2))
        return [call("_div_scalar", differentiable_cast(moved, FLOAT32), scalar=255.0)]


@register("_image_normalize")
@dataclass(frozen=True)
class NormalizeImage(ShapedByInput):
    """(data - mean) / std, for channels that come before the height and width."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def output_shape(self, shape: Shape) -> PartialShape:
        require(len(shape) in (3, 4), f"data {shape} must be (channels, height, width), or a batch")
        for name, values in ("mean", self.mean), ("std", self.std):
            fits = len(values) in (1, shape[-3]) or (values and not shape[-3])
            require(fits, f"{name} must have one value, or one for each of {shape[-3]} channels")
        return shape

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data = widened(inputs[0])
        mean, std = (per_channel(x, data.dtype, (len(x), 1, 1)) for x in (self.mean, self.std))
        result = call("broadcast_div", call("broadcast_sub", data, mean), std)
        return [differentiable_cast(result, inputs[0].dtype)]


@register("_image_crop")
@dataclass(frozen=True)
class CropImage(Slicing):
    """Keep a rectangle whose top left corner is at column `x` and row `y`."""

    x: int
    y: int
    width: int
    height: int

    def spans(self, shape: Shape) -> Sequence[slice]:
        batch, height, width, _ = split_pixels(shape)
        rows, columns = slice(self.y, self.y + self.height), slice(self.x, self.x + self.width)
        for span, size in (rows, height), (columns, width):
            inside = 0 <= span.start < span.stop <= (size or _MAX_EDGE)
            require(inside, f"the rectangle is empty, or not inside an image of {width}x{height}")
        return [*[slice(None)] * len(batch), rows, columns]


class Flip(ShapedByInput):
    axis: ClassVar[int]
    at_random: ClassVar[bool]

    def output_shape(self, shape: Shape) -> PartialShape:
        split_pixels(shape)
        return shape

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        if not self.at_random:
            return [call("reverse", data, axis=self.axis)]
        count = data.shape[self.axis]

        def source(draw: Expr) -> Expr:
            return where(draw < 0.5, float(count - 1) - expr.index(), expr.index())

        positions = elementwise(source, mode.uniform((1,), FLOAT64), dtype=INT64, shape=(count,))
        return [take(data, positions, len(data.shape) + self.axis)]


for _way, _axis, _what in ("left_right", -2, "columns"), ("top_bottom", -3, "rows"):
    _doc = f"Reverse the order of the {_what}"
    register_row(Flip, f"_image_flip_{_way}", f"{_doc}.", axis=_axis, at_random=False)
    register_row(
        Flip, f"_image_random_flip_{_way}", f"{_doc}, half the time.", axis=_axis, at_random=True
    )


@dataclass(frozen=True)
class OpenCVOp(NumPyOp, ShapedByInput):
    """OpenCV changes the size of each image, on the host."""

    def new_size(self, height: int, width: int) -> tuple[int, int]:
        """The new width and height."""
        raise NotImplementedError

    def change(self, image: Array) -> Array:
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> PartialShape:
        batch, height, width, channels = split_pixels(shape)
        require(channels <= 4, f"data {shape} has more than 4 channels", "put the channels last")
        if not height or not width:
            return (*batch, 0, 0, channels)
        width, height = self.new_size(height, width)
        require(
            min(width, height) > 0 and max(width, height) < _MAX_EDGE,
            f"an image cannot have the size {width}x{height}",
        )
        return (*batch, height, width, channels)

    def forward(self, data: Array) -> Any:
        return self.change(data) if data.ndim == 3 else np.stack([*map(self.change, data)])


@register("_image_resize")
@dataclass(frozen=True)
class ResizeImage(OpenCVOp):
    """Resize to (width, height). One number is both, or with `keep_ratio` the shorter edge.

    `interp` 0 to 4 is nearest, bilinear, bicubic, area and Lanczos.
    """

    size: tuple[int, ...] = ()
    keep_ratio: bool = False
    interp: Literal[0, 1, 2, 3, 4] = 1

    def __post_init__(self) -> None:
        require(len(self.size) in (1, 2), "size must have one or two numbers")

    def new_size(self, height: int, width: int) -> tuple[int, int]:
        if self.keep_ratio and len(self.size) == 1:
            return opencv.short_edge_size(height, width, self.size[0])
        return self.size[0], self.size[-1]

    def change(self, image: Array) -> Array:
        return opencv.resize(image, *self.new_size(*image.shape[:2]), self.interp)


@register("_cvimresize")
@dataclass(frozen=True)
class CVResize(OpenCVOp):
    """Resize to the width `w` and the height `h`, as `mx.image.imresize` does."""

    arguments: ClassVar[tuple[str, ...]] = ("src",)

    w: int
    h: int
    interp: Literal[0, 1, 2, 3, 4] = 1

    def new_size(self, height: int, width: int) -> tuple[int, int]:
        return self.w, self.h

    def change(self, image: Array) -> Array:
        return opencv.resize(image, self.w, self.h, self.interp)


@register("_cvcopyMakeBorder")
@dataclass(frozen=True)
class CopyMakeBorder(OpenCVOp):
    """Add margins. `type` 0 or 16 fills them with `values`, or else with `value`.

    1 repeats the edge, 2 reflects the image, 3 wraps it, and 4 reflects it without its edge.
    """

    arguments: ClassVar[tuple[str, ...]] = ("src",)

    top: int
    bot: int
    left: int
    right: int
    type: Literal[0, 1, 2, 3, 4, 16] = 0
    value: float = 0.0
    values: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        require(min(self.top, self.bot, self.left, self.right) >= 0, "a margin cannot be negative")
        require(len(self.values) <= 4, "values has more than 4 channels")

    def new_size(self, height: int, width: int) -> tuple[int, int]:
        return self.left + width + self.right, self.top + height + self.bot

    def change(self, image: Array) -> Array:
        margins = self.top, self.bot, self.left, self.right
        source = image.astype(FLOAT64) if image.dtype == INT64 else image  # which OpenCV lacks
        padded = opencv.pad(source, margins, self.values or (self.value,) * 4, self.type)
        return padded.astype(image.dtype, copy=False)
