"""The window family: the maximum, sum or mean of each window, and their gradients.

Tensors are (outer, *spatial, inner). Channels-first data has its channels in `outer`, and
channels-last data in `inner`. Every back end visits a window's taps in row-major order.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from minigraph.base import INT32, UINT8, Array, DType
from minigraph.families.sweep import Sweep, count_taps, input_sizes, output_sizes, taps
from minigraph.graph.build import apply
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Output, Primitive
from minigraph.graph.spec import Shape, TensorSpec


@dataclass(frozen=True)
class Window(Primitive):
    """What the forward and backward kernels share."""

    kind: Literal["max", "sum", "avg"]
    sweep: Sweep
    channels_last: bool
    count_padding: bool = True

    @property
    def winner_type(self) -> DType:
        return UINT8 if count_taps(self.sweep) <= 256 else INT32

    def outer_and_inner(self, shape: Shape) -> tuple[int, int]:
        """The sizes `outer` and `inner` of a tensor of either side."""
        return (shape[0], shape[-1]) if self.channels_last else (shape[0] * shape[1], 1)

    def resized(self, shape: Shape, spatial: Shape) -> Shape:
        return (shape[0], *spatial, shape[-1]) if self.channels_last else (*shape[:2], *spatial)

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        windows = math.prod(self.outer_and_inner(inputs[0].shape)) * math.prod(
            output_sizes(self.sweep)
        )
        return windows * count_taps(self.sweep)

    def _as_outer_spatial_inner(self, array: Array, spatial: Shape) -> Array:
        outer, inner = self.outer_and_inner(array.shape)
        return array.reshape(outer, *spatial, inner)

    def _divisors(self, dtype: DType) -> Array:
        """How many elements each window averages; at least 1, so that an empty one gives 0."""
        counts = []
        for axis in self.sweep:
            start = np.arange(axis.outputs) * axis.stride - axis.pad
            margin = axis.pad if self.count_padding else 0
            inside = np.minimum(start + axis.kernel, axis.size + margin) - np.maximum(
                start, -margin
            )
            counts.append(np.maximum(inside, 1))
        return np.asarray(functools.reduce(np.multiply.outer, counts), dtype)[..., None]


@dataclass(frozen=True)
class Pool(Window):
    """For max, a second output is the tap that won: the first NaN, or else the first maximum.

    Backward reads that in place of the input. A window with no input in it has the maximum -inf.
    """

    accumulates = False
    is_cheap = True
    is_per_sample = True
    error_effect = "passes"

    def output_names(self) -> Sequence[str]:
        return ("output", "winner") if self.kind == "max" else ("output",)

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        shape = self.resized(inputs[0].shape, output_sizes(self.sweep))
        specs = [TensorSpec(shape, inputs[0].dtype), TensorSpec(shape, self.winner_type)]
        return specs[: len(self.output_names())]

    def needs_output(self, position: int) -> bool:
        return position == 0

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        work = working_type(inputs[0].dtype)
        data = self._as_outer_spatial_inner(inputs[0], input_sizes(self.sweep)).astype(
            work, copy=False
        )
        shape = outputs[0].array.shape
        result = self._as_outer_spatial_inner(np.zeros(shape, work), output_sizes(self.sweep))
        if self.kind == "max":
            result.fill(-np.inf)
            winner = np.full(result.shape, -1, np.int32)
            for tap, (to, source) in enumerate(taps(self.sweep)):
                value, best = data[source], result[to]
                wins = (winner[to] < 0) | (~(value <= best) & ~np.isnan(best))
                np.copyto(best, value, where=wins)
                np.copyto(winner[to], tap, where=wins)
            outputs[1].store(winner.reshape(shape))
        else:
            for to, source in taps(self.sweep):
                result[to] += data[source]
        if self.kind == "avg":
            result /= self._divisors(work)
        outputs[0].store(result.reshape(shape))

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return None if self.channels_last else (replace(self, channels_last=True), inputs)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        backward = Unpool(self.kind, self.sweep, self.channels_last, self.count_padding)
        return [apply(backward, heads[0], *outputs[1:])]


@dataclass(frozen=True)
class Unpool(Window):
    """The gradient of `Pool`, from the output's gradient and, for max, the winners."""

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        shape = self.resized(inputs[0].shape, input_sizes(self.sweep))
        return [TensorSpec(shape, inputs[0].dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        work = working_type(inputs[0].dtype)
        head, *winner = (
            self._as_outer_spatial_inner(array, output_sizes(self.sweep)) for array in inputs
        )
        head = head.astype(work, copy=False)
        if self.kind == "avg":
            head = head * (1 / self._divisors(work))
        shape = outputs[0].array.shape
        result = self._as_outer_spatial_inner(np.zeros(shape, work), input_sizes(self.sweep))
        for tap, (source, to) in enumerate(taps(self.sweep)):
            share = head[source]
            result[to] += np.where(winner[0][source] == tap, share, 0) if winner else share
        outputs[0].store(result.reshape(shape))
