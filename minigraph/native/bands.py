"""Steps that run together, a band of rows at a time, with the values between them in cache."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from minigraph.base import Array
from minigraph.codegen.structures import i64
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.graph.node import Node
from minigraph.graph.op import Op, Output, Primitive, Req
from minigraph.graph.spec import TensorSpec, divide_up, with_size
from minigraph.native.arguments import BandArgs, BandOperand, BandStage, RowMapArgs
from minigraph.native.constants import MAX_ROW_OPERANDS
from minigraph.native.convolution import Depthwise, Direct, separable_launches
from minigraph.native.formulas import formula_kernel
from minigraph.native.launch import Callee, Launch, Scratch, c_array, c_constants, runtime_function
from minigraph.native.maps import map_launches, reduce_launches
from minigraph.runtime.backend import Operand, Step

_MOST_PREFETCHED = 32 << 10  # bytes of one operand; a longer burst would only wait for itself


class Use(NamedTuple):
    """A value, in the shape that one stage sees. Inputs are numbered first, and then results."""

    value: int
    spec: TensorSpec


class Stage(NamedTuple):
    op: Op
    inputs: tuple[Use, ...]
    outputs: tuple[Use, ...]


@dataclass(frozen=True)
class Bands(Primitive):
    """Its stages in turn. Only the values in `stored` are its outputs."""

    accumulates = False

    stages: tuple[Stage, ...]
    stored: tuple[Use, ...]

    def output_names(self) -> Sequence[str]:
        count = len(self.stored)
        return ["output"] if count == 1 else [f"output{index}" for index in range(count)]

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [use.spec for use in self.stored]

    def needs_output(self, position: int) -> bool:
        return True

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return sum(
            op.flops([use.spec for use in reads], [use.spec for use in writes])
            for op, reads, writes in self.stages
        )

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        values = list(inputs)
        for op, reads, writes in self.stages:
            results = [np.empty(use.spec.shape, use.spec.dtype) for use in writes]
            operands = [values[use.value].reshape(use.spec.shape) for use in reads]
            op.compute(operands, [Output(result, Req.WRITE) for result in results])
            values += results
        for output, use in zip(outputs, self.stored, strict=True):
            output.store(values[use.value])

    def numbers(self, step: Step) -> dict[int, int]:
        """For each value that is in memory, its place among the step's inputs and outputs."""
        inputs = {number: number for number in range(len(step.inputs))}
        return inputs | {use.value: n for n, use in enumerate(self.stored, len(inputs))}


@dataclass(frozen=True)
class RowBands(Bands):
    """Maps and reductions over so many rows, as in softmax, of which a band has `height`."""

    rows: int
    height: int

    def inplace(self) -> Sequence[tuple[int, int]]:
        """A band's result may replace an input that this band has finished reading."""
        last_reads = {use.value: at for at, stage in enumerate(self.stages) for use in stage.inputs}
        inputs = range(self.stages[0].outputs[0].value)
        return [
            (number, self.stored.index(result))
            for at, stage in enumerate(self.stages)
            for result in stage.outputs
            if result in self.stored and isinstance(stage.op, Map)
            for number in inputs
            if last_reads[number] <= at and number not in self._shared()
        ]

    def _shared(self) -> set[int]:
        """The inputs that every band reads whole."""
        return {
            use.value
            for stage in self.stages
            for use in stage.inputs
            if self.narrowed(stage, use.spec, 1).size == use.spec.size
        }

    def narrowed(self, stage: Stage, spec: TensorSpec, height: int) -> TensorSpec:
        """The part of a stage's operand that a band of so many rows has."""
        if isinstance(stage.op, Reduce):
            if spec.shape[0] == self.rows:
                return spec._replace(shape=with_size(spec.shape, 0, height))
            count = height if spec == stage.inputs[0].spec else divide_up(height, stage.op.span)
            return spec._replace(shape=with_size(spec.shape, 1, count))
        if math.prod(spec.shape[:-1]) == self.rows:
            return spec._replace(shape=(height, spec.shape[-1]))
        return spec._replace(shape=spec.shape[-1:])


class Separable(Bands):
    """A depthwise convolution, and the 1x1 convolution that is its only reader."""


def row_band_launches(op: RowBands, step: Step) -> Iterator[Launch]:
    whole, rest = divmod(op.rows, op.height)
    yield _row_launch(op, step, op.height, range(whole))
    if rest:
        yield _row_launch(op, step, rest, range(whole, whole + 1))


def _row_launch(op: RowBands, step: Step, height: int, bands: range) -> Launch:
    numbers, scratch, stages = op.numbers(step), Scratch(), []
    homes: dict[int, int] = {}
    for stage in op.stages:
        uses = (*stage.inputs, *stage.outputs)
        specs = [op.narrowed(stage, use.spec, height) for use in uses]
        places = []
        for use, spec in zip(uses, specs, strict=True):
            if use.value in numbers:
                band = op.narrowed(stage, use.spec, op.height)
                stride = band.nbytes if band.size < use.spec.size else 0
                places.append((numbers[use.value], bands.start * stride, stride))
            else:
                if use.value not in homes:
                    homes[use.value] = scratch.reserve(spec.nbytes)
                places.append((-1, homes[use.value], 0))
        # Each operand's slot stands for its row of `places`.
        operands = [Operand(number, 0, spec) for number, spec in enumerate(specs)]
        count = len(stage.inputs)
        own = Step(Node(stage.op), operands[:count], operands[count:])
        if isinstance(stage.op, Reduce):
            (launch,) = reduce_launches(stage.op, own)
        else:
            assert isinstance(stage.op, Map)
            launch = _map_launch(stage.op, own)
        stages.append(_Staged(launch, places, launch.chunks, 0))
    return _together(stages, step, len(bands), scratch)


def _map_launch(op: Map, step: Step) -> Launch:
    specs = [operand.spec for operand in (*step.inputs, *step.outputs)]
    rows, columns = specs[-1].shape
    if columns == 1:
        return next(map_launches(replace(op, shape=(rows, 1)), step))
    pitches = [spec.nbytes // rows if len(spec.shape) == 2 else 0 for spec in specs]
    numbers = tuple(n for n, spec in enumerate(specs) if spec.shape[-1:] != (columns,))
    args = RowMapArgs(
        constants=c_constants(op.constants),
        rows=rows,
        columns=columns,
        operand_count=len(specs),
        pitches=c_array(i64, pitches),
    )
    formula = Callee(args, "formula", formula_kernel(op.formula, numbers))
    return Launch(runtime_function("map_rows"), args, (), 1, callees=[formula])


def separable_band_launches(op: Separable, step: Step) -> Iterator[Launch]:
    """Both kernels count pixels from the start of the tensor, so a band moves that start back."""
    (first, *_), (second, *_) = op.stages
    assert isinstance(first, Depthwise) and isinstance(second, Direct)
    numbers, scratch = op.numbers(step), Scratch()
    given = [*step.inputs, *step.outputs]

    def operand(use: Use) -> Operand:
        number = numbers.get(use.value, -1)
        return Operand(number, 0, use.spec, given[number].req if number >= 0 else Req.WRITE)

    steps = [
        Step(Node(each), [*map(operand, reads)], [*map(operand, writes)])
        for each, reads, writes in op.stages
    ]
    height, launches = separable_launches(first, second, *steps)
    between = op.stages[0].outputs[0].spec
    size, bands = height * between.shape[-1] * between.dtype.itemsize, launches[0].chunks
    home, stages = scratch.reserve(size), []
    for launch in launches:
        operands = [each for each in launch.operands if each]
        places = [(-1, home, -size) if x.slot < 0 else (x.slot, x.offset, 0) for x in operands]
        stages.append(_Staged(launch, places, launch.chunks // bands, launch.chunks // bands))
    yield _together(stages, step, bands, scratch)


class _Staged(NamedTuple):
    launch: Launch
    places: Sequence[tuple[int, int, int]]  # the fields of each BandOperand
    chunks: int
    chunk_stride: int


def _together(stages: Sequence[_Staged], step: Step, bands: int, scratch: Scratch) -> Launch:
    table = c_array(
        BandStage,
        [
            BandStage(
                args=ctypes.addressof(launch.args),
                chunks=chunks,
                chunk_stride=chunk_stride,
                operand_count=len(places),
                operands=c_array(BandOperand, [BandOperand(*place) for place in places]),
            )
            for launch, places, chunks, chunk_stride in stages
        ],
    )
    launches = [stage.launch for stage in stages]
    own = scratch.reserve(max(launch.scratch_bytes for launch in launches))
    args = BandArgs(stage_count=len(stages), stages=table, scratch_at=own)
    split = dict.fromkeys(
        place for stage in stages for place in stage.places if 0 < place[2] <= _MOST_PREFETCHED
    )
    parts = [BandOperand(*place) for place in split][:MAX_ROW_OPERANDS]
    args.split_count, args.split = len(parts), c_array(BandOperand, parts)
    callees = [Callee(row, "kernel", x.kernel) for row, x in zip(table, launches, strict=True)]
    callees += [callee for launch in launches for callee in launch.callees]
    operands = [*step.inputs, *step.outputs]
    kernel = runtime_function("bands")
    return Launch(kernel, args, operands, bands, scratch.size, callees, parts=launches)
