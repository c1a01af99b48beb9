"""Summaries of arrays, beyond the plain reductions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import FLOAT32, FLOAT64, INT64, UINT8, Array, DType, is_floating
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.host import NumPyOp
from minigraph.families.map import cast, elementwise
from minigraph.families.reduce import reduce
from minigraph.graph import expr
from minigraph.graph.attributes import MAX_ITEMS, require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.expr import Expr
from minigraph.graph.formula import cast_array
from minigraph.graph.names import numbered_names
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import merge_shapes, normalise_axis
from minigraph.ops.joining import concatenate
from minigraph.ops.moments import Moments
from minigraph.ops.reduction import OverAxes, Sum
from minigraph.ops.rules import FloatOp, call, widened


@register("moments")
@dataclass(frozen=True)
class MeanAndVariance(FloatOp):
    """The mean and the biased variance over `axes`, by default all."""

    axes: tuple[int, ...] | None = None
    keepdims: bool = False

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [*Sum(self.axes, self.keepdims).infer_shape(inputs, outputs)[1]] * 2

    def _moments(self, data: Entry) -> list[Entry]:
        return apply_all(Moments(tuple(Sum(self.axes).axes(len(data.shape))), 0.0), [data])

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        shape, dtype, _ = self.result_specs([inputs[0].spec])[0]
        return [reshape(cast(each, dtype), shape) for each in self._moments(inputs[0])[::2]]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        data, mean = inputs[0], self._moments(inputs[0])[0]  # the output has been rounded
        count = data.spec.size / mean.spec.size
        return [
            elementwise(
                lambda x, mean, a, b: a / count + (x / 2 - mean / 2) * (4 * b / count),
                *(data, mean, *(reshape(head, mean.shape) for head in heads)),
            )
        ]


@register("_square_sum")
class SquareSum(OverAxes):
    """The sum of squares over `axis`, or with `exclude` over the other axes."""

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), total = inputs, Sum(self.axis, self.keepdims, self.exclude)
        squares = call("square", widened(data) if is_floating(data.dtype) else data)
        return [differentiable_cast(apply(total, squares), data.dtype)]


@register("cumsum", "_np_cumsum")
@dataclass(frozen=True)
class CumSum(NumPyOp):
    """Running sums along an axis, or of the flattened data, in the type `dtype` or the data's."""

    arguments: ClassVar[tuple[str, ...]] = ("a",)
    keeps_inputs = keeps_outputs = False

    axis: int | None = None
    dtype: DType | None = None

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if (shape := inputs[0]) is None or self.axis is None:
            return [], [None if shape is None else (math.prod(shape),)]
        normalise_axis(self.axis, len(shape))
        return super().infer_shape(inputs, outputs)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return ([], [self.dtype]) if self.dtype else super().infer_type(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if self.axis is not None and self.dtype is None:
            return None
        shape, dtype, _ = mode.results[0]
        return [
            apply(CumSum(self.axis or 0), reshape(differentiable_cast(inputs[0], dtype), shape))
        ]

    def forward(self, data: Array) -> Any:
        return data.cumsum(self.axis, FLOAT64 if is_floating(data.dtype) else INT64)

    def backward(self, grad: Array, data: None, output: None) -> Any:
        return np.flip(self.forward(np.flip(grad, self.axis)), self.axis)


@register("_histogram")
@dataclass(frozen=True)
class Histogram(NumPyOp):
    """The int64 counts of the data in some bins, and the bins' edges.

    The edges are `bins`, or `bin_cnt` equal steps over `range`. Only the last bin has its upper
    edge in it. Values outside all the bins are not counted.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "bins")

    bin_cnt: int | None = None
    range: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        require((self.bin_cnt is None) == (self.range is None), "bin_cnt and range go together")
        if self.bin_cnt is not None and self.range is not None:
            require(self.bin_cnt > 0, "bin_cnt must be positive")
            require(
                len(self.range) == 2 and 0 <= self.range[1] - self.range[0] < math.inf,
                f"range {self.range} must be two finite numbers, in order",
            )

    def input_names(self) -> Sequence[str]:
        return self.arguments if self.bin_cnt is None else ("data",)

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        edges = inputs[1] if self.bin_cnt is None else (self.bin_cnt + 1,)
        if edges is None:
            return [], []
        require(len(edges) == 1 and edges != (1,), f"bins {edges} must list two or more edges")
        return [], [(max(edges[0] - 1, 0),), edges]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        edges = inputs[-1] or inputs[0]
        return [inputs[0], edges][: len(inputs)], [INT64, edges]

    def forward(self, data: Array, bins: Array | None = None) -> Any:
        if bins is not None:
            require((bins[:-1] <= bins[1:]).all(), "the edges in bins must rise")
            return np.histogram(data, bins)
        assert self.bin_cnt and self.range
        low, high = self.range
        margin = 0.5 * (low == high)
        edges = np.linspace(low - margin, high + margin, self.bin_cnt + 1)
        # A value that equals an edge as it is returned belongs to the bin above that edge.
        rounded = cast_array(edges, data.dtype)
        return np.histogram(data, rounded)[0], rounded

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [None, heads[1]][: len(inputs)]


@dataclass(frozen=True)
class _Report(Op):
    """It gives a few numbers about arrays of any types and shapes, and no gradient."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [(1,)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [FLOAT32]

    def report(self, inputs: Sequence[Entry]) -> Entry:
        raise NotImplementedError

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [call("BlockGrad", self.report(inputs))]


def _none_of(faults: Sequence[Entry], dtype: DType) -> Entry:
    """1 if all their elements are 0, and otherwise 0."""
    counts = [reduce("sum", reshape(each, (each.spec.size,)), [0]) for each in faults]
    return elementwise(lambda n: n == 0, reduce("sum", concatenate(counts, 0), [0]), dtype=dtype)


@dataclass(frozen=True)
class _OfMany(_Report):
    variadic = True

    num_arrays: int = 1

    def input_names(self) -> Sequence[str]:
        require(0 < self.num_arrays <= MAX_ITEMS, f"num_arrays must be from 1 to {MAX_ITEMS}")
        return numbered_names("array_", self.num_arrays)


@register("all_finite")
@dataclass(frozen=True)
class AllFinite(_Report):
    """1 if every element is finite, else 0.

    Only mx.nd takes `init_output=False`, with which a 0 in `out` stays.
    """

    init_output: bool = True

    def __post_init__(self) -> None:
        require(self.init_output, "init_output=False is only for arrays, and needs out")

    def report(self, inputs: Sequence[Entry]) -> Entry:
        faults = [elementwise(lambda x: ~(abs(x) < math.inf), x, dtype=FLOAT32) for x in inputs]
        return _none_of(faults, FLOAT32)


@register("multi_all_finite")
@dataclass(frozen=True)
class MultiAllFinite(AllFinite, _OfMany):
    """Like all_finite, for `num_arrays` arrays together."""


@register("multi_sum_sq")
class MultiSumSq(_OfMany):
    """The sum of squares of each of `num_arrays` arrays, as a float32 vector."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [(len(inputs),)]

    def report(self, inputs: Sequence[Entry]) -> Entry:
        rows = (reshape(widened(entry), (entry.spec.size,)) for entry in inputs)
        return cast(concatenate([reduce("sum_of_squares", row, [0]) for row in rows], 0), FLOAT32)


@register("_contrib_allclose")
@dataclass(frozen=True)
class AllClose(_Report):
    """A uint8 that is 1 if |a - b| <= atol + rtol * |b| everywhere, and otherwise 0."""

    arguments: ClassVar[tuple[str, ...]] = ("a", "b")

    rtol: float = 1e-5
    atol: float = 1e-8
    equal_nan: bool = True

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [merge_shapes(*inputs)] * 2, [()]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [inputs[0] or inputs[1]] * 2, [UINT8]

    def report(self, inputs: Sequence[Entry]) -> Entry:
        def is_far(a: Expr, b: Expr) -> Expr:
            near = (a == b) | ((abs(a - b) <= self.atol + self.rtol * abs(b)) & ~expr.isinf(b))
            return ~(near | (expr.isnan(a) & expr.isnan(b)) if self.equal_nan else near)

        return reshape(_none_of([elementwise(is_far, *inputs, dtype=FLOAT32)], UINT8), ())
