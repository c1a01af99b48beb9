"""Operators on the patches that a window sweeps over: im2col, col2im and Correlation."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.families.copy import Copy, Piece, Region
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import cast, elementwise, full
from minigraph.families.reduce import reduce
from minigraph.families.sweep import Axis, Sweep, count_taps, input_sizes, output_sizes, taps
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply
from minigraph.graph.expr import Expr
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, TensorSpec, divide_up, merge_shapes
from minigraph.ops.convolution import Convolution
from minigraph.ops.joining import concatenate, part_of
from minigraph.ops.rules import FloatOp, ShapedByInput, call, laid_out, split_image, widened

_MOST_TAPS = 1 << 14  # of a patch, or displacements of a correlation; each is a copy of its own


class Patches(ShapedByInput, FloatOp):
    """What im2col and col2im share."""

    kernel: Shape
    stride: Shape
    dilate: Shape
    pad: Shape

    def __post_init__(self) -> None:
        self.sweep((0,) * len(self.kernel))  # which checks the window
        require(math.prod(self.kernel) <= _MOST_TAPS, f"a patch may have {_MOST_TAPS} taps at most")

    def sweep(self, sizes: Shape) -> Sweep:
        return Convolution(
            kernel=self.kernel, stride=self.stride, dilate=self.dilate, pad=self.pad, num_filter=1
        ).sweep(sizes)


def _pieces(sweep: Sweep, planes: int) -> Iterator[Piece | None]:
    """For each tap, its copy from the image to the columns, unless it reads only padding."""
    image = Region.whole((planes, *input_sizes(sweep)))
    shape, strides, _ = Region.whole((planes, count_taps(sweep), *output_sizes(sweep)))
    for number, (to, source) in enumerate(taps(sweep)):
        tap = Region(shape[:1] + shape[2:], strides[:1] + strides[2:], number * strides[1])
        yield Piece(0, image.sliced(source), tap.sliced(to)) if all(tap.sliced(to).shape) else None


@register("im2col")
@dataclass(frozen=True)
class Im2col(Patches):
    """The patches that a Convolution would read, as (batch, channels * taps, patches)."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()

    def output_shape(self, shape: Shape) -> PartialShape:
        batch, channels, sizes = split_image(shape, len(self.kernel), None)
        return batch, channels * math.prod(self.kernel), math.prod(output_sizes(self.sweep(sizes)))

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        (data,), (result,) = inputs, self.result_specs([inputs[0].spec])
        pieces = _pieces(self.sweep(data.shape[2:]), math.prod(data.shape[:2]))
        return [apply(Copy(result.shape, tuple(filter(None, pieces))), data)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        window = self.kernel, self.stride, self.dilate, self.pad
        return [apply(Col2im(inputs[0].shape[2:], *window), heads[0])]


@register("col2im")
@dataclass(frozen=True)
class Col2im(Patches):
    """The transpose of im2col: add each column to its patch of an image of `output_size`."""

    output_size: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    dilate: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            len(self.output_size) == len(self.kernel) and min(self.output_size) > 0,
            f"output_size {self.output_size} needs a positive size for each of {self.kernel}",
        )

    def output_shape(self, shape: Shape) -> PartialShape:
        sweep = self.sweep(self.output_size)
        patches, count = math.prod(output_sizes(sweep)), count_taps(sweep)
        batch, rows, _ = laid_out("data", shape, "batch", "channels * taps", patches)
        require(rows % count == 0, f"the data's {rows} rows are not a multiple of {count} taps")
        return batch, rows // count, *self.output_size

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """Taps within one stride of each other never meet, so one copy can place them all."""
        (shape, dtype, _), sweep = (
            self.result_specs([inputs[0].spec])[0],
            self.sweep(self.output_size),
        )
        blocks = [
            [tap * axis.dilation // axis.stride for tap in range(axis.kernel)] for axis in sweep
        ]
        groups: dict[Shape, list[Piece]] = {}
        pieces = _pieces(sweep, math.prod(shape[:2]))
        for block, piece in zip(itertools.product(*blocks), pieces, strict=True):
            if piece:
                groups.setdefault(block, []).append(Piece(0, piece.target, piece.source))
        parts = [apply(Copy(shape, tuple(each)), *inputs) for each in groups.values()]
        parts = [cast(part, working_type(dtype)) for part in parts] or [full(shape, dtype, 0)]
        return [cast(_total(parts), dtype)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [apply(Im2col(self.kernel, self.stride, self.dilate, self.pad), heads[0])]


def _total(terms: Sequence[Entry]) -> Entry:
    return functools.reduce(functools.partial(elementwise, operator.add), terms)


class _CutAgain(Copy):
    """A copy for backward. It must not be merged with forward's, which would then be kept."""

    name = "Copy"


def _cut(entry: Entry, corner: Shape, sizes: Sequence[int], kind: type[Copy] = Copy) -> Entry:
    """The part of NCHW data that starts at `corner`, with zeros where that is outside."""
    axes = zip(entry.shape[2:], sizes, corner, strict=True)
    to, source = next(taps(tuple(Axis(size, count, pad=-at) for size, count, at in axes)))
    whole = Region.whole((*entry.shape[:2], *sizes))
    read = Region.whole(entry.shape).sliced([slice(None), *source])
    piece = Piece(0, read, whole.sliced([slice(None), *to]))
    return apply(kind(whole.shape, (piece,) if all(piece.target.shape) else ()), entry)


@dataclass(frozen=True)
class _Compare(Op):
    """For each corner, compare the first input with the part of the second that starts there.

    Its own gradient cuts those parts out again, where a derived one would keep them all.
    """

    arguments = ("first", "second")

    corners: tuple[Shape, ...]
    multiplies: bool

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        batch, _, *sizes = inputs[0].shape
        return [TensorSpec((batch, len(self.corners), *sizes), inputs[0].dtype)]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        first, second = inputs
        term = operator.mul if self.multiplies else lambda a, b: abs(a - b)
        parts = [_cut(second, corner, first.shape[2:]) for corner in self.corners]
        return [concatenate([reduce("sum", elementwise(term, first, x), [1]) for x in parts], 1)]

    def _share(self, head: Expr, own: Expr, other: Expr) -> Expr:
        return head * (other if self.multiplies else expr.sign(own - other))

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        first, second = inputs
        firsts, seconds = [], []
        for number, (y, x) in enumerate(self.corners):
            head = part_of(heads[0], 1, slice(number, number + 1))
            firsts.append(
                elementwise(
                    self._share, head, first, _cut(second, (y, x), first.shape[2:], _CutAgain)
                )
            )
            head, other = (_cut(each, (-y, -x), second.shape[2:]) for each in (head, first))
            seconds.append(elementwise(self._share, head, second, other))
        return [_total(firsts), _total(seconds)]


@register("Correlation")
@dataclass(frozen=True)
class Correlation(FloatOp):
    """Compare the patches of two NCHW images, as in FlowNet, by their mean product or distance.

    Every `stride1`th patch of data1 meets those of data2 that are displaced from it by multiples of
    `stride2`, up to `max_displacement`. Each displacement is a channel of the output.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data1", "data2")

    kernel_size: int = 1
    max_displacement: int = 1
    stride1: int = 1
    stride2: int = 1
    pad_size: int = 0
    is_multiply: bool = True

    def __post_init__(self) -> None:
        require(self.kernel_size > 0 and self.kernel_size % 2, "kernel_size must be odd")
        require(min(self.stride1, self.stride2) > 0, "stride1 and stride2 must be positive")
        require(
            min(self.max_displacement, self.pad_size) >= 0,
            "max_displacement and pad_size cannot be negative",
        )
        require(
            self._reach < math.isqrt(_MOST_TAPS) // 2, f"it has over {_MOST_TAPS} displacements"
        )

    @property
    def _reach(self) -> int:
        return self.max_displacement // self.stride2

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(*inputs)
        batch, _, sizes = split_image(shape, 2, None)
        lost = 2 * (self.max_displacement - self.pad_size) + self.kernel_size - 1
        require(
            all(size > lost for size in sizes if size),
            f"the patches and displacements reach further than data of size {sizes}",
            "use a larger pad_size",
        )
        counts = [size and divide_up(size - lost, self.stride1) for size in sizes]
        return [shape, shape], [(batch, (2 * self._reach + 1) ** 2, *counts)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        first, second = map(widened, inputs)
        kernel, start = self.kernel_size, self.max_displacement - self.pad_size
        sizes = [(count - 1) * self.stride1 + kernel for count in mode.results[0].shape[2:]]
        starts = [start + step * self.stride2 for step in range(-self._reach, self._reach + 1)]
        compare = _Compare(tuple(itertools.product(starts, repeat=2)), self.is_multiply)
        sums = apply(compare, _cut(first, (start, start), sizes), second)
        if (kernel, self.stride1) != (1, 1):
            window = {"kernel": (kernel,) * 2, "stride": (min(self.stride1, max(sizes)),) * 2}
            sums = call("Pooling", sums, pool_type="sum", **window)
        means = call("_div_scalar", sums, scalar=kernel * kernel * first.shape[1])
        return [differentiable_cast(means, inputs[0].dtype)]
