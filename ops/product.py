"""Products of matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from minigraph.families.contraction import Convolve
from minigraph.families.copy import inverse, permute
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec, merge_shapes, normalise_axis
from minigraph.ops.rules import FloatOp, call, widened


@register("dot")
@dataclass(frozen=True)
class Dot(FloatOp):
    """Sum over the last axis of lhs and the first of rhs; a transpose takes the other end."""

    arguments: ClassVar[tuple[str, ...]] = ("lhs", "rhs")

    transpose_a: bool = False
    transpose_b: bool = False
    forward_stype: Literal["default"] | None = None

    def batch_rank(self, shape: Shape) -> int:
        require(shape, "an operand has no axes")
        return 0

    def _split(self, shape: Shape, sums_first: bool) -> tuple[Shape, Shape, int]:
        """The batch axes, the free axes, and the size that is summed over."""
        at = self.batch_rank(shape)
        free, summed = (shape[at + 1 :], shape[at]) if sums_first else (shape[at:-1], shape[-1])
        return shape[:at], free, summed

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        lhs, rhs = inputs
        if lhs is None or rhs is None:
            return [], []
        batch, rows, left = self._split(lhs, self.transpose_a)
        other_batch, columns, right = self._split(rhs, not self.transpose_b)
        require(
            left == right or not left * right,
            f"{lhs} and {rhs} differ in the axis that is summed over",
        )
        return [], [(*(merge_shapes(batch, other_batch) or ()), *rows, *columns) or (1,)]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * self._split(inputs[0].shape, self.transpose_a)[2]

    def _matrices(self, entry: Entry, sums_first: bool) -> Entry:
        """As (batch, free, summed)."""
        batch, free, summed = self._split(entry.shape, sums_first)
        if not sums_first:
            return reshape(entry, (math.prod(batch), math.prod(free), summed))
        return permute(reshape(entry, (math.prod(batch), summed, math.prod(free))), (0, 2, 1))

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """Each matrix of a batch is one group of a dense layer."""
        lhs, rhs = (
            self._matrices(inputs[0], self.transpose_a),
            self._matrices(inputs[1], not self.transpose_b),
        )
        (batch, rows, summed), columns = lhs.shape, rhs.shape[1]
        data = reshape(permute(lhs, (1, 0, 2)), (rows, batch * summed))
        result = apply(Convolve((), batch), data, reshape(rhs, (batch * columns, summed)))
        result = permute(reshape(result, (rows, batch, columns)), (1, 0, 2))
        return [reshape(result, mode.results[0].shape)]


@register("batch_dot")
class BatchDot(Dot):
    """Multiply the matrices in the last two axes."""

    def batch_rank(self, shape: Shape) -> int:
        require(len(shape) > 2, f"an operand of shape {shape} needs at least three axes")
        return len(shape) - 2


def _scaled(entry: Entry, factor: float) -> Entry:
    return entry if factor == 1 else call("_mul_scalar", entry, scalar=factor)


class _MatrixProduct(BatchDot):
    def batch_rank(self, shape: Shape) -> int:
        require(len(shape) > 1, f"an operand of shape {shape} needs at least two axes")
        return len(shape) - 2


@register("_linalg_gemm2", "linalg_gemm2")
@dataclass(frozen=True)
class Gemm2(FloatOp):
    """alpha * A B, for stacks of matrices with rows along `axis` and columns along the last."""

    arguments: ClassVar[tuple[str, ...]] = ("A", "B")

    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    axis: int = -2

    def _order(self, rank: int) -> list[int]:
        """The axes, with that of the rows next to last."""
        rows = normalise_axis(self.axis, rank)
        require(rows < rank - 1, "the rows cannot lie along the last axis")
        return [*range(rows), *range(rows + 1, rank - 1), rows, rank - 1]

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        moved = [x and tuple(x[axis] for axis in self._order(len(x))) for x in inputs]
        found = _MatrixProduct(self.transpose_a, self.transpose_b).infer_shape(moved, outputs)[1]
        shape = found[0] if found else None
        shape = shape and tuple(shape[axis] for axis in inverse(self._order(len(shape))))
        return [], [shape]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return 2 * outputs[0].size * inputs[0].shape[self.axis if self.transpose_a else -1]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        order = self._order(len(inputs[0].shape))
        # A product that is yet to be scaled must not be rounded to float16.
        operands = [permute(x if self.alpha == 1 else widened(x), order) for x in inputs]
        product = apply(_MatrixProduct(self.transpose_a, self.transpose_b), *operands)
        product = permute(_scaled(product, self.alpha), inverse(order))
        return [differentiable_cast(product, inputs[0].dtype)]


@register("_linalg_gemm", "linalg_gemm")
@dataclass(frozen=True)
class Gemm(FloatOp):
    """gemm2, plus beta * C."""

    arguments: ClassVar[tuple[str, ...]] = ("A", "B", "C")

    transpose_a: bool = False
    transpose_b: bool = False
    alpha: float = 1.0
    beta: float = 1.0
    axis: int = -2

    def _product(self) -> Gemm2:
        return Gemm2(self.transpose_a, self.transpose_b, self.alpha, self.axis)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        (shape,) = self._product().infer_shape(inputs[:2], outputs)[1]
        return [None, None, shape], [shape]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return self._product().flops(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        *factors, addend = map(widened, inputs)
        total = apply(self._product(), *factors)
        if self.beta:  # as in BLAS, C may otherwise hold anything
            total = call("elemwise_add", total, _scaled(addend, self.beta))
        return [differentiable_cast(total, inputs[0].dtype)]


@register("_linalg_syrk", "linalg_syrk")
@dataclass(frozen=True)
class Syrk(FloatOp):
    """alpha times each matrix times its transpose, which comes first with `transpose`."""

    arguments: ClassVar[tuple[str, ...]] = ("A",)

    transpose: bool = False
    alpha: float = 1.0

    def _product(self) -> Gemm2:
        return Gemm2(self.transpose, not self.transpose, self.alpha)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return self._product().infer_shape([*inputs] * 2, outputs)

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return self._product().flops(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [apply(self._product(), inputs[0], inputs[0])]


@register("khatri_rao")
@dataclass(frozen=True)
class KhatriRao(FloatOp):
    """Column by column, the Kronecker product of matrices."""

    variadic = True

    num_args: int

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shapes = [(0, 0) if shape is None else shape for shape in inputs]
        require({*map(len, shapes)} == {2}, f"the inputs {shapes} must be matrices")
        columns = max(shape[1] for shape in shapes)
        return [(0, columns)] * len(inputs), [(math.prod(rows for rows, _ in shapes), columns)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        result, *others = map(widened, inputs)
        for other in others:
            (rows, columns), more = result.shape, other.shape[0]
            pairs = call("broadcast_mul", reshape(result, (rows, 1, columns)), other)
            result = reshape(pairs, (rows * more, columns))
        return [differentiable_cast(result, inputs[0].dtype)]
