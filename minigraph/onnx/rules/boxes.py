"""Boxes and their suppression.

ONNX's NonMaxSuppression lists the boxes that survive. MXNet's operators give padded rows in a set
order instead, so the rows are sorted first, and each is then marked as kept or not.
"""

from __future__ import annotations

import math

import numpy as np

from minigraph.base import FLOAT32, INT64, DType
from minigraph.graph.formula import working_type
from minigraph.onnx.rules.indexing import top
from minigraph.onnx.table import Result, by_definition, refuse_if, rule
from minigraph.onnx.tensors import (
    Size,
    Tensor,
    arange,
    at_most,
    concat,
    constant,
    node,
    number,
    stack,
    vector,
    where,
)
from minigraph.ops.boxes import BoxDecode, BoxIou
from minigraph.ops.detection import BoxNms
from minigraph.ops.multibox import MultiBoxDetection, MultiBoxPrior
from minigraph.ops.proposal import MultiProposal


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


@rule("_contrib_box_iou")
def _box_iou(op: BoxIou, out: Result, lhs: Tensor, rhs: Tensor) -> Tensor:
    first = lhs.widened().unsqueeze(*range(lhs.rank - 1, lhs.rank + rhs.rank - 2))
    (a, b), (c, d) = (halves(converted(x, op.format, "corner")) for x in (first, rhs.widened()))
    sides = (node("Min", b, d) - node("Max", a, c)).clip(0, None), b - a, d - c
    shared, one, other = (each.reduce("Prod", [-1], keepdims=False) for each in sides)
    return where(shared > 0, shared / (one + other - shared), 0)


def _decoded(offsets: Tensor, anchors: Tensor, limit: float = -1) -> Tensor:
    """Corners, from anchors in the format center. A positive `limit` is that of the growth."""
    (shifts, growths), (centres, sizes) = halves(offsets), halves(anchors)
    growths = growths.clip(None, limit) if limit > 0 else growths
    boxes = concat([shifts * sizes + centres, node("Exp", growths) * sizes], -1)
    return converted(boxes, "center", "corner")


@rule("_contrib_box_decode")
def _box_decode(op: BoxDecode, out: Result, offsets: Tensor, anchors: Tensor) -> Tensor:
    scaled = offsets.widened() * [op.std0, op.std1, op.std2, op.std3]
    return _decoded(scaled, converted(anchors.widened(), op.format, "center"), op.clip)


def pixel_places(height: Size, width: Size, dtype: DType) -> Tensor:
    """The (x, y) of each pixel, as (pixels, 1, 2)."""
    places = arange(width).expand(height, 1), arange(height, 1).expand(1, width)
    return stack(places, 2).reshape(-1, 1, 2).cast(dtype)


@rule("_contrib_MultiBoxPrior")
def _priors(op: MultiBoxPrior, out: Result, x: Tensor) -> Tensor:
    (height, width), dtype = x.sizes[2:4], working_type(x.dtype)
    extent = vector([width, height]).cast(dtype)
    steps = op.steps[::-1] if min(op.steps) > 0 else 1 / extent
    centres = (pixel_places(height, width, dtype) + op.offsets[::-1]) * steps
    sides = constant(np.stack(op.half_sides(1, 1), 1), dtype) * number(height, dtype) / extent
    corners = concat([centres - sides, centres + sides], 2).reshape(1, -1, 4)
    return corners.clip(0, 1) if op.clip else corners


@rule("_contrib_MultiBoxDetection")
def _detections(op: MultiBoxDetection, out: Result, *inputs: Tensor) -> Tensor:
    (scores, offsets, anchors), count = (x.widened() for x in inputs), inputs[0].sizes[2]
    scores = concat(
        [scores.slice(1, 0, op.background_id), scores.slice(1, op.background_id + 1)], 1
    )
    best = scores.reduce("Max", [1], keepdims=False)
    classes = node("ArgMax", scores, dtype=INT64, axis=1, keepdims=False).cast(best.dtype)
    offsets = offsets.reshape(0, -1, 4) * op.variances
    corners = _decoded(offsets, converted(anchors, "corner", "center"))
    rows = concat([stack([classes, best], 2), corners.clip(0, 1) if op.clip else corners], 2)
    valid = (best > -1) & (best >= op.threshold)
    if not 0 < op.nms_threshold <= 1:
        return compacted(rows, valid)

    most = at_most(count, op.nms_topk) if op.nms_topk > 0 else count
    ranked, present = best_first(rows, best, valid, most)
    classes = ranked.gather(0, 2)
    overlap = float(np.nextafter(np.float32(op.nms_threshold), np.float32(0)))  # it suppresses too
    kept = survivors(ranked.slice(2, 2), present, None if op.force_suppress else classes, overlap)
    parts = [
        where(kept, classes, -1).unsqueeze(2),
        where(present.unsqueeze(2), ranked.slice(2, 1), -1),
    ]
    if op.nms_topk < 1:
        return concat(parts, 2)
    rest = where(arange(6).equals(0), -1, compacted(rows, valid).slice(1, most))
    return concat([concat(parts, 2), rest], 1)


@rule("_contrib_Proposal _contrib_MultiProposal")
def _proposals(op: MultiProposal, out: Result, *inputs: Tensor) -> list[Tensor]:
    """Until they are sorted, the boxes are (batch, pixels, anchors, fields)."""
    (scores, deltas, info), stride = (x.widened() for x in inputs), op.feature_stride
    (batch, _, height, width), sizes = inputs[0].sizes, op._anchor_sizes(scores.dtype).T
    scores = scores.slice(1, len(sizes)).transpose(0, 2, 3, 1).reshape(0, -1, len(sizes), 1)
    deltas = deltas.transpose(0, 2, 3, 1).reshape(0, -1, len(sizes), 4)
    pixels, info = pixel_places(height, width, scores.dtype), info.unsqueeze(1, 2)
    limits, least = info.gather([1, 0], 3), info.slice(3, 2) * op.rpn_min_size

    centres, spans = pixels * stride + (stride - 1) / 2, constant(sizes, scores.dtype)
    first, second = halves(deltas)
    if not op.iou_loss:
        centres, spans = first * spans + centres, node("Exp", second) * spans
    low, high = centres - (spans - 1) / 2, centres + (spans - 1) / 2
    ends = (low + first, high + second) if op.iou_loss else (low, high)
    low, high = (node("Min", each, limits - 1).clip(0, None) for each in ends)

    def in_either(condition: Tensor) -> Tensor:
        return condition.slice(-1, 0, 1) | condition.slice(-1, 1)

    is_small = in_either(high - low + 1 < least)
    is_padding = in_either(pixels >= node("Floor", limits / stride))
    margins, scores = where(is_small, least / 2, 0), where(is_small | is_padding, -1, scores)
    rows = concat([low - margins, high + margins, scores], 3).reshape(0, -1, 5)

    count, scores = height * width * len(sizes), rows.gather(4, 2)
    most = at_most(count, op.rpn_pre_nms_top_n) if op.rpn_pre_nms_top_n > 0 else count
    rows, valid = best_first(rows, scores, scores.equals(scores), most)
    kept = survivors(rows.slice(2, 0, 4) + np.array([0, 0, 1, 1]), valid, None, op.threshold)
    places = arange(op.rpn_post_nms_top_n) % kept.cast(INT64).reduce("Sum", [1])
    rows = node("GatherND", compacted(rows, kept), places.unsqueeze(2), batch_dims=1)
    images = arange(batch, 2).cast(rows.dtype).expand(op.rpn_post_nms_top_n, 1)
    rows = concat([images, rows], 2).reshape(-1, 6)
    return [rows.slice(1, 0, 5), rows.slice(1, 5)][: 1 + op.output_score]


by_definition("_contrib_box_encode")
