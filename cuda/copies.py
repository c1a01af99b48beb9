"""Launches of the tuned kernels that move items: strided copies, transposes and scatter."""

from __future__ import annotations

import math
from collections.abc import Iterator

from minigraph.codegen.copies import Transfer, transfers
from minigraph.codegen.render import c_type
from minigraph.codegen.structures import i32, i64, structure, u32
from minigraph.cuda.launch import (
    PACK_BYTES,
    Divisor,
    Launch,
    divisor,
    sized_structure,
    template_kernel,
)
from minigraph.families.copy import Copy
from minigraph.families.gather import Scatter
from minigraph.graph.spec import divide_up
from minigraph.runtime.backend import Step

_THREADS, _PACKS = 256, 2
_TransposeArgs = structure("TransposeArgs", across=Divisor, down=Divisor, rows=u32, columns=u32)
_CopyAxis = structure("CopyAxis", size=Divisor, source_stride=i32, target_stride=i32)
_ScatterArgs = structure("ScatterArgs", slabs=Divisor, count=u32, taken=u32, inner=u32, owners=u32)
_LEAST_TRANSPOSED = 128  # a smaller matrix is a few cache lines, and not worth a block
_MOST_OWNERS = 1024


def copy_launches(op: Copy, step: Step) -> list[Launch]:
    launches = []
    for transfer in transfers(op, step):
        area = math.prod(size for size, _, _ in transfer.axes[-2:])
        if not transfer.transposes or area < _LEAST_TRANSPOSED:
            launches.append(_copy(transfer))
        elif _transposes_matrices(transfer):
            launches.append(_transpose(transfer))
        else:
            return []  # the general kernel coalesces both sides of any transpose
    return launches


def _bits_type(transfer: Transfer) -> str:
    return f"uint{8 * transfer.target.spec.dtype.itemsize}_t"


def _transposes_matrices(transfer: Transfer) -> bool:
    """Whether it takes a dense (images, rows, columns) to a dense (images, columns, rows)."""
    *images, (columns, _, column_stride), (rows, row_stride, unit) = transfer.axes
    return (
        (column_stride, row_stride, unit) == (rows, columns, 1)
        and len(images) <= 1
        and all(source == target == rows * columns for _, source, target in images)
    )


def _transpose(transfer: Transfer) -> Launch:
    *images, columns, rows = (size for size, _, _ in transfer.axes)
    # An image's 3 channels, or a filter's 9 taps, would leave most of a square tile empty.
    least = min(rows, columns)
    short, long = (4, 512) if least <= 4 else (16, 128) if least <= 16 else (64, 64)
    high, wide = (short, long) if rows == least else (long, short)
    across, down = divide_up(columns, wide), divide_up(rows, high)
    plan, item = {"THREADS": _THREADS, "ROWS": high, "COLUMNS": wide}, _bits_type(transfer)
    pointers = {"source": f"const {item}", "target": item}
    return Launch(
        template_kernel("copy.h", "transpose", plan, _TransposeArgs, **pointers),
        _TransposeArgs(across=divisor(across), down=divisor(down), rows=rows, columns=columns),
        [transfer.source, transfer.target],
        math.prod(images) * across * down,
        _THREADS,
    )


def _copy(transfer: Transfer) -> Launch:
    source, target = transfer.source, transfer.target
    *outer, (size, source_stride, target_stride) = transfer.axes
    outer = [axis for axis in outer if axis[0] > 1]
    itemsize, width = target.spec.dtype.itemsize, 1
    if target_stride == 1 and (source_stride == 1 or source is None):
        starts = [operand.offset // itemsize for operand in (source, target) if operand]
        strides = [stride for axis in outer for stride in axis[1:]]
        width = math.gcd(PACK_BYTES // itemsize, size, *starts, *strides)
    axes = [(size // width, source_stride * width, target_stride * width), *reversed(outer)]
    count, axis_array = math.prod(axis[0] for axis in axes), _CopyAxis * len(axes)
    kind = sized_structure("CopyArgs", (len(axes),), fill=i64, count=u32, axes=axis_array)
    listed = axis_array(*((divisor(size), *strides) for size, *strides in axes))
    plan = {"THREADS": _THREADS, "PACKS": _PACKS, "WIDTH": width, "RANK": len(axes)}
    plan["FILLS"], item = source is None, _bits_type(transfer)
    return Launch(
        template_kernel("copy.h", "copy", plan, kind, source=f"const {item}", target=item),
        kind(fill=transfer.fill, count=count, axes=listed),
        [source, target],
        divide_up(count, _THREADS * _PACKS),
        _THREADS,
        width * itemsize,
    )


def scatter_launches(op: Scatter, step: Step) -> Iterator[Launch]:
    (outer, taken, inner), dtype, _ = step.inputs[0].spec
    if outer > 1:
        return
    width = PACK_BYTES // dtype.itemsize
    width = 1 if inner % width else width
    plan = {"THREADS": 128, "WIDTH": width, "SCAN": 8, "LOADS": 8}
    slabs = divide_up(inner, plan["THREADS"] * width)
    owners = min(_MOST_OWNERS, 1 << (op.count.bit_length() - 1))
    item = c_type(dtype)
    pointers = {"source": f"const {item}", "positions": "const i64", "target": item}
    yield Launch(
        template_kernel("scatter.h", "scatter", plan, _ScatterArgs, **pointers),
        _ScatterArgs(slabs=divisor(slabs), count=op.count, taken=taken, inner=inner, owners=owners),
        [*step.inputs, *step.outputs],
        owners * slabs,
        plan["THREADS"],
        width * dtype.itemsize,
    )
