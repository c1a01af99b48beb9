"""BatchNorm and the other normalisations, and Dropout."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import FLOAT32, UINT8
from minigraph.families.elementwise import Elementwise, differentiable_cast
from minigraph.families.map import elementwise, full
from minigraph.families.sweep import Axis
from minigraph.families.window import Pool
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.expr import Expr
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import (
    Shape,
    TensorSpec,
    is_known,
    merge_shapes,
    normalise_axis,
    with_size,
)
from minigraph.ops.moments import Moments, Normalize, UnitLength
from minigraph.ops.rules import FloatOp, call, check_window, widened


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
            *moments, var = apply_all(Moments(axes, self.eps), [data])
            states = [
                elementwise(
                    lambda old, new: old * keep + new * (1 - keep), old, reshape(new, old.shape)
                )
                for old, new in zip(states, (moments[0], var), strict=True)
            ]
        results = [apply(Normalize(self.eps, axes), data, gamma, beta, *moments)]
        if self.output_mean_var:
            mean, spread = (reshape(each, inputs[1].shape) for each in moments)
            if axes is None:
                spread = call("sqrt", call("_plus_scalar", spread, scalar=self.eps))
            results += [mean, differentiable_cast(call("reciprocal", spread), mean.dtype)]
        return results + states


@register("_contrib_SyncBatchNorm")
@dataclass(frozen=True)
class SyncBatchNorm(BatchNorm):
    """BatchNorm, for checkpoints that were trained on several devices. It uses one's batch."""

    ndev: int = 1
    key: str = ""


@register("_contrib_BatchNormWithReLU")
class BatchNormWithReLU(BatchNorm):
    """BatchNorm, and then ReLU."""

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        result, *others = super().expand(inputs, mode) or ()
        return [call("relu", result), *others]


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
        moments = apply_all(Moments(axes, self.eps), [data])[:2]
        results = [apply(Normalize(self.eps, axes), data, *self.aligned(inputs), *moments)]
        if self.output_mean_var:
            results += [differentiable_cast(each, data.dtype) for each in moments]
        return results


@register("InstanceNorm")
@dataclass(frozen=True)
class InstanceNorm(Normalizing):
    """Standardise each channel of each sample."""

    eps: float = 1e-3

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, axes = inputs[0], tuple(range(2, len(inputs[0].shape)))
        require(axes, f"data {data.shape} needs at least three axes")
        moments = apply_all(Moments(axes, self.eps), [data])[:2]
        return [apply(Normalize(self.eps, axes), data, *self.aligned(inputs), *moments)]


@register("GroupNorm")
@dataclass(frozen=True)
class GroupNorm(Normalizing):
    """Standardise each group of channels of each sample.

    gamma and beta have one value for each group, or else, as in MXNet 2, one for each channel.
    """

    num_groups: int = 1
    eps: float = 1e-5
    output_mean_var: bool = False

    def __post_init__(self) -> None:
        require(self.num_groups > 0, "num_groups must be positive")

    def output_names(self) -> Sequence[str]:
        return ("output", "mean", "std") if self.output_mean_var else ("output",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape, groups = merge_shapes(inputs[0], outputs[0]), self.num_groups
        if shape is None:
            return [], []
        require(
            len(shape) > 1 and shape[1] % groups == 0,
            f"the channels of data {shape} do not make {groups} groups",
        )
        given = merge_shapes(*inputs[1:])
        by_channel = given is not None and is_known(given) and (not shape[1] or given == shape[1:2])
        learned = given if by_channel else (groups,)
        return [shape, learned, learned], [shape, *[(shape[0], groups)] * (len(outputs) - 1)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (batch, channels, *places), groups = inputs[0].shape, self.num_groups
        data = reshape(inputs[0], (batch, groups, channels // groups, math.prod(places)))
        learned = [reshape(x, (1, groups, x.spec.size // groups, 1)) for x in inputs[1:]]
        moments = apply_all(Moments((2, 3), self.eps), [data])[:2]
        results = [apply(Normalize(self.eps, (2, 3)), data, *learned, *moments), *moments]
        return [
            reshape(differentiable_cast(each, spec.dtype), spec.shape)
            for each, spec in zip(results, mode.results, strict=False)
        ]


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
        data, rank = inputs[0], len(inputs[0].shape)
        axes = {
            "instance": range(1, rank),
            "channel": range(1, min(rank, 2)),
            "spatial": range(2, rank),
        }[self.mode]
        require(axes, f"data {data.shape} has too few axes for the mode {self.mode!r}")
        return [apply(UnitLength(tuple(axes), self.eps), data)]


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
