"""The geometry of a window that sweeps over spatial axes, shared by pooling and convolution."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minigraph.graph.spec import Shape


class Axis(NamedTuple):
    """Output `o` and tap `t` read the input at `o * stride + t * dilation - pad`, if it exists."""

    size: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1

    def spans(self, tap: int) -> tuple[slice, slice]:
        """The outputs for which `tap` lies inside the input, and the inputs that they read."""
        shift = tap * self.dilation - self.pad
        first = max(0, -(shift // self.stride))
        end = max(first, min(self.outputs, (self.size - 1 - shift) // self.stride + 1))
        start = first * self.stride + shift
        return slice(first, end), slice(start, start + (end - first) * self.stride, self.stride)


Sweep = tuple[Axis, ...]
Index = tuple[slice, ...]


def input_sizes(sweep: Sweep) -> Shape:
    return tuple([axis.size for axis in sweep])


def output_sizes(sweep: Sweep) -> Shape:
    return tuple([axis.outputs for axis in sweep])


def kernel_sizes(sweep: Sweep) -> Shape:
    return tuple([axis.kernel for axis in sweep])


def count_taps(sweep: Sweep) -> int:
    return math.prod(kernel_sizes(sweep))


def taps(sweep: Sweep) -> Iterator[tuple[Index, Index]]:
    """For each tap in row-major order, index the outputs and the inputs of (batch, *axes, ...)."""
    each_axis = [[axis.spans(tap) for tap in range(axis.kernel)] for axis in sweep]
    for spans in itertools.product(*each_axis):
        yield (slice(None), *(s[0] for s in spans)), (slice(None), *(s[1] for s in spans))


def as_three_axes(sweep: Sequence[Axis]) -> Sweep:
    """Kernels always see depth, height and width."""
    return (Axis(),) * (3 - len(sweep)) + tuple(sweep)
