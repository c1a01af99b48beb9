"""The derivative of an expression, as another expression.

Slopes are carried forwards from the input, so the side of a `where` that is not chosen has no
effect on them, even if it is NaN.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand, call, where
from minigraph.graph.formula import post_order

_ONE = expr.constant(1)
# For large x, digamma(x) is log(x) - 1 / (2 x), less these multiples of x^-2, x^-4 and so on.
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)
_LARGE = 10  # from here, that series is as exact as float64

# The partial derivatives of each function, from its result y and its arguments. Comparisons and
# rounding to whole numbers are flat, and so have no row.
_PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda y, a, b: (_ONE, _ONE),
    "subtract": lambda y, a, b: (_ONE, -1),
    "multiply": lambda y, a, b: (b, a),
    "pow": lambda y, a, b: (_times(b, a ** (b - 1)), _times(y, expr.log(a))),
    "fmod": lambda y, a, b: (_ONE, -expr.trunc(a / b)),
    "hypot": lambda y, a, b: (where(y == 0, 0, a / y), where(y == 0, 0, b / y)),
    "rounded": lambda y, x: (_ONE,),
    "negative": lambda y, x: (-1,),
    "abs": lambda y, x: (expr.sign(x),),
    "exp": lambda y, x: (y,),
    "decay": lambda y, x: (-y,),
    "expm1": lambda y, x: (expr.exp(x),),
    "log": lambda y, x: (1 / x,),
    "log2": lambda y, x: (1 / (x * math.log(2)),),
    "log10": lambda y, x: (1 / (x * math.log(10)),),
    "log1p": lambda y, x: (1 / (1 + x),),
    "sqrt": lambda y, x: (1 / (2 * y),),
    "cbrt": lambda y, x: (1 / (3 * y * y),),
    "erf": lambda y, x: (expr.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "erfc": lambda y, x: (expr.exp(-x * x) * (-2 / math.sqrt(math.pi)),),
    "tgamma": lambda y, x: (y * _digamma(x),),
    "lgamma": lambda y, x: (_digamma(x),),
    "normal_cdf": lambda y, x: (expr.normal_pdf(x),),
    "sigmoid": lambda y, x: (y * expr.sigmoid(-x),),
    "softplus": lambda y, x: (expr.sigmoid(x),),
    "sin": lambda y, x: (expr.cos(x),),
    "cos": lambda y, x: (-expr.sin(x),),
    "tan": lambda y, x: (1 + y * y,),
    "asin": lambda y, x: (1 / expr.sqrt((1 - x) * (1 + x)),),
    "acos": lambda y, x: (-1 / expr.sqrt((1 - x) * (1 + x)),),
    "atan": lambda y, x: (1 / (1 + x * x),),
    "sinh": lambda y, x: (call("cosh", x),),
    "cosh": lambda y, x: (call("sinh", x),),
    "tanh": lambda y, x: (1 - y * y,),
    "asinh": lambda y, x: (1 / call("hypot", x, 1),),
    "acosh": lambda y, x: (1 / (expr.sqrt(x - 1) * expr.sqrt(x + 1)),),
    "atanh": lambda y, x: (1 / ((1 - x) * (1 + x)),),
}


def slope(result: Operand, variable: Expr) -> Expr | None:
    """The derivative of `result` by one of its inputs, or None if that is 0 everywhere.

    At a kink, it is the slope of the branch that the result takes.
    """
    slopes: dict[int, Expr] = {id(variable): _ONE}  # by id, since == builds an expression
    root = expr.constant(result)
    for node in post_order([root]):
        inner = [slopes.get(id(arg)) for arg in node.args]
        if any(each is not None for each in inner) and (found := _chain(node, inner)) is not None:
            slopes[id(node)] = found
    return slopes.get(id(root))


def _chain(node: Expr, inner: list[Expr | None]) -> Expr | None:
    if node.kind == "where":
        sides = [0 if each is None else each for each in inner[1:]]
        is_flat = inner[1] is None and inner[2] is None
        return None if is_flat else where(node.args[0], *sides)
    if node.kind == "divide":
        # The divisor's slope is divided first, as the square of a large divisor would overflow.
        above, below = (None if each is None else each / node.args[1] for each in inner)
        terms = [above, None if below is None else -_times(node, below)]
    elif node.kind in _PARTIALS:
        pairs = zip(inner, _PARTIALS[node.kind](node, *node.args), strict=True)
        terms = [_times(each, expr.constant(factor)) for each, factor in pairs if each is not None]
    else:
        return None
    return functools.reduce(operator.add, [term for term in terms if term is not None])


def _times(a: Expr, b: Expr) -> Expr:
    """A product in which 0 beats infinity, as when a saturated tanh follows an overflow."""
    if a is _ONE or b is _ONE:
        return b if a is _ONE else a
    if any(each.kind in ("literal", "constant") and each.value for each in (a, b)):
        return a * b
    # The label keeps check_operator from reporting this branch as the operator's own.
    return Expr("where", ((a == 0) | (b == 0), expr.constant(0), a * b), "guard")


def _digamma(x: Expr) -> Expr:
    """The slope of lgamma. A negative x is reflected, and then moved up to where it is large."""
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
    return where(x < 0, result - math.pi / call("tan", math.pi * fraction), result)
