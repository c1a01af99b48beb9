"""Operators that repeat values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.families.copy import Region, broadcast_strides, copy_out
from minigraph.families.map import elementwise
from minigraph.families.reduce import sum_to
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, TensorSpec, normalise_axis, with_size
from minigraph.ops.rules import ShapedByInput, typed_like_first

_LONG_RUN = 16


@dataclass(frozen=True)
class Stretch(Op):
    shape: Shape

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(self.shape, inputs[0].dtype)]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """A map can fuse with its reader, but a copy is faster where the last axis is short."""
        (data,) = inputs
        if self.shape[-1] >= _LONG_RUN:
            return [elementwise(lambda x: x, data, shape=self.shape)]
        return [copy_out(data, Region(self.shape, broadcast_strides(data.shape, self.shape)))]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [sum_to(heads[0], inputs[0].shape, inputs[0].dtype)]


def stretch(entry: Entry, shape: Shape) -> Entry:
    """Broadcast to `shape`."""
    return entry if entry.shape == shape else apply(Stretch(shape), entry)


def repeat(entry: Entry, counts: Shape, whole: bool = False) -> Entry:
    """Along each axis, repeat every element so many times, or the `whole` axis."""
    step = -1 if whole else 1
    pairs = list(zip(entry.shape, counts, strict=True))
    spaced = tuple(itertools.chain(*((size, 1)[::step] for size, _ in pairs)))
    stretched = stretch(
        reshape(entry, spaced), tuple(itertools.chain(*(pair[::step] for pair in pairs)))
    )
    return reshape(stretched, tuple(map(math.prod, pairs)))


@dataclass(frozen=True)
class Broadcasting(ShapedByInput):
    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [stretch(inputs[0], mode.results[0].shape)]

    @staticmethod
    def with_sizes(shape: Shape, axes: Sequence[int], sizes: Sequence[int]) -> Shape:
        require(
            len(axes) == len(sizes),
            f"{len(sizes)} sizes do not go with {len(axes)} axes of {shape}",
        )
        for axis, size in zip(axes, sizes, strict=True):
            own = shape[normalise_axis(axis, len(shape))]
            require(
                size >= 0 and (own <= 1 or size in (0, own)),
                f"axis {axis} of {shape} cannot stretch to {size}",
            )
            shape = with_size(shape, axis, own if own > 1 else size)
        return shape


@register("broadcast_to")
@dataclass(frozen=True)
class BroadcastTo(Broadcasting):
    """Stretch axes of size 1 to `shape`, in which 0 keeps a size. Leading axes may be added."""

    shape: tuple[int, ...] = ()

    def output_shape(self, shape: Shape) -> PartialShape:
        shape = (1,) * (len(self.shape) - len(shape)) + shape
        sizes = [size or own for size, own in zip(self.shape, shape, strict=False)]
        return self.with_sizes(shape, range(len(shape)), sizes)


@register("broadcast_axis", "broadcast_axes")
@dataclass(frozen=True)
class BroadcastAxis(Broadcasting):
    """Stretch the named axes, of size 1, to the given sizes."""

    axis: tuple[int, ...] = ()
    size: tuple[int, ...] = ()

    def output_shape(self, shape: Shape) -> PartialShape:
        require(0 not in self.size, "a size cannot be 0")
        return self.with_sizes(shape, self.axis, self.size)


@register("broadcast_like")
@dataclass(frozen=True)
class BroadcastLike(Broadcasting):
    """Stretch `lhs_axes` to the sizes of the `rhs_axes` of rhs.

    By default all axes are stretched, and leading axes may be added.
    """

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "rhs")

    lhs_axes: tuple[int, ...] | None = None
    rhs_axes: tuple[int, ...] | None = None

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        lhs, rhs = inputs
        if lhs is None or rhs is None:
            return [], []
        if not (self.lhs_axes or self.rhs_axes):
            lhs = (1,) * (len(rhs) - len(lhs)) + lhs
        sizes = [rhs[normalise_axis(axis, len(rhs))] for axis in self.rhs_axes or range(len(rhs))]
        return [], [self.with_sizes(lhs, self.lhs_axes or range(len(lhs)), sizes)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)


@register("repeat")
@dataclass(frozen=True)
class Repeat(ShapedByInput):
    """Repeat each element along `axis`, or along the flattened data."""

    repeats: int
    axis: int | None = None

    def __post_init__(self) -> None:
        require(self.repeats > 0, "repeats must be positive")

    def _parts(self, shape: Shape) -> tuple[Shape, Shape]:
        shape = (math.prod(shape),) if self.axis is None else shape
        return shape, with_size((1,) * len(shape), self.axis or 0, self.repeats)

    def output_shape(self, shape: Shape) -> PartialShape:
        return tuple(map(math.prod, zip(*self._parts(shape), strict=True)))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, counts = self._parts(inputs[0].shape)
        return [repeat(reshape(inputs[0], shape), counts)]


@register("tile")
@dataclass(frozen=True)
class Tile(ShapedByInput):
    """Repeat the whole array, `reps` times along each of the last axes."""

    reps: tuple[int, ...]

    def __post_init__(self) -> None:
        require(min(self.reps, default=1) > 0, "reps must be positive")

    def _parts(self, shape: Shape) -> tuple[Shape, Shape]:
        more = len(self.reps) - len(shape)
        return (1,) * more + shape, (1,) * -more + self.reps

    def output_shape(self, shape: Shape) -> PartialShape:
        return tuple(map(math.prod, zip(*self._parts(shape), strict=True)))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, counts = self._parts(inputs[0].shape)
        return [repeat(reshape(inputs[0], shape), counts, whole=True)]
