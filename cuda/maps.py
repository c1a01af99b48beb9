"""Launches of the tuned elementwise kernels, which are generated around map.h."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from minigraph.base import FLOAT64
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types, render
from minigraph.codegen.structures import f64, structure, u32
from minigraph.cuda.launch import (
    MOST_PARAMETER_BYTES,
    PACK_BYTES,
    Divisor,
    Launch,
    divisor,
    generated_kernel,
    sized_structure,
)
from minigraph.families.copy import broadcast_strides, merge_axes
from minigraph.families.map import Map
from minigraph.graph.formula import FROM_LIBM, Formula
from minigraph.graph.op import Req
from minigraph.graph.spec import Shape, divide_up
from minigraph.runtime.backend import Step

_THREADS = 256
_MOST_OUTPUTS = 32  # each has a bit in `adds`

_RunArgs = structure("Run", divisor=Divisor, size=Divisor, stride=u32)


class Run(NamedTuple):
    """Some axes that a broadcast input has. Output i reads item i // divisor % size along them."""

    divisor: int
    size: int
    stride: int


class _Reading(NamedTuple):
    """The method of `Share` that reads an input, and which of the kernel's runs it takes."""

    method: str
    first_run: int = 0
    runs: int = 0


def broadcast_runs(shape: Shape, target: Shape) -> tuple[Run, ...]:
    """The runs of an input of `shape` that is read at the shape `target`, last first."""
    sizes, (strides,) = merge_axes(target, [broadcast_strides(shape, target)])
    divisors = itertools.accumulate(reversed(sizes), lambda a, b: a * b, initial=1)
    runs = map(Run, divisors, reversed(sizes), reversed(strides))
    return tuple(run for run in runs if run.stride)


def constants_of(op: Map) -> Any:
    """With a spare one, since an array in C cannot be empty."""
    return (f64 * (len(op.constants) // 8 + 1)).from_buffer_copy(op.constants + bytes(8))


def pointers_of(formula: Formula) -> list[str]:
    """A generated kernel's parameters: in0, in1 and so on, and then out0, out1 and so on."""
    return [
        *(f"const {c_type(dtype)} *in{n}" for n, dtype in enumerate(input_types(formula))),
        *(f"{c_type(dtype)} *out{n}" for n, dtype in enumerate(output_types(formula))),
    ]


def arithmetic_of(formula: Formula, holder: str) -> tuple[list[str], list[str]]:
    """The statements that run once, and those that work out y0, y1, ... from x0, x1, ...

    `holder` names the C++ object that knows how many items the thread has, and their indices.
    """
    uniform, varying = render(formula, "x{}[n]", "args.constants[{}]", f"{holder}.index(n)")
    return uniform, [
        *(f"auto y{n} = {holder}.room_for(out{n});" for n in range(len(formula.results))),
        f"UNROLLED_FOR (int n = 0; n < {holder}.COUNT; n++) {{",
        *(f"    {line}" for line in varying),
        *(f"    y{n}[n] = v{result};" for n, result in enumerate(formula.results)),
        "}",
    ]


def is_heavy(formula: Formula) -> bool:
    return any(step.kind in FROM_LIBM or step.dtype == FLOAT64 for step in formula.instructions)


def map_launches(op: Map, step: Step) -> Iterator[Launch]:
    size = math.prod(op.shape)
    readings, runs = _plan_readings(op, step)
    operands = [*step.inputs, *step.outputs]
    # Only dense operands count, so that float32 parameters do not halve float16's packs.
    width = PACK_BYTES // max(x.spec.dtype.itemsize for x in operands if x.spec.size == size)
    packs = 1 if sum(reading.method != "dense" for reading in readings) > 1 else 2
    block = _THREADS * packs * width
    moves_packs = all(
        run.size % width == 0 if run.divisor == 1 else run.divisor >= width
        for run in (runs[reading.first_run] for reading in readings if reading.runs)
    )
    constants, run_array = constants_of(op), _RunArgs * (len(runs) + 1)
    kind = sized_structure(
        "MapArgs",
        (len(runs) + 1, len(constants)),
        constants=type(constants),
        size=u32,
        packed=u32,
        adds=u32,
        runs=run_array,
    )
    args = kind(
        constants=constants,
        size=size,
        packed=size // block * block if moves_packs else 0,
        adds=sum((operand.req is Req.ADD) << n for n, operand in enumerate(step.outputs)),
        runs=run_array(*((divisor(r.divisor), divisor(r.size), r.stride) for r in runs)),
    )
    fits = ctypes.sizeof(kind) + 8 * len(operands) <= MOST_PARAMETER_BYTES
    if fits and len(step.outputs) <= _MOST_OUTPUTS:
        kernel = _map_kernel(op.formula, tuple(readings), width, packs, kind)
        yield Launch(kernel, args, operands, divide_up(size, block), _THREADS)


def _plan_readings(op: Map, step: Step) -> tuple[list[_Reading], list[Run]]:
    """How each input is read, and the runs of all those that are broadcast."""
    readings: list[_Reading] = []
    runs: list[Run] = []
    starts: dict[tuple[Run, ...], int] = {}
    for operand in step.inputs:
        if operand.spec.size == math.prod(op.shape):
            readings.append(_Reading("dense"))
        elif not (own := broadcast_runs(operand.spec.shape, op.shape)):
            readings.append(_Reading("one_value"))
        else:
            if own not in starts:
                starts[own] = len(runs)
                runs += own
            method = "along_last" if own[0].divisor == 1 else "stretched"
            readings.append(_Reading(method, starts[own], len(own)))
    return readings, runs


@functools.cache
def _map_kernel(
    formula: Formula, readings: tuple[_Reading, ...], width: int, packs: int, args: Any
) -> Kernel:
    outputs = range(len(formula.results))
    uniform, arithmetic = arithmetic_of(formula, "share")
    work = [
        *(
            f"const auto x{n} = share.template {method}<{runs}>(in{n}, args.runs + {first});"
            if runs
            else f"const auto x{n} = share.{method}(in{n});"
            for n, (method, first, runs) in enumerate(readings)
        ),
        *arithmetic,
        *(f"share.write(out{n}, y{n}, args.adds >> {n} & 1);" for n in outputs),
    ]
    in_packs = [f"in{n}" for n, x in enumerate(readings) if x.method in ("dense", "along_last")]
    in_packs += [f"out{n}" for n in outputs]
    body = [
        *uniform,
        f"for_each_share<Plan>(args, are_aligned({', '.join(in_packs)}), [&](const auto share) {{",
        *(f"    {line}" for line in work),
        "});",
    ]
    plan = {"THREADS": _THREADS, "WIDTH": width, "PACKS": packs, "ROOMY": is_heavy(formula)}
    return generated_kernel("map.h", "map", plan, args, pointers_of(formula), body)
