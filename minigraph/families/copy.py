"""The strided-copy family: transposes, slices, joins and padding, and their gradients."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minigraph.base import Array
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Output, Primitive, Shapes
from minigraph.graph.spec import Shape, Slices, TensorSpec, channels_last_order, dense_strides


class Region(NamedTuple):
    """Some elements of a dense tensor. The offset and strides count elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def whole(cls, shape: Shape) -> Region:
        return cls(shape, dense_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def sliced(self, spans: Sequence[slice]) -> Region:
        """Slice the leading axes."""
        shape, strides, offset = list(self.shape), list(self.strides), self.offset
        for axis, span in enumerate(spans):
            taken = range(shape[axis])[span]
            offset += taken.start * strides[axis]
            shape[axis], strides[axis] = len(taken), strides[axis] * taken.step
        return Region(tuple(shape), tuple(strides), offset)

    def along(self, axis: int, span: slice) -> Region:
        return self.sliced([slice(None)] * axis + [span])

    def permuted(self, axes: Sequence[int]) -> Region:
        shape, strides = (tuple([values[axis] for axis in axes]) for values in self[:2])
        return Region(shape, strides, self.offset)

    def of(self, array: Array) -> Array:
        size = array.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, array.dtype, array, self.offset * size, strides)


class Piece(NamedTuple):
    """Elements of the input numbered `operand`, and where they go. Neither side repeats one."""

    operand: int
    source: Region
    target: Region


@dataclass(frozen=True)
class Copy(Primitive):
    """Assemble a tensor from pieces that do not overlap. What they leave out is `fill`.

    With no `fill` it is left as it was, which is how part of an array is assigned.
    """

    accumulates = False
    is_cheap = True
    error_effect = "passes"

    shape: Shape
    pieces: tuple[Piece, ...]
    fill: float | None = 0.0

    @property
    def has_gaps(self) -> bool:
        covered = sum(math.prod(piece.target.shape) for piece in self.pieces)
        return self.fill is not None and covered < math.prod(self.shape)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [self.shape]

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(self.shape, inputs[0].dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        result = outputs[0].array
        if self.has_gaps:
            result.fill(self.fill)
        for operand, source, target in self.pieces:
            target.of(result)[...] = source.of(inputs[operand])

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        """Joins, cuts and padding have one: all their regions are plain boxes."""
        pieces = []
        for operand, source, target in self.pieces:
            boxes = _moved_box(source, inputs[operand].shape), _moved_box(target, self.shape)
            if boxes[0] is None or boxes[1] is None:
                return None
            pieces.append(Piece(operand, boxes[0], boxes[1]))
        shape = Region.whole(self.shape).permuted(channels_last_order(len(self.shape))).shape
        return Copy(shape, tuple(pieces), self.fill), inputs

    def sliced(self, inputs: Sequence[Entry], split: Sequence[bool], slicing: Slices) -> Op | None:
        def by_sample(region: Region, shape: Shape) -> bool:
            sample = math.prod(shape) // slicing.batch
            return (region.shape[:1], region.strides[:1]) == ((slicing.batch,), (sample,))

        if not all(split) or not all(
            by_sample(source, inputs[operand].shape) and by_sample(target, self.shape)
            for operand, source, target in self.pieces
        ):
            return None
        first = slice(slicing.size)
        pieces = [Piece(n, a.along(0, first), b.along(0, first)) for n, a, b in self.pieces]
        return Copy(slicing.shape(self.shape), tuple(pieces), self.fill)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        returned: list[list[Piece]] = [[] for _ in inputs]
        for operand, source, target in self.pieces:
            returned[operand].append(Piece(0, target, source))
        return [
            apply(Copy(entry.shape, tuple(pieces)), heads[0])
            for entry, pieces in zip(inputs, returned, strict=True)
        ]


class CopyInto(Copy):
    """Writes its pieces into its first input. Its compiled kernel must run in place."""

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        outputs[0].store(inputs[0])
        super().compute(inputs, outputs)

    def inplace(self) -> Sequence[tuple[int, int]]:
        return [(0, 0)]


@dataclass(frozen=True, kw_only=True)
class TakeSlice(Copy):
    """Copies the first slice of its input. The loop moves where that input starts."""

    pure = False

    slicing: Slices


class JoinSlices(Copy):
    """Copies to the first slice of its output. The loop moves where that output starts."""

    pure = False


class PackWeights(Copy):
    """Rearranges weights for a kernel. In inference the result is kept until they change."""

    prepares = True
    is_cheap = False


def _moved_box(region: Region, shape: Shape) -> Region | None:
    """The same elements of a tensor of `shape` once its channels are last, if they are a box."""
    if region.strides != dense_strides(shape):
        return None
    order, starts = channels_last_order(len(shape)), np.unravel_index(region.offset, shape)
    spans = [slice(int(starts[axis]), int(starts[axis]) + region.shape[axis]) for axis in order]
    return Region.whole(tuple(shape[axis] for axis in order)).sliced(spans)


@dataclass(frozen=True)
class Permute(Primitive):
    """A transpose. It stays apart from other copies until lowering, so that two can cancel."""

    error_effect = "passes"

    axes: tuple[int, ...]

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(tuple([inputs[0].shape[axis] for axis in self.axes]), inputs[0].dtype)]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return [copy_out(inputs[0], Region.whole(inputs[0].shape).permuted(self.axes))]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [permute(heads[0], inverse(self.axes))]


def copy_out(entry: Entry, region: Region, kind: type[Copy] = Copy) -> Entry:
    """The elements of `region`, as a tensor of its shape."""
    if math.prod(region.shape) == entry.spec.size and region.is_contiguous:
        return reshape(entry, region.shape)
    return apply(kind(region.shape, (Piece(0, region, Region.whole(region.shape)),)), entry)


def read_through(entry: Entry, shape: Shape) -> tuple[Entry, Region]:
    """Where the entry's elements can be read, as `shape`: at their source, if they are a copy."""
    region = Region.whole(shape)
    while type(op := entry.owner.node.op) is Copy and len(op.pieces) == 1:
        operand, source, target = op.pieces[0]
        if target != Region.whole(op.shape):
            break
        if source.is_contiguous:
            region = region._replace(offset=region.offset + source.offset)
        elif region == Region.whole(shape) and _long_axes(source.shape) == _long_axes(shape):
            strides = (step for size, step in zip(*source[:2], strict=True) if size > 1)
            region = Region(
                shape, tuple(next(strides) if n > 1 else 0 for n in shape), source.offset
            )
        else:
            break
        entry = entry.owner.node.inputs[operand]
    return entry, region


def _long_axes(shape: Shape) -> list[int]:
    return [size for size in shape if size > 1]


def assemble(shape: Shape, parts: Sequence[tuple[Entry, Region]], fill: float = 0.0) -> Entry:
    """A tensor with each entry in its region, and `fill` elsewhere."""
    pieces = tuple(
        Piece(operand, Region.whole(target.shape), target)
        for operand, (_, target) in enumerate(parts)
    )
    return apply(Copy(shape, pieces, fill), *[entry for entry, _ in parts])


def merge_disjoint(copies: Sequence[Node]) -> Entry | None:
    """The sum of copies that fill with zeros, as one copy, if their pieces cannot overlap."""
    shape, inputs, pieces = copies[0].specs[0].shape, list[Entry](), list[Piece]()
    for node in copies:
        assert isinstance(node.op, Copy)
        pieces += [piece._replace(operand=piece.operand + len(inputs)) for piece in node.op.pieces]
        inputs += node.inputs
    targets = [piece.target for piece in pieces]
    if {node.specs[0].shape for node in copies} != {shape} or any(
        target.strides != dense_strides(shape) for target in targets
    ):
        return None
    # Each target is a box. It is enough that they are apart along one axis.
    for axis, starts in enumerate(np.unravel_index([x.offset for x in targets], shape)):
        spans = sorted(
            (start, start + x.shape[axis]) for start, x in zip(starts, targets, strict=True)
        )
        if all(a[1] <= b[0] for a, b in itertools.pairwise(spans)):
            return apply(Copy(shape, tuple(pieces)), *inputs)
    return None


def inverse(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def permute(entry: Entry, axes: Sequence[int]) -> Entry:
    if isinstance(earlier := entry.node.op, Permute):
        entry, axes = entry.node.inputs[0], [earlier.axes[axis] for axis in axes]
    return entry if list(axes) == sorted(axes) else apply(Permute(tuple(axes)), entry)


def channels_last(entry: Entry) -> Entry:
    return permute(entry, channels_last_order(len(entry.shape)))


def channels_first(entry: Entry) -> Entry:
    rank = len(entry.shape)
    return permute(entry, (0, rank - 1, *range(1, rank - 1)))


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """Describe the same walk over several operands with as few axes as possible, at least one."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if sizes and all(kept[-1] == given[axis] * size for kept, given in pairs):
            size *= sizes.pop()
            for kept in merged:
                kept.pop()
        sizes.append(size)
        for kept, given in pairs:
            kept.append(given[axis])
    return (sizes, merged) if sizes else ([1], [[0] for _ in strides])


def broadcast_strides(shape: Shape, target: Shape) -> Shape:
    """The strides with which a dense tensor of `shape` is read at the shape `target`."""
    padded = (1,) * (len(target) - len(shape)) + shape
    pairs = zip(padded, dense_strides(padded), strict=True)
    return tuple([0 if size == 1 else stride for size, stride in pairs])
