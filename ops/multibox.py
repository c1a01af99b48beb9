"""The operators of SSD: its anchors, its training targets and its detections.

Boxes are (left, top, right, bottom), in fractions of the image. The arithmetic is in MXNet's order,
because many anchors overlap a box equally, and rounding then decides between them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import Array
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape
from minigraph.ops.boxes import FlatOp, match_greedily, overlaps
from minigraph.ops.detection import suppress
from minigraph.ops.rules import FloatOp, ShapedByInput, laid_out

_LEAST_OVERLAP = 1e-6  # at which a box gets an anchor of its own
_MOST_SHAPES = 256  # of anchors, each of which is a term in one formula


@register("_contrib_MultiBoxPrior")
@dataclass(frozen=True)
class MultiBoxPrior(ShapedByInput, FloatOp):
    """Anchors (1, anchors, 4) around each pixel of NCHW data, of which only the shape is read.

    A pixel has each size at the first ratio, and then the first size at each other ratio. `steps`
    and `offsets` are (y, x). By default the steps spread the pixels over the image.
    """

    sizes: tuple[float, ...] = (1.0,)
    ratios: tuple[float, ...] = (1.0,)
    clip: bool = False
    steps: tuple[float, ...] = (-1.0, -1.0)
    offsets: tuple[float, ...] = (0.5, 0.5)

    def __post_init__(self) -> None:
        require(self.sizes and self.ratios, "it needs at least one size and one ratio")
        require(all(ratio > 0 for ratio in self.ratios), "ratios must be positive")
        require(self._count <= _MOST_SHAPES, f"a pixel may have {_MOST_SHAPES} anchors at most")
        require(len(self.steps) == len(self.offsets) == 2, "steps and offsets must be (y, x)")
        require(self.steps[0] * self.steps[1] >= 0, "give both steps, or neither")
        require(all(0 <= offset <= 1 for offset in self.offsets), "offsets must be from 0 to 1")

    @property
    def _count(self) -> int:
        return len(self.sizes) + len(self.ratios) - 1

    def output_shape(self, shape: Shape) -> PartialShape:
        require(len(shape) >= 4, f"data has shape {shape}, but must be NCHW")
        return 1, shape[2] * shape[3] * self._count, 4

    def half_sides(self, height: int, width: int) -> tuple[Array, Array]:
        """Half the width and half the height of each anchor of a pixel."""
        sizes = np.array(self.sizes + self.sizes[:1] * (len(self.ratios) - 1), "float32")
        roots = np.sqrt(np.array(self.ratios[:1] * len(self.sizes) + self.ratios[1:], "float32"))
        return sizes * height / width * roots / 2, sizes / roots / 2

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (height, width), dtype = inputs[0].shape[2:4], inputs[0].dtype
        steps = self.steps if min(self.steps) > 0 else (1 / height, 1 / width)

        def corner(row: Expr, column: Expr, anchor: Expr, field: Expr) -> Expr:
            across, down = (_item(sides, anchor) for sides in self.half_sides(height, width))
            y, x = (row + self.offsets[0]) * steps[0], (column + self.offsets[1]) * steps[1]
            value = _item([x - across, y - down, x + across, y + down], field)
            return expr.clip(value, 0, 1) if self.clip else value

        grid = [
            elementwise(expr.index, dtype=working_type(dtype), shape=shape)
            for shape in ((height, 1, 1, 1), (width, 1, 1), (self._count, 1), (4,))
        ]
        return [reshape(elementwise(corner, *grid, dtype=dtype), mode.results[0].shape)]


def _item(values: Any, position: Expr) -> Expr:
    result = expr.constant(values[0])
    for number in range(1, len(values)):
        result = where(position == number, values[number], result)
    return result


def _centres_and_sizes(corners: Array) -> tuple[Array, Array]:
    return (corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]


@register("_contrib_MultiBoxTarget")
@dataclass(frozen=True)
class MultiBoxTarget(FlatOp, NumPyOp):
    """For each anchor: the offsets to its box, a mask for those, and its class plus 1.

    label is (batch, boxes, 5 or more), with rows of (class, corners) up to the first class of -1.
    Each box gets its best free anchor, and then every anchor that overlaps a box by more than
    `overlap_threshold` gets that. The rest are background, class 0. With a positive
    `negative_mining_ratio` only the worst mistakes in cls_pred (batch, classes, anchors) are, and
    the others get `ignore_label`. So does an image with no boxes.
    """

    arguments: ClassVar[tuple[str, ...]] = ("anchor", "label", "cls_pred")

    overlap_threshold: float = 0.5
    ignore_label: float = -1.0
    negative_mining_ratio: float = -1.0
    negative_mining_thresh: float = 0.5
    minimum_negative_samples: int = 0
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)

    def __post_init__(self) -> None:
        require(len(self.variances) == 4, "variances must have four numbers")

    def output_names(self) -> Sequence[str]:
        return ("loc_target", "loc_mask", "cls_target")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        count = laid_out("anchor", inputs[0], 1, "anchors", 4)[1]
        batch, boxes, width = laid_out("label", inputs[1], "batch", "boxes", "fields")
        require(not 0 < width < 5, f"label {inputs[1]} needs rows of a class and four corners")
        images, classes, predicted = laid_out("cls_pred", inputs[2], "batch", "classes", "anchors")
        batch, count = batch or images, count or predicted
        known = [(1, count, 4), (batch, boxes, width), (batch, classes, count)]
        return known, [(batch, 4 * count), (batch, 4 * count), (batch, count)]

    def forward(self, anchor: Array, label: Array, cls_pred: Array) -> Any:
        anchors, variances = anchor[0], np.array(self.variances, anchor.dtype)
        offsets, masks = np.zeros((2, len(label), *anchors.shape), anchor.dtype)
        classes = np.full(offsets.shape[:2], self.ignore_label, anchor.dtype)
        for image, rows in enumerate(label):
            rows = rows[np.logical_and.accumulate(rows[:, 0] != -1)]
            matches, best = self._match(anchors, rows[:, 1:5])
            if self.negative_mining_ratio > 0:
                classes[image, self._mine(cls_pred[image], matches >= 0, best)] = 0
            elif len(rows):
                classes[image] = 0
            chosen = np.flatnonzero(matches >= 0)
            rows = rows[matches[chosen]]
            (centres, sizes), wanted = map(_centres_and_sizes, (anchors[chosen], rows[:, 1:5]))
            found = np.hstack([(wanted[0] - centres) / sizes, np.log(wanted[1] / sizes)])
            offsets[image, chosen], masks[image, chosen] = found / variances, 1
            classes[image, chosen] = rows[:, 0] + 1
        return offsets.reshape(len(label), -1), masks.reshape(len(label), -1), classes

    def _match(self, anchors: Array, boxes: Array) -> tuple[Array, Array]:
        """Each anchor's box or -1, and its largest overlap."""
        matches = np.full(len(anchors), -1)
        if not len(boxes):
            return matches, np.zeros(len(anchors))
        ratios = overlaps(boxes, anchors)
        best = ratios.max(0)
        if self.overlap_threshold > 0:
            near = best > self.overlap_threshold
            matches[near] = ratios[:, near].argmax(0)
        taken, owners = match_greedily(ratios.T, _LEAST_OVERLAP)
        matches[taken] = owners
        return matches, best

    def _mine(self, logits: Array, is_positive: Array, best: Array) -> Array:
        """Of the anchors that are far from every box, those that look least like background."""
        share = np.float32(is_positive.sum()) * np.float32(self.negative_mining_ratio)
        wanted = max(int(np.fmin(share, len(best))), self.minimum_negative_samples)
        far = np.flatnonzero(~is_positive & (best < self.negative_mining_thresh))
        powers = np.exp(logits - logits.max(0))
        return far[np.argsort((powers[0] / powers.sum(0))[far], kind="stable")[:wanted]]


@register("_contrib_MultiBoxDetection")
@dataclass(frozen=True)
class MultiBoxDetection(FlatOp, NumPyOp):
    """Rows of (class, score, corners), best first, from probabilities and offsets for each anchor.

    cls_prob is (batch, classes, anchors), and classes are renumbered without the background. A box
    that overlaps a better one of its class by `nms_threshold` or more, or is not among the
    `nms_topk` best, gets the class -1. Anchors that score under `threshold` give rows of -1.
    """

    arguments: ClassVar[tuple[str, ...]] = ("cls_prob", "loc_pred", "anchor")

    clip: bool = True
    threshold: float = 0.01
    background_id: int = 0
    nms_threshold: float = 0.5
    force_suppress: bool = False
    variances: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2)
    nms_topk: int = -1

    def __post_init__(self) -> None:
        require(len(self.variances) == 4, "variances must have four numbers")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        batch, classes, count = laid_out("cls_prob", inputs[0], "batch", "classes", "anchors")
        count = count or laid_out("anchor", inputs[2], 1, "anchors", 4)[1]
        require(
            not classes or 0 <= self.background_id < classes,
            f"background_id {self.background_id} is not one of the {classes} classes",
        )
        return [(batch, classes, count), (batch, 4 * count), (1, count, 4)], [(batch, count, 6)]

    def forward(self, cls_prob: Array, loc_pred: Array, anchor: Array) -> Any:
        result = np.full((len(cls_prob), anchor.shape[1], 6), -1, anchor.dtype)
        for image, (scores, offsets) in enumerate(zip(cls_prob, loc_pred, strict=True)):
            rows = self._decode(scores, offsets.reshape(-1, 4), anchor[0])
            if 0 < self.nms_threshold <= 1:
                self._suppress(rows)
            result[image, : len(rows)] = rows
        return result

    def _decode(self, scores: Array, offsets: Array, anchors: Array) -> Array:
        scores = np.delete(scores, self.background_id, 0)
        best = np.fmax.reduce(scores, initial=-1)
        valid = np.flatnonzero((best > -1) & (best >= self.threshold))
        classes = (scores == best)[:, valid].argmax(0) if valid.size else valid
        centres, sizes = _centres_and_sizes(anchors[valid])
        offsets = offsets[valid] * np.array(self.variances, offsets.dtype)
        centres, halves = offsets[:, :2] * sizes + centres, np.exp(offsets[:, 2:]) * sizes / 2
        corners = np.hstack([centres - halves, centres + halves])
        corners = corners.clip(0, 1) if self.clip else corners
        return np.column_stack([classes.astype(best.dtype), best[valid], corners])

    def _suppress(self, rows: Array) -> None:
        """As in MXNet, the rows after the `nms_topk` best keep what they held before the sort."""
        most = self.nms_topk if self.nms_topk > 0 else None
        best = rows[np.argsort(-rows[:, 1], kind="stable")[:most]]
        classes, limit = None if self.force_suppress else best[:, 0], self.nms_threshold
        kept = suppress(best[:, 2:], lambda a, b: overlaps(a, b) >= limit, classes)
        rows[: len(best)] = best
        rows[:, 0] = -1
        rows[kept, 0] = best[kept, 0]
