"""Roots of sums of powers, which neither overflow nor underflow on the way."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from minigraph.base import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    DType,
)
from minigraph.families.elementwise import Elementwise, differentiable_cast
from minigraph.families.map import full
from minigraph.graph import expr
from minigraph.graph.build import apply
from minigraph.graph.expr import Expr, where
from minigraph.graph.node import Entry

# For each p, bands of float64 magnitudes: the exponent at which one begins, and that of the scale
# which keeps its powers in range. Powers of two round nothing.
_BANDS = {
    2: ((-1075, 600), (-400, 0), (400, -600)),
    3: ((-1075, 1000), (-900, 600), (-300, 0), (300, -600), (900, -1000)),
}


def wider_type(dtype: DType) -> DType:
    """Unless `dtype` is float64, the cubes of its values are in range in this type."""
    return FLOAT32 if dtype == FLOAT16 else FLOAT64


def safe_scale(largest: Expr) -> Expr:
    """A scale for the squares of float64 values that are at most `largest`."""
    scale = expr.constant(1)
    for start, exponent in _BANDS[2]:
        scale = where(largest > 2.0**start, 2.0**exponent, scale)
    return scale


class SafeScale(Elementwise):
    def scalar(self, largest: Expr) -> Expr:
        return safe_scale(largest)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> int:
        return 0


def lp_norm(data: Entry, p: int, total: Callable[[Entry], Entry]) -> Entry:
    """For a p of 2 or 3, in the next wider type. float64 data must be in range already."""
    wide = differentiable_cast(data, wider_type(data.dtype))
    return apply(_Root(p), total(apply(_Power(p), wide)))


def banded_lp_norm(data: Entry, p: int, total: Callable[[Entry], Entry], largest: Entry) -> Entry:
    """For float64 windows, which may overlap, so that no one scale suits all of an element's.

    The norms are taken at each band's scale, and a window's `largest` magnitude chooses one.
    """
    result = full(largest.shape, FLOAT64, 0)
    ends = [*(2.0**start for start, _ in _BANDS[p][1:]), math.inf]
    for (start, exponent), end in zip(_BANDS[p], ends, strict=True):
        norm = lp_norm(apply(_IntoBand(end, 2.0**exponent), data), p, total)
        result = apply(_FromBand(2.0**start, 2.0**exponent), largest, norm, result)
    return result


@dataclass(frozen=True)
class _IntoBand(Elementwise):
    """A norm's slope is the same at any scale, so gradients skip this scale and its undoing."""

    end: float
    scale: float

    def scalar(self, x: Expr) -> Expr:
        return where(abs(x) > self.end, 0, x * self.scale)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad


@dataclass(frozen=True)
class _FromBand(Elementwise):
    start: float
    scale: float

    def scalar(self, largest: Expr, norm: Expr, lower: Expr) -> Expr:
        return where(largest <= self.start, lower, norm / self.scale)

    def derivative(self, grad: Expr, largest: Expr, *rest: Expr) -> tuple[int, Expr, Expr]:
        return 0, where(largest <= self.start, 0, grad), where(largest <= self.start, grad, 0)


def _power_slope(x: Expr, p: int) -> Expr:
    """p * x ** (p - 1). An infinity counts as a number far above any finite one that got here,
    so that the slopes of an infinite input and of its window's infinite norm cancel."""
    huge = where(expr.isinf(expr.constant(2.0**800)), 2.0**80, 2.0**800)
    return p * where(expr.isinf(x), huge * expr.sign(x) ** (p - 1), x ** (p - 1))


@dataclass(frozen=True)
class _Power(Elementwise):
    p: int

    def scalar(self, x: Expr) -> Expr:
        return x**self.p

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * _power_slope(x, self.p)


@dataclass(frozen=True)
class _Root(Elementwise):
    p: int

    def scalar(self, x: Expr) -> Expr:
        return expr.sqrt(x) if self.p == 2 else expr.cbrt(x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return where(y == 0, 0, grad / _power_slope(y, self.p))
