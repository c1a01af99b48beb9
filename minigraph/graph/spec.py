"""What is known of a tensor before it has values: its shape, type and storage."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

from minigraph.base import DType, MXNetError, suggest

Shape = tuple[int, ...]
# During inference, None is an unknown rank and 0 is an unknown dimension.
PartialShape = Shape | None
StorageType = Literal["default", "row_sparse", "csr"]
# A storage type's position here is its number in MXNet's files.
STORAGE_TYPES: tuple[StorageType, ...] = ("default", "row_sparse", "csr")
MAX_RANK = 32
# Far beyond any memory, and yet no count of bytes overflows a kernel's int64.
MAX_SIZE = 1 << 56


class TensorSpec(NamedTuple):
    """A dense tensor is always contiguous, in row-major order."""

    shape: Shape
    dtype: DType
    stype: StorageType = "default"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_vector(self) -> bool:
        return self.size == max(self.shape, default=1)

    def __str__(self) -> str:
        storage = "" if self.stype == "default" else f" {self.stype}"
        return f"{self.dtype}[{format_shape(self.shape)}]{storage}"


class Slices(NamedTuple):
    """A batch, taken `size` samples at a time. The last slice moves back to fit."""

    batch: int
    size: int

    def starts(self) -> list[int]:
        return [min(start, self.batch - self.size) for start in range(0, self.batch, self.size)]

    def shape(self, whole: Shape) -> Shape:
        """A slice's shape. The first axis may hold several items of each sample."""
        return (whole[0] // self.batch * self.size, *whole[1:])


def as_storage_type(name: str) -> StorageType:
    if name not in STORAGE_TYPES:
        raise MXNetError(f"{name!r} is not a storage type", suggest(str(name), STORAGE_TYPES))
    return name


def check_shape(shape: Shape) -> Shape:
    """Return `shape`, if an array may have it."""
    if len(shape) > MAX_RANK:
        raise MXNetError(f"a shape has {len(shape)} dimensions, and the limit is {MAX_RANK}")
    if shape and min(shape) < 0:
        raise MXNetError(f"shape {shape} has a negative size")
    if math.prod(filter(None, shape)) > MAX_SIZE:
        raise MXNetError(f"shape {shape} is over the limit of 2^56 elements", "use smaller sizes")
    return shape


def format_shape(shape: Shape) -> str:
    """Write a shape as MXNet does, with a question mark for an unknown dimension."""
    return "x".join(str(size or "?") for size in shape)


def format_bytes(size: float) -> str:
    for unit, scale in ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def divide_up(count: int, size: int) -> int:
    return -(-count // size)


def is_known(shape: PartialShape) -> bool:
    return shape is not None and 0 not in shape


def merge_shapes(*shapes: PartialShape) -> PartialShape:
    """Combine partial descriptions of one shape."""
    merged: PartialShape = None
    for shape in shapes:
        if merged is None:
            merged = shape
        elif shape is not None and shape != merged:
            pairs = list(zip(merged, shape, strict=False))
            if len(merged) != len(shape) or any(a and b and a != b for a, b in pairs):
                raise MXNetError(f"shapes {merged} and {shape} must be the same")
            merged = tuple(a or b for a, b in pairs)
    return merged


def broadcast_shapes(*shapes: Shape) -> Shape:
    """Apply NumPy's broadcasting rule to shapes that may have unknown dimensions."""
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = set(sizes) - {0, 1}
        if len(stretched) > 1:
            raise MXNetError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        result.append(stretched.pop() if stretched else min(sizes))
    return tuple(result)


def normalise_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise MXNetError(
            f"axis {axis} is out of range for {rank} dimensions",
            f"use an axis from {-rank} to {rank - 1}" if rank else None,
        )
    return axis % rank


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """Return `shape` with one dimension replaced."""
    axis = normalise_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def channels_last_order(rank: int) -> tuple[int, ...]:
    """For each axis of channels-last data, the axis that it has when channels come first."""
    return (0, *range(2, rank), 1)


def channels_last_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Where some axes of channels-first data are once the channels are last."""
    return tuple(sorted(map(channels_last_order(rank).index, axes)))


def dense_strides(shape: Shape) -> Shape:
    """Row-major strides, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)
