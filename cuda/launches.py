"""Each kernel family's launches. A step that is beyond a kernel's limits has none."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigraph.codegen.copies import transfers
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types, render
from minigraph.families.contraction import Convolve, WeightParts
from minigraph.families.copy import Copy, broadcast_strides, merge_axes
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sweep import as_three_axes, count_taps
from minigraph.families.window import Unpool, Window
from minigraph.graph.formula import Formula
from minigraph.graph.op import Req
from minigraph.graph.spec import Shape, divide_up
from minigraph.runtime.backend import Operand, Step

# These are also in the kernels' sources.
THREADS = 256
TILE = 64
_PACK_BYTES = 16
_WARP = _SQUARE = 32
_MAX_RUNS = 4
_MAX_COPY_RANK = 8

_MAX_PARAMETER_BYTES = 4096


class Launch(NamedTuple):
    """A kernel takes one struct of the 8-byte fields `args`, and then a pointer for each operand.

    Every kernel loops over its `blocks`, so it may be launched with fewer.
    """

    kernel: Kernel
    args: Sequence[int]
    operands: Sequence[Operand | None]
    blocks: int


def _pack_width(formula: Formula) -> int:
    return _PACK_BYTES // max(t.itemsize for t in (*input_types(formula), *output_types(formula)))


@functools.cache
def formula_kernel(formula: Formula) -> Kernel:
    inputs, outputs = ([*map(c_type, types(formula))] for types in (input_types, output_types))
    constants = sum(step.kind == "constant" for step in formula.instructions)
    uniform, varying = render(formula, "x{}.items[lane]", "args.constants[{}]", "first + lane")
    parameters = [
        f"const MapArgs<{len(inputs) + 1}, {len(outputs)}, {constants + 1}> args",
        *(f"const {name} *in{n}" for n, name in enumerate(inputs)),
        *(f"{name} *out{n}" for n, name in enumerate(outputs)),
    ]
    body = [
        *(
            f"const auto x{n} = load<WIDTH>(in{n}, args.sources[{n}], first, args.size);"
            for n in range(len(inputs))
        ),
        *(f"Pack<{name}, WIDTH> y{n};" for n, name in enumerate(outputs)),
        "UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {",
        *(f"    {line}" for line in varying),
        *(f"    y{n}.items[lane] = v{result};" for n, result in enumerate(formula.results)),
        "}",
        *(f"store(out{n}, y{n}, args.adds[{n}], first, args.size);" for n in range(len(outputs))),
    ]
    lines = [
        f'#include "map.h"\nKERNEL ENTRY({", ".join(parameters)}) {{',
        f"constexpr int WIDTH = {_pack_width(formula)};",
        *uniform,
        "FOR_EACH_PACK (first, args.size, WIDTH) {",
        *(f"    {line}" for line in body),
        "}",
    ]
    return Kernel("\n    ".join(lines) + "\n}\n", "formula", share=True)


def _runs(shape: Shape, target: Shape) -> list[tuple[int, int, int]]:
    """The (divisor, size, stride) of each group of axes that a broadcast input has, last first."""
    sizes, (strides,) = merge_axes(target, [broadcast_strides(shape, target)])
    divisors = itertools.accumulate(reversed(sizes), lambda a, b: a * b, initial=1)
    return [
        run for run in zip(divisors, reversed(sizes), reversed(strides), strict=False) if run[2]
    ]


def map_launches(op: Map, step: Step) -> Iterator[Launch]:
    size, width = math.prod(op.shape), _pack_width(op.formula)
    args = [size]
    # The spare source and constant keep the struct's arrays from being empty.
    for shape in (*(operand.spec.shape for operand in step.inputs), op.shape):
        runs = _runs(shape, op.shape)
        if len(runs) > _MAX_RUNS:
            return
        divisor, length, _ = runs[0] if runs else (0, 0, 0)
        # As in `Reading`: dense, one value for a pack, a run for a pack, or one by one.
        readings = [
            math.prod(shape) == size,
            divisor % width == 0,
            divisor == 1 and length % width == 0,
            True,
        ]
        args += [
            readings.index(True),
            len(runs),
            *itertools.chain(*runs),
            *[0] * 3 * (_MAX_RUNS - len(runs)),
        ]
    args += [operand.req is Req.ADD for operand in step.outputs]
    args += [*np.frombuffer(op.constants, np.int64).tolist(), 0]
    operands = [*step.inputs, *step.outputs]
    if 8 * (len(args) + len(operands)) <= _MAX_PARAMETER_BYTES:
        yield Launch(formula_kernel(op.formula), args, operands, divide_up(size, THREADS * width))


def copy_launches(op: Copy, step: Step) -> Iterator[Launch]:
    listed = list(transfers(op, step))
    if any(len(transfer.axes) > _MAX_COPY_RANK for transfer in listed):
        return
    for source, target, axes, transposes, fill in listed:
        sizes = [size for size, _, _ in axes]
        by_squares = transposes and min(sizes[-2:]) >= _SQUARE // 4
        if by_squares:
            sizes[-2:] = [divide_up(size, _SQUARE) for size in sizes[-2:]]
        count = math.prod(sizes)
        padded = [*reversed(axes), *[(1, 0, 0)] * (_MAX_COPY_RANK - len(axes))]
        entry = "transpose" if by_squares else "copy"
        kernel = Kernel.from_file("copy.cu", entry, ITEM=f"uint{8 * target.spec.dtype.itemsize}_t")
        args = [count, fill, len(axes), *itertools.chain(*padded)]
        yield Launch(
            kernel, args, [source, target], count if by_squares else divide_up(count, THREADS)
        )


def gather_launches(op: Gather | Scatter, step: Step) -> Iterator[Launch]:
    source, positions = (operand.spec for operand in step.inputs)
    (outer, count, inner), taken = source.shape, positions.size
    entry, threads = "gather", outer * taken * inner
    if isinstance(op, Scatter):
        entry, count, threads = "scatter", op.count, outer * inner
    kernel = Kernel.from_file("gather.cu", entry, ITEM=c_type(source.dtype))
    operands = [*step.inputs, *step.outputs]
    yield Launch(kernel, [count, taken, inner, threads], operands, divide_up(threads, THREADS))


def reduce_launches(op: Reduce, step: Step) -> Iterator[Launch]:
    spec, results = step.inputs[0].spec, step.outputs[0].spec.size
    _, count, inner = spec.shape
    macros = {"ITEM": c_type(spec.dtype), f"REDUCE_{op.kind.upper()}": 1}
    kernel = Kernel.from_file(
        "reduce.cu", "reduce_rows" if inner == 1 else "reduce_columns", **macros
    )
    blocks = divide_up(results * (_WARP if inner == 1 else 1), THREADS)
    yield Launch(kernel, [count, inner, op.span, results], [*step.inputs, *step.outputs], blocks)


def window_launches(op: Window, step: Step) -> Iterator[Launch]:
    source, target = step.inputs[0], step.outputs[0]
    winners = [*step.inputs[1:], *step.outputs[1:], None][0]
    inner, dtype = op.fold(source.spec.shape)[1], source.spec.dtype
    macros = {
        "ITEM": c_type(dtype),
        "WINNER": c_type(op.winner_type),
        "KIND": f"POOL_{op.kind.upper()}",
    }
    kernel = Kernel.from_file("window.cu", "unpool" if isinstance(op, Unpool) else "pool", **macros)
    args = [*itertools.chain(*as_three_axes(op.sweep)), inner, op.count_padding]
    args += [target.req is Req.ADD, target.spec.size]
    width = 1 if inner * dtype.itemsize % _PACK_BYTES else _PACK_BYTES // dtype.itemsize
    yield Launch(
        kernel, args, [source, target, winners], divide_up(target.spec.size, THREADS * width)
    )


def contraction_launches(op: Convolve | WeightParts, step: Step) -> Iterator[Launch]:
    data, other, *bias = step.inputs
    image = other.spec.shape if isinstance(op, WeightParts) else step.outputs[0].spec.shape
    pixels, filters = math.prod(image[:-1]), image[-1] // op.groups
    channels = data.spec.shape[-1] // op.groups
    args = [*itertools.chain(*as_three_axes(op.sweep)), pixels, op.groups, channels]
    args += [data.spec.shape[-1], filters, 0]
    blocks = op.groups * divide_up(filters, TILE)
    operands: list[Operand | None] = [data, other, *step.outputs]
    if isinstance(op, WeightParts):
        entry, args = "convolve_weight", [*args, op.pixels]
        blocks *= divide_up(channels * count_taps(op.sweep), TILE) * divide_up(pixels, op.pixels)
    else:
        entry, args = "convolve", [*args, 0]
        blocks *= divide_up(pixels, TILE)
        operands.append(bias[0] if bias else None)
    kernel = Kernel.from_file("contraction.cu", entry, ITEM=c_type(data.spec.dtype))
    yield Launch(kernel, [*args, blocks], operands, blocks)
