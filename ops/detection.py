"""Non-maximum suppression, which runs in NumPy on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from minigraph.base import Array
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import require
from minigraph.graph.op import Shapes
from minigraph.graph.registry import register
from minigraph.ops.rules import FloatOp

Format = Literal["corner", "center"]
# A box as a row, times this, is the box in the format that is named.
_TO = {
    "corner": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], "f4"),
    "center": np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]], "f4"),
}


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

    def _survivors(self, rows: Array) -> list[int]:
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
        low, high = corners[:, :2], corners[:, 2:]
        areas, kept = (high - low).clip(0).prod(1), []
        while waiting.size:
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            shared = (
                (np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting]))
                .clip(0)
                .prod(1)
            )
            overlaps = shared / (areas[best] + areas[waiting] - shared) > self.overlap_thresh
            rivals = (self.force_suppress or self.id_index < 0) | (
                classes[waiting] == classes[best]
            )
            waiting = waiting[~(overlaps & rivals)]
        return kept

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
