"""Functions of two values. Each row gives an elementwise, a broadcasting and a scalar operator."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from minigraph.base import INT64, UINT8, accumulator_type, fits_int64, is_floating
from minigraph.families.elementwise import Elementwise
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import TensorSpec, merge_shapes
from minigraph.ops.rules import whole_bound

Pair = tuple[Operand, Operand]


def _flat(grad: Expr, a: Expr, b: Expr, y: Expr) -> Pair:
    return 0, 0


def _to_one(first: Expr, grad: Expr) -> Pair:
    return where(first, grad, 0), where(first, 0, grad)


def _power_derivative(grad: Expr, a: Expr, b: Expr, y: Expr) -> Pair:
    return where(b == 0, 0, grad * b * a ** (b - 1)), where(y == 0, 0, grad * y * expr.log(a))


def _modulo(a: Expr, b: Expr) -> Expr:
    rest = expr.call("fmod", a, b)
    return where(b == 0, 0, where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest))


def _modulo_derivative(grad: Expr, a: Expr, b: Expr, y: Expr) -> Pair:
    return where(b == 0, 0, grad), where(b == 0, 0, -grad * expr.floor(a / b))


def _hypot_derivative(grad: Expr, a: Expr, b: Expr, y: Expr) -> Pair:
    return where(y == 0, 0, grad * (a / y)), where(y == 0, 0, grad * (b / y))


class Row(NamedTuple):
    """The names of each form are between spaces, the saved one first."""

    words: str
    value: Callable[[Expr, Expr], Operand]
    derivative: Callable[[Expr, Expr, Expr, Expr], Pair]  # of (grad, a, b, y)
    elementwise: str
    broadcast: str
    scalar: str
    reversed_scalar: str = ""


def _test(words: str, value: Callable[[Expr, Expr], Operand], stem: str, old: str) -> Row:
    names = f"_{stem} _{old}", f"broadcast_{stem}", f"_{stem}_scalar _{old.replace('_', '')}Scalar"
    return Row(f"1 where {words}, else 0", value, _flat, *names)


TABLE = [
    Row(
        "a + b", operator.add, lambda grad, a, b, y: (grad, grad),
        "elemwise_add _add _plus _Plus _grad_add", "broadcast_add broadcast_plus",
        "_plus_scalar _PlusScalar",
    ),
    Row(
        "a - b", operator.sub, lambda grad, a, b, y: (grad, -grad),
        "elemwise_sub _sub _minus _Minus", "broadcast_sub broadcast_minus",
        "_minus_scalar _MinusScalar", "_rminus_scalar _RMinusScalar",
    ),
    Row(
        "a * b", operator.mul, lambda grad, a, b, y: (grad * b, grad * a),
        "elemwise_mul _mul _Mul", "broadcast_mul", "_mul_scalar _MulScalar",
    ),
    Row(
        "a / b", operator.truediv, lambda grad, a, b, y: (grad / b, -grad * (a / b) / b),
        "elemwise_div _div _Div", "broadcast_div",
        "_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar",
    ),
    Row(
        "a to the power b", operator.pow, _power_derivative,
        "_power _Power", "broadcast_power", "", "_rpower_scalar _RPowerScalar",
    ),
    Row(
        "the larger of a and b, or NaN", expr.maximum, lambda grad, a, b, y: _to_one(a >= b, grad),
        "_maximum _Maximum", "broadcast_maximum", "_maximum_scalar _MaximumScalar",
    ),
    Row(
        "the smaller of a and b, or NaN", expr.minimum, lambda grad, a, b, y: _to_one(a <= b, grad),
        "_minimum _Minimum", "broadcast_minimum", "_minimum_scalar _MinimumScalar",
    ),
    Row(
        "a modulo b, with the sign of b; 0 where b is 0", _modulo, _modulo_derivative,
        "_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar",
    ),
    Row(
        "sqrt(a * a + b * b)", lambda a, b: expr.call("hypot", a, b), _hypot_derivative,
        "_hypot _Hypot", "broadcast_hypot", "_hypot_scalar _HypotScalar",
    ),
    _test("neither is 0", operator.and_, "logical_and", "Logical_And"),
    _test("either is not 0", operator.or_, "logical_or", "Logical_Or"),
    _test("just one is 0", lambda a, b: (a == 0) != (b == 0), "logical_xor", "Logical_Xor"),
    _test("a == b", operator.eq, "equal", "Equal"),
    _test("a != b", operator.ne, "not_equal", "Not_Equal"),
    _test("a > b", operator.gt, "greater", "Greater"),
    _test("a >= b", operator.ge, "greater_equal", "Greater_Equal"),
    _test("a < b", operator.lt, "lesser", "Lesser"),
    _test("a <= b", operator.le, "lesser_equal", "Lesser_Equal"),
]  # fmt: skip
_STAY_SPARSE = {"elemwise_add", "elemwise_sub", "_mul_scalar", "_div_scalar"}

_BOUNDS = {"_maximum_scalar", "_minimum_scalar"}
_COMPARISONS = {row.scalar.split()[0] for row in TABLE if row.derivative is _flat}


@dataclass(frozen=True)
class WithScalar(Elementwise):
    row: ClassVar[Row]
    scalar_first: ClassVar[bool] = False

    scalar_: float = 1.0
    is_int: bool = True  # MXNet saves this, and it has no effect

    def scalar(self, x: Expr) -> Operand:
        return self.row.value(*self._pair(x))

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Operand:
        return self.row.derivative(grad, *self._pair(x), y)[self.scalar_first]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """Integers are compared with a scalar that no int64 equals without being rounded."""
        number = self.scalar_
        if is_floating(inputs[0].dtype) or fits_int64(number) or math.isnan(number):
            return None
        if self.name in _BOUNDS:
            return [apply(replace(self, scalar_=whole_bound(number)), *inputs)]
        if self.name in _COMPARISONS and abs(float(number)) == 1 << 63:
            # The ends of int64 round to this float, but twice as much is beyond them all.
            return [apply(replace(self, scalar_=2.0 * number), *inputs)]
        return None

    def _pair(self, x: Expr) -> tuple[Expr, Expr]:
        number = expr.constant(self.scalar_)
        return (number, x) if self.scalar_first else (x, number)


def _register(row: Row) -> None:
    two_arrays = {"arguments": ("lhs", "rhs"), "scalar": row.value, "derivative": row.derivative}
    forms: list[tuple[str, type[Elementwise], str, dict[str, object]]] = [
        (row.elementwise, Elementwise, "arrays a and b of one shape", two_arrays),
        (row.broadcast, Elementwise, "arrays that broadcast", {**two_arrays, "broadcasts": True}),
        (row.scalar, WithScalar, "an array a and a scalar b", {"row": row}),
        (
            row.reversed_scalar,
            WithScalar,
            "a scalar a and an array b",
            {"row": row, "scalar_first": True},
        ),
    ]
    for names, base, operands, members in forms:
        if names:
            sparse = names.split()[0] in _STAY_SPARSE
            register_row(
                base, names, f"For {operands}: {row.words}.", keeps_sparse=sparse, **members
            )


for _row in TABLE:
    _register(_row)


@register("_power_scalar", "_PowerScalar")
class PowerScalar(WithScalar):
    """For an array a and a scalar b: a to the power b. Small whole powers are products."""

    def scalar(self, x: Expr) -> Operand:
        return x**self.scalar_

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Operand:
        return grad * (self.scalar_ * x ** (self.scalar_ - 1)) if self.scalar_ else 0


_TERMS_AT_ONCE = 8


@register("add_n", "ElementWiseSum")
@dataclass(frozen=True)
class AddN(Elementwise):
    """The sum of arrays of one shape."""

    variadic = True
    keeps_sparse = True

    num_args: int

    def scalar(self, *terms: Expr) -> Expr:
        return functools.reduce(operator.add, terms)

    def derivative(self, grad: Expr, *values: Expr) -> tuple[Operand, ...]:
        return (grad,) * self.num_args

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """A few terms at a time, in their order, so that no kernel grows with their number."""
        dtype, terms = inputs[0].dtype, list(inputs[:_TERMS_AT_ONCE])
        for first in range(_TERMS_AT_ONCE, len(inputs), _TERMS_AT_ONCE):
            wide = accumulator_type(dtype)
            terms = [elementwise(self.scalar, *terms, dtype=wide, keeps_sparse=True)]
            terms += inputs[first : first + _TERMS_AT_ONCE]
        return [elementwise(self.scalar, *terms, dtype=dtype, keeps_sparse=True)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [heads[0]] * len(inputs)

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return self, inputs


@register("where")
class Where(Elementwise):
    """x where the condition is not 0, else y. A condition with one axis chooses whole rows."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        condition, shape = inputs[0], merge_shapes(*inputs[1:], *outputs)
        if condition is None or len(condition) != 1:
            shape = condition = merge_shapes(shape, condition)
        elif shape is not None:
            require(shape, f"condition {condition} has more axes than x and y")
            condition = shape[:1]
        return [condition, shape, shape], [shape]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        chosen, outputs = super().infer_type(inputs[1:], outputs)
        return [None, *chosen], outputs

    def operands(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        condition, x, y = inputs
        if is_floating(condition.dtype) and x.dtype == INT64:  # or x and y would become floats
            condition = elementwise(lambda value: value != 0, condition, dtype=UINT8)
        padding = (1,) * (len(x.shape) - len(condition.shape))
        return [reshape(condition, condition.shape + padding), x, y]

    def scalar(self, condition: Expr, x: Expr, y: Expr) -> Expr:
        return where(condition, x, y)

    def derivative(self, grad: Expr, condition: Expr, *rest: Expr) -> tuple[Operand, ...]:
        return (0, *_to_one(condition, grad))
