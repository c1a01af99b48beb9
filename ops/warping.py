"""Operators that read an image at computed places. A grid's -1 and 1 are the outermost pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.copy import channels_first, channels_last
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.ops.bilinear import counting, differentiable, linear_taps, sample_points
from minigraph.ops.joining import part_of
from minigraph.ops.rules import FloatOp, laid_out, widened


@register("BilinearSampler")
@dataclass(frozen=True)
class BilinearSampler(FloatOp):
    """Interpolate NCHW data at each (x, y) of grid (batch, 2, height, width). Outside it is 0."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "grid")

    cudnn_off: bool | None = None

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        batch, channels, *sizes = laid_out(
            "data", inputs[0], "batch", "channels", "rows", "columns"
        )
        images, _, *new = laid_out("grid", inputs[1], "batch", 2, "height", "width")
        batch = batch or images
        return [(batch, channels, *sizes), (batch, 2, *new)], [(batch, channels, *new)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, grid = map(widened, inputs)
        batch, _, height, width = data.shape

        def places(axis: int, size: int) -> Entry:
            own = reshape(part_of(grid, 1, slice(axis, axis + 1)), (1, batch, *grid.shape[2:]))
            return differentiable(lambda place: (place + 1) * (size - 1.0) / 2, own)

        down = linear_taps(places(1, height), height, counting((batch, 1, 1)))
        result = sample_points(channels_last(data), down, linear_taps(places(0, width), width))
        return [differentiable_cast(channels_first(result), inputs[0].dtype)]


@register("GridGenerator")
@dataclass(frozen=True)
class GridGenerator(FloatOp):
    """A grid for BilinearSampler.

    `affine` takes a 2 by 3 matrix for each image, as (batch, 6), and needs `target_shape`. `warp`
    takes how many pixels each pixel moves in x and in y, as (batch, 2, height, width).
    """

    transform_type: Literal["affine", "warp"]
    target_shape: tuple[int, ...] = (0, 0)

    def __post_init__(self) -> None:
        is_size = len(self.target_shape) == 2 and min(self.target_shape) > 0
        require(
            is_size or self.transform_type == "warp",
            f"target_shape must be a positive (height, width), not {self.target_shape}",
        )

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if self.transform_type == "warp":
            batch, _, *sizes = laid_out("data", inputs[0], "batch", 2, "height", "width")
            return [(batch, 2, *sizes)], [(batch, 2, *sizes)]
        batch, _ = laid_out("data", inputs[0], "batch", 6)
        return [(batch, 6)], [(batch, 2, *self.target_shape)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, (batch, _, height, width) = widened(inputs[0]), mode.results[0].shape
        pixels = counting((width,), data.dtype), counting((height, 1), data.dtype)
        across, down = (2 / max(size - 1, 1) for size in (width, height))

        def moved(flow: Expr, axis: Expr, x: Expr, y: Expr) -> Expr:
            return where(axis == 0, (flow + x) * across, (flow + y) * down) - 1

        def transformed(a: Expr, b: Expr, c: Expr, x: Expr, y: Expr) -> Expr:
            return a * (x * across - 1) + b * (y * down - 1) + c

        if self.transform_type == "warp":
            grid = differentiable(moved, data, counting((2, 1, 1), data.dtype), *pixels)
        else:
            rows = reshape(data, (batch, 2, 1, 3))
            terms = [part_of(rows, 3, slice(at, at + 1)) for at in range(3)]
            grid = differentiable(transformed, *terms, *pixels)
        return [differentiable_cast(grid, inputs[0].dtype)]


@register("SpatialTransformer")
@dataclass(frozen=True, kw_only=True)
class SpatialTransformer(FloatOp):
    """BilinearSampler, on the affine grid that GridGenerator makes from loc (batch, 6)."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "loc")

    target_shape: tuple[int, ...] = (0, 0)
    transform_type: Literal["affine"]
    sampler_type: Literal["bilinear"]
    cudnn_off: bool | None = None

    def __post_init__(self) -> None:
        self._generator()  # which checks the shape

    def _generator(self) -> GridGenerator:
        return GridGenerator(self.transform_type, self.target_shape)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        grid = laid_out("loc", inputs[1], "batch", 6)[0], 2, *self.target_shape
        (data, _), outputs = BilinearSampler().infer_shape([inputs[0], grid], outputs)
        return [data, data and (data[0], 6)], outputs

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, loc = map(widened, inputs)
        result = apply(BilinearSampler(), data, apply(self._generator(), loc))
        return [differentiable_cast(result, inputs[0].dtype)]
