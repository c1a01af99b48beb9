"""Operators that take a part of an array, or reorder its axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.families.copy import Region, gather, inverse, permute
from minigraph.graph.attributes import require
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, normalise_axis
from minigraph.ops.rules import ShapedByInput


@dataclass(frozen=True)
class Slicing(ShapedByInput):
    def spans(self, shape: Shape) -> Sequence[slice]:
        """A slice for each of the leading axes."""
        raise NotImplementedError

    def output_shape(self, shape: Shape) -> PartialShape:
        spans = self.spans(shape)
        require(len(spans) <= len(shape), f"data {shape} has fewer than {len(spans)} axes")
        sizes = Region.whole(shape).sliced(spans).shape
        for axis, (size, kept) in enumerate(zip(shape, sizes, strict=True)):
            require(kept or not size, f"the slice of axis {axis} of data {shape} is empty")
        return sizes

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data = inputs[0]
        return [gather(data, Region.whole(data.shape).sliced(self.spans(data.shape)))]


@register("slice_axis")
@dataclass(frozen=True)
class SliceAxis(Slicing):
    """Keep [begin, end) of one axis. Negative numbers count from the end, and None is the end."""

    axis: int
    begin: int
    end: int | None

    def spans(self, shape: Shape) -> Sequence[slice]:
        axis = normalise_axis(self.axis, len(shape))
        size = shape[axis]
        require(
            not size or (-size <= self.begin and (self.end or 0) <= size),
            f"[{self.begin}, {self.end}) is outside axis {axis} of data {shape}",
        )
        return [slice(None)] * axis + [slice(self.begin, self.end)]


@dataclass(frozen=True)
class Permuting(Op):
    def order(self, rank: int) -> Sequence[int]:
        """For each axis of the output, the input's axis."""
        raise NotImplementedError

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (data,), (output,) = inputs, outputs
        return (
            [output and tuple(output[axis] for axis in inverse(self.order(len(output))))],
            [data and tuple(data[axis] for axis in self.order(len(data)))],
        )

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [permute(inputs[0], self.order(len(inputs[0].shape)))]


@register("transpose")
@dataclass(frozen=True)
class Transpose(Permuting):
    """Put the axes in the order `axes`, by default the reverse of theirs."""

    axes: tuple[int, ...] = ()

    def order(self, rank: int) -> Sequence[int]:
        order = [normalise_axis(axis, rank) for axis in self.axes or range(rank)[::-1]]
        require(sorted(order) == [*range(rank)], f"axes {self.axes} must name each of {rank} once")
        return order
