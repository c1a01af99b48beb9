"""Operators that take a part of an array, or reorder its axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.copy import Region, copy_out, inverse, permute
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, normalise_axis
from minigraph.ops.rules import ShapedByInput, split_image, typed_like_first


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
        return [copy_out(data, Region.whole(data.shape).sliced(self.spans(data.shape)))]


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


@register("slice", "crop")
@dataclass(frozen=True)
class Slice(Slicing):
    """Slice the leading axes, as Python does."""

    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    step: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        same = len(self.begin) == len(self.end) and len(self.step) in (0, len(self.end))
        require(same, "begin, end and step must have one length")
        require(0 not in self.step, "a step cannot be 0")

    def spans(self, shape: Shape) -> Sequence[slice]:
        return [*map(slice, self.begin, self.end, self.step or [None] * len(self.end))]


@register("reverse", "flip")
@dataclass(frozen=True)
class Reverse(Slicing):
    """Reverse the order along some axes."""

    axis: tuple[int, ...]

    def spans(self, shape: Shape) -> Sequence[slice]:
        axes = {normalise_axis(axis, len(shape)) for axis in self.axis}
        return [slice(None, None, -1 if axis in axes else 1) for axis in range(len(shape))]


@dataclass(frozen=True)
class Cropping(Op):
    """Keeps a box of its first input. A second gives only its shape."""

    def box(self, shape: Shape, *other: Shape) -> tuple[Shape, Shape]:
        """The sizes of the box, and where it starts."""
        raise NotImplementedError

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        known = [shape for shape in inputs if shape is not None]
        if len(known) < len(inputs):
            return [], []
        sizes, starts = self.box(*known)
        for size, start, whole in zip(sizes, starts, known[0], strict=True):
            fits = not whole or not size or 0 <= start <= whole - size
            require(
                fits and size >= 0, f"a box {sizes} at {starts} does not fit in data {known[0]}"
            )
        return [], [sizes]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        sizes, starts = self.box(*(entry.shape for entry in inputs))
        spans = [slice(start, start + size) for size, start in zip(sizes, starts, strict=True)]
        return [copy_out(inputs[0], Region.whole(inputs[0].shape).sliced(spans))]


@register("slice_like")
@dataclass(frozen=True)
class SliceLike(Cropping):
    """Keep as much of the start of each of `axes` as `shape_like` has; by default of all."""

    arguments: ClassVar[tuple[str, ...]] = ("data", "shape_like")

    axes: tuple[int, ...] = ()

    def box(self, shape: Shape, *other: Shape) -> tuple[Shape, Shape]:
        (like,) = other
        require(self.axes or len(like) == len(shape), f"{shape} and {like} differ in rank")
        axes = {normalise_axis(axis, len(shape)) for axis in self.axes or range(len(shape))}
        require(
            max(axes, default=-1) < len(like), f"shape_like {like} lacks some of axes {self.axes}"
        )
        return tuple(like[a] if a in axes else size for a, size in enumerate(shape)), (0,) * len(
            shape
        )


@register("Crop")
@dataclass(frozen=True)
class Crop(Cropping):
    """Crop NCHW data to `h_w` or to a second input's size, at `offset` or at the centre."""

    variadic = True

    num_args: Literal[1, 2]
    offset: tuple[int, ...] = (0, 0)
    h_w: tuple[int, ...] = (0, 0)
    center_crop: bool = False

    def __post_init__(self) -> None:
        require(len(self.offset) == len(self.h_w) == 2, "offset and h_w must have two numbers")
        require(self.num_args == 2 or min(self.h_w) > 0, "with one input, it needs a positive h_w")

    def input_names(self) -> Sequence[str]:
        return ("data", "crop_like")[: self.num_args]

    def box(self, shape: Shape, *other: Shape) -> tuple[Shape, Shape]:
        height, width = split_image(shape, 2, None)[2]
        kept = split_image(other[0], 2, None)[2] if other else self.h_w
        centred = (height - kept[0]) // 2, (width - kept[1]) // 2
        return shape[:2] + kept, (0, 0, *(centred if self.center_crop else self.offset))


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


@register("SwapAxis", "swapaxes")
@dataclass(frozen=True)
class SwapAxis(Permuting):
    """Swap two axes."""

    dim1: int = 0
    dim2: int = 0

    def order(self, rank: int) -> Sequence[int]:
        first, second = (normalise_axis(axis, rank) for axis in (self.dim1, self.dim2))
        return [{first: second, second: first}.get(axis, axis) for axis in range(rank)]


@register("depth_to_space")
@dataclass(frozen=True)
class DepthToSpace(ShapedByInput):
    """Spread the channels of NCHW data over blocks of pixels. The block's index is outermost."""

    block_size: int

    def __post_init__(self) -> None:
        require(self.block_size > 0, "block_size must be positive")

    def output_shape(self, shape: Shape) -> PartialShape:
        (batch, channels, (height, width)), block = split_image(shape, 2, None), self.block_size
        require(channels % block**2 == 0, f"{channels} channels do not fill blocks of {block}")
        return batch, channels // block**2, height * block, width * block

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (batch, _, height, width), block, result = inputs[0].shape, self.block_size, mode.results[0]
        blocks = reshape(inputs[0], (batch, block, block, result.shape[1], height, width))
        return [reshape(permute(blocks, (0, 3, 4, 1, 5, 2)), result.shape)]


@register("space_to_depth")
class SpaceToDepth(DepthToSpace):
    """The inverse of depth_to_space."""

    def output_shape(self, shape: Shape) -> PartialShape:
        (batch, channels, (height, width)), block = split_image(shape, 2, None), self.block_size
        require(
            height % block == width % block == 0, f"{shape} does not cut into blocks of {block}"
        )
        return batch, channels * block**2, height // block, width // block

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (batch, _, height, width), block = mode.results[0].shape, self.block_size
        blocks = reshape(inputs[0], (batch, inputs[0].shape[1], height, block, width, block))
        return [reshape(permute(blocks, (0, 3, 5, 1, 2, 4)), mode.results[0].shape)]
