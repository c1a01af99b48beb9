"""Copies whose positions are data: taking rows by number, and adding them back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.families.map import cast
from minigraph.graph.build import CastStorage, apply, densify, reshape
from minigraph.graph.formula import cast_array, working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Op, Output, Primitive
from minigraph.graph.sparse import SparseValue, take_rows
from minigraph.graph.spec import Shape, StorageType, TensorSpec, with_size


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


@dataclass(frozen=True)
class Lookup(Op):
    """Like `take` along the first axis, where the table or its gradient is row_sparse."""

    sparse_gradient: bool

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        table, positions = inputs
        return [TensorSpec(positions.shape + table.shape[1:], table.dtype)]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        return "default", Dispatch.COMPUTE if inputs[0] == "default" else Dispatch.COMPUTE_EX

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return [take(inputs[0], inputs[1], 0)] if inputs[0].spec.stype == "default" else None

    def compute_ex(self, inputs: Sequence[Any]) -> Sequence[Array | SparseValue]:
        table, positions = inputs
        rows = take_rows(table, positions.reshape(-1).clip(0, table.shape[0] - 1))
        return [rows.reshape(positions.shape + table.shape[1:])]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        table, positions = inputs
        sums = apply(RowSums(table.shape), densify(heads[0]), positions)
        return [sums if self.sparse_gradient else apply(CastStorage("default"), sums), None]


@dataclass(frozen=True)
class RowSums(Op):
    """The gradient of `Lookup`. It stores each row that was looked up, even if its sum is zero."""

    shape: Shape

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(self.shape, inputs[0].dtype)]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        return "row_sparse", Dispatch.COMPUTE_EX

    def compute_ex(self, inputs: Sequence[Any]) -> Sequence[Array | SparseValue]:
        head, positions = inputs[0], inputs[1].reshape(-1).clip(0, self.shape[0] - 1)
        rows, firsts, places = np.unique(positions, return_index=True, return_inverse=True)
        width = math.prod(self.shape[1:])
        terms = head.reshape(len(positions), width).astype(working_type(head.dtype), copy=False)
        # NumPy's `add.at` is slow, and far slower on rows, so only the repeats go through it.
        sums, repeats = terms[firsts], np.delete(np.arange(len(positions)), firsts)
        flat = places[repeats, None] * width + np.arange(width)
        np.add.at(sums.reshape(-1), flat.reshape(-1), terms[repeats].reshape(-1))
        sums = sums.reshape(len(rows), *self.shape[1:])
        return [SparseValue("row_sparse", self.shape, cast_array(sums, head.dtype), rows)]


def take(data: Entry, positions: Entry, axis: int) -> Entry:
    """Replace one axis of `data` by the axes of `positions`."""
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    three_axes = reshape(data, (math.prod(before), data.shape[axis], math.prod(after)))
    return reshape(apply(Gather(), three_axes, positions), before + positions.shape + after)
