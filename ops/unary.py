"""Functions of one array, from a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from minigraph.base import is_floating
from minigraph.families.elementwise import Cast, Elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import CastStorage, apply
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode
from minigraph.graph.registry import register, register_row
from minigraph.ops.rules import whole_bound


def _flat(grad: Expr, x: Expr, y: Expr) -> Operand:
    return 0


def _libm(name: str) -> Callable[[Expr], Expr]:
    return lambda x: expr.call(name, x)


def _round(x: Expr) -> Expr:
    """Comparing with 0.5 would take integers through floating point, so the fraction is doubled."""
    whole = expr.trunc(x)
    return expr.where(2 * abs(x - whole) >= 1, whole + expr.sign(x), whole)


def _rint(x: Expr) -> Expr:
    whole = expr.trunc(x)
    halves = 2 * (x - whole)
    return expr.where(halves > 1, whole + 1, expr.where(halves <= -1, whole - 1, whole))


_DEGREE = math.pi / 180

# names: (what it gives, its value, its gradient)
TABLE: dict[str, tuple[str, Callable[[Expr], Operand], Callable[[Expr, Expr, Expr], Operand]]] = {
    "_copy identity": ("x", lambda x: x, lambda grad, x, y: grad),
    "BlockGrad stop_gradient": ("x, through which no gradient flows", lambda x: x, _flat),
    "negative": ("-x", lambda x: -x, lambda grad, x, y: -grad),
    "abs": ("|x|", abs, lambda grad, x, y: grad * expr.sign(x)),
    "square": ("x * x", lambda x: x * x, lambda grad, x, y: grad * (2 * x)),
    "sqrt": ("the square root", expr.sqrt, lambda grad, x, y: grad / (2 * y)),
    "exp": ("e to the power x", expr.exp, lambda grad, x, y: grad * y),
    "log": ("the natural logarithm", expr.log, lambda grad, x, y: grad / x),
    "log2": ("log2(x)", _libm("log2"), lambda grad, x, y: grad / (x * math.log(2))),
    "log10": ("log10(x)", _libm("log10"), lambda grad, x, y: grad / (x * math.log(10))),
    "log1p": ("log(1 + x)", expr.log1p, lambda grad, x, y: grad / (1 + x)),
    "expm1": ("exp(x) - 1", expr.expm1, lambda grad, x, y: grad * expr.exp(x)),
    "reciprocal": ("1 / x", lambda x: 1 / x, lambda grad, x, y: -grad * y * y),
    "rsqrt": ("1 / sqrt(x)", lambda x: 1 / expr.sqrt(x), lambda grad, x, y: grad * y**3 / -2),
    "cbrt": ("the cube root", expr.cbrt, lambda grad, x, y: grad / (3 * y * y)),
    "rcbrt": ("1 / cbrt(x)", lambda x: 1 / expr.cbrt(x), lambda grad, x, y: grad * y * y**3 / -3),
    "erf": ("erf(x)", expr.erf, lambda grad, x, y: grad * expr.exp(-x * x) * (2 / math.pi**0.5)),
    "sin": ("sin(x)", expr.sin, lambda grad, x, y: grad * expr.cos(x)),
    "cos": ("cos(x)", expr.cos, lambda grad, x, y: -grad * expr.sin(x)),
    "tan": ("tan(x)", _libm("tan"), lambda grad, x, y: grad * (1 + y * y)),
    "arcsin": ("asin(x)", _libm("asin"), lambda grad, x, y: grad / expr.sqrt((1 - x) * (1 + x))),
    "arccos": ("acos(x)", _libm("acos"), lambda grad, x, y: -grad / expr.sqrt((1 - x) * (1 + x))),
    "arctan": ("atan(x)", _libm("atan"), lambda grad, x, y: grad / (1 + x * x)),
    "sinh": ("sinh(x)", _libm("sinh"), lambda grad, x, y: grad * expr.call("cosh", x)),
    "cosh": ("cosh(x)", _libm("cosh"), lambda grad, x, y: grad * expr.call("sinh", x)),
    "arcsinh": ("asinh(x)", _libm("asinh"), lambda grad, x, y: grad / expr.call("hypot", x, 1)),
    "arccosh": ("acosh(x)", _libm("acosh"), lambda grad, x, y: grad / expr.sqrt((x - 1) * (x + 1))),
    "arctanh": ("atanh(x)", _libm("atanh"), lambda grad, x, y: grad / ((1 - x) * (1 + x))),
    "degrees": ("x radians in degrees", lambda x: x / _DEGREE, lambda grad, x, y: grad / _DEGREE),
    "radians": ("x degrees in radians", lambda x: x * _DEGREE, lambda grad, x, y: grad * _DEGREE),
    "sign": ("-1, 0 or 1", expr.sign, _flat),
    "floor": ("x rounded down", expr.floor, _flat),
    "ceil": ("x rounded up", lambda x: -expr.floor(-x), _flat),
    "trunc fix": ("x rounded towards 0", expr.trunc, _flat),
    "round": ("the nearest whole number, with halves away from 0", _round, _flat),
    "rint": ("the nearest whole number, with halves down", _rint, _flat),
    "logical_not": ("1 where x is 0, else 0", lambda x: x == 0, _flat),
    "zeros_like": ("0", lambda x: 0, _flat),
    "ones_like": ("1", lambda x: 1, _flat),
    "_contrib_isnan": ("1 for NaN, else 0", expr.isnan, _flat),
    "_contrib_isinf": ("1 for an infinity, else 0", expr.isinf, _flat),
    "_contrib_isfinite": ("1 for a finite value, else 0", lambda x: abs(x) < math.inf, _flat),
}
_STAY_SPARSE = {"_copy", "BlockGrad", "negative", "abs", "square", "sign"}
_STAY_SPARSE |= {"log1p", "expm1", "degrees", "radians", "floor", "ceil", "trunc", "round", "rint"}
_STAY_SPARSE |= {"sin", "tan", "arcsin", "arctan", "sinh", "arcsinh", "arctanh"}


@dataclass(frozen=True)
class Filled(Elementwise):
    dtype: str | None = None  # MXNet keeps the input's type too, but GluonCV's graphs have this


for _names, (_words, _value, _derivative) in TABLE.items():
    register_row(
        Filled if _names.endswith("_like") else Elementwise,
        _names,
        f"For each element x: {_words}.",
        scalar=_value,
        derivative=_derivative,
        keeps_sparse=_names.split()[0] in _STAY_SPARSE,
    )

register("Cast", "cast")(Cast)
register("cast_storage")(CastStorage)


@register("clip")
@dataclass(frozen=True)
class Clip(Elementwise):
    """Limit each element to [a_min, a_max]. NaN stays NaN."""

    a_min: float
    a_max: float

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if is_floating(inputs[0].dtype) or not self.a_min <= self.a_max:
            return None
        whole = Clip(whole_bound(self.a_min), whole_bound(self.a_max))
        return None if whole == self else [apply(whole, *inputs)]

    def scalar(self, x: Expr) -> Expr:
        return expr.clip(x, self.a_min, self.a_max)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return expr.where((x < self.a_min) | (x > self.a_max), 0, grad)


@register("smooth_l1")
@dataclass(frozen=True)
class SmoothL1(Elementwise):
    """(scalar * x) ** 2 / 2 where |x| < 1 / scalar ** 2, and the lines that continue it."""

    scalar_: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.scalar_ * self.scalar_ < math.inf, f"scalar cannot be {self.scalar_}")

    def scalar(self, x: Expr) -> Expr:
        steep = self.scalar_**2
        return expr.where(abs(x) > 1 / steep, abs(x) - 0.5 / steep, 0.5 * steep * x * x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * expr.clip(self.scalar_**2 * x, -1, 1)


@register("hard_sigmoid")
@dataclass(frozen=True)
class HardSigmoid(Elementwise):
    """alpha * x + beta, limited to [0, 1]."""

    alpha: float = 0.2
    beta: float = 0.5

    def scalar(self, x: Expr) -> Expr:
        return expr.clip(self.alpha * x + self.beta, 0, 1)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        # The output has lost too much near 1, in float16, to tell which side of the corner it is.
        line = self.alpha * x + self.beta
        return expr.where(
            (line <= 0) | (line >= 1), 0, expr.where(expr.isnan(x), x, grad * self.alpha)
        )
