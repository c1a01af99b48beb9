"""Optimizers' updates. Each is one fused kernel, which `out=weight` runs in place."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from minigraph.base import FLOAT16, FLOAT32, Array, DType
from minigraph.families.map import cast, elementwise_all
from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.formula import cast_array, compile_expression, placeholders, working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Op, Shapes, Types
from minigraph.graph.registry import register, register_row
from minigraph.graph.sparse import SparseValue, put_rows, take_rows
from minigraph.graph.spec import StorageType


@dataclass(frozen=True, kw_only=True)
class Update(Op):
    """The inputs after the weight and its gradient are states, which it updates.

    Without `lr`, the learning rate is a last input with no axes, so that a plan serves every rate.
    A state named weight32 is the true weight, of which the first input is a rounded copy.
    The states of a float16 weight may be float32.
    """

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "rate")
    takes_lazy_update: ClassVar[bool] = False
    # Whether a state sums squared gradients, which float16 has too little range for.
    keeps_squares: ClassVar[bool] = False

    lr: float | None = None
    wd: float = 0.0
    rescale_grad: float = 1.0
    clip_gradient: float = -1.0
    lazy_update: bool | None = None

    def __post_init__(self) -> None:
        if self.lazy_update is not None and not self.takes_lazy_update:
            warnings.warn(f"{self.name} takes no notice of lazy_update", stacklevel=2)

    @property
    def skips_absent_rows(self) -> bool:
        return self.takes_lazy_update and bool(self.lazy_update)

    def is_lazy(self, stypes: Sequence[StorageType]) -> bool:
        """Whether it changes only the rows that the gradient stores, given its inputs' storage."""
        weight, grad, *states = stypes[: len(self.arguments) - 1]
        is_fit = grad == "row_sparse" and weight != "csr" and set(states) <= {weight}
        return is_fit and self.skips_absent_rows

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
        given = [each for each in inputs[2 : len(self.arguments) - 1] if each is not None]
        is_wide = "weight32" in self.arguments or (dtype == FLOAT16 and FLOAT32 in given)
        states = [FLOAT32 if is_wide else dtype] * len(self.mutates())
        return [dtype, dtype, *states, dtype and working_type(dtype)], [dtype, *states]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        if self.is_lazy(inputs):
            return inputs[0], Dispatch.COMPUTE_EX
        return super().infer_storage_type(inputs)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        if self.is_lazy([entry.spec.stype for entry in inputs]):
            return None
        # The results take the type of the first operand, which must be the widest.
        widest = inputs[2 if self.mutates() else 0]
        self._check_range(widest.dtype)
        weight, *states = elementwise_all(lambda _, *rest: self._next(*rest), widest, *inputs)
        return [cast(weight, inputs[0].dtype), *states, *[weight] * self._has_master]

    def compute_ex(self, inputs: Sequence[Any]) -> Sequence[Array | SparseValue]:
        weight, grad, *states = inputs[: len(self.arguments) - 1]
        rows = grad.indices
        arrays = [take_rows(each, rows) if each.shape else each for each in inputs]
        dtypes = [array.dtype for array in arrays]
        self._check_range(widest := dtypes[2 if states else 0])
        expressions = self._next(*placeholders(len(arrays)))
        formula, constants, read = compile_expression(expressions, dtypes, widest)
        moved, *rest = formula.evaluate([arrays[at] for at in read], constants, grad.data.shape)
        results = [cast_array(moved, grad.data.dtype), *rest, *[moved] * self._has_master]
        return [
            put_rows(copy.deepcopy(old), rows, new)
            for old, new in zip([weight, *states], results, strict=True)
        ]

    @property
    def _has_master(self) -> bool:
        return "weight32" in self.arguments

    def _check_range(self, state_type: DType) -> None:
        if self.keeps_squares and state_type == FLOAT16:
            warnings.warn(
                f"{self.name}: float16 states lose the squares of small gradients, so steps can "
                "be far too long. To fix: make the states float32.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _next(self, weight: Expr, grad: Expr, *rest: Expr) -> Sequence[Expr]:
        """From all the inputs, the next true weight and the next values of the other states."""
        states = list(rest)
        rate = states.pop() if self.lr is None else self.lr
        weight = states.pop() if self._has_master else weight
        return self.advance(weight, grad * self.rescale_grad, rate, *states)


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
        mean, var = _mixed(states[0], grad, self.beta1), _mixed(states[1], grad * grad, self.beta2)
        return weight - rate * mean / (expr.sqrt(var) + self.epsilon), mean, var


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
        # With a steady gradient the two terms cancel, and rounding can leave less than zero.
        variance = expr.maximum(square - mean * mean, 0)
        step = self.gamma2 * states[2] - rate * grad / expr.sqrt(variance + self.epsilon)
        return _limited(weight + step, self.clip_weights), square, mean, step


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
        grads = _mixed(states[0], grad * grad, self.rho)
        step = expr.sqrt(states[1] + self.epsilon) / expr.sqrt(grads + self.epsilon) * grad
        return weight - (step + self.wd * weight), grads, _mixed(states[1], step * step, self.rho)


def _mixed(old: Expr, new: Expr, keep: float) -> Expr:
    return keep * old + (1 - keep) * new


def _limited(value: Expr, limit: float) -> Expr:
    return expr.clip(value, -limit, limit) if limit >= 0 else value
