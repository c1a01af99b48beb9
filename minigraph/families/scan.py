"""The scan family: a loop over time, in which each step multiplies by the same weights.

A step has one or more stages. A stage is a dense layer followed by a map, which sees each tensor's
columns as parts of one width, such as the gates of a recurrent cell.

Tensors have names. One of shape (steps, batch, columns) has rows for each step. One of shape
(batch, columns) or (columns,) is the same memory at every step.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from minigraph.base import Array
from minigraph.families.contraction import Convolve
from minigraph.families.copy import Region, assemble, copy_out
from minigraph.families.map import Map
from minigraph.graph.build import apply, apply_all
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.formula import compile_expression
from minigraph.graph.node import Entry
from minigraph.graph.op import Output, Primitive, Req
from minigraph.graph.spec import Shape, TensorSpec

Value = TypeVar("Value")


class Rows(NamedTuple):
    """A tensor at this step, or at the one that runs just before (shift -1) or after it (1).

    Where there is no such step, the tensor `edge` stands in.
    """

    name: str
    shift: int = 0
    edge: str = ""


class Stage(NamedTuple):
    """The map's inputs are the `gates` parts of factor @ weights.T, and then the parts it reads."""

    factor: Rows
    weights: str
    gates: int
    map: Map
    reads: tuple[tuple[Rows, int], ...]
    writes: tuple[tuple[Rows, int], ...]

    @property
    def sources(self) -> list[Rows]:
        return [self.factor, Rows(self.weights), *(rows for rows, _ in self.reads)]

    def columns(self, part: int) -> slice:
        width = self.map.shape[1]
        return slice(part * width, (part + 1) * width)


@dataclass(frozen=True)
class Scan(Primitive):
    """All its tensors are float32, or all are float64."""

    accumulates = False

    steps: int
    reverse: bool  # whether it runs from the last row of its tensors to the first
    stages: tuple[Stage, ...]
    keys: tuple[str, ...]  # the names of its inputs
    results: tuple[str, ...]
    shapes: tuple[Shape, ...]  # of its inputs, and then of its results

    def input_names(self) -> Sequence[str]:
        return self.keys

    def output_names(self) -> Sequence[str]:
        return self.results

    def by_name(self, tensors: Iterable[Value]) -> dict[str, Value]:
        """Name the inputs and then the results."""
        return dict(zip(self.keys + self.results, tensors, strict=True))

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(shape, inputs[0].dtype) for shape in self.shapes[len(self.keys) :]]

    def needs_output(self, position: int) -> bool:
        return any(rows.name == self.results[position] for x in self.stages for rows in x.sources)

    def inplace(self) -> Sequence[tuple[int, int]]:
        """A map may overwrite a sequence that only it reads, and only at its own step."""
        shapes = self.by_name(self.shapes)
        uses = Counter(rows.name for stage in self.stages for rows in stage.sources)
        return [
            (self.keys.index(rows.name), self.results.index(result.name))
            for stage in self.stages
            for rows, count in Counter(rows for rows, _ in stage.reads).items()
            for result, part in stage.writes
            if rows.name in self.keys and not rows.shift and uses[rows.name] == count
            if shapes[rows.name] == shapes[result.name] and len(shapes[rows.name]) == 3 and not part
        ]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        shapes = self.by_name(self.shapes)
        return self.steps * sum(
            2 * stage.gates * sums[0].size * shapes[stage.factor.name][-1]
            + stage.map.flops((), sums)
            for stage in self.stages
            for sums in [stage.map.result_specs(())]
        )

    def order(self) -> Iterator[tuple[int, Stage]]:
        return itertools.product(range(self.steps), self.stages)

    def locate(self, rows: Rows, step: int) -> tuple[str, int]:
        """The tensor that holds these rows at a step, and their time if it has an axis of time."""
        if not 0 <= (step := step + rows.shift) < self.steps:
            return rows.edge, 0
        return rows.name, self.steps - 1 - step if self.reverse else step

    def plain_weights(self, stage: Stage, weights: Array) -> Array:
        """The weights as `Convolve` takes them, if a subclass's kernel has them packed."""
        return weights

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        arrays = self.by_name([*inputs, *(each.array for each in outputs)])
        weights = {x.weights: self.plain_weights(x, arrays[x.weights]) for x in self.stages}

        def at(rows: Rows, step: int) -> Array:
            name, time = self.locate(rows, step)
            return arrays[name][time] if arrays[name].ndim == 3 else arrays[name]

        for step, stage in self.order():
            factor, matrix = at(stage.factor, step), weights[stage.weights]
            sums = Output(np.empty((len(factor), len(matrix)), factor.dtype), Req.WRITE)
            Convolve(()).compute([factor, matrix], [sums])
            read, written = (
                [at(rows, step)[..., stage.columns(part)] for rows, part in each]
                for each in (stage.reads, stage.writes)
            )
            gates = np.split(sums.array, stage.gates, axis=1)
            stage.map.compute([*gates, *read], [Output(each, Req.WRITE) for each in written])

    def unrolled(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        """The same by contractions, maps and copies, for a back end with no kernel of its own."""
        given, shapes = dict(zip(self.keys, inputs, strict=True)), self.by_name(self.shapes)
        made: dict[tuple[str, int], list[Entry]] = {}  # the parts of each result at each time

        def join(shape: Shape, each_time: Sequence[list[Entry]]) -> Entry:
            places = [
                (entry, _part(shape, time, slice(n * entry.shape[1], (n + 1) * entry.shape[1])))
                for time, parts in enumerate(each_time)
                for n, entry in enumerate(parts)
            ]
            return places[0][0] if places[0][0].shape == shape else assemble(shape, places)

        def read(rows: Rows, step: int, columns: slice | None = None) -> Entry:
            name, time = self.locate(rows, step)
            if name in given:
                return copy_out(given[name], _part(shapes[name], time, columns or slice(None)))
            if columns is None:
                return join(shapes[name][-2:], [made[name, time]])
            number: int = columns.start // (columns.stop - columns.start)
            return made[name, time][number]

        for step, stage in self.order():
            sums = apply(Convolve(()), read(stage.factor, step), given[stage.weights])
            operands = [
                *(
                    copy_out(sums, _part(sums.shape, 0, stage.columns(n)))
                    for n in range(stage.gates)
                ),
                *(read(rows, step, stage.columns(part)) for rows, part in stage.reads),
            ]
            for (rows, _), entry in zip(stage.writes, apply_all(stage.map, operands), strict=True):
                made.setdefault(self.locate(rows, step), []).append(entry)
        return [
            join(shapes[name], [made[name, time] for time in range(self.steps)])
            if len(shapes[name]) == 3
            else read(Rows(name), self.steps - 1)
            for name in self.results
        ]


def _part(shape: Shape, time: int, columns: slice) -> Region:
    whole = Region.whole(shape)
    if len(shape) == 3:
        whole = Region(shape[1:], whole.strides[1:], time * whole.strides[0])
    return whole.along(len(whole.shape) - 1, columns)


# The arithmetic of a stage. It takes the parts of the sums, and a function that gives the parts of
# any rows. It returns the parts of each result by name.
Reader = Callable[[Rows], list[Expr]]
Body = Callable[[list[Expr], Reader], Mapping[str, Sequence[Operand]]]


class Layer(NamedTuple):
    """The description of a stage, before its arithmetic has been compiled."""

    factor: Rows
    weights: str
    gates: int
    body: Body


def scan(
    layers: Sequence[Layer],
    inputs: Mapping[str, Entry],
    results: Mapping[str, Shape],
    reverse: bool,
) -> dict[str, Entry]:
    """Apply a `Scan`, whose first result has an axis of time. Inputs that it never reads are left
    out, so they need not be kept."""
    shapes = {name: entry.shape for name, entry in inputs.items()} | dict(results)
    steps, batch, _ = next(iter(results.values()))
    stages = tuple(_compile(layer, inputs[layer.weights].spec, shapes, batch) for layer in layers)
    used = {name for stage in stages for rows in stage.sources for name in (rows.name, rows.edge)}
    keys = tuple(name for name in inputs if name in used)
    op = Scan(
        steps, reverse, stages, keys, (*results,), tuple(shapes[x] for x in (*keys, *results))
    )
    return dict(zip(results, apply_all(op, [inputs[name] for name in keys]), strict=True))


def _compile(layer: Layer, weights: TensorSpec, shapes: Mapping[str, Shape], batch: int) -> Stage:
    width, gates = weights.shape[0] // layer.gates, layer.gates
    numbers: dict[tuple[Rows, int], int] = {}

    def read(rows: Rows) -> list[Expr]:
        parts = [(rows, part) for part in range(shapes[rows.name][-1] // width)]
        return [Expr("input", value=numbers.setdefault(x, gates + len(numbers))) for x in parts]

    results = layer.body([Expr("input", value=gate) for gate in range(gates)], read)
    formula, constants, used = compile_expression(
        [part for parts in results.values() for part in parts],
        [weights.dtype] * (gates + len(numbers)),
        weights.dtype,
    )
    reads = tuple(part for part, number in numbers.items() if number in used)
    writes = tuple((Rows(name), n) for name, parts in results.items() for n in range(len(parts)))
    return Stage(*layer[:3], Map(formula, constants, (batch, width)), reads, writes)
