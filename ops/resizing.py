"""Operators that resample the height and width of NCHW data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from minigraph.base import FLOAT64, INT64
from minigraph.families.elementwise import Elementwise, differentiable_cast
from minigraph.families.gather import take
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, floor, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, divide_up, merge_shapes
from minigraph.ops.joining import concatenate
from minigraph.ops.repeating import repeat
from minigraph.ops.rules import FloatOp, call, split_image, widened


@register("UpSampling")
@dataclass(frozen=True, kw_only=True)
class UpSampling(Op):
    """Enlarge by a whole factor.

    nearest repeats pixels; further inputs are brought to the first one's new size, and joined
    along the channels or summed. bilinear is a Deconvolution of each channel, with its own weight.
    """

    variadic = True

    scale: int
    num_filter: int = 0
    sample_type: Literal["nearest", "bilinear"]
    multi_input_mode: Literal["concat", "sum"] = "concat"
    num_args: int
    workspace: int = 512

    def __post_init__(self) -> None:
        require(self.scale > 0, "scale must be positive")

    def input_names(self) -> Sequence[str]:
        return ("data", "weight") if self.sample_type == "bilinear" else super().input_names()

    def input_attrs(self, name: str) -> Mapping[str, str]:
        return {"__init__": '["bilinear", {}]'} if name == "weight" else {}

    @property
    def _kernel(self) -> Shape:
        return (2 * self.scale - self.scale % 2,) * 2

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        batch, channels, sizes = split_image(inputs[0], 2, None)
        sizes = tuple(size * self.scale for size in sizes)
        if self.sample_type == "bilinear":
            return [None, (channels, 1, *self._kernel)], [(batch, channels, *sizes)]
        images = [split_image(shape, 2, None) for shape in inputs]
        for _, _, own in images:
            divides = all(size % part == 0 for size, part in zip(sizes, own, strict=True) if part)
            require(
                divides, f"an input of size {own} does not go a whole number of times into {sizes}"
            )
        joins = self.multi_input_mode == "concat"
        lead = merge_shapes(*((n, 0 if joins else c) for n, c, _ in images)) or ()
        counts = [count for _, count, _ in images]
        return [], [(lead[0], sum(counts) * all(counts) if joins else lead[1], *sizes)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        _, channels, height, width = mode.results[0].shape
        if self.sample_type == "bilinear":
            window = {
                "kernel": self._kernel,
                "stride": (self.scale,) * 2,
                "pad": (self.scale // 2,) * 2,
            }
            return [
                call("Deconvolution", *inputs, num_filter=channels, num_group=channels, **window)
            ]
        parts = [repeat(x, (1, 1, height // x.shape[2], width // x.shape[3])) for x in inputs]
        if self.multi_input_mode == "concat":
            return [concatenate(parts, 1)]
        return [call("add_n", *parts, num_args=len(parts))]


class _Weighted(Elementwise):
    """A tap of weight 0 is not read, even if it is NaN."""

    broadcasts = True

    def scalar(self, x: Expr, weight: Expr) -> Expr:
        return where(weight == 0, 0, x * weight)

    def derivative(self, grad: Expr, x: Expr, weight: Expr, y: Expr) -> tuple[Expr, int]:
        return self.scalar(grad, weight), 0


# From an output's number and a tap's number: the input that the tap reads, and its weight.
Tap = Callable[[Expr, Expr], tuple[Expr, Expr]]


@dataclass(frozen=True)
class Resampling(FloatOp):
    """Along the width and then the height, each output is a weighted sum of a few inputs."""

    def new_sizes(self, sizes: Shape, *others: Shape) -> Shape:
        raise NotImplementedError

    def taps(self, size: float, count: float) -> tuple[int, Tap]:
        """For an axis of `size` that becomes `count` long: how many taps, and what each is."""
        raise NotImplementedError

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (batch, channels, sizes), *others = (split_image(shape, 2, None) for shape in inputs)
        new = self.new_sizes(sizes, *(other[2] for other in others))
        waits = 0 in sizes or any(0 in other[2] for other in others)
        require(waits or min(new) > 0, f"data of size {sizes} would get the size {new}")
        return [], [(batch, channels, *(max(size, 0) for size in new))]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data = widened(inputs[0])
        for axis in 3, 2:
            data = self._resample(data, axis, mode.results[0].shape[axis])
        return [differentiable_cast(data, inputs[0].dtype)]

    def _resample(self, data: Entry, axis: int, count: int) -> Entry:
        if count == data.shape[axis]:
            return data
        number, tap = self.taps(float(data.shape[axis]), float(count))
        grid = [
            elementwise(expr.index, dtype=FLOAT64, shape=shape)
            for shape in ((1, count), (number, 1))
        ]
        positions = elementwise(lambda o, t: tap(o, t)[0], *grid, dtype=INT64)
        weights = elementwise(lambda o, t: tap(o, t)[1], *grid, dtype=data.dtype)
        weights = reshape(weights, weights.shape + (1,) * (3 - axis))
        return call("sum", apply(_Weighted(), take(data, positions, axis), weights), axis=axis)


@register("_contrib_BilinearResize2D")
@dataclass(frozen=True)
class BilinearResize2D(Resampling):
    """Interpolate to a new size.

    `size` takes height and width, or the scales if they are given; `odd_scale` scales an odd size
    n as n - 1, and adds 1; `like` takes a second input's size; the rest round to even or odd.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "like")

    height: int = 1
    width: int = 1
    scale_height: float | None = None
    scale_width: float | None = None
    mode: Literal[
        "size", "odd_scale", "like", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size"
    align_corners: bool = True

    def __post_init__(self) -> None:
        scales = [scale for scale in (self.scale_height, self.scale_width) if scale is not None]
        require(all(abs(scale) < 1 << 31 for scale in scales), "a scale must be under 2^31")
        require(self.mode != "odd_scale" or len(scales) == 2, "odd_scale needs both scales")

    def input_names(self) -> Sequence[str]:
        return self.arguments[: 1 + (self.mode == "like")]

    def new_sizes(self, sizes: Shape, *others: Shape) -> Shape:
        if others:
            return others[0]
        if self.mode.startswith("to_"):
            step = 1 if self.mode.endswith("up") else -1
            return tuple(
                size and size + step * (size % 2 != ("odd" in self.mode)) for size in sizes
            )

        def scaled(size: int, given: int, scale: float | None) -> int:
            extra = size % 2 if self.mode == "odd_scale" else 0
            # In float32, as MXNet works it out.
            return (
                given
                if scale is None
                else int(np.float32(scale) * np.float32(size - extra)) + extra
            )

        return tuple(
            map(scaled, sizes, (self.height, self.width), (self.scale_height, self.scale_width))
        )

    def taps(self, size: float, count: float) -> tuple[int, Tap]:
        def tap(output: Expr, number: Expr) -> tuple[Expr, Expr]:
            place = output * (size - 1) / max(count - 1, 1.0)
            if not self.align_corners and count > 1:
                place = expr.maximum((output + 0.5) * size / count - 0.5, 0)
            position = floor(place) + number
            return position, 1 - abs(place - position)

        return 2, tap


@register("_contrib_AdaptiveAvgPooling2D")
@dataclass(frozen=True)
class AdaptiveAvgPooling2D(Resampling):
    """Average windows that are placed so as to give `output_size`, by default 1 by 1."""

    output_size: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        require(len(self.output_size) <= 2, "output_size must have one or two numbers")

    def new_sizes(self, sizes: Shape, *others: Shape) -> Shape:
        return ((self.output_size or (1,)) * 2)[:2]

    def taps(self, size: float, count: float) -> tuple[int, Tap]:
        def tap(output: Expr, number: Expr) -> tuple[Expr, Expr]:
            start, end = floor(output * size / count), -floor(-(output + 1) * size / count)
            return start + number, where(start + number < end, 1 / (end - start), 0)

        return divide_up(int(size), int(count)) + bool(size % count), tap
