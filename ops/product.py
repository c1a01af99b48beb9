"""Products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.contraction import Convolve
from minigraph.families.copy import permute
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec, merge_shapes
from minigraph.ops.rules import FloatOp


@register("dot")
@dataclass(frozen=True)
class Dot(FloatOp):
    """Sum over the last axis of lhs and the first of rhs; a transpose takes the other end."""

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "rhs")

    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: Literal["default"] | None = None

    def batch_rank(self, shape: Shape) -> int:
        require(shape, "an operand has no axes")
        return 0

    def _split(self, shape: Shape, sums_first: bool) -> tuple[Shape, Shape, int]:
        """The batch axes, the free axes, and the size that is summed over."""
        at = self.batch_rank(shape)
        free, summed = (shape[at + 1 :], shape[at]) if sums_first else (shape[at:-1], shape[-1])
        return shape[:at], free, summed

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        lhs, rhs = inputs
        if lhs is None or rhs is None:
            return [], []
        batch, rows, left = self._split(lhs, self.transpose_a)
        other_batch, columns, right = self._split(rhs, not self.transpose_b)
        require(
            left == right or not left * right,
            f"{lhs} and {rhs} differ in the axis that is summed over",
        )
        return [], [(*(merge_shapes(batch, other_batch) or ()), *rows, *columns) or (1,)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * self._split(inputs[0].shape, self.transpose_a)[2]

    def _matrices(self, entry: Entry, sums_first: bool) -> Entry:
        """As (batch, free, summed)."""
        batch, free, summed = self._split(entry.shape, sums_first)
        if not sums_first:
            return reshape(entry, (math.prod(batch), math.prod(free), summed))
        return permute(reshape(entry, (math.prod(batch), summed, math.prod(free))), (0, 2, 1))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """Each matrix of a batch is one group of a dense layer."""
        lhs, rhs = (
            self._matrices(inputs[0], self.transpose_a),
            self._matrices(inputs[1], not self.transpose_b),
        )
        (batch, rows, summed), columns = lhs.shape, rhs.shape[1]
        data = reshape(permute(lhs, (1, 0, 2)), (rows, batch * summed))
        result = apply(Convolve((), batch), data, reshape(rhs, (batch * columns, summed)))
        result = permute(reshape(result, (rows, batch, columns)), (1, 0, 2))
        return [reshape(result, mode.results[0].shape)]


@register("batch_dot")
class BatchDot(Dot):
    """Multiply the matrices in the last two axes."""

    def batch_rank(self, shape: Shape) -> int:
        require(len(shape) > 2, f"an operand of shape {shape} needs at least three axes")
        return len(shape) - 2
