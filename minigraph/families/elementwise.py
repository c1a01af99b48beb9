"""The base of elementwise operators, which turns two expressions into all the rules."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import Array, DType, MXNetError
from minigraph.families.map import elementwise, is_alike_sparse
from minigraph.families.reduce import sum_to
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.formula import compile_expression, placeholders, working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, ErrorEffect, Op, Output, Primitive, Req, Shapes, Types
from minigraph.graph.slopes import slope
from minigraph.graph.spec import Shape, StorageType, TensorSpec, broadcast_shapes


@dataclass(frozen=True)
class Elementwise(Primitive):
    """Define `scalar`. The gradient, kernels, fusion and in-place execution follow."""

    # Whether inputs of different shapes broadcast, as in NumPy.
    broadcasts: ClassVar[bool] = False
    # Whether sparse inputs of one storage type stay sparse, when zeros give zero.
    keeps_sparse: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        scalar = vars(cls).get("scalar")
        if inspect.isfunction(scalar) and "arguments" not in vars(cls):
            names = scalar.__code__.co_varnames[1 : scalar.__code__.co_argcount]
            if len(names) > len(cls.arguments):
                cls.arguments = names

    def scalar(self, *args: Any, **kwargs: Any) -> Operand:
        """FCompute for every back end: the output, from one `Expr` for each input."""
        raise MXNetError("it has no arithmetic", "define scalar")

    def derivative(self, *args: Any, **kwargs: Any) -> Operand | tuple[Operand, ...]:
        """FGradient: from (grad, *inputs, output), the gradient of the input, or a tuple of them.

        By default `scalar` is differentiated. Write one that is more accurate, or that reads only
        the output, so that the operator can run in place in training.
        """
        grad, *inputs, _ = args
        result = self.scalar(*inputs)
        return tuple(0 if (each := slope(result, x)) is None else grad * each for x in inputs)

    def operands(self, inputs: Sequence[Entry]) -> Sequence[Entry]:
        """The inputs, reshaped if need be so that they broadcast as the operator means them to."""
        return inputs

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if not self.broadcasts:
            return super().infer_shape(inputs, outputs)
        known = [shape for shape in inputs if shape is not None]
        return [], [broadcast_shapes(*known) if len(known) == len(inputs) else None]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        if self.keeps_sparse and is_alike_sparse(inputs) and self._keeps_zero(len(inputs)):
            return inputs[0], Dispatch.COMPUTE_EX
        return super().infer_storage_type(inputs)

    def inplace(self) -> Sequence[tuple[int, int]]:
        return [(index, 0) for index in range(len(self.input_names()))]

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        return outputs[0].size

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        (output,) = outputs
        result = self.scalar(*placeholders(len(inputs)))
        dtypes = [array.dtype for array in inputs]
        formula, constants, read = compile_expression([result], dtypes, output.array.dtype)
        arrays = [inputs[index] for index in read]
        output.store(formula.evaluate(arrays, constants, output.array.shape)[0])

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        shape, dtype, _ = self.result_specs([entry.spec for entry in inputs])[0]
        operands = self.operands(inputs)
        sparse = self.keeps_sparse
        return [elementwise(self.scalar, *operands, dtype=dtype, shape=shape, keeps_sparse=sparse)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        operands = self.operands(inputs)
        values = (heads[0], *operands, outputs[0])
        slopes = self.derivative(*placeholders(len(values)))
        slopes = slopes if isinstance(slopes, tuple) else (slopes,)
        if len(slopes) != len(inputs):
            raise MXNetError(f"derivative gives {len(slopes)} values for {len(inputs)} inputs")
        return [
            self._input_gradient(each, values, operand, entry.shape)
            for each, operand, entry in zip(slopes, operands, inputs, strict=True)
        ]

    def channels_last_form(
        self, inputs: Sequence[Entry], results: Sequence[TensorSpec]
    ) -> tuple[Op, Sequence[Entry]] | None:
        return _Aligned(self, results[0].dtype), self.operands(inputs)

    def effect_on_errors(self, inputs: Sequence[Entry]) -> ErrorEffect:
        """Sums and products pass an error on. An activation declares that it absorbs one."""
        if self.error_effect != "amplifies":
            return self.error_effect
        result, dtypes = self.scalar(*placeholders(len(inputs))), [x.dtype for x in inputs]
        formula = compile_expression(
            [result], dtypes, self.result_specs([x.spec for x in inputs])[0].dtype
        )[0]
        return "passes" if formula.is_polynomial else "amplifies"

    def _input_gradient(
        self, share: Operand, values: Sequence[Entry], operand: Entry, shape: Shape
    ) -> Entry | None:
        if not isinstance(share, Expr) and share == 0:
            return None
        output = values[-1]
        stretched = operand.spec.size != output.spec.size
        dtype = working_type(operand.dtype) if stretched else operand.dtype
        sparse = output.spec.stype != "default"
        each = elementwise(
            lambda *_: share, *values, dtype=dtype, shape=output.shape, keeps_sparse=sparse
        )
        return reshape(sum_to(each, operand.shape, operand.dtype), shape)

    def _keeps_zero(self, count: int) -> bool:
        """Parameters matter here: 0 * inf is not zero."""
        result = np.ones(())
        with np.errstate(all="ignore"):
            self.compute([np.zeros(())] * count, [Output(result, Req.WRITE)])
        return bool(result == 0)


@dataclass(frozen=True)
class _Aligned(Elementwise):
    """Another operator's arithmetic, on operands that already broadcast as it means them to."""

    name = "Elementwise"

    op: Elementwise
    dtype: DType

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(broadcast_shapes(*[spec.shape for spec in inputs]), self.dtype)]

    def scalar(self, *values: Expr) -> Operand:
        return self.op.scalar(*values)

    def derivative(self, *values: Expr) -> Operand | tuple[Operand, ...]:
        return self.op.derivative(*values)


@dataclass(frozen=True)
class Cast(Elementwise):
    """Convert to the type `dtype`. Floats are truncated on their way to an integer type."""

    dtype: DType

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype]

    def scalar(self, x: Expr) -> Expr:
        return x

    def derivative(self, grad: Expr, x: Expr, y: Expr) -> Expr:
        return grad


def differentiable_cast(entry: Entry, dtype: DType) -> Entry:
    """For `expand`. The plain `cast` has no gradient, and is for gradients and lowerings."""
    return entry if entry.dtype == dtype else apply(Cast(dtype), entry)
