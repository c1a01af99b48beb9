"""Boxes and their suppression.

ONNX's NonMaxSuppression lists the boxes that survive. MXNet's operators give padded rows in a set
order instead, so the rows are sorted first, and each is then marked as kept or not.
"""

from __future__ import annotations

import math

from minigraph.base import FLOAT32, INT64
from minigraph.onnx.rules.indexing import top
from minigraph.onnx.table import Result, refuse_if, rule
from minigraph.onnx.tensors import (
    Size,
    Tensor,
    arange,
    at_most,
    concat,
    constant,
    node,
    vector,
    where,
)
from minigraph.ops.detection import BoxNms


def halves(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)


def converted(boxes: Tensor, source: str, target: str) -> Tensor:
    """Between the formats corner and center."""
    if source == target:
        return boxes
    a, b = halves(boxes)
    return concat([(a + b) / 2, b - a] if target == "center" else [a - b / 2, a + b / 2], -1)


def best_first(rows: Tensor, scores: Tensor, valid: Tensor, count: Size) -> tuple[Tensor, Tensor]:
    """The `count` best of (batch, rows, fields), and which of those are valid."""
    order = top(where(valid, scores, -math.inf), count)[1]
    sorted_rows = node("GatherND", rows, order.unsqueeze(2), batch_dims=1)
    return sorted_rows, node("GatherElements", valid, order, axis=1)


def compacted(rows: Tensor, kept: Tensor) -> Tensor:
    """The kept rows in their order, and then rows of -1."""
    rows, kept = best_first(rows, kept.cast(FLOAT32), kept, rows.size(1))
    return where(kept.unsqueeze(2), rows, -1)


def survivors(corners: Tensor, valid: Tensor, classes: Tensor | None, overlap: float) -> Tensor:
    """Which sorted boxes are valid, and overlap no kept one of their class by over `overlap`."""
    refuse_if(overlap < 0, "its threshold is negative")
    count, (low, high) = valid.size(1), halves(corners.cast(FLOAT32))
    boxes = concat([low, node("Max", low, high)], -1)  # ONNX would turn a box right side out
    # Scores that follow from the places leave no tie for the runtime to break.
    ranks = where(valid, (count - arange(count)).cast(FLOAT32), -1).unsqueeze(1)
    if classes is not None:
        classes = where(valid, classes.cast(INT64), 0)
        each = node("Unique", classes).unsqueeze(1)
        ranks = where(classes.unsqueeze(1).equals(each), ranks, -1)
    limits = vector([count]), [min(overlap, 1)], [0]
    chosen = node("NonMaxSuppression", boxes, ranks, *limits, dtype=INT64)
    ones = constant(1, INT64).expand(chosen.size(0))
    return node("ScatterND", valid.cast(INT64) * 0, chosen.gather([0, 2], 1), ones) > 0


@rule("_contrib_box_nms")
def _box_nms(op: BoxNms, out: Result, x: Tensor) -> Tensor:
    *_, count, fields = x.sizes
    rows, start = x.widened().reshape(-1, count, fields), op.coord_start
    scores = rows.gather(op.score_index, 2)
    valid = scores > op.valid_thresh
    if op.id_index >= 0:
        valid &= ~rows.gather(op.id_index, 2).cast(INT64).equals(op.background_id)
    most = at_most(count, op.topk) if op.topk > 0 else count
    rows, valid = best_first(rows, scores, valid, most)
    boxes = rows.slice(2, start, start + 4)
    classes = None if op.force_suppress or op.id_index < 0 else rows.gather(op.id_index, 2)
    kept = survivors(converted(boxes, op.in_format, "corner"), valid, classes, op.overlap_thresh)
    if op.in_format != op.out_format:
        boxes = converted(boxes, op.in_format, op.out_format)
        rows = concat([rows.slice(2, 0, start), boxes, rows.slice(2, start + 4)], 2)
    widths = vector([0, 0, 0, 0, count - most, 0])
    return node("Pad", compacted(rows, kept), widths, -1).reshape(*x.sizes)
