"""Bilinear sampling, which the samplers, region pooling and the deformable operators all use.

Maps turn places into the positions and weights of taps, one axis at a time, and `Sample` reads
them. So the gradient of a place follows from the formula of its weights.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from minigraph.base import INT64, DType
from minigraph.families.elementwise import Elementwise
from minigraph.families.map import elementwise
from minigraph.families.sample import Sample
from minigraph.graph import expr
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, floor, where
from minigraph.graph.node import Entry
from minigraph.graph.spec import Shape

NOWHERE = -2  # a place that is too far outside to read any pixel


@dataclass(frozen=True)
class _Formula(Elementwise):
    name = "Elementwise"
    broadcasts = True

    function: Callable[..., Operand]

    def scalar(self, *values: Expr) -> Operand:
        return self.function(*values)


def differentiable(function: Callable[..., Operand], *inputs: Entry) -> Entry:
    """Like `elementwise`, with a gradient. The inputs have one type."""
    return apply(_Formula(function), *inputs)


def counting(shape: Shape, dtype: DType = INT64) -> Entry:
    """0, 1, 2 and so on."""
    return elementwise(expr.index, dtype=dtype, shape=shape)


def clamped(place: Expr, size: int) -> Expr:
    """The nearest place among the pixels. It is flat from the last one on."""
    return where(place < 0, 0, where(place >= size - 1.0, size - 1.0, place))


class Taps(NamedTuple):
    """What some results read along one axis of a table. Both are (taps, ...)."""

    positions: Entry
    weights: Entry


def linear_taps(
    places: Entry, size: int, plane: Entry | None = None, factor: Entry | None = None
) -> Taps:
    """For places (samples, ...), the pixels on either side. Those outside `size` count as zeros.

    The table's axis may hold several planes of that size, and `plane` then numbers each place's.
    `factor` scales each sample. Both broadcast.
    """
    side = counting((2,) + (1,) * len(places.shape), places.dtype)

    def is_outside(place: Expr, side: Expr) -> Expr:
        return (floor(place) + side < 0) | (floor(place) + side >= float(size))

    def position(place: Expr, side: Expr, plane: Operand = 0) -> Expr:
        pixel = where(expr.isnan(place), 0, floor(place) + side)  # a NaN reads one, and so spreads
        return where(is_outside(place, side), -1, plane * float(size) + pixel)

    def weight(place: Expr, side: Expr) -> Expr:
        past = place - floor(place)
        return where(is_outside(place, side), 0, where(side == 0, 1 - past, past))

    positions = elementwise(position, places, side, *filter(None, [plane]), dtype=INT64)
    weights = differentiable(weight, places, side)
    weights = differentiable(operator.mul, weights, factor) if factor else weights
    shape = 2 * places.shape[0], *places.shape[1:]
    return Taps(reshape(positions, shape), reshape(weights, shape))


def as_table(planes: Entry) -> Entry:
    """From (..., height, width, channels), with the planes one below another."""
    return reshape(planes, (math.prod(planes.shape[:-2]), *planes.shape[-2:]))


def sample_grids(planes: Entry, down: Taps, across: Taps) -> Entry:
    """(grids, height, width, channels), from taps for (grids, height) and for (grids, width)."""
    table = as_table(planes)
    positions, weights = zip(down, across, strict=True)
    return apply(Sample(table.shape), table, *positions, *weights)


def sample_points(planes: Entry, down: Taps, across: Taps) -> Entry:
    """(..., channels), from taps for the same points along both axes."""
    points = down.positions.shape[1:]
    down, across = (
        Taps(*[reshape(entry, (entry.shape[0], math.prod(points), 1)) for entry in taps])
        for taps in (down, across)
    )
    return reshape(sample_grids(planes, down, across), points + planes.shape[-1:])
