"""BatchNorm and the other normalisations, and Dropout."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import FLOAT32, UINT8
from minigraph.families.elementwise import Elementwise, differentiable_cast
from minigraph.families.map import cast, elementwise, full
from minigraph.families.reduce import reduce, sum_to
from minigraph.families.sweep import Axis
from minigraph.families.window import Pool
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.expr import Expr
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Primitive, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import (
    Shape,
    TensorSpec,
    channels_last_axes,
    merge_shapes,
    normalise_axis,
    with_size,
)
from minigraph.ops.rules import FloatOp, call, check_window, widened


def _count(shape: Shape, axes: Sequence[int]) -> float:
    return float(math.prod(shape[axis] for axis in axes))


def _sum(entry: Entry, axes: Sequence[int]) -> Entry:
    return reduce("sum", entry, axes, any_order=True)


@dataclass(frozen=True)
class Moments(Primitive):
    """The mean and the biased variance over `axes`, which are kept, in the working type."""

    error_effect = "absorbs"

    axes: tuple[int, ...]

    def output_names(self) -> Sequence[str]:
        return ("mean", "var")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        kept = tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0].shape))
        return [TensorSpec(kept, working_type(inputs[0].dtype))] * 2

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return Moments(channels_last_axes(self.axes, len(inputs[0].shape))), inputs

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        (data,), count = inputs, _count(inputs[0].shape, self.axes)
        mean = elementwise(lambda total: total / count, _sum(data, self.axes))
        squares = elementwise(lambda mean, x: (x - mean) ** 2, mean, data)
        return [mean, elementwise(lambda total: total / count, _sum(squares, self.axes))]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        count = _count(inputs[0].shape, self.axes)
        return [
            elementwise(
                lambda x, mean, a, b: (a + 2 * b * (x - mean)) / count,
                inputs[0],
                outputs[0],
                *heads,
            )
        ]


@dataclass(frozen=True)
class Normalize(Primitive):
    """(data, gamma, beta, mean, var), which broadcast, to the standardised and scaled data.

    If the moments are the data's own, over `axes`, its gradient covers the way through them too.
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

    def _inverse_deviation(self, var: Entry) -> Entry:
        return elementwise(lambda var: 1 / expr.sqrt(var + self.eps), var)

    def scale_and_shift(self, inputs: Sequence[Entry]) -> tuple[Entry, Entry] | None:
        if self.axes is not None:
            return None
        _, gamma, beta, mean, var = inputs
        scale = elementwise(lambda s, g: s * g, self._inverse_deviation(var), gamma)
        return scale, elementwise(lambda b, m, s: b - m * s, beta, mean, scale)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data, gamma, beta, mean, var = inputs
        inverse = self._inverse_deviation(var)
        if gamma.shape != var.shape:
            return [
                elementwise(
                    lambda x, g, b, m, s: (x - m) * s * g + b, data, gamma, beta, mean, inverse
                )
            ]
        scale = elementwise(lambda s, g: s * g, inverse, gamma)
        return [elementwise(lambda x, b, m, s: (x - m) * s + b, data, beta, mean, scale)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        (data, gamma, beta, mean, var), (head,) = inputs, heads
        inverse = self._inverse_deviation(var)
        along = elementwise(lambda s, grad, x, m: grad * ((x - m) * s), inverse, head, data, mean)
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
        for each in cast(head, var.dtype), along:
            total = _sum(
                each if gamma_is_uniform else elementwise(lambda x, g: x * g, each, gamma),
                self.axes,
            )
            sums.append(
                elementwise(
                    lambda x, g: (x * g if gamma_is_uniform else x) / count,
                    total,
                    gamma,
                    shape=var.shape,
                )
            )
        share = elementwise(
            lambda x, grad, g, m, s, shift, slope: s * (grad * g - shift - (x - m) * s * slope),
            *(data, head, gamma, mean, inverse, *sums),
        )
        return [share, *learned, None, None]


@dataclass(frozen=True)
class Normalizing(FloatOp):
    """Its inputs after the data have one value for each place along `channel_axis`."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "gamma", "beta")

    def channel_axis(self, rank: int) -> int:
        return normalise_axis(vars(self).get("axis", 1), rank)

    def moment_shape(self, shape: Shape) -> Shape:
        return (shape[self.channel_axis(len(shape))],)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], outputs[0])
        if shape is None:
            return [], []
        axis = self.channel_axis(len(shape))
        shape = with_size(shape, axis, shape[axis] or (inputs[1] or (0,))[0])
        moments = [self.moment_shape(shape)] * (len(outputs) - 1)
        return [shape, *[(shape[axis],)] * (len(inputs) - 1)], [shape, *moments]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 3 * inputs[0].size

    def aligned(self, inputs: Sequence[Entry]) -> list[Entry]:
        """The inputs after the data, shaped to broadcast with it."""
        shape = inputs[0].shape
        along = with_size((1,) * len(shape), self.channel_axis(len(shape)), inputs[1].shape[0])
        return [reshape(entry, along) for entry in inputs[1:]]


@register("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm")
@dataclass(frozen=True)
class BatchNorm(Normalizing):
    """Standardise each channel: by the batch in training, and by the moving statistics otherwise.

    Each training pass moves those towards the batch's mean and biased variance. `fix_gamma` takes
    gamma as 1. As in MXNet, the output named var is 1 / sqrt(variance + eps).
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "gamma", "beta", "moving_mean", "moving_var")

    eps: float = 1e-3
    momentum: float = 0.9
    fix_gamma: bool = True
    use_global_stats: bool = False
    output_mean_var: bool = False
    axis: int = 1
    cudnn_off: bool = False
    min_calib_range: float | None = None
    max_calib_range: float | None = None

    def output_names(self) -> Sequence[str]:
        return ("output", "mean", "var") if self.output_mean_var else ("output",)

    def mutates(self) -> Mapping[int, int]:
        return {3: len(self.output_names()), 4: len(self.output_names()) + 1}

    def input_attrs(self, name: str) -> Mapping[str, str]:
        start = {"moving_mean": "zero", "moving_var": "one"}.get(name)
        return {"__init__": f'["{start}", {{}}]'} if start else {}

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        """For float16 data, all the rest is float32."""
        (dtype,), _ = super().infer_type(inputs[:1], outputs[:1])
        rest = dtype and working_type(dtype)
        return [dtype, *[rest] * 4], [dtype, *[rest] * (len(outputs) - 1)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, states = inputs[0], list(inputs[3:])
        gamma, beta, *moments = self.aligned(inputs)
        if self.fix_gamma:
            gamma = full(gamma.shape, gamma.dtype, 1)
        axes = None
        if mode.training and not self.use_global_stats:
            rank, keep = len(data.shape), self.momentum
            axes = tuple(axis for axis in range(rank) if axis != self.channel_axis(rank))
            moments = apply_all(Moments(axes), [data])
            states = [
                elementwise(
                    lambda old, new: old * keep + new * (1 - keep), old, reshape(new, old.shape)
                )
                for old, new in zip(states, moments, strict=True)
            ]
        results = [apply(Normalize(self.eps, axes), data, gamma, beta, *moments)]
        if self.output_mean_var:
            mean, var = (reshape(each, inputs[1].shape) for each in moments)
            results += [mean, call("rsqrt", call("_plus_scalar", var, scalar=self.eps))]
        return results + states


@register("_contrib_SyncBatchNorm")
@dataclass(frozen=True)
class SyncBatchNorm(BatchNorm):
    """BatchNorm, for checkpoints that were trained on several devices. It uses one's batch."""

    ndev: int = 1
    key: str = ""


@register("LayerNorm")
@dataclass(frozen=True)
class LayerNorm(Normalizing):
    """Standardise along one axis."""

    axis: int = -1
    eps: float = 1e-5
    output_mean_var: bool = False

    def output_names(self) -> Sequence[str]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def moment_shape(self, shape: Shape) -> Shape:
        return with_size(shape, self.axis, 1)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, axes = inputs[0], (self.channel_axis(len(inputs[0].shape)),)
        mean, var = apply_all(Moments(axes), [data])
        results = [apply(Normalize(self.eps, axes), data, *self.aligned(inputs), mean, var)]
        if self.output_mean_var:
            deviation = call("sqrt", call("_plus_scalar", var, scalar=self.eps))
            results += [
                differentiable_cast(mean, data.dtype),
                differentiable_cast(deviation, data.dtype),
            ]
        return results


@register("InstanceNorm")
@dataclass(frozen=True)
class InstanceNorm(Normalizing):
    """Standardise each channel of each sample."""

    eps: float = 1e-3

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, axes = inputs[0], tuple(range(2, len(inputs[0].shape)))
        require(axes, f"data {data.shape} needs at least three axes")
        moments = apply_all(Moments(axes), [data])
        return [apply(Normalize(self.eps, axes), data, *self.aligned(inputs), *moments)]


@dataclass(frozen=True)
class _Damped(Elementwise):
    """x * (base + weight * energy) ** -power."""

    broadcasts = True

    base: float
    weight: float
    power: float

    def _factor(self, energy: Expr) -> Expr:
        total = self.base + self.weight * energy
        return (
            1 / expr.sqrt(total) if self.power == 0.5 else expr.exp(-self.power * expr.log(total))
        )

    def scalar(self, x: Expr, energy: Expr) -> Expr:
        return x * self._factor(energy)

    def derivative(self, grad: Expr, x: Expr, energy: Expr, y: Expr) -> tuple[Expr, Expr]:
        fall = -self.power * self.weight / (self.base + self.weight * energy)
        return grad * self._factor(energy), grad * y * fall


@register("L2Normalization")
@dataclass(frozen=True)
class L2Normalization(FloatOp):
    """Divide by sqrt(eps + the sum of squares) over each sample, its channels or its pixels."""

    eps: float = 1e-10
    mode: Literal["instance", "channel", "spatial"] = "instance"

    flops = Normalizing.flops

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, rank = widened(inputs[0]), len(inputs[0].shape)
        axes = {
            "instance": range(1, rank),
            "channel": range(1, min(rank, 2)),
            "spatial": range(2, rank),
        }[self.mode]
        require(axes, f"data {data.shape} has too few axes for the mode {self.mode!r}")
        energy = call("sum", call("square", data), axis=axes, keepdims=True)
        return [
            differentiable_cast(apply(_Damped(self.eps, 1.0, 0.5), data, energy), inputs[0].dtype)
        ]


@register("LRN")
@dataclass(frozen=True, kw_only=True)
class LRN(FloatOp):
    """Divide by (knorm + alpha * the mean square over `nsize` neighbouring channels) ** beta."""

    alpha: float = 1e-4
    beta: float = 0.75
    knorm: float = 2.0
    nsize: int

    def __post_init__(self) -> None:
        require(self.nsize > 0 and self.nsize % 2, f"nsize must be odd, not {self.nsize}")
        check_window((self.nsize,), None)

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return (self.nsize + 4) * inputs[0].size

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape = inputs[0].shape
        require(len(shape) > 1, f"data {shape} needs a batch axis and a channel axis")
        data = reshape(widened(inputs[0]), (*shape[:2], math.prod(shape[2:])))
        across = Axis(shape[1], shape[1], self.nsize, 1, self.nsize // 2)
        energy = apply(Pool("sum", (across,), channels_last=True), call("square", data))
        result = apply(_Damped(self.knorm, self.alpha / self.nsize, self.beta), data, energy)
        return [reshape(differentiable_cast(result, inputs[0].dtype), shape)]


@dataclass(frozen=True)
class _Masked(Elementwise):
    broadcasts = True

    scale: float

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], inputs[:1]

    def scalar(self, x: Expr, kept: Expr) -> Expr:
        return expr.where(kept, x * self.scale, 0)

    def derivative(self, grad: Expr, x: Expr, kept: Expr, y: Expr) -> tuple[Expr, int]:
        return self.scalar(grad, kept), 0


@register("Dropout")
@dataclass(frozen=True)
class Dropout(FloatOp):
    """In training, zero each element with probability p, and scale the rest by 1 / (1 - p).

    The mode `always` does so in inference too. One draw serves all places along `axes`.
    """

    p: float = 0.5
    mode: Literal["training", "always"] = "training"
    axes: tuple[int, ...] = ()
    cudnn_off: bool | None = False

    def __post_init__(self) -> None:
        require(0 <= self.p <= 1, f"p must be from 0 to 1, not {self.p}")

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape = inputs[0].shape
        if not self.p or not (mode.training or self.mode == "always"):
            return inputs
        for axis in self.axes:
            shape = with_size(shape, axis, 1)
        kept = elementwise(lambda draw: draw >= self.p, mode.uniform(shape, FLOAT32), dtype=UINT8)
        return [apply(_Masked(1 / (1 - self.p) if self.p < 1 else 0.0), inputs[0], kept)]
