"""The sample family: windows whose places are data, as in bilinear sampling and region pooling.

A table is (height, width, inner), in float32 or float64. It is read on some grids, each `down` by
`across`. `rows` is int64 (taps, grids, down) and `columns` is (taps, grids, across), and a result
reads each of its rows at each of its columns. A negative position is skipped, and one beyond the
table ends its list of taps, so that windows may differ in size.

Gathers and maps could do the same, but would store a tensor of the result's size for every tap.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minigraph.base import INT32, Array
from minigraph.graph.build import apply, apply_all
from minigraph.graph.node import Entry
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import Shape, TensorSpec

Index = tuple[Array, ...]


@dataclass(frozen=True)
class Sampling(Primitive):
    """What the kernels share. Their inputs start with (source, rows, columns)."""

    accumulates = False

    table: Shape

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        source, rows, columns = inputs[:3]
        return [TensorSpec((*rows.shape[1:], columns.shape[2], self.table[2]), source.dtype)]

    def _taps(self, rows: Array, columns: Array) -> Iterator[tuple[int, int, Index, Index]]:
        """Each pair of taps, with the results that have it and the pixels that they read."""
        down, across = (
            (positions >= 0) & np.logical_and.accumulate(positions < size)
            for positions, size in zip((rows, columns), self.table, strict=False)
        )
        for row in np.flatnonzero(down.any((1, 2))).tolist():
            for column in np.flatnonzero(across.any((1, 2))).tolist():
                grid, y, x = to = np.nonzero(down[row, :, :, None] & across[column, :, None])
                yield row, column, to, (rows[row, grid, y], columns[column, grid, x])


def _weight(weights: Sequence[Array], row: int, column: int, to: Index) -> Array:
    return np.asarray(weights[0][row, to[0], to[1]] * weights[1][column, to[0], to[2]])[:, None]


class Sample(Sampling):
    """Weighted sums, from (table, rows, columns, row weights, column weights)."""

    is_cheap = True
    error_effect = "passes"

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        (table, rows, columns, *weights), result = inputs, outputs[0].array
        result.fill(0)
        for row, column, to, source in self._taps(rows, columns):
            result[to] += _weight(weights, row, column, to) * table[source]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        weights = apply_all(SampleWeights(self.table), [*inputs, heads[0]])
        return [apply(Unsample(self.table), heads[0], *inputs[1:]), None, None, *weights]


class SampleMax(Sampling):
    """The first NaN or maximum of each window, or 0 if it is empty; and the pixel that won."""

    def output_names(self) -> Sequence[str]:
        return ("output", "winner")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        (result,) = super().result_specs(inputs)
        return [result, result._replace(dtype=INT32)]

    def needs_output(self, position: int) -> bool:
        return position == 0

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        (table, rows, columns), result = inputs, outputs[0].array
        result.fill(0)
        winners = np.full(result.shape, -1, INT32)
        for _, _, to, source in self._taps(rows, columns):
            value, best, winner = table[source], result[to], winners[to]
            wins = (winner == -1) | (~(value <= best) & ~np.isnan(best))
            result[to] = np.where(wins, value, best)
            winners[to] = np.where(wins, _pixel(source, self.table), winner)
        outputs[1].store(winners)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [apply(UnsampleMax(self.table), heads[0], *inputs[1:], outputs[1]), None, None]


def _pixel(source: Index, table: Shape) -> Array:
    """Its low 31 bits, which tell apart the pixels of one window."""
    return np.asarray((source[0] * table[1] + source[1]) & 0x7FFFFFFF, INT32)[:, None]


class Unsample(Sampling):
    """The table's gradient in `Sample`, from the same inputs with the head for the table."""

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(self.table, inputs[0].dtype)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        (head, rows, columns, *others), result = inputs, outputs[0].array
        result.fill(0)
        for row, column, to, source in self._taps(rows, columns):
            if isinstance(self, UnsampleMax):
                share = np.where(others[0][to] == _pixel(source, self.table), head[to], 0)
            else:
                share = _weight(others, row, column, to) * head[to]
            np.add.at(result, source, share)


class UnsampleMax(Unsample):
    """The same for `SampleMax`, with the winners for the weights. No window repeats a pixel."""


class SampleWeights(Sampling):
    """The gradients of both weights in `Sample`, from its inputs and then the head."""

    def output_names(self) -> Sequence[str]:
        return ("rows", "columns")

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return inputs[3:5]

    def needs_output(self, position: int) -> bool:
        return True

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        table, rows, columns, row_weights, column_weights, head = inputs
        of_rows, of_columns = np.zeros_like(row_weights), np.zeros_like(column_weights)
        for row, column, (grid, y, x), source in self._taps(rows, columns):
            products = (head[grid, y, x] * table[source]).sum(1)
            np.add.at(of_rows[row], (grid, y), products * column_weights[column, grid, x])
            np.add.at(of_columns[column], (grid, x), products * row_weights[row, grid, y])
        outputs[0].store(of_rows)
        outputs[1].store(of_columns)
