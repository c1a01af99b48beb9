"""Operators that put arrays side by side, or cut one into several."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from minigraph.base import MXNetError
from minigraph.families.copy import Region, assemble, copy_out
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.names import numbered_names
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, merge_shapes, normalise_axis, with_size
from minigraph.ops.repeating import stretch
from minigraph.ops.rules import ShapedByInput

_MAX_OUTPUTS = 1 << 16


def concatenate(entries: Sequence[Entry], axis: int) -> Entry:
    if len(entries) == 1:
        return entries[0]
    bounds = [0, *itertools.accumulate(entry.shape[axis] for entry in entries)]
    whole = Region.whole(with_size(entries[0].shape, axis, bounds[-1]))
    regions = [whole.along(axis, slice(*pair)) for pair in itertools.pairwise(bounds)]
    return assemble(whole.shape, list(zip(entries, regions, strict=True)))


def part_of(entry: Entry, axis: int, span: slice) -> Entry:
    return copy_out(entry, Region.whole(entry.shape).along(axis, span))


def _inserted(shape: PartialShape, axis: int, size: int) -> PartialShape:
    if shape is None:
        return None
    axis = normalise_axis(axis, len(shape) + 1)
    return (*shape[:axis], size, *shape[axis:])


def _removed(shape: PartialShape, axis: int) -> PartialShape:
    if shape is None:
        return None
    axis = normalise_axis(axis, len(shape))
    return shape[:axis] + shape[axis + 1 :]


@register("Concat", "concat")
@dataclass(frozen=True)
class Concat(Op):
    """Join arrays along the axis `dim`."""

    variadic = True

    num_args: int
    dim: int = 1

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shapes = [*inputs, *outputs]
        try:
            rest = merge_shapes(*(_removed(shape, self.dim) for shape in shapes))
        except MXNetError as error:
            raise error.at(f"joining {[*filter(None, inputs)]} along axis {self.dim}") from None
        *sizes, total = (shape[self.dim] if shape else 0 for shape in shapes)
        if total and sizes.count(0) == 1:
            sizes[sizes.index(0)] = max(total - sum(sizes), 0)
        joined = _inserted(rest, self.dim, 0 if 0 in sizes else sum(sizes))
        return [_inserted(rest, self.dim, size) for size in sizes], [joined]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [concatenate(inputs, self.dim % len(inputs[0].shape))]


@register("stack")
@dataclass(frozen=True, kw_only=True)
class Stack(Op):
    """Join arrays of one shape along a new axis."""

    variadic = True

    axis: int = 0
    num_args: int

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(*inputs, _removed(outputs[0], self.axis))
        return [shape] * len(inputs), [_inserted(shape, self.axis, len(inputs))]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        layer = with_size(mode.results[0].shape, self.axis, 1)
        return [concatenate([reshape(entry, layer) for entry in inputs], self.axis % len(layer))]


@register("SliceChannel", "split")
@dataclass(frozen=True)
class SliceChannel(Op):
    """Cut one axis into equal parts. `squeeze_axis` removes it, if each part has size 1."""

    num_outputs: int
    axis: int = 1
    squeeze_axis: bool = False

    def __post_init__(self) -> None:
        require(
            0 < self.num_outputs <= _MAX_OUTPUTS, f"num_outputs must be from 1 to {_MAX_OUTPUTS}"
        )

    def output_names(self) -> Sequence[str]:
        return numbered_names("output", self.num_outputs)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, part, count = inputs[0], merge_shapes(*outputs), self.num_outputs
        if data is not None:
            size = data[normalise_axis(self.axis, len(data))]
            require(
                size % count == 0, f"axis {self.axis} of {data} does not cut into {count} parts"
            )
            require(
                not self.squeeze_axis or size in (0, count),
                f"parts of {size // count} cannot be squeezed",
            )
        if self.squeeze_axis:
            if data is not None and len(data) == 1:
                return [(count,)], [(1,)] * count
            part = merge_shapes(part, _removed(data, self.axis))
            return [_inserted(part, self.axis, count)], [part] * count
        part = merge_shapes(part, data and with_size(data, self.axis, size // count))
        return [part and with_size(part, self.axis, part[self.axis] * count)], [part] * count

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), axis = inputs, self.axis % len(inputs[0].shape)
        bounds = range(0, data.shape[axis] + 1, data.shape[axis] // self.num_outputs)
        parts = (part_of(data, axis, slice(*pair)) for pair in itertools.pairwise(bounds))
        return [reshape(part, mode.results[0].shape) for part in parts]


@register("_split_v2")
@dataclass(frozen=True)
class SplitAt(Op):
    """Cut one axis into so many `sections`, or else into parts that start at `indices`.

    `squeeze_axis` removes the axis, if each part has size 1.
    """

    indices: tuple[int, ...]
    axis: int = 1
    squeeze_axis: bool = False
    sections: int = 0

    def __post_init__(self) -> None:
        count = self.sections or len(self.indices)
        require(0 < count <= _MAX_OUTPUTS, f"there must be from 1 to {_MAX_OUTPUTS} parts")

    def output_names(self) -> Sequence[str]:
        return numbered_names("output", self.sections or len(self.indices))

    def _spans(self, size: int) -> list[slice]:
        """The first sections are one longer than the rest, if they cannot all be equal."""
        length, longer = divmod(size, self.sections or 1)
        starts = [n * length + min(n, longer) for n in range(self.sections)] or self.indices
        return [slice(*pair) for pair in itertools.pairwise([*starts, size])]

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if (data := inputs[0]) is None:
            return [], []
        size = data[normalise_axis(self.axis, len(data))]
        sizes = [len(range(size)[span]) for span in self._spans(size)]
        require(all(sizes) or not size, f"a part of axis {self.axis} of {data} would be empty")
        if self.squeeze_axis:
            require(max(sizes) <= 1, f"parts of {max(sizes)} cannot be squeezed")
            return [], [_removed(data, self.axis) or (1,)] * len(sizes)
        return [], [with_size(data, self.axis, each) for each in sizes]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), axis = inputs, self.axis % len(inputs[0].shape)
        pairs = zip(self._spans(data.shape[axis]), mode.results, strict=True)
        return [reshape(part_of(data, axis, span), spec.shape) for span, spec in pairs]


@register("Pad", "pad")
@dataclass(frozen=True)
class Pad(ShapedByInput):
    """Pad with a constant, with the edge's values, or with their reflection.

    `pad_width` has two numbers for each axis: how much goes before, and how much after.
    """

    mode: Literal["constant", "edge", "reflect"]
    pad_width: tuple[int, ...]
    constant_value: float = 0.0

    def widths(self) -> list[tuple[int, int]]:
        return list(zip(self.pad_width[::2], self.pad_width[1::2], strict=True))

    def output_shape(self, shape: Shape) -> PartialShape:
        require(
            len(self.pad_width) == 2 * len(shape) and min(self.pad_width, default=0) >= 0,
            f"pad_width {self.pad_width} needs two numbers, 0 or more, for each axis of {shape}",
        )
        pairs = list(zip(shape, self.widths(), strict=True))
        require(
            self.mode != "reflect" or all(max(width) < size for size, width in pairs if size),
            f"data {shape} is too small to reflect by {self.pad_width}",
        )
        return tuple(size and size + sum(width) for size, width in pairs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,), shape = inputs, mode.results[0].shape
        if self.mode == "constant":
            inside = Region.whole(shape).sliced([slice(a, -b or None) for a, b in self.widths()])
            return [assemble(shape, [(data, inside)], self.constant_value)]
        for axis, (before, after) in enumerate(self.widths()):
            parts = (
                [self._margin(data, axis, slice(1), slice(before, 0, -1), before)] if before else []
            )
            parts.append(data)
            if after:
                parts.append(
                    self._margin(data, axis, slice(-1, None), slice(-2, -2 - after, -1), after)
                )
            data = concatenate(parts, axis)
        return [data]

    def _margin(self, data: Entry, axis: int, edge: slice, mirror: slice, width: int) -> Entry:
        if self.mode == "reflect":
            return part_of(data, axis, mirror)
        return stretch(part_of(data, axis, edge), with_size(data.shape, axis, width))
