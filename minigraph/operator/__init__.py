"""MXNet's way to write an operator in Python, and its listing of the registry.

`minigraph.extend` is the faster way: its operators get compiled kernels, fusion and in-place.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from minigraph.graph.attributes import parameters
from minigraph.graph.registry import OPERATORS, lookup
from minigraph.operator.interface import CustomOp, CustomOpProp, register
from minigraph.operator.legacy import NDArrayOp, NumpyOp, PythonOp

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NDArrayOp",
    "NumpyOp",
    "OperatorArguments",
    "PythonOp",
    "get_all_registered_operators",
    "get_operator_arguments",
    "register",
]


def get_all_registered_operators() -> list[str]:
    """Every operator's name, and its aliases."""
    return sorted(OPERATORS)


class OperatorArguments(NamedTuple):
    narg: int
    names: list[str]
    types: list[str]


def get_operator_arguments(op_name: str) -> OperatorArguments:
    """An operator's inputs and parameters, with a description of each."""
    operator = lookup(op_name)
    types = dict.fromkeys(operator.arguments, "NDArray-or-Symbol")
    if operator.variadic:
        types = {"data": "NDArray-or-Symbol[]"}
    for name, parameter in parameters(operator).items():
        required = parameter.default is dataclasses.MISSING
        default = "required" if required else f"optional, default={parameter.default!r}"
        types[name] = f"{parameter.description}, {default}"
    return OperatorArguments(len(types), list(types), list(types.values()))
