"""The contraction family: channels-last convolution and its two gradients.

Data is (batch, *spatial, channels) and weights are (filters, channels / groups, *kernel). With no
spatial axes, this is a dense layer. Each of the three is the gradient of the others. Padding is
zeros, so an infinite weight on it gives NaN.

The operands and the result have one floating-point type. The sums are kept in its accumulator type,
which is float32 for float16. A long sum is taken in blocks, whose results are added in float64.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from minigraph.base import FLOAT64, Array, accumulator_type
from minigraph.families.copy import Region, assemble, copy_out
from minigraph.families.map import cast, elementwise, full
from minigraph.families.reduce import sum_to
from minigraph.families.sweep import (
    Axis,
    Sweep,
    count_taps,
    input_sizes,
    kernel_sizes,
    output_sizes,
    taps,
)
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import TensorSpec, divide_up

# A running float32 sum of n like terms can be off by n * 1e-8 of its value. One of up to LONG_SUM
# terms, which covers ordinary convolutions, is left whole. A longer one is taken in blocks that are
# short enough to lose little, and long enough that adding their results costs next to nothing.
LONG_SUM, SUM_BLOCK = 8192, 2048


@dataclass(frozen=True)
class Contraction(Primitive):
    accumulates = False
    error_effect = "passes"

    sweep: Sweep
    groups: int = 1
    tolerant: bool = False  # whether it and its gradients may have Winograd's error
    strict: bool = False  # whether its factors must keep all their bits, whatever the options

    def widened(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """The same on operands of the accumulator type, for kernels that take no narrower ones."""
        dtype, accumulator = inputs[0].dtype, accumulator_type(inputs[0].dtype)
        if dtype == accumulator:
            return None
        wide = replace(self, strict=True)
        return [cast(apply(wide, *[cast(entry, accumulator) for entry in inputs]), dtype)]

    def _by_group(self, array: Array) -> Array:
        """(..., channels) as (groups, pixels, channels of a group)."""
        return array.reshape(-1, self.groups, array.shape[-1] // self.groups).swapaxes(0, 1)

    def _by_tap(self, weight: Array) -> Array:
        """Weights as (taps, groups, filters of a group, channels of a group)."""
        grouped = weight.reshape(self.groups, -1, weight.shape[1], count_taps(self.sweep))
        return np.ascontiguousarray(np.moveaxis(grouped, -1, 0))

    def _shifted(self, data: Array) -> Iterator[Array]:
        """For each tap, what it reads at every output."""
        for to, source in taps(self.sweep):
            read = np.zeros((len(data), *output_sizes(self.sweep), data.shape[-1]), data.dtype)
            read[to] = data[source]
            yield self._by_group(read)

    def _zero_sums(self, like: Array, terms_per_tap: int) -> Array:
        is_long = count_taps(self.sweep) * terms_per_tap > LONG_SUM
        return np.zeros_like(like, FLOAT64 if is_long else None)


def _matmul(left: Array, right: Array) -> Array:
    """The products of two stacks of matrices. BLAS alone may keep one running sum."""
    if left.shape[-1] <= LONG_SUM:
        return np.asarray(left @ right)
    total = np.zeros((*left.shape[:-1], right.shape[-1]), FLOAT64)
    for first in range(0, left.shape[-1], SUM_BLOCK):
        total += left[..., first : first + SUM_BLOCK] @ right[:, first : first + SUM_BLOCK]
    return total


@dataclass(frozen=True)
class Convolve(Contraction):
    """(data, weight[, bias]) to the output."""

    is_per_sample = True

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        data, weight = inputs[:2]
        return [TensorSpec((data.shape[0], *output_sizes(self.sweep), weight.shape[0]), data.dtype)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * inputs[0].shape[-1] // self.groups * count_taps(self.sweep)

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data, weight, *bias = inputs
        result = self._zero_sums(outputs[0].array, weight.shape[1])
        grouped = self._by_group(result)
        for read, matrix in zip(self._shifted(data), self._by_tap(weight), strict=True):
            grouped += _matmul(read, matrix.swapaxes(1, 2))
        outputs[0].store(result + bias[0] if bias else result)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        data, weight, *bias = inputs
        return [
            apply(ConvolveData(self.sweep, self.groups, self.tolerant), heads[0], weight),
            apply(ConvolveWeight(self.sweep, self.groups, self.tolerant), data, heads[0]),
            *_bias_gradient(heads[0], bias),
        ]


@dataclass(frozen=True)
class ConvolveData(Contraction):
    """(output's gradient, weight[, bias]) to the data's gradient: a transposed convolution."""

    is_per_sample = True

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        head, weight = inputs[:2]
        shape = (head.shape[0], *input_sizes(self.sweep), weight.shape[1] * self.groups)
        return [TensorSpec(shape, head.dtype)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * inputs[0].size * math.prod(inputs[1].shape[1:])

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        head, weight, *bias = inputs
        result = self._zero_sums(outputs[0].array, len(weight) // self.groups)
        for (source, to), matrix in zip(taps(self.sweep), self._by_tap(weight), strict=True):
            share = _matmul(self._by_group(head), matrix).swapaxes(0, 1)
            result[to] += share.reshape(*head.shape[:-1], -1)[source]
        outputs[0].store(result + bias[0] if bias else result)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        """No kernel takes this bias. A float16 one waits until the back end has chosen a type."""
        head, weight, *bias = inputs
        if bias and head.dtype == accumulator_type(head.dtype):
            return [add_bias(apply(self, head, weight), bias)]
        return None

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [
            apply(Convolve(self.sweep, self.groups, self.tolerant), heads[0], inputs[1]),
            apply(ConvolveWeight(self.sweep, self.groups, self.tolerant), heads[0], inputs[0]),
            *_bias_gradient(heads[0], inputs[2:]),
        ]

    def as_convolution(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        """The same result by `Convolve`, once for each phase of the stride (see `_phases`)."""
        head, weight = inputs
        shape = self.result_specs([head.spec, weight.spec])[0].shape
        filters, channels, *kernel = weight.shape
        grouped = Region.whole((self.groups, filters // self.groups, channels, *kernel))
        swapped = grouped.permuted((0, 2, 1, *range(3, 3 + len(kernel))))
        parts = []
        for phase in itertools.product(*map(_phases, self.sweep)):
            flipped = copy_out(weight, swapped.sliced([slice(None)] * 3 + [p[1] for p in phase]))
            flipped = reshape(flipped, (self.groups * channels, *flipped.shape[2:]))
            sweep = tuple(p[0] for p in phase)
            part = apply(Convolve(sweep, self.groups, self.tolerant, self.strict), head, flipped)
            parts.append((part, Region.whole(shape).sliced([slice(None)] + [p[2] for p in phase])))
        if not parts:
            return [full(shape, head.dtype, 0)]
        return [parts[0][0] if parts[0][0].shape == shape else assemble(shape, parts)]

    def as_one_convolution(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        """The same by one `Convolve`, with filters for every phase. It takes no dilation."""
        head, weight = inputs
        (filters, channels, *_), rank = weight.shape, len(self.sweep)
        strides = [axis.stride for axis in self.sweep]
        # Padded input i is phase i % stride of block i // stride, which these outputs reach.
        sweep = tuple(
            Axis(a.outputs, (a.pad + a.size - 1) // a.stride + 1, reach, 1, reach - 1)
            for a in self.sweep
            for reach in [divide_up(a.kernel, a.stride)]
        )
        kernel, blocks = kernel_sizes(sweep), output_sizes(sweep)
        padded = Region.whole((filters, channels, *map(operator.mul, kernel, strides)))
        corner = padded.sliced([*map(slice, weight.shape)])
        weight = assemble(padded.shape, [(weight, corner)])
        taps = Region.whole((filters, channels, *_interleaved(kernel, strides)))
        taps = taps.sliced([slice(None)] * 2 + [slice(None, None, -1), slice(None)] * rank)
        order = (*range(3, 2 * rank + 2, 2), 1, 0, *range(2, 2 * rank + 2, 2))
        weight = copy_out(weight, taps.permuted(order))
        weight = reshape(weight, (math.prod(strides) * channels, filters, *kernel))

        images = head.shape[0]
        phases = Region.whole((images, *blocks, *strides, channels))
        order = (0, *_interleaved(range(1, rank + 1), range(rank + 1, 2 * rank + 1)), 2 * rank + 1)
        result = apply(Convolve(sweep, strict=self.strict), head, weight)
        result = copy_out(result, phases.permuted(order))
        whole = Region.whole((images, *map(operator.mul, blocks, strides), channels))
        inside = [slice(axis.pad, axis.pad + axis.size) for axis in self.sweep]
        return [copy_out(result, whole.sliced([slice(None), *inside]))]


def add_bias(sums: Entry, bias: Sequence[Entry]) -> Entry:
    """`bias` holds one entry, or none."""
    return elementwise(operator.add, sums, *bias) if bias else sums


def _bias_gradient(head: Entry, bias: Sequence[Entry]) -> list[Entry]:
    return [sum_to(head, entry.shape, entry.dtype, any_order=True) for entry in bias]


def _interleaved(first: Iterable[int], second: Iterable[int]) -> list[int]:
    return [item for pair in zip(first, second, strict=True) for item in pair]


def _phases(axis: Axis) -> Iterator[tuple[Axis, slice, slice]]:
    """For each phase that a tap reaches: a sweep over the outputs, its taps, and its inputs.

    A phase is the inputs that leave the same remainder, modulo the stride.
    """
    step = axis.stride // math.gcd(axis.stride, axis.dilation)  # between the taps of one phase
    for tap in range(min(step, axis.kernel)):
        first = (tap * axis.dilation - axis.pad) % axis.stride
        if first < axis.size:
            met = range(tap, axis.kernel, step)
            count = len(range(first, axis.size, axis.stride))
            pad = (met[-1] * axis.dilation - first - axis.pad) // axis.stride
            sweep = Axis(axis.outputs, count, len(met), 1, pad, step * axis.dilation // axis.stride)
            yield sweep, slice(met[-1], None, -step), slice(first, None, axis.stride)


@dataclass(frozen=True)
class ConvolveWeight(Contraction):
    """(data, output's gradient) to the weight's gradient."""

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        data, head = inputs
        shape = (head.shape[-1], data.shape[-1] // self.groups, *kernel_sizes(self.sweep))
        return [TensorSpec(shape, data.dtype)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * inputs[1].size * math.prod(outputs[0].shape[1:])

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data, head = inputs
        transposed = self._by_group(head).swapaxes(1, 2)
        each_tap = [_matmul(transposed, read) for read in self._shifted(data)]
        outputs[0].store(np.stack(each_tap, axis=-1).reshape(outputs[0].array.shape))


@dataclass(frozen=True, kw_only=True)
class WeightParts(Contraction):
    """`ConvolveWeight` for each run of so many pixels, which gives small weights parallel work."""

    pixels: int

    def count_pixels(self, images: int) -> int:
        return images * math.prod(output_sizes(self.sweep))

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        (whole,) = ConvolveWeight(self.sweep, self.groups).result_specs(inputs)
        parts = divide_up(self.count_pixels(inputs[1].shape[0]), self.pixels)
        return [TensorSpec((parts, *whole.shape), accumulator_type(whole.dtype))]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * inputs[1].size * math.prod(outputs[0].shape[2:])

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        data, head = (each.astype(outputs[0].array.dtype, copy=False) for each in inputs)
        transposed = self._by_group(head).swapaxes(1, 2)
        parts = outputs[0].array.reshape(
            -1, *transposed.shape[:2], data.shape[-1] // self.groups, count_taps(self.sweep)
        )
        for tap, read in enumerate(self._shifted(data)):
            for number, part in enumerate(parts):
                pixels = slice(number * self.pixels, (number + 1) * self.pixels)
                part[..., tap] = transposed[..., pixels] @ read[:, pixels]
