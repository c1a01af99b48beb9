"""Scalar expressions: the arithmetic of an elementwise operator, stated once for every back end.

A Python float in an expression becomes a run-time argument of its kernel, so a new value compiles
nothing. A Python int up to 2 ** 24 is compiled in, and a larger one is an exact argument.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn, Union

import numpy as np

# For operators' authors. The rest is the engine's.
__all__ = [
    "Expr",
    "cbrt",
    "clip",
    "cos",
    "erf",
    "exp",
    "expm1",
    "floor",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "normal_cdf",
    "normal_pdf",
    "sigmoid",
    "sign",
    "sin",
    "softplus",
    "sqrt",
    "tanh",
    "trunc",
    "where",
]

Operand = Union["Expr", float]


def _operator(kind: str, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    def method(self: Expr, other: Operand) -> Expr:
        return call(kind, other, self) if reflected else call(kind, self, other)

    return method


class Expr:
    """A value computed from one element of each input. Comparisons give conditions."""

    __slots__ = ("args", "kind", "value")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us

    def __init__(self, kind: str, args: tuple[Expr, ...] = (), value: Any = None) -> None:
        self.kind = kind
        self.args = args
        self.value = value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __rpow__ = _operator("pow", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__, __or__ = _operator("and"), _operator("or")
    __hash__ = object.__hash__

    def __pow__(self, exponent: Operand) -> Expr:
        if not isinstance(exponent, Expr) and exponent in (1, 2, 3):
            return {1: self, 2: self * self, 3: self * self * self}[int(exponent)]
        return call("pow", self, exponent)

    def __neg__(self) -> Expr:
        return call("negative", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __invert__(self) -> Expr:
        return call("not", self)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "an expression has no truth value yet. To fix: use expr.where for if, & and | for "
            "and and or, and expr.maximum and expr.minimum for max and min."
        )


def constant(value: Operand) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, int | np.integer):  # a literal must be exact in every working type
        return Expr("literal" if abs(int(value)) <= 1 << 24 else "constant", value=int(value))
    return Expr("constant", value=float(value))


def call(kind: str, *args: Operand) -> Expr:
    """Apply one of `formula.FUNCTIONS`."""
    return Expr(kind, tuple([constant(arg) for arg in args]))


def _function(kind: str) -> Callable[[Operand], Expr]:
    return lambda x: call(kind, x)


exp = _function("exp")
expm1 = _function("expm1")
log = _function("log")
log1p = _function("log1p")
tanh = _function("tanh")
erf = _function("erf")
sqrt = _function("sqrt")
cbrt = _function("cbrt")
floor = _function("floor")
trunc = _function("trunc")
sin = _function("sin")
cos = _function("cos")
softplus = _function("softplus")  # log(1 + exp(x)), without overflow
normal_cdf = _function("normal_cdf")


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Expr:
    """Both sides are computed, but the one not chosen has no effect, even if it is NaN."""
    return call("where", condition, chosen, otherwise)


def isnan(x: Expr) -> Expr:
    return x != x


def isinf(x: Expr) -> Expr:
    return abs(x) == np.inf


def maximum(a: Operand, b: Operand) -> Expr:
    """The larger value, or NaN if either is."""
    a = constant(a)
    return where((a >= b) | isnan(a), a, b)


def minimum(a: Operand, b: Operand) -> Expr:
    """The smaller value, or NaN if either is."""
    a = constant(a)
    return where((a <= b) | isnan(a), a, b)


def clip(x: Expr, low: Operand, high: Operand) -> Expr:
    return where(x < low, low, where(x > high, high, x))


def sign(x: Expr) -> Expr:
    """-1, 0, 1 or NaN, with a slope of 0 even at 0."""
    # The label keeps check_operator from reporting these branches as the operator's own.
    rest = Expr("where", (x < 0, constant(-1), x * 0), "sign")
    return Expr("where", (x > 0, constant(1), rest), "sign")


def sigmoid(x: Expr) -> Expr:
    return call("sigmoid", x)


def normal_pdf(x: Expr) -> Expr:
    return call("decay", 0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


def rounded(x: Operand) -> Expr:
    """`x` as it would be after being stored in the operator's output type."""
    return call("rounded", x)


def index() -> Expr:
    """The element's position in the flattened output."""
    return Expr("index")
