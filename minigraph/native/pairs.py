"""Factors in bfloat16. The processor multiplies them in pairs, and sums in float32."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minigraph.base import BFLOAT16, FLOAT32, Array
from minigraph.codegen.loader import Kernel
from minigraph.families.copy import Copy, Piece, Region, read_through
from minigraph.graph.build import apply
from minigraph.graph.node import Entry
from minigraph.graph.op import Output, Primitive
from minigraph.graph.spec import TensorSpec, with_size
from minigraph.native.arguments import PairArgs
from minigraph.native.launch import Launch, tiles_in_chunks
from minigraph.runtime.backend import Step


@dataclass(frozen=True)
class PairWeights(Primitive):
    """Packed float32 weights (..., channels, filters) as bfloat16 (..., pairs, filters, 2)."""

    accumulates = False
    prepares = True

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        *leading, channels, filters = inputs[0].shape
        return [TensorSpec((*leading, channels // 2, filters, 2), BFLOAT16)]

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        outputs[0].store(pair(inputs[0]))


def pair(weights: Array) -> Array:
    *leading, _, filters = weights.shape
    return weights.reshape(*leading, -1, 2, filters).swapaxes(-1, -2)


def unpair(weights: Array) -> Array:
    *leading, _, filters, _ = weights.shape
    return np.asarray(weights.swapaxes(-1, -2).reshape(*leading, -1, filters), FLOAT32)


def padded_to_even(entry: Entry, axis: int) -> Entry:
    size = entry.shape[axis]
    if size % 2 == 0:
        return entry
    whole = Region.whole(with_size(entry.shape, axis, size + 1))
    source, region = read_through(entry, entry.shape)
    piece = Piece(0, region, whole.along(axis % len(whole.shape), slice(size)))
    return apply(Copy(whole.shape, (piece,)), source)


def pair_launches(op: PairWeights, step: Step) -> Iterator[Launch]:
    spec = step.inputs[0].spec
    pairs, width = spec.size // spec.shape[-1] // 2, spec.shape[-1]
    each, chunks = tiles_in_chunks(pairs, 2 * width)
    kernel = Kernel.from_file("pairs.c", "pair_rows", ITEM="f32").taking(PairArgs)
    args = PairArgs(pairs=pairs, width=width, pairs_per_chunk=each)
    yield Launch(kernel, args, [*step.inputs, *step.outputs], chunks)
