"""A `Copy` step as the loops that a compiled kernel runs."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from minigraph.families.copy import Copy, Region, merge_axes
from minigraph.graph.formula import cast_array
from minigraph.runtime.backend import Operand, Step


class Transfer(NamedTuple):
    """Each of at least two axes is (size, source's stride, target's stride), in items.

    The last has the target's least stride. If it `transposes`, the one before has the source's.
    """

    source: Operand | None
    target: Operand
    axes: list[tuple[int, int, int]]
    transposes: bool
    fill: int  # the bits of the item that is read where there is no source


def transfers(op: Copy, step: Step) -> Iterator[Transfer]:
    (output,) = step.outputs
    if op.has_gaps:
        item = cast_array(op.fill, output.spec.dtype).tobytes().ljust(8, b"\0")
        axes = [(1, 0, 0), (output.spec.size, 0, 1)]
        yield Transfer(None, output, axes, False, int(np.frombuffer(item, np.int64)[0]))
    for operand, source, target in op.pieces:
        if math.prod(target.shape):
            ends = _moved(step.inputs[operand], source), _moved(output, target)
            yield Transfer(*ends, *_loops(source, target), 0)


def _moved(operand: Operand, region: Region) -> Operand:
    return operand._replace(offset=operand.offset + region.offset * operand.spec.dtype.itemsize)


def _loops(source: Region, target: Region) -> tuple[list[tuple[int, int, int]], bool]:
    order = sorted(range(len(target.shape)), key=lambda axis: -abs(target.strides[axis]))
    source, target = source.permuted(order), target.permuted(order)
    shape, (reads, writes) = merge_axes(target.shape, [source.strides, target.strides])
    axes = list(zip(shape, reads, writes, strict=True))
    transposes = reads[-1] != 1 and 1 in reads
    if transposes:
        axes.insert(-1, axes.pop(reads.index(1)))
    return [(1, 0, 0)] * (len(axes) < 2) + axes, transposes
