"""NumPy's .npz format, in which MXNet 2 saves parameters. It is read, and never written."""

from __future__ import annotations

import io
import lzma
import math
import tokenize
import zipfile
import zlib
from typing import BinaryIO

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.formats.kinds import ZIP
from minigraph.formats.values import Value, in_own_type, sparse_value
from minigraph.graph.attributes import as_shape

# What zipfile and NumPy's reader of headers raise for a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, tokenize.TokenError),
    *(EOFError, OSError, RuntimeError, SyntaxError, TypeError, ValueError, OverflowError),
)
# A sparse array is a folder of these, and of `indptr` if it is csr.
_SPARSE_PARTS = ("format", "shape", "data", "indices")


def load(file: BinaryIO) -> tuple[list[Value], list[str]]:
    """Return the arrays and their names."""
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = _read_all(archive)
    except MXNetError:
        raise
    except _DAMAGE as error:
        raise MXNetError(f"this .npz or zip file is truncated or damaged: {error}") from None
    return list(arrays.values()), list(arrays)


def _read_all(archive: zipfile.ZipFile) -> dict[str, Value]:
    if not all(member.endswith(".npy") for member in archive.namelist()):
        raise MXNetError(f"this is not a .params file: it is {ZIP}")
    names = dict.fromkeys(member.removesuffix(".npy") for member in archive.namelist())
    arrays: dict[str, Value] = {}
    for name in names:
        folder = name.rpartition("/")[0]
        try:
            if not all(f"{folder}/{part}" in names for part in _SPARSE_PARTS):
                arrays[name] = _read(archive, name)
            elif folder not in arrays:
                # MXNet writes a broken header for `format`, so the other parts must tell.
                shape, data, indices = (_read(archive, f"{folder}/{x}") for x in _SPARSE_PARTS[1:])
                pointers = f"{folder}/indptr"
                indptr = _read(archive, pointers) if pointers in names else None
                arrays[folder] = sparse_value(as_shape(shape), data, indices, indptr)
        except MXNetError as error:
            raise error.at(f"array {name!r}") from None
    return arrays


def _read(archive: zipfile.ZipFile, name: str) -> Array:
    """Unlike numpy.load, this allocates nothing on a header's word."""
    content = archive.read(f"{name}.npy")
    stream, npy = io.BytesIO(content), np.lib.format
    oldest = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if oldest else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(stream)
    if dtype.hasobject:
        raise MXNetError("it is a pickle, which is never loaded")
    values = np.frombuffer(content, dtype, math.prod(as_shape(shape)), stream.tell())
    return in_own_type(values.reshape(shape, order="F" if by_columns else "C"))
