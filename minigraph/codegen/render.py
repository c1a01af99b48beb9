"""A formula as statements that are both C and CUDA. No user's text ever reaches them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path

from minigraph.base import (
    ELEMENT_TYPES,
    FLOAT64,
    INT64,
    DType,
    is_floating,
    is_storage_only,
)
from minigraph.graph.formula import BOOL, FROM_LIBM, Formula, Instruction

HEADERS = Path(__file__).parent

_OPERATORS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "and": "{} & {}",
    "or": "{} | {}",
    "not": "!{}",
    "where": "{} ? {} : {}",
}


def c_type(dtype: DType) -> str:
    """The name that scalar.h gives a type."""
    return "bool" if dtype == BOOL else ELEMENT_TYPES[dtype].c_name


def input_types(formula: Formula) -> list[DType]:
    types = {step.value: step.dtype for step in formula.instructions if step.kind == "input"}
    return [types[number] for number in range(len(types))]


def output_types(formula: Formula) -> list[DType]:
    return [formula.instructions[result].dtype for result in formula.results]


def render(
    formula: Formula, element: str, constant: str, index: str, numbers: Collection[int] = ()
) -> tuple[list[str], list[str]]:
    """Return the statements that are the same for all elements, and those for one element.

    `element` and `constant` are patterns for reading one by its number. Instruction `n` defines
    the variable `vn`. The inputs listed in `numbers` have one value, which is read once from `inN`.
    """
    uniform: list[str] = []
    varying: list[str] = []
    for number, step in enumerate(formula.instructions):
        is_number = step.kind == "input" and step.value in numbers
        if is_number:
            text = f"*in{step.value}"
        elif step.kind == "input":
            text = element.format(step.value)
        elif step.kind == "constant":
            text = _cast(constant.format(step.value), FLOAT64, step.dtype)
        elif step.kind == "literal":
            text = str(step.value)
        elif step.kind == "index":
            text = index
        else:
            text = _operation(step, formula.instructions)
        lines = uniform if is_number or step.kind in ("constant", "literal") else varying
        lines.append(f"const {c_type(step.dtype)} v{number} = {text};")
    return uniform, varying


def _operation(step: Instruction, instructions: Sequence[Instruction]) -> str:
    args = [f"v{arg}" for arg in step.args]
    if step.kind == "cast":
        return _cast(args[0], instructions[step.args[0]].dtype, step.dtype)
    if step.kind in _OPERATORS and (step.dtype != INT64 or step.kind == "where"):
        return _OPERATORS[step.kind].format(*args)
    if step.kind in FROM_LIBM and step.dtype != INT64:
        return f"{step.kind}{'' if step.dtype == FLOAT64 else 'f'}({', '.join(args)})"
    return f"{step.kind}_{c_type(step.dtype)}({', '.join(args)})"


def _cast(text: str, source: DType, target: DType) -> str:
    if is_storage_only(source):
        return f"widen_{c_type(source)}({text})"
    if is_storage_only(target):
        return f"narrow_{c_type(target)}({text})"
    if target == BOOL:
        return f"{text} != 0"
    if is_floating(source) and not is_floating(target):
        text = f"saturate({text})"
    return f"({c_type(target)}){text}"
