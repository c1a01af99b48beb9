"""The rules of the rarer optimizers. Only those use them, so they are not registered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode
from minigraph.ops.distributions import Normal
from minigraph.ops.update_rule import Update, mixed
from minigraph.ops.updates import SgdUpdate

Names = tuple[str, ...]


class SignUpdate(Update):
    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        return [weight - rate * (expr.sign(grad) + self.wd * weight)]


@dataclass(frozen=True, kw_only=True)
class SignumUpdate(Update):
    arguments: ClassVar[Names] = ("weight", "grad", "mom", "rate")

    momentum: float
    wd_lh: float

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        velocity = mixed(states[0], -(self.clipped(grad) + self.wd * weight), self.momentum)
        return weight + rate * (expr.sign(velocity) - self.wd_lh * weight), velocity


class LangevinUpdate(Update):
    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        def moved(weight: Expr, grad: Expr, rate: Expr, noise: Expr) -> Expr:
            slope = self.clipped(grad * self.rescale_grad) + self.wd * weight
            return weight - rate / 2 * slope + expr.sqrt(rate) * noise

        return [elementwise(moved, *inputs, Normal.draw(mode, *mode.results[0][:2], (0.0, 1.0)))]


@dataclass(frozen=True, kw_only=True)
class DelayCompensatedUpdate(Update):
    arguments: ClassVar[Names] = ("weight", "grad", "mom", "previous", "rate")

    momentum: float
    lamda: float

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad)
        drift = self.lamda * grad * grad * (weight - states[1])
        velocity = self.momentum * states[0] - rate * (grad + self.wd * weight + drift)
        return weight + velocity, velocity, weight


@dataclass(frozen=True, kw_only=True)
class LarsUpdate(Update):
    """With an `eta` of zero, the rate is not scaled."""

    arguments: ClassVar[Names] = ("weight", "grad", "mom", "rate", "momentum")

    eta: float
    eps: float

    def measured(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        return (weight, grad) if self.eta else ()

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        velocity, momentum, *norms = states
        if norms:
            trust = self.eta * norms[0] / (norms[1] + self.wd * norms[0] + self.eps)
            rate = rate * expr.where((norms[0] > 0) & (norms[1] > 0), trust, 1)
        velocity = momentum * velocity - rate * (self.clipped(grad) + self.wd * weight)
        return weight + velocity, velocity


@dataclass(frozen=True, kw_only=True)
class LargeBatchUpdate(SgdUpdate):
    """It adds the gradient to `total`. If `is_due`, it takes a step with their mean."""

    arguments: ClassVar[Names] = ("weight", "grad", "mom", "total", "rate", "is_due")

    momentum: float
    batch_scale: float
    scale: float  # it stands for rescale_grad, which the norms must not include
    is_adaptive: int

    def measured(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        return (weight, (states[1] + grad) / self.batch_scale) if self.is_adaptive else ()

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        old, total, is_due, *norms = states
        if norms:
            size, slope = (norm**2 for norm in norms)
            rate = rate * expr.clip(expr.sqrt(size / (slope + self.wd * size + 1e-18)), 0.01, 100)
        mean = (total + grad) * (self.scale / self.batch_scale)
        velocity = self.momentum * old - self.descent(weight, mean, rate)
        return _either(is_due > 0, [weight + velocity, velocity, 0], [weight, old, total + grad])


@dataclass(frozen=True, kw_only=True)
class AdamaxUpdate(Update):
    arguments: ClassVar[Names] = ("weight", "grad", "mean", "largest", "rate")

    beta1: float
    beta2: float

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        mean = mixed(states[0], grad, self.beta1)
        largest = expr.maximum(self.beta2 * states[1], abs(grad))
        return weight - expr.where(largest == 0, 0, rate * mean / largest), mean, largest


@dataclass(frozen=True, kw_only=True)
class _MomentsUpdate(Update):
    """`first` and `second` correct the bias of the two moments."""

    arguments: ClassVar[Names] = ("weight", "grad", "mean", "var", "rate", "first", "second")

    beta1: float
    beta2: float
    epsilon: float

    def moments(self, grad: Expr, states: Sequence[Expr]) -> tuple[Expr, Expr]:
        return mixed(states[0], grad, self.beta1), mixed(states[1], grad * grad, self.beta2)


class NadamUpdate(_MomentsUpdate):
    arguments: ClassVar[Names] = (*_MomentsUpdate.arguments, "ahead")

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad, (first, second, ahead) = self.clipped(grad + self.wd * weight), states[2:]
        mean, var = self.moments(grad, states)
        step = (first * mean + ahead * grad) / (expr.sqrt(second * var) + self.epsilon)
        return weight - rate * step, mean, var


@dataclass(frozen=True, kw_only=True)
class LambUpdate(_MomentsUpdate):
    lower_bound: float
    upper_bound: float

    def measured(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        """The weight, and the direction of its step."""
        (mean, var), (first, second) = self.moments(self.clipped(grad), states), states[2:4]
        return weight, first * mean / (expr.sqrt(second * var) + self.epsilon) + self.wd * weight

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        size = expr.minimum(expr.maximum(states[4], self.lower_bound), self.upper_bound)
        trust = expr.where((size == 0) | (states[5] == 0), 1, size / states[5])
        direction = self.measured(weight, grad, rate, *states)[1]
        return weight - rate * trust * direction, *self.moments(self.clipped(grad), states)


class FtmlUpdate(_MomentsUpdate):
    arguments: ClassVar[Names] = ("weight", "grad", "d", "v", "z", "rate", "first", "second")

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        d, v, z, first, second = states
        grad = self.clipped(grad + self.wd * weight)
        mean, var = self.moments(grad, (z, v))
        divisor = (expr.sqrt(second * var) + self.epsilon) / (first * rate)
        leader = mean - (divisor - self.beta1 * d) * weight
        return _either(rate == 0, [weight, d, v, z], [-leader / divisor, divisor, var, leader])


@dataclass(frozen=True, kw_only=True)
class FtrlUpdate(Update):
    arguments: ClassVar[Names] = ("weight", "grad", "z", "n", "rate")

    lamda1: float
    beta: float

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad)
        n = states[1] + grad * grad
        z = states[0] + grad - (expr.sqrt(n) - expr.sqrt(states[1])) * weight / rate
        shrunk = (expr.sign(z) * self.lamda1 - z) / ((self.beta + expr.sqrt(n)) / rate + self.wd)
        moved = expr.where(abs(z) <= self.lamda1, 0, shrunk)
        return _either(rate == 0, [weight, *states], [moved, z, n])


def _either(condition: Operand, chosen: Sequence[Operand], others: Sequence[Operand]) -> list[Expr]:
    return [expr.where(condition, *pair) for pair in zip(chosen, others, strict=True)]
