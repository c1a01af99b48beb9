"""MXNet's older ways to write an operator in Python. Each runs as a `Custom`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from minigraph import symbol as sym
from minigraph.ndarray.ndarray import NDArray
from minigraph.operator.interface import Arrays, CustomOp, CustomOpProp, register

_numbers = itertools.count()


class PythonOp:
    """The rules and the computation in one object. Call it on symbols to apply it."""

    need_top_grad_ = True
    _op_type = ""

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.get_symbol(*args, **kwargs)

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        if not self._op_type:
            self._op_type = f"{type(self).__name__}#{next(_numbers)}"
            register(self._op_type)(type("Rules", (_Rules,), {"op": self}))
        return sym.Custom(*args, op_type=self._op_type, **kwargs)

    def forward(self, in_data: Any, out_data: Any) -> None:
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        in_grad[0][:] = 1.0

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Any]:
        """Return the shapes of the arguments and of the outputs."""
        return in_shape, [in_shape[0]]

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def need_top_grad(self) -> bool:
        return self.need_top_grad_

    def _lend(self, array: NDArray) -> Any:
        """An array in the form that `forward` and `backward` take."""
        return array


class NumpyOp(PythonOp):
    """`forward` and `backward` are given NumPy arrays."""

    def _lend(self, array: NDArray) -> Any:
        return array.asnumpy()


class NDArrayOp(PythonOp):
    """`forward` and `backward` are given NDArrays."""

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        return (out_grad if self.need_top_grad() else []) + in_data + out_data


class _Rules(CustomOpProp):
    op: PythonOp

    def __init__(self) -> None:
        super().__init__(self.op.need_top_grad())
        for name in "list_arguments", "list_outputs", "infer_shape", "declare_backward_dependency":
            if hasattr(self.op, name):
                setattr(self, name, getattr(self.op, name))

    def create_operator(self, *args: Any, **kwargs: Any) -> CustomOp:
        return _Kernel(self.op)


class _Kernel(CustomOp):
    def __init__(self, op: PythonOp) -> None:
        self._op = op

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        self._run(self._op.forward, "out_data", in_data=in_data, out_data=out_data)

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        arrays = {"in_data": in_data, "out_data": out_data, "in_grad": in_grad}
        heads = out_grad if self._op.need_top_grad() else []
        self._run(self._op.backward, "in_grad", out_grad=heads, **arrays)

    def _run(self, method: Any, written: str, **arrays: Arrays) -> None:
        lent = {key: [self._op._lend(array) for array in each] for key, each in arrays.items()}
        method(**lent)
        for target, values in zip(arrays[written], lent[written], strict=True):
            target[:] = values
