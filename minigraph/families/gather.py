"""Copies whose positions are data: taking rows by number, and adding them back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minigraph.base import Array
from minigraph.families.map import cast
from minigraph.graph.build import apply, reshape
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Output, Primitive
from minigraph.graph.spec import TensorSpec, with_size


@dataclass(frozen=True)
class Gather(Primitive):
    """From (outer, count, inner) and int64 positions along the middle axis, which are clipped."""

    accumulates = False
    is_per_sample = True

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        data, positions = inputs
        return [TensorSpec(with_size(data.shape, 1, positions.size), data.dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        outputs[0].store(inputs[0].take(inputs[1].reshape(-1), axis=1, mode="clip"))

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        data, positions = inputs
        head = cast(heads[0], working_type(data.dtype))
        return [cast(apply(Scatter(data.shape[1]), head, positions), data.dtype), None]


@dataclass(frozen=True)
class Scatter(Op):
    """The gradient of `Gather`, in float32 or float64. Rows are added in their order."""

    accumulates = False

    count: int

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(with_size(inputs[0].shape, 1, self.count), inputs[0].dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        result, positions = outputs[0].array, inputs[1].reshape(-1).clip(0, self.count - 1)
        result.fill(0)
        np.add.at(result.swapaxes(0, 1), positions, inputs[0].swapaxes(0, 1))


def take(data: Entry, positions: Entry, axis: int) -> Entry:
    """Replace one axis of `data` by the axes of `positions`."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    three_axes = reshape(data, (math.prod(before), data.shape[axis], math.prod(after)))
    return reshape(apply(Gather(), three_axes, positions), before + positions.shape + after)
