"""Errors, and the element types that arrays can have."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple, Self, TypeVar, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

__all__ = ["MXNetError", "NotImplementedForSymbol", "mx_real_t", "numeric_types", "string_types"]

mx_real_t = np.float32
numeric_types = (float, int, np.generic)
string_types = (str,)

Function = TypeVar("Function", bound=Callable[..., Any])
Array = NDArray[Any]
DType = np.dtype[Any]
FLOAT16, FLOAT32, FLOAT64 = np.dtype("float16"), np.dtype("float32"), np.dtype("float64")
UINT8, INT8, INT32, INT64 = (np.dtype(name) for name in ("uint8", "int8", "int32", "int64"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # only for values between kernels, and never for an array


class ElementType(NamedTuple):
    is_floating: bool
    code: int  # its number in MXNet's files
    c_name: str  # in scalar.h
    working: DType  # in which floating-point arithmetic on it is done
    accumulator: DType  # in which it is reduced


ELEMENT_TYPES: dict[DType, ElementType] = {
    FLOAT32: ElementType(True, 0, "f32", FLOAT32, FLOAT32),
    FLOAT64: ElementType(True, 1, "f64", FLOAT64, FLOAT64),
    FLOAT16: ElementType(True, 2, "f16", FLOAT32, FLOAT32),
    UINT8: ElementType(False, 3, "u8", FLOAT32, INT64),
    INT32: ElementType(False, 4, "i32", FLOAT64, INT64),
    INT8: ElementType(False, 5, "i8", FLOAT32, INT64),
    INT64: ElementType(False, 6, "i64", FLOAT64, INT64),
    BFLOAT16: ElementType(True, 12, "bf16", FLOAT32, FLOAT32),
}
DTYPES: tuple[DType, ...] = tuple(dtype for dtype in ELEMENT_TYPES if dtype != BFLOAT16)
DTYPES_BY_CODE = {ELEMENT_TYPES[dtype].code: dtype for dtype in DTYPES}
_FLOATING = {dtype for dtype, row in ELEMENT_TYPES.items() if row.is_floating}
_STORAGE_ONLY = {dtype for dtype in _FLOATING if ELEMENT_TYPES[dtype].working != dtype}


def is_floating(dtype: DType) -> bool:
    return dtype in _FLOATING


def is_storage_only(dtype: DType) -> bool:
    """Whether it is a floating-point type that is widened to float32 for all arithmetic."""
    return dtype in _STORAGE_ONLY


def fits_int64(number: float) -> bool:
    """Whether it is a whole number in the range of int64."""
    return -(1 << 63) <= number < 1 << 63 and number % 1 == 0


def accumulator_type(dtype: DType) -> DType:
    return ELEMENT_TYPES[dtype].accumulator


class MXNetError(RuntimeError):
    """A mistake in a graph, an array or a file: its cause and, where known, its mend."""

    def __init__(self, cause: object = "", mend: str | None = None) -> None:
        text = _brief(cause, 1000)
        super().__init__(f"{text}. To fix: {_brief(mend, 500)}." if mend else text)

    def at(self, place: object) -> Self:
        """Return this error, with the place where it arose in front of its message."""
        self.args = (f"{_brief(place, 300)}: {self}",)
        return self


def _brief(value: object, limit: int) -> str:
    """A message may quote anything that a user gave, and must still be a few lines."""
    text = str(value)
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"


class NotOffered(MXNetError):
    """A part of MXNet that minigraph lacks was used."""

    def __init__(self, part: str = "", mend: str | None = None) -> None:
        super().__init__(f"minigraph does not offer {part}", mend)

    def __reduce__(self) -> tuple[Any, ...]:
        return MXNetError, self.args  # a worker process sends its errors by pickling them


class NotImplementedForSymbol(MXNetError):
    """Something that needs values was asked of a Symbol, which has none."""

    def __init__(self, function: Callable[..., Any], alias: str | None = None, *args: Any) -> None:
        name = alias or function.__name__
        super().__init__(f"{name} is not implemented for Symbol, and only available in NDArray")


def cached(function: Function) -> Function:
    """`functools.cache`, keeping the function's signature for type checkers."""
    return cast(Function, functools.cache(function))


def require_type(value: object, kind: Any, subject: str, wanted: str) -> None:
    """Refuse an argument at the door, before it can fail obscurely further in."""
    if not isinstance(value, kind):
        found = f"the class {value.__name__}" if isinstance(value, type) else type(value).__name__
        raise TypeError(f"{subject} must be {wanted}, not {found}")


def require_choice(value: object, legal: Collection[str], subject: str) -> None:
    if value not in legal:
        raise ValueError(f"{subject} cannot be {value!r}. To fix: {suggest(value, legal)}.")


def as_dtype(value: Any) -> DType:
    """Return the supported NumPy type that `value` names."""
    try:
        dtype: DType | None = np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if value is None or dtype is None or dtype not in DTYPES:
        names = [supported.name for supported in DTYPES]
        raise MXNetError(f"{value!r} is not a supported type", suggest(value, names))
    return dtype


def require_count(value: Any, subject: str) -> None:
    if value < 1:
        raise ValueError(f"{subject} must be at least 1, not {value}")


def suggest(wrong: object, legal: Iterable[str]) -> str:
    """Word a mend that offers the legal name nearest to `wrong`, or else the choices."""
    spellings = {name.lower(): name for name in legal}
    typed = str(wrong)[:200].lower()
    if nearest := difflib.get_close_matches(typed, spellings):
        swapped = [name for name in nearest if sorted(name) == sorted(typed)]
        return f"use {spellings[(swapped or nearest)[0]]!r}"
    if not spellings:
        return "leave it out"
    names = list(spellings.values())
    return "use one of " + ", ".join(names[:16]) + (", ..." if len(names) > 16 else "")
