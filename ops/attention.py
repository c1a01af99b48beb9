"""The products of multi-head attention.

Their inputs are (length, batch, heads * parts * width): each head's query, key and value, or some
of them, lie side by side. Scores are (batch * heads, queries, keys).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.families.copy import Region, copy_out, permute
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import PartialShape, Shape, TensorSpec
from minigraph.ops.rules import FloatOp, call


@register("_contrib_div_sqrt_dim")
class DivSqrtDim(FloatOp):
    """Divide by the square root of the size of the last axis."""

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [call("_div_scalar", inputs[0], scalar=math.sqrt(math.prod(inputs[0].shape[-1:])))]


@dataclass(frozen=True)
class _Interleaved(FloatOp):
    parts: ClassVar[int]  # in the input that has the keys and the values, which come last

    heads: int

    def __post_init__(self) -> None:
        require(self.heads > 0, "heads must be positive")

    def sizes(self, shape: PartialShape, parts: int) -> Shape:
        """The length, the batch size and the width of one part."""
        shape = (0, 0, 0) if shape is None else shape
        require(
            len(shape) == 3 and shape[2] % (self.heads * parts) == 0,
            f"shape {shape} must be (length, batch, {self.heads} heads * {parts} * width)",
        )
        return *shape[:2], shape[2] // (self.heads * parts)

    def part(self, entry: Entry, number: int, parts: int) -> Entry:
        """As (batch * heads, length, width)."""
        length, batch, width = self.sizes(entry.shape, parts)
        whole = Region.whole((length, batch * self.heads, parts * width))
        # This is the order in which batch_dot reads, so the transpose mostly cancels.
        chosen = copy_out(entry, whole.along(2, slice(number * width, (number + 1) * width)))
        return permute(chosen, (1, 0, 2))


@register("_contrib_interleaved_matmul_selfatt_qk")
class SelfScores(_Interleaved):
    """The product of each query with each key, over the square root of their width."""

    arguments: ClassVar[tuple[str, ...]] = ("queries_keys_values",)
    parts: ClassVar[int] = 3
    query_parts: ClassVar[int] = 3

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        queries, batch, width = self.sizes(inputs[0], self.query_parts)
        keys = self.sizes(inputs[-1], self.parts)[0]
        shapes = [*inputs[:-1], (keys, batch, self.heads * self.parts * width)]
        return shapes, [(batch * self.heads, queries, keys)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * self.sizes(inputs[-1].shape, self.parts)[2]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        queries = permute(self.part(inputs[0], 0, self.query_parts), (1, 0, 2))
        queries = permute(call("_contrib_div_sqrt_dim", queries), (1, 0, 2))
        keys = self.part(inputs[-1], self.parts - 2, self.parts)
        return [call("batch_dot", queries, keys, transpose_b=True)]


@register("_contrib_interleaved_matmul_encdec_qk")
class CrossScores(SelfScores):
    """Like interleaved_matmul_selfatt_qk, for queries that come from another sequence."""

    arguments: ClassVar[tuple[str, ...]] = ("queries", "keys_values")
    parts: ClassVar[int] = 2
    query_parts: ClassVar[int] = 1


@register("_contrib_interleaved_matmul_selfatt_valatt")
class SelfAverages(_Interleaved):
    """For each query, the values' sum weighted by `attention`, with the heads side by side."""

    arguments: ClassVar[tuple[str, ...]] = ("queries_keys_values", "attention")
    parts: ClassVar[int] = 3

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        keys, batch, width = self.sizes(inputs[0], self.parts)
        scores = inputs[1] or ()
        queries = scores[1] if len(scores) == 3 and self.parts == 2 else keys * (self.parts == 3)
        return [None, (batch * self.heads, queries, keys)], [(queries, batch, self.heads * width)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * inputs[0].shape[0]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        sums = call("batch_dot", inputs[1], self.part(inputs[0], self.parts - 1, self.parts))
        return [reshape(permute(sums, (1, 0, 2)), mode.results[0].shape)]


@register("_contrib_interleaved_matmul_encdec_valatt")
class CrossAverages(SelfAverages):
    """Like interleaved_matmul_selfatt_valatt, for queries that come from another sequence."""

    arguments: ClassVar[tuple[str, ...]] = ("keys_values", "attention")
    parts: ClassVar[int] = 2
