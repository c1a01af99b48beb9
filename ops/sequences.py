"""Operators on batches of padded sequences. `axis` is time, and the other of 0 and 1 is the batch.

A length may be of any type. It is truncated, and clipped to the steps that there are.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.base import INT64, UINT8
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import take
from minigraph.families.map import elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, merge_shapes, with_size
from minigraph.ops.joining import part_of
from minigraph.ops.rules import call, typed_like_first


@dataclass(frozen=True)
class _OnSequences(Op):
    arguments: ClassVar[tuple[str, ...]] = ("data", "sequence_length")

    use_sequence_length: bool = False

    @property
    def time(self) -> int:
        """Each operator declares `axis` itself, as its place among the parameters differs."""
        return int(vars(self)["axis"])

    def input_names(self) -> Sequence[str]:
        return self.arguments[: 1 + self.use_sequence_length]

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[0], outputs[0])
        if shape is None:
            return [], []
        require(len(shape) > 1, f"data {shape} needs a time axis and a batch axis")
        return [shape, (shape[1 - self.time],)], [shape]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return typed_like_first(inputs, outputs)

    def steps_and_lengths(self, lengths: Entry, shape: Shape) -> tuple[Entry, Entry]:
        """As int64 tensors that broadcast to `shape`."""
        whole = differentiable_cast(lengths, INT64)
        return _count(self.time, shape), reshape(whole, _along(1 - self.time, shape))

    def take_steps(
        self, inputs: Sequence[Entry], count: int, choose: Callable[[Expr, Expr], Expr]
    ) -> Entry:
        """`count` steps of each sequence, which are numbered `choose(step, its last step)`."""
        data, time = inputs[0], self.time
        sizes, strides = data.shape[:2], (float(data.shape[1]), 1.0)

        def row(step: Expr, length: Expr, sample: Expr) -> Expr:
            chosen = choose(step, expr.clip(length, 0, float(sizes[time])) - 1)
            return chosen * strides[time] + sample * strides[1 - time]

        kept = with_size(sizes, time, count)
        rows = elementwise(row, *self.steps_and_lengths(inputs[1], kept), _count(1 - time, kept))
        return take(reshape(data, (math.prod(sizes), *data.shape[2:])), rows, 0)


def _along(axis: int, shape: Shape) -> Shape:
    return with_size((1,) * len(shape), axis, shape[axis])


def _count(axis: int, shape: Shape) -> Entry:
    return elementwise(expr.index, dtype=INT64, shape=_along(axis, shape))


@register("SequenceMask")
@dataclass(frozen=True)
class SequenceMask(_OnSequences):
    """Put `value` in the steps beyond each sequence's length. With no lengths, nothing changes."""

    value: float = 0.0
    axis: Literal[0, 1] = 0

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if not self.use_sequence_length:
            return inputs
        shape, dtype, _ = inputs[0].spec
        steps, lengths = self.steps_and_lengths(inputs[1], shape)
        inside = elementwise(lambda step, length: step < length, steps, lengths, dtype=UINT8)
        inside = elementwise(lambda x: x, inside, shape=shape)
        return [call("where", inside, inputs[0], full(shape, dtype, self.value))]


@register("SequenceLast")
@dataclass(frozen=True)
class SequenceLast(_OnSequences):
    """Each sequence's last step. One of length 0 gives its first."""

    axis: Literal[0, 1] = 0

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        result, time = outputs[0], self.axis
        timed = result and (*result[:time], 0, *result[time:])
        known, found = super().infer_shape(inputs, [timed])
        return known, [shape and shape[:time] + shape[time + 1 :] for shape in found]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if self.use_sequence_length:
            last = self.take_steps(inputs, 1, lambda step, last: expr.maximum(last, 0))
        else:
            last = part_of(inputs[0], self.axis, slice(-1, None))
        return [reshape(last, mode.results[0].shape)]


@register("SequenceReverse")
@dataclass(frozen=True)
class SequenceReverse(_OnSequences):
    """Reverse each sequence. The steps beyond its length stay where they are."""

    axis: Literal[0, 1] = 0

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        if not self.use_sequence_length:
            return [part_of(inputs[0], self.axis, slice(None, None, -1))]
        count = inputs[0].shape[self.axis]
        return [self.take_steps(inputs, count, lambda at, last: where(at <= last, last - at, at))]
