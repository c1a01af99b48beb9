"""Selection: the first few items of each row, in sorted order, without sorting the others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minigraph.base import INT64, Array
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import TensorSpec

_LEAST_SHARE = 4  # selecting more than one item in so many takes as long as sorting them all


@dataclass(frozen=True)
class Select(Primitive):
    """The `count` least or greatest along the last axis, and their positions."""

    accumulates = False
    is_per_sample = True

    count: int
    ascending: bool

    def output_names(self) -> Sequence[str]:
        return ("values", "positions")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        shape = (*inputs[0].shape[:-1], self.count)
        return [TensorSpec(shape, inputs[0].dtype), TensorSpec(shape, INT64)]

    def needs_output(self, position: int) -> bool:
        return True

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        positions = rank(inputs[0], self.count, self.ascending)
        outputs[0].store(np.take_along_axis(inputs[0], positions, -1))
        outputs[1].store(positions)


def rank(rows: Array, count: int, ascending: bool) -> Array:
    """The positions that `Select` gives. Equal values keep their order, and NaN is largest."""
    size = rows.shape[-1]
    if not rows.size or count * _LEAST_SHARE > size:
        return _order(rows, ascending)[..., :count]
    at = count - 1 if ascending else size - count
    last = np.partition(rows, at)[..., at : at + 1]
    is_nan, last_is_nan = rows != rows, last != last
    if ascending:
        ahead = (rows < last) | (last_is_nan & ~is_nan)
    else:
        ahead = (rows > last) | (is_nan & ~last_is_nan)
    level = (rows == last) | (is_nan & last_is_nan)
    chosen = ahead | (level & (level.cumsum(-1) <= count - ahead.sum(-1, keepdims=True)))
    positions = np.flatnonzero(chosen).reshape(*rows.shape[:-1], count) % size
    order = _order(np.take_along_axis(rows, positions, -1), ascending)
    return np.take_along_axis(positions, order, -1)


def _order(rows: Array, ascending: bool) -> Array:
    if ascending:
        return rows.argsort(kind="stable")
    return np.asarray(rows.shape[-1] - 1 - rows[..., ::-1].argsort(kind="stable")[..., ::-1])
