"""Launches of the general kernels, which take any size. A step beyond their limits has none."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from minigraph.codegen.copies import transfers
from minigraph.codegen.loader import Kernel
from minigraph.codegen.render import c_type, input_types, output_types, render
from minigraph.codegen.sampling import describe_sampling
from minigraph.codegen.structures import THREE_AXES, ConvolveArgs, i64, structure, three_axes
from minigraph.cuda.launch import MOST_PARAMETER_BYTES, PACK_BYTES, WARP, Launch, sized_structure
from minigraph.cuda.maps import broadcast_runs, constants_of, pointers_of
from minigraph.families.contraction import LONG_SUM, SUM_BLOCK, Convolve, WeightParts
from minigraph.families.copy import Copy
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sample import SampleWeights, Sampling
from minigraph.families.sweep import count_taps
from minigraph.families.window import Unpool, Window
from minigraph.graph.formula import Formula
from minigraph.graph.op import Req
from minigraph.graph.spec import divide_up
from minigraph.runtime.backend import Operand, Step

TILE = 64  # the side of a block's share of a contraction's result
_THREADS = 256
_SQUARE = 32
_MAX_RUNS = 4
_MAX_RANK = 8

_Run = structure("Run", divisor=i64, size=i64, stride=i64)
_Source = structure("Source", reading=i64, count=i64, runs=_Run * _MAX_RUNS)
_Loop = structure("Loop", size=i64, source_stride=i64, target_stride=i64)
_CopyArgs = structure("CopyArgs", count=i64, fill=i64, rank=i64, axes=_Loop * _MAX_RANK)
_GatherArgs = structure("GatherArgs", count=i64, taken=i64, inner=i64, threads=i64)
_ReduceArgs = structure("ReduceArgs", count=i64, inner=i64, span=i64, results=i64)
_WindowArgs = structure(
    "WindowArgs", **THREE_AXES, inner=i64, count_padding=i64, add=i64, results=i64
)
_ContractionArgs = structure("ContractionArgs", shape=ConvolveArgs, blocks=i64)


def _kernel(file: str, entry: str, **macros: object) -> Kernel:
    return Kernel.from_file(f"general_{file}.cu", entry, THREADS=_THREADS, **macros)


def _launch(kernel: Kernel, args: Any, operands: Sequence[Operand | None], blocks: int) -> Launch:
    return Launch(kernel.taking(type(args)), args, operands, blocks, _THREADS, is_general=True)


def _pack_width(formula: Formula) -> int:
    return PACK_BYTES // max(t.itemsize for t in (*input_types(formula), *output_types(formula)))


@functools.cache
def _formula_kernel(formula: Formula, args: Any) -> Kernel:
    inputs, outputs = range(len(input_types(formula))), [*map(c_type, output_types(formula))]
    uniform, varying = render(formula, "x{}.items[lane]", "args.constants[{}]", "first + lane")
    body = [
        *(
            f"const auto x{n} = load<WIDTH>(in{n}, args.sources[{n}], first, args.size);"
            for n in inputs
        ),
        *(f"Pack<{name}, WIDTH> y{n};" for n, name in enumerate(outputs)),
        "UNROLLED_FOR (int lane = 0; lane < WIDTH; lane++) {",
        *(f"    {line}" for line in varying),
        *(f"    y{n}.items[lane] = v{result};" for n, result in enumerate(formula.results)),
        "}",
        *(f"store(out{n}, y{n}, args.adds[{n}], first, args.size);" for n in range(len(outputs))),
    ]
    parameters = ", ".join([f"const {args.__name__} args", *pointers_of(formula)])
    lines = [
        f'#include "general_map.h"\nGENERAL_KERNEL formula({parameters}) {{',
        f"constexpr int WIDTH = {_pack_width(formula)};",
        *uniform,
        "FOR_EACH_PACK (first, args.size, WIDTH) {",
        *(f"    {line}" for line in body),
        "}",
    ]
    flags = f"-DTHREADS={_THREADS}", f"-DMAX_RUNS={_MAX_RUNS}"
    return Kernel("\n    ".join(lines) + "\n}\n", "formula", flags)


def map_launches(op: Map, step: Step) -> Iterator[Launch]:
    size, width = math.prod(op.shape), _pack_width(op.formula)
    sources = (_Source * (len(step.inputs) + 1))()  # a spare one, as a C array cannot be empty
    for source, operand in zip(sources, step.inputs, strict=False):
        runs = broadcast_runs(operand.spec.shape, op.shape)
        if len(runs) > _MAX_RUNS:
            return
        divisor, length, _ = runs[0] if runs else (0, 0, 0)
        # As in `Reading`: dense, one value for a pack, a run for a pack, or one by one.
        readings = [
            operand.spec.size == size,
            divisor % width == 0,
            divisor == 1 and length % width == 0,
            True,
        ]
        source.reading, source.count, source.runs = readings.index(True), len(runs), runs
    adds = (i64 * len(step.outputs))(*(operand.req is Req.ADD for operand in step.outputs))
    arrays = {"sources": sources, "adds": adds, "constants": constants_of(op)}
    kind = sized_structure(
        "MapArgs",
        tuple(map(len, arrays.values())),
        size=i64,
        **{name: type(array) for name, array in arrays.items()},
    )
    operands = [*step.inputs, *step.outputs]
    if ctypes.sizeof(kind) + 8 * len(operands) <= MOST_PARAMETER_BYTES:
        args, blocks = kind(size=size, **arrays), divide_up(size, _THREADS * width)
        yield _launch(_formula_kernel(op.formula, kind), args, operands, blocks)


def copy_launches(op: Copy, step: Step) -> Iterator[Launch]:
    listed = list(transfers(op, step))
    if any(len(transfer.axes) > _MAX_RANK for transfer in listed):
        return
    for source, target, axes, transposes, fill in listed:
        sizes = [size for size, _, _ in axes]
        by_squares = transposes and min(sizes[-2:]) >= _SQUARE // 4
        if by_squares:
            sizes[-2:] = [divide_up(size, _SQUARE) for size in sizes[-2:]]
        count = math.prod(sizes)
        kernel = _kernel(
            "copy",
            "transpose" if by_squares else "copy",
            ITEM=f"uint{8 * target.spec.dtype.itemsize}_t",
            MAX_RANK=_MAX_RANK,
            SQUARE=_SQUARE,
        )
        args = _CopyArgs(count=count, fill=fill, rank=len(axes), axes=tuple(reversed(axes)))
        blocks = count if by_squares else divide_up(count, _THREADS)
        yield _launch(kernel, args, [source, target], blocks)


def gather_launches(op: Gather | Scatter, step: Step) -> Iterator[Launch]:
    source, positions = (operand.spec for operand in step.inputs)
    (outer, count, inner), taken = source.shape, positions.size
    entry, threads = "gather", outer * taken * inner
    if isinstance(op, Scatter):
        entry, count, threads = "scatter", op.count, outer * inner
    kernel = _kernel("gather", entry, ITEM=c_type(source.dtype))
    args = _GatherArgs(count=count, taken=taken, inner=inner, threads=threads)
    yield _launch(kernel, args, [*step.inputs, *step.outputs], divide_up(threads, _THREADS))


def sample_launches(op: Sampling, step: Step) -> Iterator[Launch]:
    macros, args, operands = describe_sampling(op, step, band=1)
    threads = args.tiles * (1 if isinstance(op, SampleWeights) else args.inner)
    kernel = _kernel("sample", "sample", **macros)
    yield _launch(kernel, args, operands, divide_up(threads, _THREADS))


def reduce_launches(op: Reduce, step: Step) -> Iterator[Launch]:
    spec, results = step.inputs[0].spec, step.outputs[0].spec.size
    _, count, inner = spec.shape
    macros = {"ITEM": c_type(spec.dtype), f"REDUCE_{op.kind.upper()}": 1}
    kernel = _kernel("reduce", "reduce_rows" if inner == 1 else "reduce_columns", **macros)
    args = _ReduceArgs(count=count, inner=inner, span=op.span, results=results)
    blocks = divide_up(results * (WARP if inner == 1 else 1), _THREADS)
    yield _launch(kernel, args, [*step.inputs, *step.outputs], blocks)


def pool_launches(op: Window, step: Step) -> Iterator[Launch]:
    source, target = step.inputs[0], step.outputs[0]
    winners = [*step.inputs[1:], *step.outputs[1:], None][0]
    inner, dtype = op.outer_and_inner(source.spec.shape)[1], source.spec.dtype
    kernel = _kernel(
        "pool",
        "unpool" if isinstance(op, Unpool) else "pool",
        ITEM=c_type(dtype),
        WINNER=c_type(op.winner_type),
        KIND=f"POOL_{op.kind.upper()}",
    )
    args = _WindowArgs(
        **three_axes(op.sweep),
        inner=inner,
        count_padding=op.count_padding,
        add=target.req is Req.ADD,
        results=target.spec.size,
    )
    width = 1 if inner * dtype.itemsize % PACK_BYTES else PACK_BYTES // dtype.itemsize
    blocks = divide_up(target.spec.size, _THREADS * width)
    yield _launch(kernel, args, [source, target, winners], blocks)


def contraction_launches(op: Convolve | WeightParts, step: Step) -> Iterator[Launch]:
    data, other, *bias = step.inputs
    image = other.spec.shape if isinstance(op, WeightParts) else step.outputs[0].spec.shape
    pixels, filters = math.prod(image[:-1]), image[-1] // op.groups
    channels = data.spec.shape[-1] // op.groups
    shape = ConvolveArgs(
        **three_axes(op.sweep),
        pixels=pixels,
        groups=op.groups,
        channels=channels,
        pixel_stride=data.spec.shape[-1],
        filters=filters,
    )
    blocks = op.groups * divide_up(filters, TILE)
    operands: list[Operand | None] = [data, other, *step.outputs]
    if isinstance(op, WeightParts):
        entry, shape.pixels_per_chunk = "convolve_weight", op.pixels
        blocks *= divide_up(channels * count_taps(op.sweep), TILE) * divide_up(pixels, op.pixels)
    else:
        entry = "convolve"
        blocks *= divide_up(pixels, TILE)
        operands.append(bias[0] if bias else None)
    terms = op.pixels if isinstance(op, WeightParts) else channels * count_taps(op.sweep)
    blocked = {"SUM_BLOCK": SUM_BLOCK} if terms > LONG_SUM else {}
    kernel = _kernel("contraction", entry, ITEM=c_type(data.spec.dtype), TILE=TILE, **blocked)
    yield _launch(kernel, _ContractionArgs(shape=shape, blocks=blocks), operands, blocks)
