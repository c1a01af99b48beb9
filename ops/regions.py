"""Operators that pool regions of NCHW data into grids of bins.

`rois` has rows of (image, left, top, right, bottom), which `spatial_scale` brings to the data's
scale. They get no gradient, and a region of an image that is not in the batch gives zeros. The
arithmetic on corners is in MXNet's order, since its rounding decides which pixels a bin has.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from minigraph.base import INT64
from minigraph.families.copy import channels_first, channels_last, permute
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise
from minigraph.families.sample import SampleMax
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, floor, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape
from minigraph.ops.bilinear import (
    NOWHERE,
    Taps,
    as_table,
    clamped,
    counting,
    differentiable,
    linear_taps,
    sample_grids,
)
from minigraph.ops.joining import part_of
from minigraph.ops.rules import FloatOp, call, laid_out, widened

MOST_BINS = 1 << 12  # along a side; and as many samples along a bin's
_PAST_THE_END = 2.0**62  # a position that ends a list of taps


class Side(NamedTuple):
    """One axis of the regions, in the data's pixels. The entries are (regions, 1)."""

    start: Entry
    length: Entry
    bins: int
    pixels: int

    def per_bin(self, function: Callable[..., Operand], *others: Entry) -> Entry:
        """(regions, bins), from a function of (start, a bin's length, its number, *others)."""
        size = differentiable(lambda length: length / float(self.bins), self.length)
        return differentiable(
            function, self.start, size, counting((self.bins,), size.dtype), *others
        )

    def run(self, first: Entry, end: Entry, plane: Entry | None) -> Entry:
        """The positions of each bin's pixels, from `first` up to `end`."""

        def position(tap: Expr, first: Expr, end: Expr, plane: Operand = 0) -> Expr:
            return where(first + tap < end, plane * float(self.pixels) + first + tap, _PAST_THE_END)

        return elementwise(position, self.taps(), first, end, *filter(None, [plane]), dtype=INT64)

    def taps(self) -> Entry:
        """A region may be larger than its image, so a bin may have any number of the pixels."""
        return counting((self.pixels, 1, 1), self.start.dtype)

    def inside(self, place: Expr) -> Expr:
        return expr.clip(place, 0, float(self.pixels))


def _ceil(x: Expr) -> Expr:
    return -floor(-x)


@dataclass(frozen=True)
class RegionPooling(FloatOp):
    arguments: ClassVar[tuple[str, ...]] = ("data", "rois")

    @property
    def bins(self) -> Shape:
        raise NotImplementedError

    @property
    def groups(self) -> Shape:
        """Along each axis, how many groups of bins read channels of their own."""
        return 1, 1

    def corners(self, rois: Entry) -> Entry:
        return rois

    def span(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        """A region's start and length along an axis."""
        raise NotImplementedError

    def pool(self, data: Entry, images: Entry, down: Side, across: Side, *others: Entry) -> Entry:
        """The result, with its channels last. `images` is each region's, as int64 (regions, 1)."""
        raise NotImplementedError

    def __post_init__(self) -> None:
        require(
            len(self.bins) == 2 and all(0 < count <= MOST_BINS for count in self.bins),
            f"pooled_size must give a height and a width from 1 to {MOST_BINS}, not {self.bins}",
        )

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        channels = laid_out("data", inputs[0], "batch", "channels", "height", "width")[1]
        count, groups = laid_out("rois", inputs[1], "regions", 5)[0], math.prod(self.groups)
        require(channels % groups == 0, f"{channels} channels do not divide into {groups} groups")
        return [None, (count, 5)], [(count, channels // groups, *self.bins)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, rois, *others = map(widened, inputs)
        (batch, _, *sizes), rois = data.shape, call("BlockGrad", rois)
        images = part_of(rois, 1, slice(1))
        images = elementwise(lambda n: expr.clip(n, -1, float(batch)), images, dtype=INT64)
        corners, sides = self.corners(rois), []
        for at, bins, pixels in zip((2, 1), self.bins, sizes, strict=True):
            ends = [part_of(corners, 1, slice(each, each + 1)) for each in (at, at + 2)]
            start = differentiable(lambda low, high: self.span(low, high)[0], *ends)
            length = differentiable(lambda low, high: self.span(low, high)[1], *ends)
            sides.append(Side(start, length, bins, pixels))
        result = self.pool(data, images, sides[0], sides[1], *others)
        return [differentiable_cast(channels_first(result), inputs[0].dtype)]


def _sum_bins(
    data: Entry, images: Entry, sides: Sequence[Side], groups: Shape, taps: Callable[..., Taps]
) -> Entry:
    """Bins are divided into `groups`, each with channels of its own. `taps` takes (side, plane)."""
    batch, channels, height, width = data.shape
    if groups == (1, 1):
        return sample_grids(channels_last(data), taps(sides[0], images), taps(sides[1], None))
    channels //= math.prod(groups)
    planes = permute(reshape(data, (batch, channels, *groups, height, width)), (0, 2, 4, 3, 5, 1))
    planes = reshape(planes, (batch, groups[0] * height, groups[1] * width, channels))
    down, across = map(group_of_bins, sides, groups)
    down = elementwise(lambda image, group: image * float(groups[0]) + group, images, down)
    return sample_grids(planes, taps(sides[0], down), taps(sides[1], across))


def group_of_bins(side: Side, groups: int) -> Entry:
    return elementwise(lambda n: n * float(groups) / float(side.bins), counting((side.bins,)))


@register("ROIPooling")
@dataclass(frozen=True)
class ROIPooling(RegionPooling):
    """The maximum of each bin of each region (image, left, top, right, bottom).

    The scaled corners are rounded to pixels, and the last pixel is part of the region. An empty bin
    gives 0.
    """

    pooled_size: tuple[int, ...]
    spatial_scale: float

    @property
    def bins(self) -> Shape:
        return self.pooled_size

    def corners(self, rois: Entry) -> Entry:
        return call("round", differentiable(lambda corner: corner * self.spatial_scale, rois))

    def span(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        return low, expr.maximum(high - low + 1, 1)

    def pool(self, data: Entry, images: Entry, down: Side, across: Side, *others: Entry) -> Entry:
        def positions(side: Side, plane: Entry | None) -> Entry:
            first = side.per_bin(lambda start, size, n: side.inside(floor(n * size) + start))
            end = side.per_bin(lambda start, size, n: side.inside(_ceil((n + 1) * size) + start))
            return side.run(first, end, plane)

        table = as_table(channels_last(data))
        return apply(
            SampleMax(table.shape), table, positions(down, images), positions(across, None)
        )


@register("_contrib_ROIAlign")
@dataclass(frozen=True)
class ROIAlign(RegionPooling):
    """The mean of bilinear samples in each bin of each region (image, left, top, right, bottom).

    A bin has `sample_ratio` samples along each axis, or by default one for each pixel. `aligned`
    puts the centres of pixels at halves. With `position_sensitive`, each bin has its own channels.
    """

    pooled_size: tuple[int, ...]
    spatial_scale: float
    sample_ratio: int = -1
    position_sensitive: bool = False
    aligned: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.sample_ratio <= MOST_BINS, f"sample_ratio is over the limit of {MOST_BINS}")

    @property
    def bins(self) -> Shape:
        return self.pooled_size

    @property
    def groups(self) -> Shape:
        return self.bins if self.position_sensitive else (1, 1)

    def span(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        low, high = (x * self.spatial_scale - 0.5 * self.aligned for x in (low, high))
        return low, high - low if self.aligned else expr.maximum(high - low, 1)

    def pool(self, data: Entry, images: Entry, down: Side, across: Side, *others: Entry) -> Entry:
        taps = self._taps_of_samples if self.sample_ratio > 0 else self._taps_of_pixels
        return _sum_bins(data, images, (down, across), self.groups, taps)

    @staticmethod
    def _place(side: Side, place: Expr) -> Expr:
        """Up to a pixel outside the image, a sample reads the edge."""
        is_outside = (place < -1) | (place > float(side.pixels))
        return where(is_outside, NOWHERE, clamped(place, side.pixels))

    def _taps_of_samples(self, side: Side, plane: Entry | None) -> Taps:
        count = float(self.sample_ratio)

        def place(start: Expr, size: Expr, n: Expr, sample: Expr) -> Expr:
            return self._place(side, start + n * size + (sample + 0.5) * size / count)

        places = side.per_bin(place, counting((self.sample_ratio, 1, 1), side.start.dtype))
        positions, weights = linear_taps(places, side.pixels, plane)
        return Taps(positions, differentiable(lambda weight: weight / count, weights))

    def _taps_of_pixels(self, side: Side, plane: Entry | None) -> Taps:
        """The number of samples is data. So each pixel is one tap, with all that they give it.

        Samples are over half a pixel apart, so five in a row include all that are near a pixel.
        """

        def weight(start: Expr, size: Expr, n: Expr, first: Expr, tap: Expr) -> Expr:
            start, pixel, count = start + n * size, first + tap, expr.maximum(_ceil(size), 1)
            nearest = floor((pixel - 1 - start) * count / size - 0.5)
            nearest, total = where((nearest > 0) & (count > 1), nearest, 0), expr.constant(0)
            for sample in (nearest + step for step in range(5)):
                distance = abs(self._place(side, start + (sample + 0.5) * size / count) - pixel)
                total += where((sample < count) & (distance < 1), 1 - distance, 0)
            return total / count

        def pixel(last: bool, start: Expr, size: Expr, n: Expr) -> Expr:
            margin = size / expr.maximum(_ceil(size), 1) / 2
            return floor(
                clamped(start + n * size + (size - margin if last else margin), side.pixels)
            )

        first = side.per_bin(lambda *each: pixel(False, *each))
        end = side.per_bin(lambda *each: side.inside(pixel(True, *each) + 2))
        return Taps(side.run(first, end, plane), side.per_bin(weight, first, side.taps()))


class PositionSensitive(RegionPooling):
    """Each group of bins reads `output_dim` channels of its own."""

    spatial_scale: float
    output_dim: int
    pooled_size: int
    group_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.output_dim > 0, "output_dim must be positive")
        require(0 <= self.group_size <= MOST_BINS, f"group_size must be from 0 to {MOST_BINS}")

    @property
    def bins(self) -> Shape:
        return (self.pooled_size,) * 2

    @property
    def groups(self) -> Shape:
        return (self.group_size or self.pooled_size,) * 2

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data = 0, self.output_dim * math.prod(self.groups), 0, 0
        laid_out("data", inputs[0], "batch", data[1], "height", "width")
        (_, rois), outputs = super().infer_shape([data, inputs[1]], outputs)
        return [data, rois], outputs

    def corners(self, rois: Entry) -> Entry:
        return call("round", rois)

    def span(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        low, high = low * self.spatial_scale, (high + 1) * self.spatial_scale
        return low, expr.maximum(high - low, 0.1)


@register("_contrib_PSROIPooling")
@dataclass(frozen=True)
class PSROIPooling(PositionSensitive):
    """The mean of each bin of each region (image, left, top, right, bottom), as in R-FCN.

    The data has `output_dim` channels for each of `group_size` by `group_size` groups of bins. By
    default each bin is a group.
    """

    spatial_scale: float
    output_dim: int
    pooled_size: int
    group_size: int = 0

    def pool(self, data: Entry, images: Entry, down: Side, across: Side, *others: Entry) -> Entry:
        def taps(side: Side, plane: Entry | None) -> Taps:
            first = side.per_bin(lambda start, size, n: side.inside(floor(n * size + start)))
            end = side.per_bin(lambda start, size, n: side.inside(_ceil((n + 1) * size + start)))
            weights = differentiable(
                lambda first, end, _: 1 / (end - first), first, end, side.taps()
            )
            return Taps(side.run(first, end, plane), weights)

        return _sum_bins(data, images, (down, across), self.groups, taps)
