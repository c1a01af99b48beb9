"""Maps that run inside another kernel, on data that it has in cache: epilogues and column sums.

Both see a tensor as rows of its last axis.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minigraph.base import Array, accumulator_type
from minigraph.families.contraction import Contraction, Convolve
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sweep import count_taps
from minigraph.graph.node import Node
from minigraph.graph.op import Output, Primitive, Req
from minigraph.graph.spec import TensorSpec, with_size

# A contraction's own inputs are its data and its weights.
FACTORS = 2
_MOST_OPERANDS = 12  # which leaves a kernel room for a bias, or for some sums


def runs_by_rows(node: Node) -> bool:
    """Whether it is a map whose inputs each have a value for every element, or for every column."""
    op = node.op
    if not isinstance(op, Map) or not op.shape or op.formula.reads_index:
        return False
    if len(node.inputs) + len(node.specs) > _MOST_OPERANDS:
        return False
    sizes = math.prod(op.shape), op.shape[-1]
    return all(spec.stype == "default" for spec in node.specs) and all(
        entry.shape[-1:] == op.shape[-1:] and entry.spec.size in sizes for entry in node.inputs
    )


class Destination(NamedTuple):
    """The columns of a Concat's result that a convolution writes straight into.

    If an earlier step has written other columns, the result so far is the node's last input, and
    the node runs `in_place` on it.
    """

    columns: int
    first: int
    in_place: bool


@dataclass(frozen=True, kw_only=True)
class FusedContraction(Contraction):
    """A convolution whose sums are the first input of `epilogue`, and are never stored."""

    epilogue: Map
    destination: Destination | None = None

    def output_names(self) -> Sequence[str]:
        return self.epilogue.output_names()

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        specs = self.epilogue.result_specs(())
        if self.destination is None:
            return specs
        return [
            spec._replace(shape=with_size(spec.shape, -1, self.destination.columns))
            for spec in specs
        ]

    def inplace(self) -> Sequence[tuple[int, int]]:
        pairs = [(i + FACTORS - 1, o) for i, o in self.epilogue.inplace() if i]
        if self.destination is None:
            return pairs
        return [(FACTORS + len(pairs), 0)] if self.destination.in_place else []

    def needs_output(self, position: int) -> bool:
        return True

    def plain_weights(self, weights: Array) -> Array:
        """The weights as `Convolve` takes them, if a subclass's kernel has them packed."""
        return weights

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data, weights, *operands = inputs
        data = data.astype(accumulator_type(data.dtype), copy=False)
        sums = Output(np.empty(self.epilogue.shape, data.dtype), Req.WRITE)
        Convolve(self.sweep, self.groups).compute([data, self.plain_weights(weights)], [sums])
        if where := self.destination:
            if where.in_place:
                outputs[0].array[...] = operands.pop()
            columns = outputs[0].array[..., where.first : where.first + sums.array.shape[-1]]
            outputs = [Output(columns, Req.WRITE)]
        self.epilogue.compute([sums.array, *operands], outputs)

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        """Those of a direct convolution, however it is worked out."""
        each = 2 * inputs[0].shape[-1] // self.groups * count_taps(self.sweep)
        sums = self.epilogue.result_specs(())
        return sums[0].size * each + self.epilogue.flops(inputs, sums)


@dataclass(frozen=True)
class ColumnSums(Primitive):
    """A map whose last `summed` results are reduced, as `reduction` would reduce their rows."""

    accumulates = False

    map: Map
    summed: int
    reduction: Reduce

    @property
    def stored(self) -> int:
        return len(self.map.formula.results) - self.summed

    def output_names(self) -> Sequence[str]:
        return self.map.output_names()

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        specs, (*leading, columns) = self.map.result_specs(inputs), self.map.shape
        terms = specs[-1]._replace(shape=(1, math.prod(leading), columns))
        return [*specs[: self.stored], *[self.reduction.result_specs([terms])[0]] * self.summed]

    def inplace(self) -> Sequence[tuple[int, int]]:
        return [(i, o) for i, o in self.map.inplace() if o < self.stored]

    def needs_output(self, position: int) -> bool:
        return True

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        specs = self.map.result_specs(())[self.stored :]
        terms = [Output(np.empty(spec.shape, spec.dtype), Req.WRITE) for spec in specs]
        self.map.compute(inputs, [*outputs[: self.stored], *terms])
        for each, total in zip(terms, outputs[self.stored :], strict=True):
            self.reduction.compute([each.array.reshape(1, -1, self.map.shape[-1])], [total])

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        specs = self.map.result_specs(inputs)
        return self.map.flops(inputs, specs) + self.summed * specs[0].size
