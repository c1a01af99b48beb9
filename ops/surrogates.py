"""Operators whose gradient is, on purpose, not their derivative."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from minigraph.families.elementwise import Elementwise
from minigraph.graph.attributes import require
from minigraph.graph.build import apply
from minigraph.graph.expr import Expr
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import merge_shapes
from minigraph.ops.rules import FloatOp, call
from minigraph.ops.unary import TABLE

for _name in "round", "sign":
    register_row(
        Elementwise,
        f"_contrib_{_name}_ste",
        f"Like {_name}, but the gradient goes straight through.",
        scalar=TABLE[_name][1],
        derivative=lambda grad, x, y: grad,
        keeps_sparse=True,
    )


@register("_contrib_gradientmultiplier")
@dataclass(frozen=True)
class GradientMultiplier(Elementwise):
    """The data itself, with its gradient multiplied by `scalar`."""

    keeps_sparse = True

    scalar_: float = 1.0
    is_int: bool = True

    def scalar(self, x: Expr) -> Expr:
        return x

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad * self.scalar_


@dataclass(frozen=True)
class _Penalised(Elementwise):
    broadcasts = True

    target: float
    penalty: float

    def scalar(self, x: Expr, average: Expr) -> Expr:
        return x

    def derivative(self, grad: Expr, x: Expr, average: Expr, y: Expr) -> tuple[Expr, int]:
        slope = (1 - self.target) / (1 - average) - self.target / average
        return grad + self.penalty * slope, 0


@register("IdentityAttachKLSparseReg")
@dataclass(frozen=True)
class KLSparseness(FloatOp):
    """The data itself, with a penalty added to its gradient. It follows a sigmoid.

    The penalty is the Kullback-Leibler divergence of each unit's moving average from
    `sparseness_target`. Each training pass moves that average towards the batch's.
    """

    arguments = ("data", "moving_avg")

    sparseness_target: float = 0.1
    penalty: float = 0.001
    momentum: float = 0.9

    def mutates(self) -> Mapping[int, int]:
        return {1: 1}

    def input_attrs(self, name: str) -> Mapping[str, str]:
        return {"__init__": '["zero", {}]'} if name == "moving_avg" else {}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], outputs[0])
        require(shape is None or len(shape) == 2, f"data {shape} must have two axes")
        return ([shape, shape and shape[1:]],) * 2

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, average = inputs
        if mode.training:
            old = call("_mul_scalar", average, scalar=self.momentum)
            new = call("_mul_scalar", call("mean", data, axis=0), scalar=1 - self.momentum)
            average = call("elemwise_add", old, new)
        return [apply(_Penalised(self.sparseness_target, self.penalty), data, average), average]
