"""A scan as one launch of the direct contraction for each stage of each step.

The stage's map is the epilogue, and the operands point into the whole sequences. So nothing is
copied, and the graph does not grow with the number of steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from minigraph.base import Array
from minigraph.families.contraction import Convolve
from minigraph.families.scan import Rows, Scan, Stage
from minigraph.graph.build import apply_all
from minigraph.graph.node import Entry
from minigraph.graph.op import Req
from minigraph.native.convolution import Direct, direct_launch, unpack_blocks
from minigraph.native.launch import Launch
from minigraph.native.lowering import pack_in_blocks
from minigraph.native.processor import Processor
from minigraph.native.rows import row_args
from minigraph.runtime.backend import Operand, Step


@dataclass(frozen=True)
class PackedScan(Scan):
    """Each gate's weights are packed as a group of a convolution's are."""

    name = "Scan"

    processor: Processor

    def plain_weights(self, stage: Stage, weights: Array) -> Array:
        return unpack_blocks(weights, stage.gates * stage.map.shape[1])


def pack_scan(op: Scan, inputs: Sequence[Entry], processor: Processor) -> Sequence[Entry]:
    given, dtype = dict(zip(op.keys, inputs, strict=True)), inputs[0].dtype
    for stage in op.stages:
        width = processor.tile_vectors(stage.map.shape[1], dtype) * processor.lanes(dtype)
        by_gate = Convolve((), groups=stage.gates)
        given[stage.weights] = pack_in_blocks(given[stage.weights], by_gate, width)
    return apply_all(PackedScan(**vars(op), processor=processor), [*given.values()])


def scan_launches(op: PackedScan, step: Step) -> Iterator[Launch]:
    tensors = op.by_name([*step.inputs, *step.outputs])
    stages = [_wanted(stage, tensors) for stage in op.stages]
    launches = [_launch(stage, tensors, op.processor) for stage in stages]

    def at(rows: Rows, number: int, column: int = 0) -> Operand:
        name, time = op.locate(rows, number)
        slot, offset, spec, req = tensors[name]
        skipped = time * spec.shape[1] * spec.shape[2] if len(spec.shape) == 3 else 0
        return Operand(slot, offset + (skipped + column) * spec.dtype.itemsize, spec, req)

    for number in range(op.steps):
        for stage, launch in zip(stages, launches, strict=True):
            width = stage.map.shape[1]
            parts = [at(rows, number, n * width) for rows, n in (*stage.reads, *stage.writes)]
            yield launch._replace(
                operands=[at(stage.factor, number), tensors[stage.weights], *parts]
            )


def _wanted(stage: Stage, tensors: dict[str, Operand]) -> Stage:
    """The stage without the results that nobody reads, such as the gates in inference."""
    kept = [n for n, (rows, _) in enumerate(stage.writes) if tensors[rows.name].req is not Req.NULL]
    formula = stage.map.formula
    formula = formula._replace(results=tuple(formula.results[n] for n in kept))
    writes = tuple(stage.writes[n] for n in kept)
    return stage._replace(map=replace(stage.map, formula=formula), writes=writes)


def _launch(stage: Stage, tensors: dict[str, Operand], processor: Processor) -> Launch:
    """What the launches of all the steps share."""
    factor, (batch, width) = tensors[stage.factor.name].spec, stage.map.shape
    shapes = [tensors[rows.name].spec.shape for rows, _ in (*stage.reads, *stage.writes)]
    pitches = [0] * stage.gates + [shape[-1] if len(shape) > 1 else 0 for shape in shapes]
    vectors = processor.tile_vectors(width, factor.dtype)
    op = Direct((), epilogue=stage.map, vectors=vectors, processor=processor)
    launch = direct_launch(op, factor, row_args(stage.map, pitches), [], stage.gates)
    return launch._replace(flops=2 * batch * stage.gates * width * factor.shape[-1])
