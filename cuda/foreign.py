"""Calls that PyCUDA lacks, through ctypes: a few of the driver's, and NVIDIA's libraries'."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "q": ctypes.c_int64, "z": ctypes.c_size_t}


class CallFailed(Exception):
    """A call gave a status other than success."""


class Calls:
    """A library's functions, as attributes without their prefix. Each returns a status.

    A signature has a letter for each parameter: pointer, int, 64-bit (q) or size (z). ctypes would
    cut an undeclared address to 32 bits.
    """

    def __init__(self, library: ctypes.CDLL, prefix: str, **signatures: str) -> None:
        for name, letters in signatures.items():
            function: Any = library[prefix + name]
            function.argtypes, function.errcheck = [_TYPES[each] for each in letters], _check
            setattr(self, name, function)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the function {name} was not declared")


def _check(status: int, function: Any, arguments: object) -> None:
    if status:
        raise CallFailed(f"{function.__name__} gave the status {status}")


def output_of(
    call: Any, *before: Any, after: Sequence[Any] = (), kind: Any = ctypes.c_void_p
) -> int:
    """The handle or number that a call writes through a pointer among its arguments."""
    value = kind()
    call(*before, ctypes.byref(value), *after)
    return int(value.value or 0)


def places_of(name: str) -> Iterator[str]:
    """Where a library may be: in NVIDIA's wheels, which the system does not search, or by name."""
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from map(str, sorted(Path(folder).glob(f"*/lib/{name}")))
    yield name


@functools.cache
def driver_calls() -> Calls:
    return Calls(
        ctypes.CDLL("nvcuda.dll" if hasattr(ctypes, "windll") else "libcuda.so.1"),
        "cu",
        EventCreate="pi",
        EventRecord="pp",
        StreamWaitEvent="ppi",
        PointerGetAttribute="piq",
        StreamBeginCapture_v2="pi",
        StreamEndCapture="pp",
        GraphInstantiateWithFlags="ppq",
        GraphLaunch="pp",
        GraphDestroy="p",
        GraphExecDestroy="p",
    )
