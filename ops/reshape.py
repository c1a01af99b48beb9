"""Operators that change a shape and move nothing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import MXNetError
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, is_known, normalise_axis
from minigraph.ops.rules import ShapedByInput, typed_like_first


@dataclass(frozen=True)
class Reshaping(ShapedByInput):
    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, output = inputs[0], outputs[0]
        if data is not None and data.count(0) == 1 and output is not None and is_known(output):
            missing = math.prod(output) // math.prod(filter(None, data))
            data = tuple(size or missing for size in data)
        return [data], super().infer_shape([data], outputs)[1]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [reshape(inputs[0], mode.results[0].shape)]


@register("Flatten", "flatten")
class Flatten(Reshaping):
    """Keep the first axis, and merge the others."""

    def output_shape(self, shape: Shape) -> PartialShape:
        return (*(shape[:1] or (1,)), math.prod(shape[1:]))


@register("Reshape", "reshape")
@dataclass(frozen=True)
class Reshape(Reshaping):
    """Give the data a new shape, in which some numbers are codes.

    0 keeps a dimension; -1 is whatever is left; -2 keeps all the rest; -3 merges two; -4 splits
    one into the next two numbers. `reverse` reads both shapes from the right. In the old
    `target_shape`, 0 is whatever is left, and `keep_highest` keeps the first dimension.
    """

    shape: tuple[int, ...] = ()
    reverse: bool = False
    target_shape: tuple[int, ...] = ()
    keep_highest: bool = False

    def __post_init__(self) -> None:
        require(self.shape or self.target_shape, "it needs a shape")

    def output_shape(self, shape: Shape) -> PartialShape:
        if self.shape:
            return resolve_shape(shape, self.shape, self.reverse)
        codes = [size or -1 for size in self.target_shape]
        return resolve_shape(shape, [0, *codes[1:]] if self.keep_highest else codes)


@register("expand_dims")
@dataclass(frozen=True)
class ExpandDims(Reshaping):
    """Insert an axis of size 1."""

    axis: int

    def output_shape(self, shape: Shape) -> PartialShape:
        axis = normalise_axis(self.axis, len(shape) + 1)
        return (*shape[:axis], 1, *shape[axis:])


@register("squeeze")
@dataclass(frozen=True)
class Squeeze(Reshaping):
    """Remove the named axes of size 1, or all such. At least one axis stays."""

    axis: tuple[int, ...] | None = None

    def output_shape(self, shape: Shape) -> PartialShape:
        if self.axis is None:
            return (tuple(size for size in shape if size != 1) or (1,)) if is_known(shape) else None
        axes = {normalise_axis(axis, len(shape)) for axis in self.axis}
        require(all(shape[axis] <= 1 for axis in axes), f"axes {self.axis} of {shape} are not 1")
        return tuple(size for axis, size in enumerate(shape) if axis not in axes) or (1,)


@register("reshape_like")
@dataclass(frozen=True)
class ReshapeLike(Reshaping):
    """Give some axes of lhs, by default all, the sizes of some axes of rhs."""

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "rhs")

    lhs_begin: int | None = None
    lhs_end: int | None = None
    rhs_begin: int | None = None
    rhs_end: int | None = None

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        lhs, rhs = inputs
        if lhs is None or rhs is None:
            return [], []
        sizes, taken = list(lhs), rhs[self.rhs_begin : self.rhs_end]
        before, after = math.prod(sizes[self.lhs_begin : self.lhs_end]), math.prod(taken)
        require(before == after or not before * after, f"{lhs} and {rhs} differ in size there")
        sizes[self.lhs_begin : self.lhs_end] = taken
        return [], [tuple(sizes)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)


def resolve_shape(source: Shape, codes: Sequence[int], reverse: bool = False) -> Shape:
    """The shape that Reshape's codes give."""
    step = -1 if reverse else 1
    try:
        sizes, carried = _read_codes(source[::step], list(codes[::step]))
    except IndexError:
        raise MXNetError(f"shape {tuple(codes)} reads past the end of data {source}") from None
    require(sizes.count(-1) <= 1, f"shape {tuple(codes)} has more than one -1")
    # Unknown dimensions that are carried over cancel, so the rest may still be known.
    decided = carried == source.count(0)
    have, fixed = math.prod(filter(None, source)), math.prod(size for size in sizes if size > 0)
    require(
        not decided or (have % fixed == 0 if -1 in sizes else have == fixed),
        f"data {source} cannot be reshaped to {tuple(codes)}: the sizes differ",
    )
    return tuple(have // fixed * decided if size == -1 else size for size in sizes[::step])


def _read_codes(source: Shape, codes: list[int]) -> tuple[list[int], int]:
    """Return the sizes, with -1 left in, and how many unknown ones were kept as they are."""
    sizes: list[int] = []
    at = carried = 0
    while codes:
        code = codes.pop(0)
        require(code >= -4, f"{code} is not a size or a code")
        if code in (0, -2):
            kept = source[at:] if code else (source[at],)
            sizes += kept
            at, carried = at + len(kept), carried + kept.count(0)
        elif code == -3:
            sizes.append(source[at] * source[at + 1])
            at += 2
        elif code == -4:
            whole, parts = source[at], (codes.pop(0), codes.pop(0))
            require(
                max(parts) > 0 and min(parts) >= -1 and all(parts), f"-4 cannot split into {parts}"
            )
            sizes += [whole // max(parts) if part == -1 else part for part in parts]
            require(
                not whole or sizes[-2] * sizes[-1] == whole, f"{whole} does not split into {parts}"
            )
            at += 1
        else:
            sizes.append(code)
            at += 1
    return sizes, carried
