"""Optimizers' updates. Each is one fused kernel, which `out=weight` runs in place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.registry import register, register_row
from minigraph.ops.update_rule import Update, limited, mixed


@register("sgd_update")
@dataclass(frozen=True, kw_only=True)
class SgdUpdate(Update):
    """A step of stochastic gradient descent."""

    takes_lazy_update: ClassVar[bool] = True

    lazy_update: bool | None = True

    def descent(self, weight: Expr, grad: Expr, rate: Operand) -> Expr:
        return rate * (self.clipped(grad) + self.wd * weight)

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        return [weight - self.descent(weight, grad, rate)]


@register("sgd_mom_update")
@dataclass(frozen=True, kw_only=True)
class MomentumUpdate(SgdUpdate):
    """A step of stochastic gradient descent with momentum."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "mom", "rate")

    momentum: float = 0.0

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        velocity = self.momentum * states[0] - self.descent(weight, grad, rate)
        return weight + velocity, velocity


@register("nag_mom_update")
@dataclass(frozen=True, kw_only=True)
class NesterovUpdate(MomentumUpdate):
    """A step of Nesterov's accelerated gradient."""

    takes_lazy_update: ClassVar[bool] = False

    lazy_update: bool | None = None

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        descent, kept = self.descent(weight, grad, rate), self.momentum * states[0]
        moved = weight + (self.momentum * (kept - descent) - descent)
        # MXNet's velocity decays the weight that has already moved.
        return moved, kept - self.descent(moved, grad, rate)


for _base in SgdUpdate, MomentumUpdate, NesterovUpdate:
    register_row(
        _base,
        f"mp_{_base.name}",
        f"The same as {_base.name}, on a float32 copy of the weight.",
        arguments=(*_base.arguments[:-1], "weight32", "rate"),
    )


@register("adam_update")
@dataclass(frozen=True, kw_only=True)
class AdamUpdate(Update):
    """A step of Adam. The rate must include the correction of its bias."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "mean", "var", "rate")
    takes_lazy_update: ClassVar[bool] = True
    keeps_squares: ClassVar[bool] = True

    lazy_update: bool | None = True
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        mean, var = mixed(states[0], grad, self.beta1), mixed(states[1], grad * grad, self.beta2)
        return weight - rate * mean / (expr.sqrt(var) + self.epsilon), mean, var


@register("_decoupled_adam_update")
@dataclass(frozen=True, kw_only=True)
class AdamWUpdate(AdamUpdate):
    """A step of Adam whose weight decay is apart from the gradient, for `contrib.adamw_update`.

    `eta` multiplies the whole step, and `scale` the gradient. A scale of 0, NaN or infinity skips
    the step. With `lr`, both are 1.
    """

    arguments: ClassVar[tuple[str, ...]] = (*AdamUpdate.arguments, "eta", "scale")
    takes_lazy_update: ClassVar[bool] = False

    lazy_update: bool | None = None

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        eta, scale = states[2:] or (expr.constant(1),) * 2
        grad = self.clipped(grad * scale)
        mean, var = mixed(states[0], grad, self.beta1), mixed(states[1], grad * grad, self.beta2)
        moved = weight - eta * (rate * mean / (expr.sqrt(var) + self.epsilon) + self.wd * weight)
        is_taken = (scale != 0) & (abs(scale) < math.inf)
        pairs = zip((moved, mean, var), (weight, *states), strict=False)
        return [expr.where(is_taken, new, old) for new, old in pairs]


register_row(
    AdamWUpdate,
    "_mp_decoupled_adam_update",
    "The same as _decoupled_adam_update, on a float32 copy of the weight.",
    arguments=("weight", "grad", "mean", "var", "weight32", "rate", "eta", "scale"),
)


@register("rmsprop_update")
@dataclass(frozen=True, kw_only=True)
class RmsPropUpdate(Update):
    """A step of RMSProp."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "n", "rate")
    keeps_squares: ClassVar[bool] = True

    gamma1: float = 0.95
    epsilon: float = 1e-8
    clip_weights: float = -1.0

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        square = mixed(states[0], grad * grad, self.gamma1)
        moved = weight - rate * grad / expr.sqrt(square + self.epsilon)
        return limited(moved, self.clip_weights), square


@register("rmspropalex_update")
@dataclass(frozen=True, kw_only=True)
class CenteredRmsPropUpdate(RmsPropUpdate):
    """A step of centred RMSProp, with momentum."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "n", "g", "delta", "rate")

    gamma2: float = 0.9

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        square, mean = (
            mixed(states[0], grad * grad, self.gamma1),
            mixed(states[1], grad, self.gamma1),
        )
        # With a steady gradient the two terms cancel, and rounding can leave less than zero.
        variance = expr.maximum(square - mean * mean, 0)
        step = self.gamma2 * states[2] - rate * grad / expr.sqrt(variance + self.epsilon)
        return limited(weight + step, self.clip_weights), square, mean, step


@register("_adagrad_update", "_sparse_adagrad_update")
@dataclass(frozen=True, kw_only=True)
class AdaGradUpdate(Update):
    """A step of AdaGrad."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "history", "rate")
    keeps_squares: ClassVar[bool] = True

    epsilon: float = 1e-7

    @property
    def skips_absent_rows(self) -> bool:
        return not self.wd  # without decay, a gradient of zero changes nothing

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad)
        history = states[0] + grad * grad
        return weight - rate * (
            grad / expr.sqrt(history + self.epsilon) + self.wd * weight
        ), history


@register("_adadelta_update")
@dataclass(frozen=True, kw_only=True)
class AdaDeltaUpdate(Update):
    """A step of AdaDelta, which takes no notice of the rate."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "grads", "steps", "rate")
    keeps_squares: ClassVar[bool] = True

    rho: float = 0.9
    epsilon: float = 1e-5

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad)
        grads = mixed(states[0], grad * grad, self.rho)
        step = expr.sqrt(states[1] + self.epsilon) / expr.sqrt(grads + self.epsilon) * grad
        return weight - (step + self.wd * weight), grads, mixed(states[1], step * step, self.rho)
