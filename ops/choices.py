"""Random whole numbers, choices and orders. Each is a pure function of the call's key."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import FLOAT64, INT32, INT64, Array, DType
from minigraph.families.gather import take
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import TensorSpec, check_shape
from minigraph.ops.creation import Source, numbers_along
from minigraph.ops.distributions import fine_uniform
from minigraph.ops.rules import FloatOp, as_indices, call


@register("_random_randint", "random_randint")
@dataclass(frozen=True)
class RandInt(Source):
    """Whole numbers drawn from [low, high)."""

    usual_type: ClassVar[DType] = INT32

    low: int
    high: int
    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(
            -(2**48) <= self.low < self.high <= 2**48,
            "low must be under high, and both within 2^48 of 0",
        )

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (shape, dtype, _), low = mode.results[0], float(self.low)
        draws, count = fine_uniform(mode, shape), float(self.high - self.low)
        return [elementwise(lambda draw: low + expr.floor(draw * count), draws, dtype=dtype)]


class _Choose(NumPyOp):
    """From rows of weights and rows of uniform draws, the class on which each draw falls."""

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(inputs[1].shape, INT64)]

    def forward(self, weights: Array, draws: Array) -> Any:
        bounds = weights.cumsum(1, FLOAT64)
        totals = bounds[:, -1:]
        require(
            (weights >= 0).all() and ((totals > 0) & (totals < np.inf)).all(),
            "probabilities must be finite and not negative, and no row can be all zeros",
        )
        bounds = bounds / totals
        # A binary search of all the rows at once. No draw reaches the last bound, which is 1.
        classes, last = np.zeros(draws.shape, INT64), bounds.shape[1] - 1
        for bit in reversed(range(last.bit_length())):
            passed = np.take_along_axis(bounds, (classes + (1 << bit) - 1).clip(max=last), 1)
            classes += (passed <= draws) << bit
        return classes


@register("_sample_multinomial", "sample_multinomial")
@dataclass(frozen=True)
class Multinomial(FloatOp):
    """For each row of probabilities along the last axis, draw `shape` classes.

    With `get_prob`, a second output has the logarithm of each one's probability, and a gradient.
    """

    shape: tuple[int, ...] | None = None
    get_prob: bool = False
    dtype: DType = INT32

    def __post_init__(self) -> None:
        require(0 not in check_shape(self.shape or ()), "shape needs positive sizes")

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1") if self.get_prob else ("output",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if (data := inputs[0]) is None:
            return [], []
        require(data, "the data needs an axis for the classes")
        return [], [data[:-1] + (self.shape or ()) or (1,)] * len(outputs)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype, *super().infer_type(inputs, [])[0]]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), shape, count = inputs, mode.results[0].shape, inputs[0].shape[-1]
        rows = reshape(data, (math.prod(data.shape[:-1]), count))
        draws = fine_uniform(mode, (rows.shape[0], math.prod(self.shape or ())))
        classes = apply(_Choose(), rows, draws)
        results = [as_indices(classes, count, self.dtype, "give dtype='int32'")]
        if self.get_prob:
            places = elementwise(
                lambda at, row: at + row * float(count), classes, numbers_along(rows.shape, 0)
            )
            results.append(call("log", take(reshape(data, (data.spec.size,)), places, 0)))
        return [reshape(each, shape) for each in results]


@register("_shuffle", "shuffle")
class Shuffle(Op):
    """The slices along the first axis, in a random order."""

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        require(data.shape, "the data has no axes")
        return [take(data, call("argsort", fine_uniform(mode, data.shape[:1]), dtype=INT64), 0)]
