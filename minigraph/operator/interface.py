"""The two classes that a custom operator is written with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minigraph.base import MXNetError
from minigraph.context import Context
from minigraph.ndarray.creation import array
from minigraph.ndarray.ndarray import NDArray
from minigraph.operator.custom import PROPERTIES

Arrays = list[NDArray]
Prop = TypeVar("Prop", bound="type[CustomOpProp]")


class CustomOp:
    """The computation. Its arrays are on the CPU, whatever the executor's context."""

    def forward(
        self, is_train: bool, req: list[str], in_data: Arrays, out_data: Arrays, aux: Arrays
    ) -> None:
        raise MXNetError(f"{type(self).__name__} does not define forward")

    def backward(
        self,
        req: list[str],
        out_grad: Arrays,
        in_data: Arrays,
        out_data: Arrays,
        in_grad: Arrays,
        aux: Arrays,
    ) -> None:
        """By default the gradients are zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req == "add":
            dst += array(src, dst.context, dst.dtype)
        elif req != "null":
            dst[:] = src


class CustomOpProp:
    """The rules. Without `need_top_grad` the operator is a loss."""

    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> Sequence[str]:
        return ["data"]

    def list_outputs(self) -> Sequence[str]:
        return ["output"]

    def list_auxiliary_states(self) -> Sequence[str]:
        return []

    def infer_shape(self, in_shape: list[list[int]]) -> Sequence[Any]:
        """Return the shapes of the arguments, the outputs and the auxiliary states."""
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: list[Any]) -> Sequence[Any]:
        first = in_type[:1] or ["float32"]
        return in_type, first * len(self.list_outputs()), first * len(self.list_auxiliary_states())

    def declare_backward_dependency(
        self, out_grad: list[int], in_data: list[int], out_data: list[int]
    ) -> list[int]:
        """Return those of the given numbers whose arrays `backward` reads."""
        return (out_grad if self.need_top_grad_ else []) + in_data + out_data

    def create_operator(
        self, ctx: Context, in_shapes: list[list[int]], in_dtypes: list[Any]
    ) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Prop], Prop]:
    """Make a CustomOpProp available as `mx.sym.Custom(..., op_type=reg_name)`."""

    def add(prop: Prop) -> Prop:
        PROPERTIES[reg_name] = prop
        return prop

    return add
