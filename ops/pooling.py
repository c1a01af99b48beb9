"""Pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from minigraph.base import FLOAT64, INT64
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise
from minigraph.families.reduce import reduce
from minigraph.families.sweep import Axis, Sweep, output_sizes
from minigraph.families.window import Pool
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply
from minigraph.graph.expr import where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.ops.powers import banded_lp_norm, lp_norm
from minigraph.ops.reduction import Max, Mean, Sum
from minigraph.ops.rules import (
    FloatOp,
    Layout,
    call,
    check_window,
    is_channels_last,
    join_image,
    split_image,
)


@register("Pooling")
@dataclass(frozen=True)
class Pooling(FloatOp):
    """The maximum, mean, sum or Lp norm of each window, over one, two or three axes.

    An axis of size n has floor((n + 2 * pad - kernel) / stride) + 1 windows under the convention
    `valid`; `full` rounds up instead; `same` has ceil(n / stride), and pads at the end only.
    `lp` is the real root of the sum of x ** p_value, with no absolute value taken.
    """

    kernel: tuple[int, ...] = ()
    pool_type: Literal["max", "avg", "sum", "lp"] = "max"
    global_pool: bool = False
    cudnn_off: bool = False
    pooling_convention: Literal["valid", "full", "same"] = "valid"
    stride: tuple[int, ...] = ()
    pad: tuple[int, ...] = ()
    p_value: int | None = None
    count_include_pad: bool | None = None
    layout: Layout | None = None

    def __post_init__(self) -> None:
        require(
            self.pool_type != "lp" or self.p_value in (1, 2, 3),
            f"lp pooling needs a p_value of 1, 2 or 3, not {self.p_value}",
        )
        if not self.global_pool:
            same = self.pooling_convention == "same"
            require(not (same and any(self.pad)), "the convention 'same' takes no pad")
            pad = () if same else self.pad  # MXNet writes three zeros here, whatever the rank
            check_window(self.kernel, self.layout, stride=(self.stride, 1), pad=(pad, 0))

    def sweep(self, sizes: Shape) -> Sweep:
        axes = []
        strides, pads = self.stride or (1, 1, 1), (*self.pad, 0, 0, 0)
        for size, kernel, stride, pad in zip(sizes, self.kernel, strides, pads, strict=False):
            room = size + 2 * pad - kernel
            count = {
                "valid": room // stride + 1,
                "full": -(-room // stride) + 1,
                "same": -(-size // stride),
            }[self.pooling_convention]
            require(
                count > 0 or not size,
                f"kernel {self.kernel} is larger than the padded input, of size {sizes}",
                "use a larger input, a smaller kernel or more pad",
            )
            axes.append(Axis(size, size and count, kernel, stride, pad))
        return tuple(axes)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        rank = len(self.kernel)
        if self.global_pool:
            known = self.layout or inputs[0] or outputs[0]
            if not known:
                return [], []
            rank = max(len(known) - 2, 1)
        batch, channels, sizes = split_image(inputs[0], rank, self.layout)
        output_batch, output_channels, _ = split_image(outputs[0], rank, self.layout)
        batch, channels = batch or output_batch, channels or output_channels
        pooled = (1,) * rank if self.global_pool else output_sizes(self.sweep(sizes))
        data, output = (join_image(batch, channels, each, self.layout) for each in (sizes, pooled))
        return [data], [output]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return inputs[0].size if self.global_pool else outputs[0].size * math.prod(self.kernel)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data,) = inputs
        if self.pool_type != "lp":
            return [self._pool(self.pool_type, data)]
        if self.p_value is None or self.p_value == 1:
            return [self._pool("sum", data)]
        total = functools.partial(self._pool, "sum")
        if data.dtype == FLOAT64:
            return [banded_lp_norm(data, self.p_value, total, self._pool("max", call("abs", data)))]
        return [differentiable_cast(lp_norm(data, self.p_value, total), data.dtype)]

    def _pool(self, kind: Literal["max", "avg", "sum"], data: Entry) -> Entry:
        last, rank = is_channels_last(self.layout), len(data.shape) - 2
        if self.global_pool:
            reduction = {"max": _FirstMax, "avg": Mean, "sum": Sum}[kind]
            return apply(reduction(tuple(range(2 - last, 2 - last + rank)), keepdims=True), data)
        sweep = self.sweep(split_image(data.shape, rank, self.layout)[2])
        return apply(Pool(kind, sweep, last, self.count_include_pad is not False), data)


@register("Pooling_v1")
class PoolingV1(Pooling):
    """Pooling by its older rules: the padding is zeros for `max` too, and `avg` divides by the
    whole kernel even where a window passes the padding."""

    def _pool(self, kind: Literal["max", "avg", "sum"], data: Entry) -> Entry:
        if self.global_pool or kind == "sum" or (kind, self.count_include_pad) == ("avg", False):
            return super()._pool(kind, data)
        last = is_channels_last(self.layout)
        sweep = self.sweep(split_image(data.shape, len(self.kernel), self.layout)[2])
        widths, padded = [], []
        for axis in sweep:
            beyond = (axis.outputs - 1) * axis.stride + axis.kernel - axis.pad - axis.size
            after = max(beyond, 0) if kind == "avg" else axis.pad
            widths += [axis.pad, after]
            padded.append(axis._replace(size=axis.pad + axis.size + after, pad=0))
        if any(widths):
            widths = [0, 0, *widths, 0, 0] if last else [0, 0, 0, 0, *widths]
            data = call("Pad", data, mode="constant", pad_width=widths)
        return apply(Pool(kind, tuple(padded), last), data)


class _FirstMax(Max):
    """In pooling, a tie goes to the first element."""

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        """Which is first must not change, so the window cannot include the axis that moves."""
        return None if 1 in (self.axis or ()) else super().channels_last_form(inputs, results)

    def spread(self, head: Entry, data: Entry, result: Entry, axes: list[int]) -> Entry:
        window = tuple(size if axis in axes else 1 for axis, size in enumerate(data.shape))
        position = elementwise(expr.index, dtype=INT64, shape=window)
        winner = reduce("argmax", data, axes)
        return elementwise(lambda grad, a, b: where(a == b, grad, 0), head, position, winner)
