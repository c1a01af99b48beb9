"""The geometry of boxes: overlaps, offsets from anchors, and greedy matching."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from minigraph.base import INT64, Array
from minigraph.families.gather import take
from minigraph.families.host import NumPyOp
from minigraph.families.map import cast, elementwise, elementwise_all, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import merge_shapes
from minigraph.ops.joining import concatenate, part_of
from minigraph.ops.rules import FloatOp, laid_out

Format = Literal["corner", "center"]


class FlatOp(FloatOp):
    """Its gradients are zero, as in MXNet: detectors treat its results as constants."""

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [None] * len(inputs)


def fields(entry: Entry) -> list[Entry]:
    """Each item of the last axis, which stays with size 1, in the working type."""
    wide, last = cast(entry, working_type(entry.dtype)), len(entry.shape) - 1
    return [part_of(wide, last, slice(at, at + 1)) for at in range(entry.shape[last])]


def overlaps(first: Array, second: Array, border: int = 0) -> Array:
    """Intersection over union, for each pair from two lists of corners.

    `border` is 1 if the corners number pixels, and the last pixel is part of the box.
    """
    a, b = np.ascontiguousarray(first.T)[..., None], np.ascontiguousarray(second.T)

    def side(axis: int) -> Array:
        length: Array = np.minimum(a[axis + 2], b[axis + 2])
        length -= np.maximum(a[axis], b[axis])
        np.fmax(length + border if border else length, 0, out=length)
        return length

    shared = side(0)
    shared *= side(1)
    union = np.add(*[(x[2] - x[0] + border) * (x[3] - x[1] + border) for x in (a, b)])
    union -= shared
    # Boxes that share nothing may have no area either.
    return np.asarray(shared / np.maximum(union, np.finfo(union.dtype).tiny, out=union))


def match_greedily(scores: Array, threshold: float) -> tuple[Array, Array]:
    """The rows and columns that are paired by always taking the best score that is still free.

    Pairs come best first, and ties go to the first in row-major order. A score that is the best of
    both its row and its column is sure to be taken, so each round takes all of those.
    """
    free = np.where(scores > threshold, scores, -np.inf)
    partners, numbers = np.full(len(scores), -1), np.arange(scores.shape[1])
    while free.size:
        best = free.argmax(0)
        columns = numbers[(free[best].argmax(1) == numbers) & (free[best, numbers] > -np.inf)]
        if not columns.size:
            break
        partners[best[columns]] = columns
        free[best[columns]] = free[:, columns] = -np.inf
    rows = np.flatnonzero(partners >= 0)
    rows = rows[np.argsort(-scores[rows, partners[rows]], kind="stable")]
    return rows, partners[rows]


@register("_contrib_bipartite_matching")
@dataclass(frozen=True, kw_only=True)
class BipartiteMatching(FlatOp, NumPyOp):
    """Pair the rows and columns of (..., rows, columns), best score first, at most `topk` times.

    The outputs hold each row's column and each column's row, or -1. Only scores over `threshold`
    count, or with `is_ascend` those under it. Of equal scores, the first in row-major order wins.
    """

    is_ascend: bool = False
    threshold: float
    topk: int = -1

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if (shape := inputs[0]) is None:
            return [], []
        require(len(shape) > 1, f"data {shape} needs an axis of rows and one of columns")
        return [], [shape[:-1], shape[:-2] + shape[-1:]]

    def forward(self, data: Array) -> Any:
        sign, most = -1 if self.is_ascend else 1, self.topk if self.topk > 0 else None
        of_rows, of_columns = (np.full((*data.shape[:-2], size), -1) for size in data.shape[-2:])
        for at in np.ndindex(data.shape[:-2]):
            rows, columns = match_greedily(sign * data[at], sign * self.threshold)
            of_rows[at][rows[:most]], of_columns[at][columns[:most]] = columns[:most], rows[:most]
        return of_rows, of_columns


@register("_contrib_box_iou")
@dataclass(frozen=True)
class BoxIou(FlatOp):
    """Intersection over union of each box in lhs (..., 4) with each box in rhs (..., 4)."""

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "rhs")

    format: Format = "corner"

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        for name, shape in zip(self.arguments, inputs, strict=True):
            fits = shape is None or (len(shape) > 1 and shape[-1] in (0, 4))
            require(fits, f"{name} has shape {shape}, but must be (..., boxes, 4)")
        lhs, rhs = (shape and shape[:-1] for shape in inputs)
        return [lhs and (*lhs, 4), rhs and (*rhs, 4)], [lhs and rhs and lhs + rhs]

    def _ratio(self, *values: Expr) -> Expr:
        shared, sides = [], []
        for a, b, c, d in values[::2], values[1::2]:  # both boxes along x, and then along y
            sides.append((b - a, d - c) if self.format == "corner" else (b, d))
            if self.format == "center":
                a, b, c, d = a - b / 2, a + b / 2, c - d / 2, c + d / 2
            length = where(b < d, b, d) - where(a > c, a, c)
            shared.append(where(length > 0, length, 0))
        both = shared[0] * shared[1]
        union = sides[0][0] * sides[1][0] + sides[0][1] * sides[1][1] - both
        return where(both > 0, both / union, 0)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        lhs, rhs = inputs
        column = fields(reshape(lhs, (lhs.spec.size // 4, 4)))
        row = fields(reshape(rhs, (1, rhs.spec.size // 4, 4)))
        row = [reshape(field, field.shape[:2]) for field in row]
        ratios = cast(elementwise(self._ratio, *column, *row), lhs.dtype)
        return [reshape(ratios, lhs.shape[:-1] + rhs.shape[:-1])]


@register("_contrib_box_encode")
class BoxEncode(FlatOp):
    """Training targets: how far each anchor is from the box `refs[matches]`, and a mask.

    samples and matches are (batch, anchors), the boxes are corners, and means and stds have four
    numbers. Both outputs are zero where samples is not positive.
    """

    arguments = ("samples", "matches", "anchors", "refs", "means", "stds")

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        rows = merge_shapes(
            laid_out("samples", inputs[0], "batch", "anchors"),
            laid_out("matches", inputs[1], "batch", "anchors"),
            laid_out("anchors", inputs[2], "batch", "anchors", 4)[:2],
        )
        assert rows
        refs = rows[0], laid_out("refs", inputs[3], "batch", "boxes", 4)[1], 4
        return [rows, rows, (*rows, 4), refs, (4,), (4,)], [(*rows, 4)] * 2

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        samples, matches, anchors, refs, means, stds = inputs
        batch, count, _ = refs.shape
        if not count:  # an image with no boxes
            return [full(anchors.shape, anchors.dtype, 0) for _ in range(2)]
        positions = elementwise(
            lambda match, image: image * float(count) + expr.clip(match, 0, count - 1.0),
            cast(matches, INT64),
            elementwise(expr.index, dtype=INT64, shape=(batch, 1)),
        )
        own, other = fields(anchors), fields(take(reshape(refs, (batch * count, 4)), positions, 0))

        def offsets(low: Expr, high: Expr, ref_low: Expr, ref_high: Expr) -> tuple[Expr, Expr]:
            size, ref_size = high - low, ref_high - ref_low
            return (ref_low + ref_size / 2 - (low + size / 2)) / size, expr.log(ref_size / size)

        x, y = (elementwise_all(offsets, *own[axis::2], *other[axis::2]) for axis in range(2))
        samples = reshape(samples, (*samples.shape, 1))
        targets = elementwise(
            lambda sample, offset, mean, std: where(sample > 0.5, (offset - mean) / std, 0),
            *(samples, concatenate([x[0], y[0], x[1], y[1]], 2), means, stds),
        )
        return [targets, elementwise(lambda sample: sample > 0.5, samples, shape=anchors.shape)]


@register("_contrib_box_decode")
@dataclass(frozen=True)
class BoxDecode(FlatOp):
    """Corners from offsets (batch, anchors, 4) and anchors (1, anchors, 4) in `format`.

    The offsets are first multiplied by the four stds. A positive `clip` limits the logarithm of
    a box's growth.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "anchors")

    std0: float = 1.0
    std1: float = 1.0
    std2: float = 1.0
    std3: float = 1.0
    clip: float = -1.0
    format: Format = "center"

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        batch, count, _ = laid_out("data", inputs[0], "batch", "anchors", 4)
        count = count or laid_out("anchors", inputs[1], 1, "anchors", 4)[1]
        return [(batch, count, 4), (1, count, 4)], [(batch, count, 4)]

    def _ends(self, axis: int, shift: Expr, growth: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        centre, size = (a, b) if self.format == "center" else (a + (b - a) / 2, b - a)
        centre = shift * (self.std0, self.std1)[axis] * size + centre
        growth = growth * (self.std2, self.std3)[axis]
        half = expr.exp(expr.minimum(growth, self.clip) if self.clip > 0 else growth) * size / 2
        return centre - half, centre + half

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data, anchors = map(fields, inputs)
        x, y = (
            elementwise_all(functools.partial(self._ends, axis), *data[axis::2], *anchors[axis::2])
            for axis in range(2)
        )
        return [cast(concatenate([x[0], y[0], x[1], y[1]], 2), inputs[0].dtype)]
