"""Expressions in NumPy, with every intermediate value in view, and as text."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minigraph.base import FLOAT64, Array, DType
from minigraph.graph.expr import Expr
from minigraph.graph.formula import BOOL, FUNCTIONS, cast_array, post_order, working_type

Values = dict[int, Array]  # by the id of a node, since == on expressions builds an expression

COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!="}
LOGIC = {"and": "&", "or": "|", "not": "~"}
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "pow": "**", "negative": "-"}
_SIGNS |= COMPARISONS | LOGIC
_STEPS = {*COMPARISONS, "floor", "trunc"}
_EXACT = {"input", "literal", "where", "abs", "negative", "rounded", *_STEPS, *LOGIC}


class Evaluator:
    """Evaluates some expressions at points, which are the columns of an array."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self.roots = roots
        self.nodes = post_order(roots)
        # What jumps from one value to another. Together, these say which piece a point is on.
        self.steps = [node for node in self.nodes if node.kind in _STEPS]

    def __call__(self, points: Array, dtype: DType = FLOAT64) -> Values:
        values: Values = {}
        for node in self.nodes:
            values[id(node)] = _value(node, values, points, dtype)
        return values

    def results(self, points: Array) -> Array:
        values = self(points)
        return np.array([values[id(root)] for root in self.roots], FLOAT64)

    def rounding_error(self, points: Array) -> Array:
        """How far each result moves when every operation errs by a few units in the last place.

        A constant may have been written with only the digits of a float32. Branches stay as they
        are, so that a wrong one is never taken for noise.
        """
        plain, random = self(points), np.random.RandomState(0)
        largest = np.zeros((len(self.roots), points.shape[1]))
        for _ in range(4):
            values: Values = {}
            for node in self.nodes:
                if node.kind in _STEPS:
                    value = plain[id(node)]
                else:
                    value = _value(node, values, points, FLOAT64)
                if node.kind not in _EXACT:
                    error = 2.0**-24 if node.kind == "constant" else 2.0**-50
                    value = value * (1 + error * random.standard_normal(value.shape))
                values[id(node)] = value
            moved = [abs(1.0 * values[id(root)] - plain[id(root)]) for root in self.roots]
            largest = np.fmax(largest, moved)
        return largest

    def same_piece(self, one: Values, other: Values) -> Array:
        return np.asarray(np.all([one[id(n)] == other[id(n)] for n in self.steps], axis=0))


def _value(node: Expr, values: Values, points: Array, dtype: DType) -> Array:
    work, args = working_type(dtype), [values[id(arg)] for arg in node.args]
    if node.kind == "input":
        return np.asarray(points[node.value], work)
    if node.kind in ("literal", "constant"):
        return np.full(points.shape[1], node.value, FLOAT64).astype(work)
    if node.kind == "rounded":
        return cast_array(args[0], dtype).astype(work)
    if node.kind not in LOGIC:
        args = [arg.astype(work) if arg.dtype == BOOL else arg for arg in args]
    return np.asarray(FUNCTIONS[node.kind](*args))


def as_text(node: Expr, names: dict[int, str], depth: int = 6) -> str:
    """The expression much as its author wrote it. `names` stand for some of its nodes."""
    if id(node) in names or not node.args:
        return names.get(id(node)) or f"{node.value:g}"
    if not depth:
        return "..."
    args = [as_text(arg, names, depth - 1) for arg in node.args]
    if node.kind not in _SIGNS:
        return f"{node.kind}({', '.join(args)})"
    args = [
        f"({text})" if arg.kind in _SIGNS and id(arg) not in names else text
        for arg, text in zip(node.args, args, strict=True)
    ]
    sign = _SIGNS[node.kind]
    if sign in ("<", "<=") and node.args[0].kind in ("literal", "constant"):
        # An expression holds x > 6 as 6 < x.
        sign, args = sign.replace("<", ">"), args[::-1]
    return sign + args[0] if len(args) == 1 else f" {sign} ".join(args)
