"""Factors, inverses and determinants of the matrices in the last two axes.

They run in NumPy on the host, in float64. The products are in product.py.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import FLOAT64, Array, MXNetError
from minigraph.families.host import NumPyOp
from minigraph.graph.attributes import require
from minigraph.graph.op import Shapes
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, merge_shapes, with_size
from minigraph.ops.diagonals import square_size
from minigraph.ops.rules import FloatOp


def _solve_lower(lower: Array, right: Array) -> Array:
    """Turned into an upper triangle, it is solved by substitution alone, with no pivoting."""
    return np.linalg.solve(np.tril(lower)[..., ::-1, ::-1], right[..., ::-1, :])[..., ::-1, :]


def _solve_upper(upper: Array, right: Array) -> Array:
    return np.linalg.solve(np.triu(upper), right)


def _mirrored(matrix: Array) -> Array:
    """The symmetric matrix that has the same lower triangle."""
    return np.tril(matrix) + np.tril(matrix, -1).mT


@dataclass(frozen=True)
class _OfMatrices(NumPyOp, FloatOp):
    """Define `value` and `slopes`, which are `forward` and `backward` in float64."""

    arguments: ClassVar[tuple[str, ...]] = ("A",)
    fault: ClassVar[str] = "a matrix is singular"

    def value(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def slopes(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def result_shapes(self, shape: Shape) -> Shapes:
        square_size(shape)
        return [shape]

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [] if inputs[0] is None else self.result_shapes(inputs[0])

    def forward(self, *arrays: Array) -> Any:
        return self._in_float64(self.value, arrays)

    def backward(self, *arrays: Array | None) -> Any:
        return self._in_float64(self.slopes, arrays)

    def _in_float64(self, function: Any, arrays: Sequence[Array | None]) -> Any:
        try:
            return function(*[x if x is None else x.astype(FLOAT64) for x in arrays])
        except np.linalg.LinAlgError:
            raise MXNetError(self.fault) from None


@register("_linalg_potrf", "linalg_potrf")
class Cholesky(_OfMatrices):
    """The lower triangle L for which L L' is the positive definite A.

    It reads A's lower triangle. Its gradient is symmetric, as A is taken to be.
    """

    fault = "a matrix is not positive definite"
    keeps_inputs = False

    def value(self, a: Array) -> Any:
        return np.linalg.cholesky(a)

    def slopes(self, grad: Array, a: None, factor: Array) -> Any:
        half = _solve_upper(factor.mT, _mirrored(factor.mT @ grad))
        return _solve_upper(factor.mT, half.mT) / 2


@register("_linalg_potri", "linalg_potri")
class CholeskyInverse(_OfMatrices):
    """The inverse of A A', where A is a lower triangle, as from potrf."""

    def value(self, a: Array) -> Any:
        inverse = _solve_lower(a, np.broadcast_to(np.eye(a.shape[-1]), a.shape))
        return inverse.mT @ inverse

    def slopes(self, grad: Array, a: Array, result: Array) -> Any:
        return -np.tril(_solve_lower(a, (grad + grad.mT) @ result).mT)


@register("_linalg_inverse", "linalg_inverse")
class Inverse(_OfMatrices):
    """The inverse of each matrix."""

    keeps_inputs = False

    def value(self, a: Array) -> Any:
        return np.linalg.inv(a)

    def slopes(self, grad: Array, a: None, result: Array) -> Any:
        return -result.mT @ grad @ result.mT


@register("_linalg_det", "linalg_det")
class Determinant(_OfMatrices):
    """The determinant of each matrix. Its gradient is right where that is 0, too."""

    keeps_outputs = False

    def output_names(self) -> Sequence[str]:
        return ("output0",)

    def result_shapes(self, shape: Shape) -> Shapes:
        square_size(shape)
        return [shape[:-2] or (1,)] * len(self.output_names())

    def value(self, a: Array) -> Any:
        return np.atleast_1d(np.linalg.det(a))

    def slopes(self, grad: Array, a: Array, result: None) -> Any:
        """The cofactors, from the singular values, so that nothing is divided."""
        finite = np.isfinite(a).all((-2, -1), keepdims=True)
        left, values, right = np.linalg.svd(np.where(finite, a, 0))
        others = np.where(np.eye(a.shape[-1]), 1, values[..., None]).prod(-2, keepdims=True)
        scale = grad.reshape(a.shape[:-2]) * np.sign(np.linalg.det(left @ right))
        return np.where(finite, scale[..., None, None] * (left * others) @ right, np.nan)


@register("_linalg_slogdet", "linalg_slogdet")
class LogDeterminant(Determinant):
    """The sign of each determinant, and the logarithm of its size."""

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def value(self, a: Array) -> Any:
        return [*map(np.atleast_1d, np.linalg.slogdet(a))]

    def slopes(self, *arrays: Any) -> Any:
        _, grad, a, _, _ = arrays
        singular = np.asarray(np.linalg.slogdet(a).sign == 0)[..., None, None]
        inverse = np.linalg.inv(np.where(singular, np.eye(a.shape[-1]), a))
        return grad.reshape(singular.shape) * np.where(singular, np.nan, inverse.mT)


@register("_linalg_gelqf", "linalg_gelqf")
class LQ(_OfMatrices):
    """Q, whose rows are orthonormal, and the lower triangle L, for which L Q is A."""

    fault = "the rows of a matrix are not independent"
    keeps_inputs = False

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def result_shapes(self, shape: Shape) -> Shapes:
        require(
            len(shape) > 1 and not 0 < shape[-1] < shape[-2],
            f"shape {shape} must end in a matrix with no more rows than columns",
        )
        return [shape, with_size(shape, -1, shape[-2])]

    def value(self, a: Array) -> Any:
        return [each.mT for each in np.linalg.qr(a.mT)]

    def slopes(self, q_grad: Array, l_grad: Array, a: None, q: Array, lower: Array) -> Any:
        return _solve_upper(lower.mT, q_grad + _mirrored(lower.mT @ l_grad - q_grad @ q.mT) @ q)


@register("_linalg_syevd", "linalg_syevd")
class Eigen(_OfMatrices):
    """The eigenvectors of the symmetric A as rows, and its eigenvalues in rising order.

    Each vector's largest element is positive. A is read as potrf reads it.
    """

    fault = "the eigenvalues of a matrix could not be found"
    keeps_inputs = False

    def output_names(self) -> Sequence[str]:
        return ("output0", "output1")

    def result_shapes(self, shape: Shape) -> Shapes:
        square_size(shape)
        return [shape, shape[:-1]]

    def value(self, a: Array) -> Any:
        values, columns = np.linalg.eigh(a)
        largest = np.take_along_axis(columns, abs(columns).argmax(-2, keepdims=True), -2)
        return (columns * np.sign(largest)).mT, values

    def slopes(self, rows_grad: Array, grad: Array, a: None, rows: Array, values: Array) -> Any:
        """Vectors with equal eigenvalues can be turned freely, which is given no gradient."""
        turns, gaps = rows_grad @ rows.mT, values[..., None] - values[..., None, :]
        middle = np.where(gaps == 0, 0, (turns - turns.mT) / (2 * gaps))
        return rows.mT @ (middle + grad[..., None] * np.eye(values.shape[-1])) @ rows


@register("_linalg_trmm", "linalg_trmm")
@dataclass(frozen=True)
class TriangularProduct(_OfMatrices):
    """alpha * A B, or with `rightside` alpha * B A. Only one triangle of A is read."""

    arguments: ClassVar[tuple[str, ...]] = ("A", "B")

    transpose: bool = False
    rightside: bool = False
    lower_: bool = True
    alpha: float = 1.0

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(inputs[1], outputs[0])
        if shape is None:
            return [], []
        require(len(shape) > 1, f"B {shape} needs at least two axes")
        return [(*shape[:-2], *[shape[-1 if self.rightside else -2]] * 2), shape], [shape]

    # On the right side, the whole equation is transposed, which brings A to the left.
    def _turned(self, b: Array) -> Array:
        return b.mT if self.rightside else b

    def _triangle(self, a: Array) -> Array:
        return np.tril(a) if self.lower_ else np.triu(a)

    def _left(self, a: Array) -> Array:
        return a.mT if self.transpose != self.rightside else a

    def times(self, left: Array, right: Array, is_lower: bool) -> Array:
        return np.asarray(left @ right)

    def factor_slope(self, grad: Array, b: Array, b_slope: Array, result: Array) -> Array:
        return np.asarray(self.alpha * grad @ b.mT)

    def _apply(self, a: Array, b: Array, transposed: bool) -> Array:
        left = self._left(self._triangle(a))
        is_lower = self.lower_ ^ self.transpose ^ self.rightside ^ transposed
        return self.alpha * self.times(left.mT if transposed else left, self._turned(b), is_lower)

    def value(self, a: Array, b: Array) -> Any:
        return self._turned(self._apply(a, b, False))

    def slopes(self, grad: Array, a: Array, b: Array, result: Array) -> Any:
        b_slope = self._turned(self._apply(a, grad, True))
        a_slope = self.factor_slope(*map(self._turned, (grad, b, b_slope, result)))
        return self._triangle(self._left(a_slope)), b_slope


@register("_linalg_trsm", "linalg_trsm")
class TriangularSolve(TriangularProduct):
    """Like trmm, with the inverse of A in its place."""

    def times(self, left: Array, right: Array, is_lower: bool) -> Array:
        return (_solve_lower if is_lower else _solve_upper)(left, right)

    def factor_slope(self, grad: Array, b: Array, b_slope: Array, result: Array) -> Array:
        return np.asarray(-b_slope @ result.mT / (self.alpha or 1))
