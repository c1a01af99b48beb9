"""Optimizers' updates. Each is one fused kernel, which `out=weight` runs in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import FLOAT32
from minigraph.families.map import cast, elementwise_all
from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Shapes, Types
from minigraph.graph.registry import register, register_row


@dataclass(frozen=True, kw_only=True)
class Update(Op):
    """The inputs after the weight and its gradient are states, which it updates.

    Without `lr`, the learning rate is a last input with no axes, so that a plan serves every rate.
    A state named weight32 is the true weight, of which the first input is a rounded copy.
    """

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "rate")

    lr: float | None = None
    wd: float = 0.0
    rescale_grad: float = 1.0
    clip_gradient: float = -1.0
    lazy_update: bool = True  # sparse gradients are made dense, so this has no effect

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        """The next weight, and the next states."""
        raise NotImplementedError

    def clipped(self, grad: Expr) -> Expr:
        return _limited(grad, self.clip_gradient)

    def input_names(self) -> Sequence[str]:
        return self.arguments if self.lr is None else self.arguments[:-1]

    def mutates(self) -> Mapping[int, int]:
        return {position: position - 1 for position in range(2, len(self.arguments) - 1)}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        tensors, outputs = super().infer_shape(inputs[: len(self.arguments) - 1], outputs)
        return [*tensors, ()], outputs

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        dtype = inputs[0] or inputs[1]
        states = [FLOAT32 if "weight32" in self.arguments else dtype] * len(self.mutates())
        return [dtype, dtype, *states, dtype and working_type(dtype)], [dtype, *states]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        weight, grad, *states = inputs[: len(self.arguments) - 1]
        has_master = "weight32" in self.arguments
        true_weight = states.pop() if has_master else weight
        rates = inputs[len(self.arguments) - 1 :]

        def formula(w: Expr, g: Expr, *rest: Expr) -> Sequence[Expr]:
            rate = rest[-1] if self.lr is None else self.lr
            return self.advance(w, g * self.rescale_grad, rate, *rest[: len(states)])

        new_weight, *new_states = elementwise_all(formula, true_weight, grad, *states, *rates)
        return [cast(new_weight, weight.dtype), *new_states, *[new_weight] * has_master]


@register("sgd_update")
class SgdUpdate(Update):
    """A step of stochastic gradient descent."""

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
class NesterovUpdate(MomentumUpdate):
    """A step of Nesterov's accelerated gradient."""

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

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        mean, var = _mixed(states[0], grad, self.beta1), _mixed(states[1], grad * grad, self.beta2)
        return weight - rate * mean / (expr.sqrt(var) + self.epsilon), mean, var


@register("rmsprop_update")
@dataclass(frozen=True, kw_only=True)
class RmsPropUpdate(Update):
    """A step of RMSProp."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "n", "rate")

    gamma1: float = 0.95
    epsilon: float = 1e-8
    clip_weights: float = -1.0

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        square = _mixed(states[0], grad * grad, self.gamma1)
        moved = weight - rate * grad / expr.sqrt(square + self.epsilon)
        return _limited(moved, self.clip_weights), square


@register("rmspropalex_update")
@dataclass(frozen=True, kw_only=True)
class CenteredRmsPropUpdate(RmsPropUpdate):
    """A step of centred RMSProp, with momentum."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "n", "g", "delta", "rate")

    gamma2: float = 0.9

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad + self.wd * weight)
        square, mean = (
            _mixed(states[0], grad * grad, self.gamma1),
            _mixed(states[1], grad, self.gamma1),
        )
        step = self.gamma2 * states[2] - rate * grad / expr.sqrt(
            square - mean * mean + self.epsilon
        )
        return _limited(weight + step, self.clip_weights), square, mean, step


@register("_adagrad_update")
@dataclass(frozen=True, kw_only=True)
class AdaGradUpdate(Update):
    """A step of AdaGrad."""

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "history", "rate")

    epsilon: float = 1e-7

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

    rho: float = 0.9
    epsilon: float = 1e-5

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        grad = self.clipped(grad)
        grads = _mixed(states[0], grad * grad, self.rho)
        step = expr.sqrt(states[1] + self.epsilon) / expr.sqrt(grads + self.epsilon) * grad
        return weight - (step + self.wd * weight), grads, _mixed(states[1], step * step, self.rho)


def _mixed(old: Expr, new: Expr, keep: float) -> Expr:
    return keep * old + (1 - keep) * new


def _limited(value: Expr, limit: float) -> Expr:
    return expr.clip(value, -limit, limit) if limit >= 0 else value
