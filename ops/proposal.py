"""The regions that Faster R-CNN proposes. Corners number pixels, so a box's sides gain 1."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import Array, DType
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import require
from minigraph.graph.op import Shapes
from minigraph.graph.registry import register
from minigraph.ops.boxes import FlatOp, overlaps
from minigraph.ops.detection import suppress
from minigraph.ops.rules import laid_out


@register("_contrib_MultiProposal")
@dataclass(frozen=True)
class MultiProposal(FlatOp, NumPyOp):
    """For each image, `rpn_post_nms_top_n` rows of (image, corners), best first.

    cls_prob has a channel for each anchor's background, and then one for each anchor's object.
    bbox_pred has four for each anchor, and im_info has each image's (height, width, scale). If too
    few boxes survive suppression, they repeat. Of equal scores, the first anchor's comes first.
    """

    arguments: ClassVar[tuple[str, ...]] = ("cls_prob", "bbox_pred", "im_info")

    rpn_pre_nms_top_n: int = 6000
    rpn_post_nms_top_n: int = 300
    threshold: float = 0.7
    rpn_min_size: int = 16
    scales: tuple[float, ...] = (4.0, 8.0, 16.0, 32.0)
    ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    feature_stride: int = 16
    output_score: bool = False
    iou_loss: bool = False

    def __post_init__(self) -> None:
        require(self.scales and self.ratios, "it needs at least one scale and one ratio")
        require(self.rpn_post_nms_top_n > 0, "rpn_post_nms_top_n must be positive")
        require(0 < self.feature_stride < 1 << 31, "feature_stride must be from 1 to 2^31")

    def output_names(self) -> Sequence[str]:
        return ("output", "score")[: 1 + self.output_score]

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        count = len(self.scales) * len(self.ratios)
        batch, _, *sizes = laid_out("cls_prob", inputs[0], "batch", 2 * count, "height", "width")
        rows = batch * self.rpn_post_nms_top_n
        known = [(batch, 2 * count, *sizes), (batch, 4 * count, *sizes), (batch, 3)]
        return known, [(rows, 5), (rows, 1)]

    def forward(self, cls_prob: Array, bbox_pred: Array, im_info: Array) -> Any:
        count, most = self.rpn_post_nms_top_n, self.rpn_pre_nms_top_n
        result = np.empty((len(cls_prob), count, 6), cls_prob.dtype)
        for image, rows in enumerate(result):
            boxes, scores = self._decode(cls_prob[image], bbox_pred[image], im_info[image])
            best = np.argsort(-scores, kind="stable")[: most if most > 0 else None]
            kept = suppress(boxes[best], self._collide, enough=count)
            chosen = np.resize(best[kept], count)
            rows[:, 0], rows[:, 1:5], rows[:, 5] = image, boxes[chosen], scores[chosen]
        return np.hsplit(result.reshape(-1, 6), [5])[: 1 + self.output_score]

    def _collide(self, first: Array, second: Array) -> Array:
        return overlaps(first, second, border=1) > self.threshold

    def _anchor_sizes(self, dtype: DType) -> Array:
        """(width and height, anchors). Each ratio's sides are rounded before they are scaled."""
        ratios, scales = np.array(self.ratios, dtype)[:, None], np.array(self.scales, dtype)
        widths = np.floor(np.sqrt(np.floor(self.feature_stride**2 / ratios)) + 0.5)
        return np.reshape(np.stack([widths, np.floor(widths * ratios + 0.5)]) * scales, (2, -1))

    def _decode(self, scores: Array, deltas: Array, info: Array) -> tuple[Array, Array]:
        """Each pixel's boxes and scores. Those that are too small or in padding score -1."""
        (_, height, width), stride = scores.shape, self.feature_stride
        # All of these broadcast to (x and y, height, width, anchors).
        sizes = self._anchor_sizes(scores.dtype)[:, None, None]
        pixels = np.indices((height, width), scores.dtype)[::-1, ..., None]
        limits, least = info[1::-1, None, None, None], self.rpn_min_size * info[2]
        deltas = deltas.reshape(-1, 2, 2, height, width).transpose(1, 2, 3, 4, 0).copy()

        centres = pixels * stride + (stride - 1) / 2
        if not self.iou_loss:
            centres, sizes = deltas[0] * sizes + centres, np.exp(deltas[1]) * sizes
        corners = np.stack([centres - (sizes - 1) / 2, centres + (sizes - 1) / 2])
        corners = np.maximum(
            np.minimum(corners + deltas if self.iou_loss else corners, limits - 1), 0
        )

        is_small = (corners[1] - corners[0] + 1 < least).any(0)
        margins = np.where(is_small, least / 2, 0)
        corners[0] -= margins
        corners[1] += margins
        is_padding = (pixels >= np.trunc(limits / stride)).any(0)
        scores = np.where(is_small | is_padding, -1, np.moveaxis(scores[len(scores) // 2 :], 0, 2))
        return corners.reshape(4, -1).T, scores.reshape(-1)


@register("_contrib_Proposal")
class Proposal(MultiProposal):
    """MultiProposal, for a batch of one image."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        batch, *rest = inputs[0] or (0, 0, 0, 0)
        require(batch <= 1, f"it takes one image, not {batch}", "use MultiProposal")
        return super().infer_shape([(1, *rest), *inputs[1:]], outputs)
