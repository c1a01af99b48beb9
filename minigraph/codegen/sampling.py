"""What the compiled back ends need for a step of the sample family. See sampling.h."""

from __future__ import annotations

from typing import Any

from minigraph.codegen.render import c_type
from minigraph.codegen.structures import i64, structure
from minigraph.families.sample import (
    Sample,
    SampleMax,
    SampleWeights,
    Sampling,
    Unsample,
    UnsampleMax,
)
from minigraph.graph.spec import divide_up
from minigraph.runtime.backend import Operand, Step

_SIZES = "height", "width", "inner", "grids", "down", "across", "row_taps", "column_taps"
SampleArgs = structure(
    "SampleArgs", **dict.fromkeys(_SIZES, i64), band=i64, tiles=i64, tiles_per_chunk=i64
)
_OPERANDS = "source rows columns row_weights column_weights head winners target other"
# Each kernel's macro, and the names of its operands after the first three.
_KERNELS: dict[type[Sampling], tuple[str, str]] = {
    Sample: ("SAMPLE", "row_weights column_weights target"),
    SampleMax: ("SAMPLE_MAX", "target winners"),
    Unsample: ("UNSAMPLE", "row_weights column_weights target"),
    UnsampleMax: ("UNSAMPLE_MAX", "winners target"),
    SampleWeights: ("SAMPLE_WEIGHTS", "row_weights column_weights head target other"),
}


def describe_sampling(
    op: Sampling, step: Step, band: int
) -> tuple[dict[str, Any], Any, list[Operand | None]]:
    """The kernel's macros, arguments and operands. `band` is a tile's height in a gradient."""
    macro, names = _KERNELS[type(op)]
    source, rows, columns, *others = (*step.inputs, *step.outputs)
    named = dict(zip(names.split(), others, strict=True))
    (row_taps, grids, down), (column_taps, _, across) = rows.spec.shape, columns.spec.shape
    tiles = grids if isinstance(op, SampleWeights) else grids * down * across
    tiles = divide_up(op.table[0], band) if isinstance(op, Unsample) else tiles
    args = SampleArgs(*op.table, grids, down, across, row_taps, column_taps, band=band, tiles=tiles)
    operands = [source, rows, columns, *map(named.get, _OPERANDS.split()[3:])]
    return {"ITEM": c_type(source.spec.dtype), macro: 1}, args, operands
