"""The gamma function, its logarithm, and the inverse of erf."""

from __future__ import annotations

import math

from minigraph.families.elementwise import Elementwise
from minigraph.graph import expr
from minigraph.graph.expr import Expr, where
from minigraph.graph.registry import register

_HALF_ROOT_PI = math.sqrt(math.pi) / 2


@register("gamma")
class Gamma(Elementwise):
    """For each element x: the gamma function, which is the factorial of x - 1."""

    def scalar(self, x: Expr) -> Expr:
        return expr.call("tgamma", x)


@register("gammaln")
class GammaLn(Elementwise):
    """For each element x: the logarithm of |gamma(x)|."""

    def scalar(self, x: Expr) -> Expr:
        return expr.call("lgamma", x)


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
