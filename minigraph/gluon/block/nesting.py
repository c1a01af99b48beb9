"""Nested lists of arrays or symbols, as a flat list and a format.

In a format, 0 is one value, -1 is None, n is a symbol's n outputs, and a list is a list.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """`inout_str` says what they are, for the error."""
    if isinstance(args, Symbol) and len(args) > 1:
        return list(args), len(args)
    if args is None or isinstance(args, NDArray | Symbol):
        return [args], -1 if args is None else 0
    if not isinstance(args, list | tuple):
        raise ValueError(
            f"the {inout_str} of a hybridized block must be arrays or nested lists of them, "
            f"not {type(args).__name__}. To fix: give other settings to the block's constructor."
        )
    parts = [_flatten(each, inout_str) for each in args]
    return [value for values, _ in parts for value in values], [fmt for _, fmt in parts]


def _regroup(args: Iterable[Any], fmt: Any) -> Any:
    return restore((value for value in args if value is not None), fmt)


def restore(values: Iterator[Any], fmt: Any) -> Any:
    """The nested form of some values, which leave out the Nones."""
    if isinstance(fmt, list):
        return [restore(values, each) for each in fmt]
    if fmt > 0:
        return [next(values) for _ in range(fmt)]
    return None if fmt else next(values)


def leaves(args: Iterable[Any]) -> list[Any]:
    """The arrays and symbols among some arguments, which may be of any kind."""
    found = []
    for each in args:
        if isinstance(each, NDArray | Symbol):
            found.append(each)
        elif isinstance(each, list | tuple):
            found += leaves(each)
    return found


def without_last_nones(fmt: list[Any]) -> list[Any]:
    """To pass None last is the same as to leave the argument out."""
    while fmt[-1:] == [-1]:
        fmt = fmt[:-1]
    return fmt
