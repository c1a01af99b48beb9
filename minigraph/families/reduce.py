"""The reduce family: a sum, product or extreme along the middle axis of three."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from minigraph.base import FLOAT64, INT64, Array, DType, accumulator_type, is_floating
from minigraph.families.map import cast, full
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import Shape, TensorSpec

Reduction = Literal["sum", "wide_sum", "sum_of_squares", "prod", "max", "min", "argmax", "argmin"]
# These take floats and give their float64 totals unrounded, so float32 items cannot overflow.
WIDE_SUMS = ("wide_sum", "sum_of_squares")
SUMS = ("sum", *WIDE_SUMS)


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduce each `span` items of the middle axis of (outer, count, inner) to one.

    The type is float32, float64 or int64. Sums and products of floats accumulate in float64.
    NaN wins every comparison, and the first of equal extremes is the one whose position is given.

    Every back end combines items in the order of reduction.h. With `any_order` it may choose
    another, as long as that follows from the shapes alone.
    """

    accumulates = False
    is_per_sample = True

    kind: Reduction
    span: int
    any_order: bool = False

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        outer, count, inner = inputs[0].shape
        dtype = INT64 if self.kind in ("argmax", "argmin") else accumulator_type(inputs[0].dtype)
        dtype = FLOAT64 if self.kind in WIDE_SUMS else dtype
        return [TensorSpec((outer, -(-count // self.span), inner), dtype)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return inputs[0].size

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data = np.square(inputs[0], dtype=FLOAT64) if self.kind == "sum_of_squares" else inputs[0]
        kind = "sum" if self.kind in SUMS else self.kind
        wide = {"dtype": FLOAT64} if kind in ("sum", "prod") and data.dtype != INT64 else {}
        parts = np.split(data, range(self.span, data.shape[1], self.span), axis=1)
        outputs[0].store(np.stack([getattr(np, kind)(p, axis=1, **wide) for p in parts], 1))


def reduce(kind: Reduction, entry: Entry, axes: Collection[int], any_order: bool = False) -> Entry:
    """Reduce `axes` to size 1. The result has the type in which it was worked out.

    A position (argmax, argmin) counts through all the axes, which must be adjacent.
    """
    if not entry.spec.size:
        return _reduce_nothing(kind, entry, axes)
    entry = cast(entry, accumulator_type(entry.dtype))
    shape = list(entry.shape)
    runs = [
        list(run) for hit, run in itertools.groupby(range(len(shape)), axes.__contains__) if hit
    ]
    for run in reversed(runs):
        first, end = run[0], run[-1] + 1
        three_axes = (math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:]))
        shape[first:end] = [1] * len(run)
        if three_axes[1] > 1 or kind in ("argmax", "argmin"):
            entry = _reduce_middle(kind, reshape(entry, three_axes), any_order)
            kind = "sum" if kind in SUMS else kind
    if kind in WIDE_SUMS:  # each sum has one term
        entry = apply(Reduce(kind, 1), reshape(entry, (1, 1, entry.spec.size)))
    return reshape(entry, tuple(shape))


def _reduce_nothing(kind: Reduction, entry: Entry, axes: Collection[int]) -> Entry:
    """The value that would leave any other as it is."""
    require(kind not in ("argmax", "argmin"), f"there is no {kind} of no elements")
    limits = None if is_floating(entry.dtype) else np.iinfo(entry.dtype)
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(entry.shape))
    dtype = FLOAT64 if kind in WIDE_SUMS else accumulator_type(entry.dtype)
    return full(shape, dtype, {"prod": 1, "max": low, "min": high}.get(kind, 0))


def _reduce_middle(kind: Reduction, entry: Entry, any_order: bool) -> Entry:
    """A long axis is reduced in two stages, so that threads can share it.

    The spans follow from the shape alone, and so every back end adds in the same order.
    """
    _, count, inner = entry.shape
    span = 8192 if inner == 1 else 256
    if count > 2 * span and kind not in ("argmax", "argmin"):
        entry = apply(Reduce(kind, span, any_order), entry)
        kind = "sum" if kind in SUMS else kind
    return apply(Reduce(kind, entry.shape[1], any_order), entry)


def sum_to(entry: Entry, shape: Shape, dtype: DType, any_order: bool = False) -> Entry:
    """Undo a broadcast from `shape`, as its gradient does."""
    padded = (1,) * (len(entry.shape) - len(shape)) + shape
    if padded != entry.shape:
        axes = [axis for axis, size in enumerate(padded) if size == 1]
        entry = reduce("sum", entry, axes, any_order)
    return cast(reshape(entry, shape), dtype)
