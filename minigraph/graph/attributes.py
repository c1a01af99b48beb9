"""Operator parameters from Python values and from MXNet's strings, driven by their annotations."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from minigraph.base import MXNetError, as_dtype, cached, suggest
from minigraph.graph.op import Op
from minigraph.graph.spec import Shape, check_shape

Parser = Callable[[Any], Any]

# Settings for optimizers and device placement, which are saved between double underscores.
HIDDEN_KEYS = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
MAX_ITEMS = 1 << 16  # in one attribute
MAX_NESTING = 16


class Parameter(NamedTuple):
    field: str
    parse: Parser
    description: str
    default: Any  # dataclasses.MISSING where it is required


def is_hidden(key: str) -> bool:
    """Whether an attribute is a note on the node, rather than a parameter of its operator."""
    return key in HIDDEN_KEYS or (key.startswith("__") and key.endswith("__"))


def stored_key(key: str) -> str:
    return f"__{key}__" if key in HIDDEN_KEYS else key


@cached
def parameters(operator: type[Op]) -> dict[str, Parameter]:
    """By attribute name. A field ends in an underscore where that name is taken."""
    hints = typing.get_type_hints(operator)
    return {
        field.name.removesuffix("_"): Parameter(
            field.name, *_parser(hints[field.name]), field.default
        )
        for field in dataclasses.fields(operator)
        if not field.name.startswith("_")
    }


def make_op(operator: type[Op], attrs: Mapping[str, Any]) -> Op:
    """Parse and check `attrs`, and return the operator that they describe."""
    if op := operator.from_attrs(attrs):
        return op
    known = parameters(operator)
    values = {}
    for key, value in attrs.items():
        if key not in known:
            if is_hidden(key):
                continue
            legal = [*known, *operator.arguments]
            raise MXNetError(f"there is no attribute {key!r}", suggest(key, legal))
        try:
            values[known[key].field] = known[key].parse(value)
        except MXNetError as error:
            raise error.at(f"attribute {key!r}") from None
        except (TypeError, ValueError, OverflowError):
            raise MXNetError(
                f"attribute {key!r} must be {known[key].description}, not {reprlib.repr(value)}"
            ) from None
    for key, parameter in known.items():
        if key not in attrs and parameter.default is dataclasses.MISSING:
            raise MXNetError(f"attribute {key!r} is missing", f"give {parameter.description}")
    return operator(**values)


def require(condition: object, cause: str, mend: str | None = None) -> None:
    """For an operator's checks of its parameters and shapes."""
    if not condition:
        raise MXNetError(cause, mend)


def format_value(value: Any, depth: int = 0) -> str:
    """Write a Python value as MXNet's files do."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, tuple | list | range):
        require(depth < MAX_NESTING, f"an attribute is nested over the limit of {MAX_NESTING} deep")
        items = [format_value(item, depth + 1) for item in _limited(value)]
        return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
    return np.dtype(value).name if value is float or value is int else str(value)


def parse_int(value: Any) -> int:
    if isinstance(value, str):
        text = value.strip().removesuffix("L")  # Python 2 wrote long integers so
        value = int(text) if text.lstrip("+-").isdigit() else float(text)
    if value != int(value):
        raise ValueError(value)
    require(abs(int(value)) <= 1 << 63, "an integer is over the limit of 64 bits")
    return int(value)


def _parse_number(value: Any) -> float:
    """A float, except that an integer stays one where a float could round it."""
    number = float(value)
    if abs(number) >= 1 << 53 and str(value).strip().lstrip("+-").isdigit():
        return int(value)
    return number


def parse_shape(value: Any) -> tuple[int, ...]:
    """Sizes, among which may be codes such as -1."""
    try:
        return _parse_tuple(parse_int, value)
    except (TypeError, ValueError, OverflowError):
        raise TypeError(f"a shape must be a tuple of integers, not {reprlib.repr(value)}") from None


def as_shape(value: Any) -> Shape:
    """The shape of an array."""
    if type(value) is tuple and value and set(map(type, value)) == {int}:
        return check_shape(value)
    return check_shape(parse_shape(value))


def as_partial_shape(value: Any) -> Shape | None:
    """As in MXNet, () is an unknown shape, and 0 or -1 an unknown dimension."""
    return check_shape(tuple(0 if size == -1 else size for size in parse_shape(value))) or None


def _limited(values: Iterable[Any]) -> list[Any]:
    items = list(itertools.islice(values, MAX_ITEMS + 1))
    require(len(items) <= MAX_ITEMS, f"a tuple is over the limit of {MAX_ITEMS} items")
    return items


def _parse_bool(value: Any) -> bool:
    words = {"true": True, "1": True, "false": False, "0": False}
    word = str(value).strip().lower()
    if word not in words:
        raise ValueError(value)
    return words[word]


def _parse_tuple(parse_item: Parser, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        text = value.strip()
        if text[:1] + text[-1:] in ("()", "[]"):
            text = text[1:-1].strip()
        value = text.removesuffix(",").split(",") if text else []
    return tuple(parse_item(item) for item in (_limited(value) if np.iterable(value) else [value]))


def _parse_choice(choices: tuple[Any, ...], value: Any) -> Any:
    by_name = {str(choice): choice for choice in choices}
    name = format_value(value).strip()
    if all(type(choice) is int for choice in choices):
        name = str(parse_int(name))
    if name not in by_name:
        raise MXNetError(f"{name!r} is not a legal value", suggest(name, by_name))
    return by_name[name]


def _parse_optional(parse: Parser, value: Any) -> Any:
    absent = value is None or (isinstance(value, str) and value.strip() == "None")
    return None if absent else parse(value)


_SIMPLE: dict[Any, tuple[Parser, str]] = {
    int: (parse_int, "an integer"),
    float: (_parse_number, "a number"),
    bool: (_parse_bool, "True or False"),
    str: (str, "a string"),
    np.dtype: (as_dtype, "a type, such as 'float32'"),
}


def _parser(annotation: Any) -> tuple[Parser, str]:
    """Return the parser for an annotation, and words for what it accepts."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        choices = ", ".join(map(repr, arguments))
        return functools.partial(_parse_choice, arguments), f"one of {choices}"
    if origin is tuple:
        parse, description = _parser(arguments[0])
        return functools.partial(_parse_tuple, parse), f"a tuple (each item {description})"
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (type(None),):
        parse, description = _parser(arguments[0])
        return functools.partial(_parse_optional, parse), f"{description}, or None"
    if (origin or annotation) not in _SIMPLE:
        raise TypeError(
            f"an operator's parameter cannot be a {annotation}: use int, float, bool, str, "
            "numpy.dtype, a Literal, a tuple of these, or one of these | None"
        )
    return _SIMPLE[origin or annotation]
