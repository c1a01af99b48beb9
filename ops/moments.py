"""The arithmetic of the normalisations, arranged so that no finite input overflows."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from minigraph.base import FLOAT32, FLOAT64, is_storage_only
from minigraph.families.map import cast, elementwise
from minigraph.families.reduce import reduce, sum_to
from minigraph.graph import expr
from minigraph.graph.expr import Expr
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Primitive
from minigraph.graph.spec import Shape, TensorSpec, channels_last_axes
from minigraph.ops.powers import safe_scale, wider_type


def _count(shape: Shape, axes: Sequence[int]) -> float:
    return float(math.prod(shape[axis] for axis in axes))


def _sum(entry: Entry, axes: Sequence[int]) -> Entry:
    return reduce("sum", entry, axes, any_order=True)


def _standardised(x: Expr, mean: Expr, factor: Expr, halves: bool) -> Expr:
    """(x - mean) * factor. The difference of two finite values can overflow, but not its half."""
    return (x / 2 - mean / 2) * (2 * factor) if halves else (x - mean) * factor


def _range(data: Entry, axes: Sequence[int], eps: float) -> tuple[Entry, Entry, Entry]:
    """The extremes of float64 data, and a scale that keeps its squares, and eps, in range."""
    low, high = reduce("min", data, axes), reduce("max", data, axes)
    scale = elementwise(
        lambda low, high: safe_scale(expr.maximum(expr.maximum(-low, high), math.sqrt(abs(eps)))),
        *(low, high),
    )
    return low, high, scale


@dataclass(frozen=True)
class Moments(Primitive):
    """Over `axes`, which are kept: the mean, sqrt(variance + eps), and the biased variance.

    The mean has the working type, and the others are float64. The variance has no gradient. The
    mean of equal values is exactly that value, and only the variance can overflow.
    """

    error_effect = "absorbs"

    axes: tuple[int, ...]
    eps: float

    def output_names(self) -> Sequence[str]:
        return ("mean", "deviation", "var")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        kept = tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0].shape))
        return [TensorSpec(kept, working_type(inputs[0].dtype)), *[TensorSpec(kept, FLOAT64)] * 2]

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return Moments(channels_last_axes(self.axes, len(inputs[0].shape)), self.eps), inputs

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        (data,), count = inputs, _count(inputs[0].shape, self.axes)
        if data.dtype == FLOAT64:
            return self._lower_float64(data, count)
        total = reduce("wide_sum", data, self.axes, any_order=True)
        mean = elementwise(lambda total: total / count, total, dtype=FLOAT32)
        halves = elementwise(lambda mean, x: x / 2 - mean / 2, mean, data)
        squares = reduce("sum_of_squares", halves, self.axes, any_order=True)
        var = elementwise(lambda squares: 4 * squares / count, squares)
        return [mean, elementwise(lambda var: expr.sqrt(var + self.eps), var), var]

    def _lower_float64(self, data: Entry, count: float) -> Sequence[Entry]:
        """No type is wider, so the data is scaled, and the mean is held between its extremes."""
        low, high, scale = _range(data, self.axes, self.eps)
        total = _sum(elementwise(lambda x, c: x * c, data, scale), self.axes)
        mean = elementwise(
            lambda total, c, low, high: expr.clip(total / count / c, low, high),
            *(total, scale, low, high),
        )
        squares = _sum(
            elementwise(lambda x, m, c: (x * c - m * c) ** 2, data, mean, scale), self.axes
        )

        def deviation(squares: Expr, c: Expr) -> Expr:
            # Scaling may round eps to 0, which matters only where there is nothing else.
            c = expr.where(squares == 0, 1, c)
            root = expr.sqrt(squares / count + self.eps * c * c) / c
            return expr.minimum(root, sys.float_info.max)

        var = elementwise(lambda squares, c: squares / count / c / c, squares, scale)
        return [mean, elementwise(deviation, squares, scale), var]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        count = _count(inputs[0].shape, self.axes)
        inverse = elementwise(lambda d: 1 / d, outputs[1], dtype=outputs[0].dtype)
        return [
            elementwise(
                lambda x, m, s, a, b: (a + b * _standardised(x, m, s, halves=True)) / count,
                *(inputs[0], outputs[0], inverse, *heads[:2]),
            )
        ]


@dataclass(frozen=True)
class Normalize(Primitive):
    """(data, gamma, beta, mean, spread), which broadcast, to the standardised and scaled data.

    With no `axes`, the spread is a stored variance. Otherwise the mean and the spread are the first
    two of the data's own `Moments`, and the gradient covers the way through them too.
    """

    error_effect = "absorbs"

    eps: float
    axes: tuple[int, ...] | None

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(inputs[0].shape, inputs[0].dtype)]

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        axes = self.axes and channels_last_axes(self.axes, len(inputs[0].shape))
        return Normalize(self.eps, axes), inputs

    def _inverse_deviation(self, inputs: Sequence[Entry]) -> Entry:
        *_, mean, spread = inputs
        if self.axes is None:
            return elementwise(lambda var: 1 / expr.sqrt(var + self.eps), spread)
        return elementwise(lambda deviation: 1 / deviation, spread, dtype=mean.dtype)

    def _standardiser(self, data: Entry) -> Callable[[Expr, Expr, Expr], Expr]:
        """Only a mean of the data itself can be near the end of the working type's range."""
        halves = self.axes is not None and not is_storage_only(data.dtype)
        return functools.partial(_standardised, halves=halves)

    def scale_and_shift(self, inputs: Sequence[Entry]) -> tuple[Entry, Entry] | None:
        if self.axes is not None:
            return None
        _, gamma, beta, mean, _ = inputs
        scale = elementwise(lambda s, g: s * g, self._inverse_deviation(inputs), gamma)
        return scale, elementwise(lambda b, m, s: b - m * s, beta, mean, scale)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data, gamma, beta, mean, _ = inputs
        inverse, standard = self._inverse_deviation(inputs), self._standardiser(data)
        if gamma.shape != mean.shape:
            return [
                elementwise(
                    lambda x, g, b, m, s: standard(x, m, s) * g + b,
                    data,
                    gamma,
                    beta,
                    mean,
                    inverse,
                )
            ]
        scale = elementwise(lambda s, g: s * g, inverse, gamma)
        return [elementwise(lambda x, b, m, s: standard(x, m, s) + b, data, beta, mean, scale)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        (data, gamma, beta, mean, _), (head,) = inputs, heads
        inverse, standard = self._inverse_deviation(inputs), self._standardiser(data)
        along = elementwise(
            lambda s, grad, x, m: grad * standard(x, m, s), inverse, head, data, mean
        )
        learned = [
            sum_to(terms, parameter.shape, parameter.dtype, any_order=True)
            for terms, parameter in ((along, gamma), (head, beta))
        ]
        if self.axes is None:
            return [
                elementwise(lambda grad, g, s: grad * (g * s), head, gamma, inverse),
                *learned,
                None,
                None,
            ]
        count, sums = _count(data.shape, self.axes), []
        # Where gamma is the same over the axes, these are the sums above, and merge with them.
        gamma_is_uniform = all(gamma.shape[axis] == 1 for axis in self.axes)
        for each in cast(head, mean.dtype), along:
            total = _sum(
                each if gamma_is_uniform else elementwise(lambda x, g: x * g, each, gamma),
                self.axes,
            )
            sums.append(
                elementwise(
                    lambda x, g: (x * g if gamma_is_uniform else x) / count,
                    total,
                    gamma,
                    shape=mean.shape,
                )
            )
        share = elementwise(
            lambda x, grad, g, m, s, shift, slope: (
                s * (grad * g - shift - standard(x, m, s) * slope)
            ),
            *(data, head, gamma, mean, inverse, *sums),
        )
        return [share, *learned, None, None]


@dataclass(frozen=True)
class UnitLength(Primitive):
    """The data over sqrt(eps + its sum of squares over `axes`)."""

    error_effect = "absorbs"

    axes: tuple[int, ...]
    eps: float

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(inputs[0].shape, inputs[0].dtype)]

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return UnitLength(channels_last_axes(self.axes, len(inputs[0].shape)), self.eps), inputs

    def _inverse_norm(self, data: Entry) -> Entry:
        """In the next wider type, since a long row's norm is far above its largest element."""
        if data.dtype != FLOAT64:
            squares = reduce("sum_of_squares", data, self.axes)
            wide = wider_type(data.dtype)
            return elementwise(lambda total: 1 / expr.sqrt(total + self.eps), squares, dtype=wide)
        *_, scale = _range(data, self.axes, self.eps)
        squares = reduce("sum", elementwise(lambda x, c: (x * c) ** 2, data, scale), self.axes)
        return elementwise(lambda total, c: c / expr.sqrt(total + self.eps * c * c), squares, scale)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return [elementwise(lambda x, s: x * s, inputs[0], self._inverse_norm(inputs[0]))]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        values = inputs[0], heads[0], self._inverse_norm(inputs[0])
        work = working_type(inputs[0].dtype)
        terms = elementwise(lambda x, grad, s: grad * (x * s), *values, dtype=work)
        along = reduce("sum", terms, self.axes)
        return [elementwise(lambda x, grad, s, along: s * (grad - x * s * along), *values, along)]
