"""The gamma function, its logarithm, and the inverse of erf."""

from __future__ import annotations

import functools
import math

from minigraph.families.elementwise import Elementwise
from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand, where
from minigraph.graph.registry import register

# For large x, digamma(x) is log(x) - 1 / (2 x), less these multiples of x^-2, x^-4 and so on.
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_LARGE = 10  # from here, that series is as exact as float64
_HALF_ROOT_PI = math.sqrt(math.pi) / 2


def _digamma(x: Expr) -> Expr:
    """The slope of gammaln. A negative x is reflected, and then moved up to where it is large."""
    positive = where(x < 0, 1 - x, x)
    large = positive + _LARGE
    square = 1 / (large * large)
    series: Operand = 0
    for factor in reversed(_SERIES):
        series = (series + factor) * square
    result = functools.reduce(
        lambda total, step: total - 1 / (positive + step),
        reversed(range(_LARGE)),
        expr.log(large) - 1 / (2 * large) - series,
    )
    fraction = x - expr.floor(x + 0.5)  # exact, where pi * x would not be
    return where(x < 0, result - math.pi / expr.call("tan", math.pi * fraction), result)


@register("gamma")
class Gamma(Elementwise):
    """For each element x: the gamma function, which is the factorial of x - 1."""

    def scalar(self, x: Expr) -> Expr:
        return expr.call("tgamma", x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * y * _digamma(x)


@register("gammaln")
class GammaLn(Elementwise):
    """For each element x: the logarithm of |gamma(x)|."""

    def scalar(self, x: Expr) -> Expr:
        return expr.call("lgamma", x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * _digamma(x)


@register("erfinv")
class ErfInv(Elementwise):
    """For each element x: the y for which erf(y) is x."""

    def scalar(self, x: Expr) -> Expr:
        """Winitzki's approximation has three digits, and each of Halley's steps triples them."""
        size, shape = abs(x), 0.147
        depth = -(expr.log1p(-size) + expr.log1p(size))
        middle = 2 / (math.pi * shape) - depth / 2
        y = expr.sqrt(abs(expr.sqrt(middle * middle + depth / shape) - middle))
        y = where(size < 0.125, size * _HALF_ROOT_PI, y)  # where that difference has cancelled
        for _ in range(2):
            excess = where(size < 0.5, expr.erf(y) - size, (1 - size) - expr.call("erfc", y))
            step = excess * _HALF_ROOT_PI * expr.exp(y * y)
            y = y - step / (1 + y * step)
        return expr.sign(x) * where(size == 1, math.inf, y)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * _HALF_ROOT_PI * expr.exp(y * y)
