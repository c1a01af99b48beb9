"""Functions of one array, from a table."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from minigraph.families.elementwise import Cast, Elementwise
from minigraph.graph import expr
from minigraph.graph.build import CastStorage
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.registry import register, register_row


def _flat(grad: Expr, x: Expr, y: Expr) -> Operand:
    return 0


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
    "_contrib_isnan": ("1 for NaN, else 0", expr.isnan, _flat),
    "_contrib_isinf": ("1 for an infinity, else 0", expr.isinf, _flat),
    "_contrib_isfinite": ("1 for a finite value, else 0", lambda x: abs(x) < math.inf, _flat),
}
_STAY_SPARSE = {"_copy", "BlockGrad", "negative", "abs", "square"}

for _names, (_words, _value, _derivative) in TABLE.items():
    register_row(
        Elementwise,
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

    def scalar(self, x: Expr) -> Expr:
        return expr.clip(x, self.a_min, self.a_max)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return expr.where((x < self.a_min) | (x > self.a_max), 0, grad)
