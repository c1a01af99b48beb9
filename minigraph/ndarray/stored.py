"""Saving and loading arrays, in MXNet's .params format."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from typing import Any, BinaryIO

from minigraph.base import MXNetError, require_type
from minigraph.formats import params
from minigraph.formats.files import Chunks, PathLike, write_files
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.runtime.context import cpu
from minigraph.runtime.tensor import SparseTensor

Arrays = list[NDArray] | dict[str, NDArray]


def save(fname: PathLike, data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Save one array, a list of them, or a dict of them. A failure leaves the old file whole."""
    require_type(fname, str | os.PathLike, "fname", "a path")
    write_files({fname: serialise(data)})


def serialise(data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> Chunks:
    names, arrays = (list(data), list(data.values())) if isinstance(data, Mapping) else ([], data)
    listed: list[Any] = (
        list(arrays) if isinstance(arrays, list | tuple | Iterator | ValuesView) else [arrays]
    )
    for name in names:
        require_type(name, str, "an array's name", "a string")
    for array in listed:
        require_type(array, NDArray, "what is saved", "an NDArray, or a list or a dict of them")
    tensors = [array._tensor for array in listed]
    return params.dump(
        [t.value if isinstance(t, SparseTensor) else t.read() for t in tensors], names
    )


def load(fname: PathLike) -> Arrays:
    """Load a list or a dict of arrays, on the CPU whatever device they were saved from.

    It also reads MXNet 2's .npz files. bool arrays load as uint8, and bfloat16 ones as float32.
    """
    with open(os.fspath(fname), "rb") as file:
        try:
            return _read(file)
        except MXNetError as error:
            raise error.at(fname) from None


def load_named(fname: PathLike) -> dict[str, NDArray]:
    arrays = load(fname)
    if arrays and not isinstance(arrays, dict):
        raise MXNetError(f"{fname}: its arrays have no names", "read it with mx.nd.load")
    return arrays if isinstance(arrays, dict) else {}


def without_prefixes(arrays: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """A checkpoint's arrays, under their variables' names."""
    return {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}


def load_frombuffer(buf: bytes) -> Arrays:
    return _read(io.BytesIO(buf))


def _read(file: BinaryIO) -> Arrays:
    values, names = params.load(file)
    values.reverse()
    # Popping frees each value as it is copied, so the file is never in memory twice.
    arrays = [from_host(values.pop(), cpu()) for _ in range(len(values))]
    return dict(zip(names, arrays, strict=True)) if names else arrays
