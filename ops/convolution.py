"""Convolution and dense layers, as channels-last contractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.contraction import Convolve
from minigraph.families.copy import channels_first, channels_last
from minigraph.families.elementwise import convert
from minigraph.families.sweep import Axis, Sweep, output_sizes
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.ops.rules import (
    FloatOp,
    Layout,
    check_window,
    is_channels_last,
    join_image,
    split_image,
)


@dataclass(frozen=True)
class Layer(FloatOp):
    """Has weights, and a bias unless its field `no_bias` is set."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "weight", "bias")

    def input_names(self) -> Sequence[str]:
        return self.arguments[:2] if vars(self)["no_bias"] else self.arguments

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return outputs[0].size * (2 * math.prod(inputs[1].shape[1:]) + (len(inputs) > 2))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        dtype = inputs[0].dtype
        widened = [convert(entry, working_type(dtype)) for entry in inputs]
        return [convert(self.contract(*widened), dtype)]

    def contract(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        raise NotImplementedError


@register("FullyConnected")
@dataclass(frozen=True)
class FullyConnected(Layer):
    """A dense layer: data @ weight.T + bias, on each sample or (without `flatten`) last axis."""

    num_hidden: int
    no_bias: bool = False
    flatten: bool = True

    def __post_init__(self) -> None:
        require(self.num_hidden > 0, f"num_hidden must be positive, not {self.num_hidden}")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (data, weight, *_), (output,) = inputs, outputs
        if data is None:
            return [None, (self.num_hidden, 0), (self.num_hidden,)], [
                (0, self.num_hidden) if self.flatten else None
            ]
        require(data, "the data has no dimensions")
        lead, rest = self._split(data)
        if output is not None and len(output) == len(lead) + 1:
            lead = tuple(size or known for size, known in zip(lead, output, strict=False))
        if rest == (0,) and weight is not None and len(weight) == 2:
            rest = weight[1:]
        parameters = [(self.num_hidden, math.prod(rest)), (self.num_hidden,)]
        return [lead + rest, *parameters], [(*lead, self.num_hidden)]

    def contract(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        lead, rest = self._split(data.shape)
        rows = reshape(data, (math.prod(lead), math.prod(rest)))
        return reshape(apply(Convolve(()), rows, weight, *bias), (*lead, self.num_hidden))

    def _split(self, shape: Shape) -> tuple[Shape, Shape]:
        at = 1 if self.flatten else -1
        return shape[:at], shape[at:]


@register("Convolution", "Convolution_v1")
@dataclass(frozen=True, kw_only=True)
class Convolution(Layer):
    """Cross-correlate over one, two or three axes, with zero padding.

    The weight is (num_filter, channels / num_group, *kernel), or has its channels last when the
    layout does. `workspace`, `cudnn_tune` and `cudnn_off` are kept and ignored.
    """

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    workspace: int = 1024
    no_bias: bool = False
    cudnn_tune: Literal["off", "limited_workspace", "fastest"] | None = None
    cudnn_off: bool = False
    layout: Layout | None = None

    def __post_init__(self) -> None:
        companions = {"stride": (self.stride, 1), "dilate": (self.dilate, 1), "pad": (self.pad, 0)}
        check_window(self.kernel, self.layout, **companions)
        require(
            self.num_filter > 0 and self.num_group > 0 and self.num_filter % self.num_group == 0,
            f"num_filter {self.num_filter} must be a positive multiple "
            f"of num_group {self.num_group}",
        )

    def sweep(self, sizes: Shape) -> Sweep:
        axes = []
        settings = self.stride or (1, 1, 1), self.pad or (0, 0, 0), self.dilate or (1, 1, 1)
        for size, kernel, stride, pad, dilation in zip(sizes, self.kernel, *settings, strict=False):
            room = size + 2 * pad - (kernel - 1) * dilation - 1
            require(
                room >= 0 or not size,
                f"kernel {self.kernel} reaches further than the padded input, of size {sizes}",
                "use a larger input, a smaller kernel or more pad",
            )
            axes.append(Axis(size, size and room // stride + 1, kernel, stride, pad, dilation))
        return tuple(axes)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        rank, layout = len(self.kernel), self.layout
        batch, channels, sizes = split_image(inputs[0], rank, layout)
        output_batch, _, wanted = split_image(outputs[0], rank, layout)
        if not channels and inputs[1] is not None and len(inputs[1]) == rank + 2:
            channels = split_image(inputs[1], rank, layout)[1] * self.num_group
        require(
            channels % self.num_group == 0,
            f"the data's {channels} channels do not divide into {self.num_group} groups",
        )
        if 0 in sizes:  # at stride 1, the output's size gives the input's
            sizes = tuple(
                axis.size or max(count + (axis.kernel - 1) * axis.dilation - 2 * axis.pad, 0)
                if count and axis.stride == 1
                else axis.size
                for axis, count in zip(self.sweep(sizes), wanted, strict=True)
            )
        batch = batch or output_batch
        data = join_image(batch, channels, sizes, layout)
        weight = join_image(self.num_filter, channels // self.num_group, self.kernel, layout)
        output = join_image(batch, self.num_filter, output_sizes(self.sweep(sizes)), layout)
        return [data, weight, (self.num_filter,)], [output]

    def contract(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        last = is_channels_last(self.layout)
        data, weight = (data, channels_first(weight)) if last else (channels_last(data), weight)
        result = apply(Convolve(self.sweep(data.shape[1:-1]), self.num_group), data, weight, *bias)
        return result if last else channels_first(result)
