"""Pooling and resizing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minigraph.base import FLOAT32, INT64
from minigraph.families.sweep import Axis
from minigraph.graph.spec import is_known
from minigraph.onnx.rules.layers import channels_first, in_layout
from minigraph.onnx.rules.shapes import padded
from minigraph.onnx.table import NEEDS_FIXED_SIZES, Result, refuse_if, rule
from minigraph.onnx.tensors import (
    Size,
    Tensor,
    arange,
    concat,
    constant,
    node,
    number,
    vector,
)
from minigraph.ops.pooling import Pooling
from minigraph.ops.resizing import AdaptiveAvgPooling2D, BilinearResize2D, UpSampling


@rule("Pooling Pooling_v1")
def _pooling(op: Pooling, out: Result, x: Tensor) -> Tensor:
    x = channels_first(x, op.layout)
    if op.pool_type != "lp":
        return in_layout(_pooled(op, op.pool_type, x), op.layout)
    power = op.p_value or 1
    total = _pooled(op, "sum", (x.widened() ** power).shaped(x.shape))
    return in_layout(node("Sign", total) * node("Abs", total) ** (1 / power), op.layout)


def _pooled(op: Pooling, kind: str, x: Tensor) -> Tensor:
    if op.global_pool and kind == "sum":
        return x.reduce("Sum", range(2, x.rank))
    if op.global_pool:
        return node("GlobalMaxPool" if kind == "max" else "GlobalAveragePool", x)
    sweep, is_old = op.sweep(x.shape[2:]), op.name == "Pooling_v1"
    pads, none = [axis.pad for axis in sweep], [0] * len(sweep)
    extra = [_overhang(axis, op.pooling_convention) for axis in sweep]
    ends = [pad + more for pad, more in zip(pads, extra, strict=True)]
    window: dict[str, Any] = {"kernel_shape": op.kernel, "strides": [axis.stride for axis in sweep]}

    def pool(data: Tensor, before: list[int], after: list[int], fill: float | None) -> Tensor:
        """`fill` is 0 for padding that counts as zeros, and None for padding that is skipped."""
        name = "MaxPool" if kind == "max" else "AveragePool"
        # Runtimes allow no pad as large as the kernel.
        if all(max(pair) < size for *pair, size in zip(before, after, op.kernel, strict=True)):
            counts: dict[str, Any] = {} if kind == "max" else {"count_include_pad": fill == 0}
            return node(name, data, pads=before + after, **window, **counts)
        fill = -math.inf if kind == "max" else fill
        result = node(name, _padded(data, before, after, fill or 0), **window)
        if fill is not None:
            return result
        ones = constant(1, data.dtype).expand(1, 1, *map(data.size, range(2, x.rank)))
        share = node(name, _padded(ones, before, after, 0), **window)
        return result / node("Max", share, 1 / math.prod(op.kernel))

    if kind == "sum":
        return pool(x, pads, ends, 0) * math.prod(op.kernel)
    if kind == "max" and is_old:
        return pool(_padded(x, pads, pads, 0), none, extra, None)
    if kind == "max" or op.count_include_pad is False:
        return pool(x, pads, ends, None)
    if is_old or not any(extra):
        return pool(x, pads, ends, 0)
    return pool(_padded(x, pads, pads, 0), none, extra, None)


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], value: float) -> Tensor:
    return padded(x, [0, 0, *before], [0, 0, *after], value)


def _overhang(axis: Axis, convention: str) -> int:
    """How much more padding at the end gives the convention's windows, when rounding down.

    ONNX's own ceil_mode drops a last window that starts in the padding, which MXNet keeps.
    """
    if axis.size:
        return max((axis.outputs - 1) * axis.stride + axis.kernel - axis.size - 2 * axis.pad, 0)
    return {"valid": 0, "full": axis.stride - 1, "same": axis.kernel - 1}[convention]


def _resized(x: Tensor, sizes: Sequence[Size], **attrs: Any) -> Tensor:
    return node("Resize", x.widened(), None, None, vector([*x.sizes[:2], *sizes]), **attrs)


@rule("UpSampling")
def _upsampling(op: UpSampling, out: Result, x: Tensor, *others: Tensor) -> Tensor:
    if op.sample_type == "bilinear":
        refuse_if(not x.shape[1], NEEDS_FIXED_SIZES)
        window: dict[str, Any] = {"strides": [op.scale] * 2, "pads": [op.scale // 2] * 4}
        return node("ConvTranspose", x, *others, group=x.shape[1], **window)
    how: dict[str, Any] = {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    scales = constant([1, 1, op.scale, op.scale], FLOAT32)
    parts = [node("Resize", x.widened(), None, scales, **how)]
    parts += [_resized(each, [size * op.scale for size in x.sizes[2:]], **how) for each in others]
    return concat(parts, 1) if op.multi_input_mode == "concat" else sum(parts[1:], parts[0])


@rule("_contrib_BilinearResize2D")
def _bilinear(op: BilinearResize2D, out: Result, x: Tensor, like: Tensor | None = None) -> Tensor:
    def scaled(size: Size, given: int, scale: float | None) -> Size:
        if op.mode.startswith("to_"):
            wrong = (size + int("odd" in op.mode)) % 2
            return size + wrong if op.mode.endswith("up") else size - wrong
        if scale is None:
            return given
        odd = size % 2 if op.mode == "odd_scale" else 0
        return (number(size - odd, FLOAT32) * scale).cast(INT64) + odd

    if is_known(out.shape[2:]) or like is not None:
        sizes: Sequence[Size] = out.shape[2:] if like is None else like.sizes[2:]
    else:
        sizes = [
            *map(scaled, x.sizes[2:], (op.height, op.width), (op.scale_height, op.scale_width))
        ]
    places = "align_corners" if op.align_corners else "pytorch_half_pixel"
    return _resized(x, sizes, mode="linear", coordinate_transformation_mode=places)


@rule("_contrib_AdaptiveAvgPooling2D")
def _adaptive(op: AdaptiveAvgPooling2D, out: Result, x: Tensor) -> Tensor:
    counts = op.new_sizes(())
    if counts == (1, 1):
        return node("GlobalAveragePool", x)
    pairs = list(zip(x.shape[2:], counts, strict=True))
    if all(size and size % count == 0 for size, count in pairs):
        kernel = [size // count for size, count in pairs]
        return node("AveragePool", x, kernel_shape=kernel, strides=kernel)

    def shares(size: Size, count: int) -> Tensor:
        """A row for each output, with the share of each input in it."""
        outputs, inputs = arange(count, 1), arange(size)
        start, end = outputs * size // count, ((outputs + 1) * size + count - 1) // count
        return ((inputs >= start) & (inputs < end)).cast(x.dtype) / (end - start).cast(x.dtype)

    rows, columns = map(shares, x.sizes[2:], counts)
    return node("MatMul", rows, node("MatMul", x, columns.transpose(1, 0)))
