"""Convolution and region pooling whose samples are moved by learned offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import INT64
from minigraph.families.contraction import Convolve
from minigraph.families.copy import channels_first, channels_last, permute
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import take
from minigraph.families.map import elementwise
from minigraph.families.sweep import Axis
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.ops.bilinear import (
    NOWHERE,
    Taps,
    clamped,
    counting,
    differentiable,
    linear_taps,
    sample_points,
)
from minigraph.ops.convolution import Convolution, Convolving
from minigraph.ops.joining import part_of
from minigraph.ops.regions import MOST_BINS, PositionSensitive, Side, group_of_bins
from minigraph.ops.rules import call, laid_out, widened


class Deforming(Convolving):
    """What the two convolutions share. Each lists its fields in MXNet's order."""

    num_deformable_group: int
    no_bias: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.kernel) == 2, f"kernel {self.kernel} must have two sizes")
        require(self.num_deformable_group > 0, "num_deformable_group must be positive")

    def input_names(self) -> Sequence[str]:
        return self.arguments[:-1] if self.no_bias else self.arguments

    def place(self, place: Expr, size: int) -> Expr:
        """Where a sample reads, which differs near the edges."""
        raise NotImplementedError

    @property
    def _plain(self) -> Convolution:
        names = "kernel", "stride", "dilate", "pad", "num_filter", "num_group"
        return Convolution(**{name: vars(self)[name] for name in names})

    @property
    def _weight_at(self) -> int:
        return self.arguments.index("weight")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (data, *parameters), (output,) = self._plain.infer_shape(
            [inputs[0], inputs[self._weight_at]], outputs
        )
        assert data and output
        groups = self.num_deformable_group
        require(data[1] % groups == 0, f"{data[1]} channels do not divide into {groups} groups")
        taps = groups * math.prod(self.kernel)
        moves = [(data[0], each * taps, *output[2:]) for each in (2, 1)]
        return [data, *moves[: self._weight_at - 1], *parameters], [output]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return super().flops([inputs[0], *inputs[self._weight_at :]], outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """A dense layer, on what the taps read at each pixel."""
        weight, *bias = inputs[self._weight_at :]
        (filters, channels, *_), taps = weight.shape, math.prod(self.kernel)
        batch, _, *sizes = mode.results[0].shape
        pixels = batch * math.prod(sizes)
        read = self._read(*map(widened, inputs[: self._weight_at]))
        read = reshape(
            differentiable_cast(read, weight.dtype), (pixels, taps, self.num_group, channels)
        )
        read = reshape(permute(read, (0, 2, 1, 3)), (pixels, self.num_group * taps * channels))
        weight = reshape(channels_last(weight), (filters, taps * channels))
        result = apply(Convolve((), self.num_group), read, weight, *bias)
        return [channels_first(reshape(result, (batch, *sizes, filters)))]

    def _read(self, data: Entry, offset: Entry, *mask: Entry) -> Entry:
        """(batch, height, width, *kernel, deformable groups, channels of one)."""
        (batch, channels, height, width), groups = data.shape, self.num_deformable_group
        points = batch, *offset.shape[2:], *self.kernel, groups

        def by_point(entry: Entry, count: int) -> list[Entry]:
            entry = reshape(channels_last(entry), (*points[:3], groups, *self.kernel, count))
            entry = permute(entry, (6, 0, 1, 2, 4, 5, 3))
            return [part_of(entry, 0, slice(at, at + 1)) for at in range(count)]

        def places(axis: Axis, shift: Entry, ones: Shape) -> Entry:
            start = elementwise(
                lambda o, t: o * float(axis.stride) + t * float(axis.dilation) - float(axis.pad),
                counting((axis.outputs, 1, 1, *ones)),
                counting((axis.kernel, *ones)),
                dtype=data.dtype,
            )
            return differentiable(lambda a, b: self.place(a + b, axis.size), start, shift)

        y, x = map(places, self._plain.sweep((height, width)), by_point(offset, 2), [(1, 1), (1,)])
        factor = by_point(mask[0], 1)[0] if mask else None
        down = linear_taps(y, height, counting((batch, 1, 1, 1, 1, groups)), factor)
        planes = reshape(channels_last(data), (batch, height, width, groups, channels // groups))
        return sample_points(permute(planes, (0, 3, 1, 2, 4)), down, linear_taps(x, width))


@register("_contrib_DeformableConvolution")
@dataclass(frozen=True, kw_only=True)
class DeformableConvolution(Deforming):
    """A 2-D Convolution whose taps are moved, and read the data by bilinear interpolation.

    offset has the output's size, and a (y, x) pair of channels for each tap of each deformable
    group. A tap reads 0 before the first pixel, and repeats the last pixel for one pixel's length.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "offset", "weight", "bias")

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    num_deformable_group: int = 1
    workspace: int = 1024
    no_bias: bool = False
    layout: Literal["NCHW"] | None = None

    def place(self, place: Expr, size: int) -> Expr:
        return where((place < 0) | (place >= float(size)), NOWHERE, clamped(place, size))


@register("_contrib_ModulatedDeformableConvolution")
@dataclass(frozen=True, kw_only=True)
class ModulatedDeformableConvolution(Deforming):
    """A DeformableConvolution whose taps are also scaled, each by a channel of mask.

    The data is padded with zeros, and then interpolated.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "offset", "mask", "weight", "bias")

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    num_filter: int
    num_group: int = 1
    num_deformable_group: int = 1
    workspace: int = 1024
    no_bias: bool = False
    im2col_step: int = 64
    layout: Literal["NCHW"] | None = None

    def place(self, place: Expr, size: int) -> Expr:
        return where(place <= -1, NOWHERE, place)  # so a tap that rests on the padding has no slope


@register("_contrib_DeformablePSROIPooling")
@dataclass(frozen=True)
class DeformablePSROIPooling(PositionSensitive):
    """Like PSROIPooling, but a bin is the mean of those of its bilinear samples that are inside.

    It has `sample_per_part` of them along each axis. trans is (regions, 2 * classes, part_size,
    part_size), and its (x, y) pairs move the bins by `trans_std` times the region's size. The
    output's channels are divided among the classes.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "rois", "trans")

    spatial_scale: float
    output_dim: int
    group_size: int
    pooled_size: int
    part_size: int = 0
    sample_per_part: int = 1
    trans_std: float = 0.0
    no_trans: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.part_size <= MOST_BINS, f"part_size must be from 0 to {MOST_BINS}")
        require(
            0 < self.sample_per_part <= MOST_BINS, f"sample_per_part must be from 1 to {MOST_BINS}"
        )

    def input_names(self) -> Sequence[str]:
        return self.arguments[:2] if self.no_trans else self.arguments

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (data, rois), outputs = super().infer_shape(inputs, outputs)
        if self.no_trans or not rois:
            return [data, rois], outputs
        parts = (self.part_size or self.pooled_size,) * 2
        pairs = laid_out("trans", inputs[2], "regions", "2 * classes", *parts)[1]
        require(
            pairs % 2 == 0 and self.output_dim % (pairs // 2 or 1) == 0,
            f"trans has {pairs} channels, which must be twice a divisor of output_dim",
        )
        return [data, rois, (rois[0], pairs, *parts)], outputs

    def span(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        low, high = low * self.spatial_scale - 0.5, (high + 1) * self.spatial_scale - 0.5
        return low, expr.maximum(high - low, 0.1)

    def pool(self, data: Entry, images: Entry, down: Side, across: Side, *others: Entry) -> Entry:
        """The points are (regions, bins, bins, classes)."""
        (batch, _, *sizes), count, bins = data.shape, images.shape[0], self.pooled_size
        classes, groups = others[0].shape[1] // 2 if others else 1, self.groups[0]
        shape = batch, classes, self.output_dim // classes, groups, groups, *sizes
        planes = permute(reshape(data, shape), (0, 3, 4, 1, 5, 6, 2))
        group = group_of_bins(down, groups)
        plane = elementwise(
            lambda n, y, x, k: ((n * float(groups) + y) * float(groups) + x) * float(classes) + k,
            reshape(images, (count, 1, 1, 1)),
            reshape(group, (bins, 1, 1)),
            reshape(group, (bins, 1)),
            counting((classes,)),
        )
        still = elementwise(lambda: 0, dtype=data.dtype, shape=(1, *plane.shape))
        x, y = self._shifts(others[0]) if others else (still, still)
        taps = self._taps(down, y, (bins, 1, 1), plane), self._taps(across, x, (bins, 1), None)
        return reshape(sample_points(planes, *taps), (count, bins, bins, self.output_dim))

    def _shifts(self, trans: Entry) -> list[Entry]:
        """Each point's x and y."""
        (count, pairs, parts, _), bins = trans.shape, self.pooled_size
        numbers = counting((bins,), trans.dtype)
        part = differentiable_cast(
            elementwise(lambda n: n / float(bins) * float(parts), numbers), INT64
        )
        trans = permute(reshape(trans, (count, pairs // 2, 2, parts, parts)), (2, 0, 3, 4, 1))
        trans = take(take(trans, part, 2), part, 3)
        return [part_of(trans, 0, slice(at, at + 1)) for at in range(2)]

    def _taps(self, side: Side, shift: Entry, bins: Shape, plane: Entry | None) -> Taps:
        def place(start: Expr, length: Expr, shift: Expr, n: Expr, sample: Expr) -> Expr:
            size = length / float(side.bins)
            at = n * size + start + shift * self.trans_std * length
            at += sample * (size / float(self.sample_per_part))
            is_outside = (at < -0.5) | (at > side.pixels - 0.5)
            return where(is_outside, NOWHERE, clamped(at, side.pixels))

        ends = [reshape(each, (each.shape[0], 1, 1, 1)) for each in (side.start, side.length)]
        numbers = [
            counting(each, shift.dtype) for each in (bins, (self.sample_per_part, 1, 1, 1, 1))
        ]
        places = differentiable(place, *ends, shift, *numbers)
        inside = call("sum", differentiable(lambda at: at != NOWHERE, places), axis=0)
        share = differentiable(lambda count: 1 / expr.maximum(count, 1), inside)
        return linear_taps(places, side.pixels, plane, share)
