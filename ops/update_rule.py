"""What all the optimizers' updates share."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from minigraph.base import FLOAT16, FLOAT32, Array, DType
from minigraph.families.map import cast, elementwise, elementwise_all
from minigraph.families.reduce import reduce
from minigraph.graph import expr
from minigraph.graph.expr import Expr, Operand
from minigraph.graph.formula import cast_array, compile_expression, placeholders, working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Dispatch, Op, Shapes, Types
from minigraph.graph.sparse import SparseValue, put_rows, take_rows
from minigraph.graph.spec import StorageType


@dataclass(frozen=True, kw_only=True)
class Update(Op):
    """The inputs after the weight and its gradient are states, which it updates.

    Without `lr`, the learning rate is a last input with no axes, so that a plan serves every rate.
    Any other number that changes from step to step is such an input too, after the rate.
    A state named weight32 is the true weight, of which the first input is a rounded copy.
    The states of a float16 weight may be float32.
    """

    arguments: ClassVar[tuple[str, ...]] = ("weight", "grad", "rate")
    takes_lazy_update: ClassVar[bool] = False
    # Whether a state sums squared gradients, which float16 has too little range for.
    keeps_squares: ClassVar[bool] = False

    lr: float | None = None
    wd: float = 0.0
    rescale_grad: float = 1.0
    clip_gradient: float = -1.0
    lazy_update: bool | None = None

    def __post_init__(self) -> None:
        if self.lazy_update is not None and not self.takes_lazy_update:
            warnings.warn(f"{self.name} takes no notice of lazy_update", stacklevel=2)

    @property
    def skips_absent_rows(self) -> bool:
        return self.takes_lazy_update and bool(self.lazy_update)

    def is_lazy(self, stypes: Sequence[StorageType]) -> bool:
        """Whether it changes only the rows that the gradient stores, given its inputs' storage."""
        weight, grad, *states = stypes[: self._count_tensors]
        is_fit = grad == "row_sparse" and weight != "csr" and set(states) <= {weight}
        return is_fit and self.skips_absent_rows

    def advance(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        """The next weight, and the next states.

        After the states come the inputs that follow the rate, and then the norms of `measured`.
        """
        raise NotImplementedError

    def measured(self, weight: Expr, grad: Expr, rate: Operand, *states: Expr) -> Sequence[Expr]:
        """The tensors whose Euclidean norms `advance` needs."""
        return ()

    def clipped(self, grad: Expr) -> Expr:
        return limited(grad, self.clip_gradient)

    def input_names(self) -> Sequence[str]:
        return self.arguments if self.lr is None else self.arguments[: self._count_tensors]

    def mutates(self) -> Mapping[int, int]:
        return {position: position - 1 for position in range(2, self._count_tensors)}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        tensors, outputs = super().infer_shape(inputs[: self._count_tensors], outputs)
        return [*tensors, *[()] * self._count_numbers], outputs

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        dtype = inputs[0] or inputs[1]
        given = [each for each in inputs[2 : self._count_tensors] if each is not None]
        is_wide = "weight32" in self.arguments or (dtype == FLOAT16 and FLOAT32 in given)
        states = [FLOAT32 if is_wide else dtype] * len(self.mutates())
        numbers = [dtype and working_type(dtype)] * self._count_numbers
        return [dtype, dtype, *states, *numbers], [dtype, *states]

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        if self.is_lazy(inputs):
            return inputs[0], Dispatch.COMPUTE_EX
        return super().infer_storage_type(inputs)

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        if self.is_lazy([entry.spec.stype for entry in inputs]):
            return None
        # The results take the type of the first operand, which must be the widest.
        widest = inputs[2 if self.mutates() else 0]
        self._check_range(widest.dtype)
        norms = self._norms(inputs, working_type(widest.dtype))
        weight, *states = elementwise_all(
            lambda _, *rest: self.advance(*self._operands(*rest)), widest, *inputs, *norms
        )
        return [cast(weight, inputs[0].dtype), *states, *[weight] * self._has_master]

    def compute_ex(self, inputs: Sequence[Any]) -> Sequence[Array | SparseValue]:
        weight, grad, *states = inputs[: self._count_tensors]
        rows = grad.indices
        arrays = [take_rows(each, rows) if each.shape else each for each in inputs]
        dtypes = [array.dtype for array in arrays]
        self._check_range(widest := dtypes[2 if states else 0])
        expressions = self.advance(*self._operands(*placeholders(len(arrays))))
        formula, constants, read = compile_expression(expressions, dtypes, widest)
        moved, *rest = formula.evaluate([arrays[at] for at in read], constants, grad.data.shape)
        results = [cast_array(moved, grad.data.dtype), *rest, *[moved] * self._has_master]
        return [
            put_rows(copy.deepcopy(old), rows, new)
            for old, new in zip([weight, *states], results, strict=True)
        ]

    @property
    def _count_tensors(self) -> int:
        return self.arguments.index("rate")

    @property
    def _count_numbers(self) -> int:
        return len(self.arguments) - self._count_tensors

    @property
    def _has_master(self) -> bool:
        return "weight32" in self.arguments

    def _check_range(self, state_type: DType) -> None:
        if self.keeps_squares and state_type == FLOAT16:
            warnings.warn(
                f"{self.name}: float16 states lose the squares of small gradients, so steps can "
                "be far too long. To fix: make the states float32.",
                RuntimeWarning,
                stacklevel=2,
            )

    def _operands(self, weight: Expr, grad: Expr, *rest: Expr) -> Sequence[Any]:
        """From all the inputs, the arguments of `advance`, which start with the true weight."""
        states, numbers = list(rest[: len(self.mutates())]), rest[len(self.mutates()) :]
        rate, *others = numbers if self.lr is None else (self.lr, *numbers)
        weight = states.pop() if self._has_master else weight
        return weight, grad * self.rescale_grad, rate, *states, *others

    def _norms(self, inputs: Sequence[Entry], dtype: DType) -> list[Entry]:
        def tensors(*values: Expr) -> Sequence[Expr]:
            return self.measured(*self._operands(*values))

        def norm(number: int) -> Entry:
            tensor = elementwise(lambda *values: tensors(*values)[number], *inputs, dtype=dtype)
            squares = reduce("sum_of_squares", tensor, range(len(tensor.shape)))
            return cast(elementwise(expr.sqrt, squares), dtype)

        return [norm(number) for number in range(len(tensors(*placeholders(len(inputs)))))]


def mixed(old: Expr, new: Expr, keep: float) -> Expr:
    return keep * old + (1 - keep) * new


def limited(value: Expr, limit: float) -> Expr:
    return expr.clip(value, -limit, limit) if limit >= 0 else value
