"""Convolution and dense layers, as channels-last contractions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.contraction import Convolve, ConvolveData
from minigraph.families.copy import channels_first, channels_last
from minigraph.families.sweep import Axis, Sweep, input_sizes, output_sizes
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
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
        return [self.contract(*inputs)]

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


class Convolving(Layer):
    """What Convolution and Deconvolution share. Each lists these fields in MXNet's order."""

    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape
    num_filter: int
    num_group: int
    layout: Layout | None

    def __post_init__(self) -> None:
        companions = {"stride": (self.stride, 1), "dilate": (self.dilate, 1), "pad": (self.pad, 0)}
        check_window(self.kernel, self.layout, **companions)
        filters, groups = self.num_filter, self.num_group
        require(
            filters > 0 and groups > 0 and filters % groups == 0,
            f"num_filter {filters} must be a positive multiple of num_group {groups}",
        )

    def settings(self, sizes: Shape) -> Iterator[tuple[int, int, int, int, int]]:
        """Each axis's size, kernel, stride, pad and dilation."""
        companions = self.stride or (1, 1, 1), self.pad or (0, 0, 0), self.dilate or (1, 1, 1)
        return zip(sizes, self.kernel, *companions, strict=False)

    def check_groups(self, channels: int) -> None:
        require(
            channels % self.num_group == 0,
            f"the data's {channels} channels do not divide into {self.num_group} groups",
        )

    def contract(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        if is_channels_last(self.layout):
            return self.convolve(data, channels_first(weight), *bias)
        return channels_first(self.convolve(channels_last(data), weight, *bias))

    def convolve(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        """The same on channels-last data."""
        raise NotImplementedError


@register("Convolution", "Convolution_v1")
@dataclass(frozen=True, kw_only=True)
class Convolution(Convolving):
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

    def sweep(self, sizes: Shape) -> Sweep:
        axes = []
        for size, kernel, stride, pad, dilation in self.settings(sizes):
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
        self.check_groups(channels)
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

    def convolve(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        return apply(Convolve(self.sweep(data.shape[1:-1]), self.num_group), data, weight, *bias)


@register("Deconvolution")
@dataclass(frozen=True, kw_only=True)
class Deconvolution(Convolving):
    """The transpose of Convolution. The weight is (channels, num_filter / num_group, *kernel).

    `adj` lengthens the output's axes. `target_shape` chooses pad and adj to give those sizes.
    """

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    adj: tuple[int, ...] = ()
    target_shape: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    workspace: int = 512
    no_bias: bool = True
    cudnn_tune: Literal["off", "limited_workspace", "fastest"] | None = None
    cudnn_off: bool = False
    layout: Layout | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_window(
            self.kernel, self.layout, adj=(self.adj, 0), target_shape=(self.target_shape, 0)
        )

    def sweep(self, sizes: Shape) -> Sweep:
        """That of the convolution from the output back to the data."""
        axes = []
        for at, (size, kernel, stride, pad, dilation) in enumerate(self.settings(sizes)):
            reach = (size - 1) * stride + (kernel - 1) * dilation + 1
            length = reach - 2 * pad + (self.adj[at] if self.adj else 0)
            if any(self.target_shape):
                length = self.target_shape[at]
                pad = (reach - length + 1) // 2
            require(
                not size or (length > 0 and pad >= 0),
                f"data of size {sizes} cannot give an output of length {length} on axis {at}",
                "change pad, adj or target_shape",
            )
            axes.append(Axis(size and length, size, kernel, stride, pad, dilation))
        return tuple(axes)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        rank, layout = len(self.kernel), self.layout
        batch, channels, sizes = split_image(inputs[0], rank, layout)
        batch = batch or split_image(outputs[0], rank, layout)[0]
        channels = channels or (inputs[1] or (0,))[0]
        self.check_groups(channels)
        data = join_image(batch, channels, sizes, layout)
        weight = join_image(channels, self.num_filter // self.num_group, self.kernel, layout)
        output = join_image(batch, self.num_filter, input_sizes(self.sweep(sizes)), layout)
        return [data, weight, (self.num_filter,)], [output]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        biases = outputs[0].size * (len(inputs) > 2)
        return 2 * inputs[0].size * math.prod(inputs[1].shape[1:]) + biases

    def convolve(self, data: Entry, weight: Entry, *bias: Entry) -> Entry:
        transposed = ConvolveData(self.sweep(data.shape[1:-1]), self.num_group)
        return apply(transposed, data, weight, *bias)
