"""Non-maximum suppression, which runs in NumPy on the host."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import require
from minigraph.graph.op import Shapes
from minigraph.graph.registry import register
from minigraph.ops.boxes import Format, overlaps
from minigraph.ops.rules import FloatOp

# A box as a row, times this, is the box in the format that is named.
_TO = {
    "corner": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], "f4"),
    "center": np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]], "f4"),
}
# So many boxes meet so many survivors at once: enough to hide Python's cost, and few for the cache.
_BLOCK, _RIVALS = 128, 512


def suppress(
    boxes: Array,
    collide: Callable[[Array, Array], Array],
    classes: Array | None = None,
    enough: float = np.inf,
) -> Array:
    """Of boxes in order of merit, the positions of those that no better survivor collides with.

    `collide` compares two lists of boxes, pair by pair. With `classes`, only boxes of one class are
    rivals. The search may stop once there are `enough` survivors.
    """
    kept = np.empty(0, int)
    if classes is not None:
        groups = (np.flatnonzero(classes == each) for each in np.unique(classes))
        survivors = (group[suppress(boxes[group], collide)] for group in groups)
        return np.sort(np.concatenate([kept, np.flatnonzero(np.isnan(classes)), *survivors]))
    for start in range(0, len(boxes), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(boxes)))
        for first in range(0, len(kept), _RIVALS):
            block = block[~collide(boxes[block], boxes[kept[first : first + _RIVALS]]).any(1)]
        spares, alive = ~np.triu(collide(boxes[block], boxes[block]), 1), np.ones(len(block), bool)
        for number in np.flatnonzero(~spares.all(1)).tolist():
            if alive[number]:
                alive &= spares[number]
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= enough:
            break
    return kept


@register("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
@dataclass(frozen=True)
class BoxNms(NumPyOp, FloatOp):
    """Sort (..., boxes, fields) by score, and drop boxes that overlap a better one of their class.

    Dropped rows become -1, at the end. Only the `topk` best scores over `valid_thresh` count.
    """

    keeps_outputs = False

    overlap_thresh: float = 0.5
    valid_thresh: float = 0.0
    topk: int = -1
    coord_start: int = 2
    score_index: int = 1
    id_index: int = -1
    background_id: int = -1
    force_suppress: bool = False
    in_format: Format = "corner"
    out_format: Format = "corner"

    def output_names(self) -> Sequence[str]:
        return ("output0",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if (shape := inputs[0]) is not None:
            needed = max(self.coord_start + 4, self.score_index + 1, self.id_index + 1)
            require(min(self.coord_start, self.score_index) >= 0, "a field's index is negative")
            require(
                len(shape) > 1 and not 0 < shape[-1] < needed,
                f"data {shape} needs rows of {needed} fields",
            )
        return super().infer_shape(inputs, outputs)

    @property
    def _box(self) -> slice:
        return slice(self.coord_start, self.coord_start + 4)

    def _survivors(self, rows: Array) -> Array:
        scores, classes = rows[:, self.score_index], np.trunc(rows[:, max(self.id_index, 0)])
        valid = np.flatnonzero(
            (scores > self.valid_thresh) & ((self.id_index < 0) | (classes != self.background_id))
        )
        waiting = valid[np.argsort(-scores[valid], kind="stable")][
            : self.topk if self.topk > 0 else None
        ]
        corners = (
            rows[:, self._box] if self.in_format == "corner" else rows[:, self._box] @ _TO["corner"]
        )
        by_class = self.id_index >= 0 and not self.force_suppress
        limit, groups = self.overlap_thresh, classes[waiting] if by_class else None
        return waiting[suppress(corners[waiting], lambda a, b: overlaps(a, b) > limit, groups)]

    def forward(self, data: Array) -> Any:
        result = np.full_like(data, -1)
        for at in np.ndindex(data.shape[:-2]):
            rows = data[at][self._survivors(data[at])]
            if self.in_format != self.out_format:
                rows[:, self._box] = rows[:, self._box] @ _TO[self.out_format]
            result[at][: len(rows)] = rows
        return result

    def backward(self, grad: Array, data: Array, output: None) -> Any:
        result = np.zeros_like(data)
        for at in np.ndindex(data.shape[:-2]):
            kept = self._survivors(data[at])
            result[at][kept] = grad[at][: len(kept)]
        if self.in_format != self.out_format:
            result[..., self._box] = result[..., self._box] @ _TO[self.out_format].T
        return result
