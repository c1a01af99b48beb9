"""Activation and LeakyReLU.

A gradient reads the output wherever the output determines it well, so that the input can be
overwritten. NaN passes through each function, forward and backward.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from minigraph.base import FLOAT32
from minigraph.families.elementwise import Elementwise
from minigraph.families.map import elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import Shape, merge_shapes

SELU_SCALE = 1.0507009873554804934193349852946
SELU_ALPHA = 1.6732632423543772848170429916717


def by_sign(x: Expr, positive: Operand, otherwise: Operand) -> Expr:
    """Choose by the sign of `x`, or give NaN if `x` is NaN."""
    return where(x > 0, positive, where(x <= 0, otherwise, x))


def _softsign(x: Expr) -> Expr:
    return where(expr.isinf(x), expr.sign(x), x / (1 + abs(x)))


class Function(NamedTuple):
    value: Callable[[Expr], Expr]
    derivative: Callable[[Expr, Expr, Expr], Expr]  # of (grad, x, y)


FUNCTIONS = {
    # Where ReLU's output is not positive it is 0 or NaN, and so is its gradient.
    "relu": Function(lambda x: where(x <= 0, 0, x), lambda grad, x, y: where(y > 0, grad, y)),
    "sigmoid": Function(expr.sigmoid, lambda grad, x, y: grad * (y * (1 - y))),
    "tanh": Function(expr.tanh, lambda grad, x, y: grad * (1 - y * y)),
    "softrelu": Function(expr.softplus, lambda grad, x, y: grad * -expr.expm1(-y)),
    "softsign": Function(_softsign, lambda grad, x, y: grad / (1 + abs(x)) ** 2),
}


@register("Activation")
@dataclass(frozen=True)
class Activation(Elementwise):
    """Apply relu, sigmoid, tanh, softrelu (log(1 + exp(x))) or softsign (x / (1 + |x|))."""

    error_effect = "absorbs"

    act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]

    def scalar(self, x: Expr) -> Expr:
        return FUNCTIONS[self.act_type].value(x)

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return FUNCTIONS[self.act_type].derivative(grad, x, y)


for _name in ("relu", "sigmoid", "tanh", "softsign"):
    register_row(
        Elementwise,
        _name,
        f"The same as Activation with act_type='{_name}'.",
        scalar=FUNCTIONS[_name].value,
        derivative=FUNCTIONS[_name].derivative,
        keeps_sparse=_name in ("relu", "tanh"),
        error_effect="absorbs",
    )


def _leaky(x: Expr, slope: Operand) -> Expr:
    """A slope of 0 is exactly ReLU: -inf gives 0, not NaN."""
    return where(x <= 0, where(expr.constant(slope) == 0, 0, x * slope), x)


def _elu_derivative(grad: Expr, y: Expr, scale: float, depth: float) -> Expr:
    """The output falls towards -depth. Once rounding has taken it there, the slope is 0."""
    return by_sign(y, grad * scale, where(y <= expr.rounded(-depth), 0, grad * (y + depth)))


@register("LeakyReLU")
@dataclass(frozen=True)
class LeakyReLU(Elementwise):
    """Rectifiers that are not flat below zero.

    leaky: `slope * x`. prelu: `gamma * x`, with a learned gamma for each channel. rrelu: a slope
    drawn between the bounds in training, and their mean in inference; the slopes are a second
    output. elu: `slope * (exp(x) - 1)`. selu: the self-normalising elu. gelu: `x * Phi(x)`.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "gamma")
    error_effect = "absorbs"

    act_type: Literal["leaky", "prelu", "rrelu", "elu", "selu", "gelu"] = "leaky"
    slope: float = 0.25
    lower_bound: float = 0.125
    upper_bound: float = 0.334

    def __post_init__(self) -> None:
        require(
            self.act_type != "rrelu" or self.lower_bound <= self.upper_bound,
            f"lower_bound {self.lower_bound} is above upper_bound {self.upper_bound}",
        )

    def input_names(self) -> Sequence[str]:
        return self.arguments if self.act_type == "prelu" else ("data",)

    def output_names(self) -> Sequence[str]:
        return ("output", "mask") if self.act_type == "rrelu" else ("output",)

    def input_attrs(self, name: str) -> Mapping[str, str]:
        return {"__init__": '["Constant", {"value": 0.25}]'} if name == "gamma" else {}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], *outputs)
        gamma = inputs[1] if self.act_type == "prelu" else None
        if shape is not None and self.act_type == "prelu":
            gamma = (shape[1:2] or shape or (1,)) if gamma is None or gamma == (0,) else gamma
            require(
                len(gamma) <= max(len(shape), 1)
                and all(
                    size in (0, 1, wanted) or not wanted
                    for size, wanted in zip(_aligned(gamma, len(shape)), shape, strict=True)
                ),
                f"gamma has shape {gamma}, which does not go with data {shape}",
                f"give gamma the shape {shape[1:2] or shape}",
            )
        return [shape, gamma], [shape] * len(outputs)

    def operands(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        data, *gamma = inputs
        return [data, *(reshape(each, _aligned(each.shape, len(data.shape))) for each in gamma)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if self.act_type != "rrelu":
            return None
        (data,), low, high = inputs, self.lower_bound, self.upper_bound
        if not mode.training:
            mean = (low + high) / 2
            return [apply(LeakyReLU(slope=mean), data), full(data.shape, data.dtype, mean)]
        draws = mode.uniform(data.shape, FLOAT32)
        slopes = elementwise(lambda u: low + u * (high - low), draws, dtype=data.dtype)
        return [apply(_GivenSlopes(keeps_sign=low >= 0), data, slopes), slopes]

    def scalar(self, x: Expr, gamma: Expr | None = None) -> Expr:
        if self.act_type == "elu":
            return where(x > 0, x, self.slope * expr.expm1(x))
        if self.act_type == "selu":
            return where(x > 0, SELU_SCALE * x, SELU_SCALE * SELU_ALPHA * expr.expm1(x))
        if self.act_type == "gelu":
            return where(x == -math.inf, 0, x * expr.normal_cdf(x))
        return _leaky(x, self.slope if gamma is None else gamma)

    def derivative(self, grad: Expr, x: Expr, *rest: Expr) -> Expr | tuple[Expr, Expr]:
        y, slope = rest[-1], self.slope
        if self.act_type == "prelu":
            return by_sign(x, grad, grad * rest[0]), where(x > 0, 0, grad * x)
        if self.act_type == "selu":
            return _elu_derivative(grad, y, SELU_SCALE, SELU_SCALE * SELU_ALPHA)
        if self.act_type == "gelu":
            return grad * (expr.normal_cdf(x) + where(expr.isinf(x), 0, x * expr.normal_pdf(x)))
        # With a negative slope, a positive output could have come from either side.
        if self.act_type == "elu" and slope >= 0:
            return _elu_derivative(grad, y, 1, slope)
        if self.act_type == "elu":
            return where(x > 0, grad, grad * (slope * expr.exp(x)))
        return by_sign(y if slope >= 0 else x, grad, grad * slope if slope else 0)


def _aligned(gamma: Shape, rank: int) -> Shape:
    """One axis of gamma runs along the channels; several line up with the data's first axes."""
    lead = (1,) if len(gamma) == 1 and rank > 1 else ()
    return (*lead, *gamma, *(1,) * rank)[:rank]


@dataclass(frozen=True)
class _GivenSlopes(Elementwise):
    error_effect = "absorbs"

    keeps_sign: bool

    def scalar(self, x: Expr, slope: Expr) -> Expr:
        return _leaky(x, slope)

    def derivative(self, grad: Expr, x: Expr, slope: Expr, y: Expr) -> tuple[Operand, Operand]:
        return by_sign(y if self.keeps_sign else x, grad, grad * slope), 0
