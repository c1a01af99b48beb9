"""`mx.sym.image` and `mx.nd.image`: the operators that change colours, for augmentation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from minigraph import opencv
from minigraph.base import is_floating
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.expr import Expr, floor, maximum, minimum, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import PartialShape, Shape
from minigraph.ops.image import per_channel, split_pixels
from minigraph.ops.joining import part_of
from minigraph.ops.rules import ShapedByInput, call, widened

# From an image in floating point and one factor, the new image.
Adjustment = Callable[[Entry, Entry], Entry]


def _brightness(image: Entry, factor: Entry) -> Entry:
    return call("broadcast_mul", image, factor)


def _toward_grey(image: Entry, factor: Entry, grey: Entry) -> Entry:
    rest = elementwise(lambda x: 1 - x, factor)
    return call("broadcast_add", _brightness(image, factor), _brightness(grey, rest))


def _grey(image: Entry, shares: Sequence[float]) -> Entry:
    if image.shape[-1] == 1:
        return image
    weighted = call("broadcast_mul", image, per_channel(shares, image.dtype, (3,)))
    return call("sum", weighted, axis=-1, keepdims=True)


def _contrast(image: Entry, factor: Entry) -> Entry:
    mean = call("mean", _grey(image, opencv.LUMA), axis=(-3, -2), keepdims=True)
    return _toward_grey(image, factor, mean)


def _saturation(image: Entry, factor: Entry) -> Entry:
    # MXNet's grey has only blue's share here, and its training recipes were tuned with that.
    return _toward_grey(image, factor, _grey(image, (0, 0, opencv.LUMA[2])))


def _hue(image: Entry, turns: Entry) -> Entry:
    """Turning the hue keeps a pixel's highest and lowest value. Hues here run from 0 to 6."""
    if image.shape[-1] == 1:
        return image

    def turned(red: Expr, green: Expr, blue: Expr, turn: Expr, own_hue: Expr) -> Expr:
        high, low = maximum(maximum(red, green), blue), minimum(minimum(red, green), blue)
        span = high - low
        others = where(high == green, 2 + (blue - red) / span, 4 + (red - green) / span)
        away = where(high == red, (green - blue) / span, others) + 6 * turn - own_hue
        away = abs(away - 6 * floor(away / 6 + 0.5))
        return where(span == 0, high, high - span * expr.clip(away - 1, 0, 1))

    colours = [part_of(image, len(image.shape) - 1, slice(n, n + 1)) for n in range(3)]
    return elementwise(turned, *colours, turns, per_channel((0, 2, 4), image.dtype, (3,)))


def _lighting(image: Entry, alphas: Entry) -> Entry:
    if image.shape[-1] == 1:
        return image
    components = (opencv.PCA_VECTORS * opencv.PCA_VALUES).ravel().tolist()
    shifts = call("broadcast_mul", per_channel(components, image.dtype, (3, 3)), alphas)
    return call("broadcast_add", image, call("sum", shifts, axis=1))


def _adjust(adjustment: Adjustment, data: Entry, factor: Entry) -> Entry:
    """Integers stop at the ends of their type."""
    result = adjustment(widened(data), factor)
    if not is_floating(data.dtype):
        limits = np.iinfo(data.dtype)
        result = call("clip", result, a_min=float(limits.min), a_max=float(limits.max))
    return differentiable_cast(result, data.dtype)


def _draw(mode: Mode, data: Entry, low: float, high: float) -> Entry:
    draw = mode.uniform((1,), working_type(data.dtype))
    return elementwise(lambda x: low + x * (high - low), draw)


@dataclass(frozen=True)
class Recolouring(ShapedByInput):
    def output_shape(self, shape: Shape) -> PartialShape:
        require(split_pixels(shape)[3] in (0, 1, 3), f"data {shape} must end in 1 or 3 channels")
        return shape


@dataclass(frozen=True)
class RandomFactor(Recolouring):
    adjustment: ClassVar[Adjustment]

    min_factor: float
    max_factor: float

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        factor = _draw(mode, inputs[0], self.min_factor, self.max_factor)
        return [_adjust(type(self).adjustment, inputs[0], factor)]


for _name, _adjustment, _doc in (
    ("brightness", _brightness, "Multiply by a random factor."),
    ("contrast", _contrast, "Scale the distance from the image's mean grey by a random factor."),
    ("saturation", _saturation, "Scale each pixel's distance from a grey by a random factor."),
    ("hue", _hue, "Turn the hue by a random part of a whole turn."),
):
    register_row(RandomFactor, f"_image_random_{_name}", _doc, adjustment=_adjustment)


@register("_image_random_color_jitter")
@dataclass(frozen=True)
class RandomColorJitter(Recolouring):
    """Change each of the four by up to the amount that is given, in a random order."""

    brightness: float
    contrast: float
    saturation: float
    hue: float

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        steps = [
            (adjustment, _draw(mode, data, neutral - amount, neutral + amount))
            for adjustment, neutral, amount in (
                (_brightness, 1.0, self.brightness),
                (_contrast, 1.0, self.contrast),
                (_saturation, 1.0, self.saturation),
                (_hue, 0.0, self.hue),
            )
            if amount > 0
        ]
        # A graph has one order. So every step is in every round, and acts in that of its rank.
        tickets = [_draw(mode, data, 0.0, 1.0) for _ in steps]
        for turn in range(len(steps)):
            for own, (adjustment, factor) in enumerate(steps):
                acts = elementwise(
                    _has_rank(own, turn), *tickets, dtype=data.dtype, shape=data.shape
                )
                data = call("where", acts, _adjust(adjustment, data, factor), data)
        return [data]


def _has_rank(own: int, rank: int) -> Callable[..., Expr]:
    def test(*tickets: Expr) -> Expr:
        ahead = [x <= tickets[own] if n <= own else x < tickets[own] for n, x in enumerate(tickets)]
        return where(sum(where(each, 1, 0) for each in ahead) == rank + 1, 1, 0)

    return test


@register("_image_adjust_lighting")
@dataclass(frozen=True)
class AdjustLighting(Recolouring):
    """Add the three principal components of ImageNet's colours, weighted by `alpha`."""

    alpha: tuple[float, ...]

    def __post_init__(self) -> None:
        require(len(self.alpha) == 3, "alpha must have three numbers")

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        alphas = per_channel(self.alpha, working_type(inputs[0].dtype), (3,))
        return [_adjust(_lighting, inputs[0], alphas)]


@register("_image_random_lighting")
@dataclass(frozen=True)
class RandomLighting(Recolouring):
    """Like `adjust_lighting`, with normal draws for `alpha`."""

    alpha_std: float = 0.05

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        def normal(first: Expr, second: Expr) -> Expr:
            radius = self.alpha_std * expr.sqrt(-2 * expr.log1p(-first))
            return radius * expr.cos(2 * math.pi * second)

        draws = [mode.uniform((3,), working_type(inputs[0].dtype)) for _ in range(2)]
        alphas = elementwise(normal, *draws)
        return [_adjust(_lighting, inputs[0], alphas)]
