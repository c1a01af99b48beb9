"""The .params format: a list of arrays, and their names if they have any. See docs/formats.md."""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from minigraph.base import DTYPES_BY_CODE, ELEMENT_TYPES, FLOAT32, INT64, Array, DType, MXNetError
from minigraph.formats import npz
from minigraph.formats.kinds import PARAMS_MAGIC, START_BYTES, ZIP_MAGIC, describe_stranger
from minigraph.formats.values import OTHER_TYPES, Value, in_own_type, sparse_value
from minigraph.graph.sparse import SparseValue
from minigraph.graph.spec import MAX_RANK, STORAGE_TYPES, Shape, check_shape

# An array that starts with none of these is in the oldest layout, and starts with its rank.
_WIDE_SHAPES, _WITH_STORAGE, _NUMPY_SHAPES = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_CPU = 1
_SMALLEST_ARRAY = 4  # bytes: a rank of 0, in the oldest layout


def dump(values: Sequence[Value], names: Sequence[str]) -> Iterator[bytes | memoryview]:
    yield PARAMS_MAGIC + struct.pack("<QQ", 0, len(values))
    # Only the newest layout has scalars, and MXNet reads it in a mode in which it reads no other.
    layout = _WITH_STORAGE if all(value.shape for value in values) else _NUMPY_SHAPES
    for value in values:
        yield from _dump_array(value, layout)
    yield struct.pack("<Q", len(names))
    for name in names:
        encoded = name.encode()
        yield struct.pack("<Q", len(encoded)) + encoded


def _dump_array(value: Value, layout: int) -> Iterator[bytes | memoryview]:
    indices: list[Array] = []
    if isinstance(value, SparseValue):
        data = value.data
        indices = [part for part in (value.indptr, value.indices) if part is not None]
        header = struct.pack("<Ii", layout, STORAGE_TYPES.index(value.stype))
        header += _dump_shape(data.shape)
    else:
        data = value
        header = struct.pack("<Ii", layout, 0)
    header += _dump_shape(value.shape)
    header += struct.pack("<iii", _CPU, 0, ELEMENT_TYPES[data.dtype].code)
    for part in indices:
        header += struct.pack("<i", ELEMENT_TYPES[INT64].code) + _dump_shape(part.shape)
    yield header
    for part in (data, *(part.astype(INT64, copy=False) for part in indices)):
        yield np.ascontiguousarray(part, part.dtype.newbyteorder("<")).reshape(-1).data


def _dump_shape(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def load(file: BinaryIO) -> tuple[list[Value], list[str]]:
    """Return the arrays and their names. Nothing is allocated beyond what the file holds."""
    file = file if file.seekable() else io.BytesIO(file.read())
    reader = _Reader(file)
    start = reader.peek(START_BYTES)
    if start.startswith(ZIP_MAGIC):
        return npz.load(file)
    if not start.startswith(PARAMS_MAGIC):
        kind = describe_stranger(start, PARAMS_MAGIC)
        raise MXNetError(f"this is not a .params file: it is {kind}")
    count = reader.numbers("QQQ")[2]
    if count * _SMALLEST_ARRAY > reader.left:
        raise MXNetError(
            f"the file is truncated or damaged: its header claims {count} arrays, "
            f"which is more than the {reader.left} bytes after it can hold"
        )
    values = []
    for number in range(count):
        try:
            values.append(_load_array(reader))
        except MXNetError as error:
            raise error.at(f"array {number}") from None
    (count,) = reader.numbers("Q")
    if count not in (0, len(values)):
        raise MXNetError(f"the file has {count} names for {len(values)} arrays")
    try:
        return values, [reader.take(*reader.numbers("Q")).decode() for _ in range(count)]
    except UnicodeDecodeError:
        raise MXNetError("an array's name is not UTF-8: the file is damaged") from None


def _load_array(reader: _Reader) -> Value:
    (magic,) = reader.numbers("I")
    (code,) = reader.numbers("i") if magic in (_WITH_STORAGE, _NUMPY_SHAPES) else (0,)
    if not 0 <= code < len(STORAGE_TYPES):
        raise MXNetError(f"{code} is not a storage type: the file is damaged")
    stype = STORAGE_TYPES[code]
    stored_shape = reader.shape() if code else ()
    oldest = magic not in (_WIDE_SHAPES, _WITH_STORAGE, _NUMPY_SHAPES)
    shape = reader.shape(magic, "I") if oldest else reader.shape()
    if not shape and magic != _NUMPY_SHAPES:
        return np.zeros(0, FLOAT32)
    reader.numbers("ii")  # the device that it was saved from
    dtype = reader.dtype()
    if not code:
        return reader.array(dtype, shape)
    layouts = [(reader.dtype(), reader.shape()) for _ in range(2 if stype == "csr" else 1)]
    if stored_shape[:1] == (0,):  # MXNet may write this before it has worked the array out
        stored_shape = (*layouts[-1][1][:1], *stored_shape[1:])
    data = reader.array(dtype, stored_shape)
    *pointers, indices = (reader.array(*layout) for layout in layouts)
    return sparse_value(shape, data, indices, pointers[0] if pointers else None)


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.left = file.seek(0, io.SEEK_END)
        file.seek(0)

    def peek(self, size: int) -> bytes:
        start = self._file.read(size)
        self._file.seek(-len(start), io.SEEK_CUR)
        return start

    def take(self, size: int) -> bytes:
        if size > self.left:
            raise MXNetError(
                f"the file is truncated or damaged: its header claims {size} more bytes, "
                f"but only {self.left} are left"
            )
        self.left -= size
        return self._file.read(size)

    def numbers(self, layout: str) -> tuple[int, ...]:
        return struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))

    def dtype(self) -> DType:
        (code,) = self.numbers("i")
        if code in OTHER_TYPES:
            return OTHER_TYPES[code][0]
        if code not in DTYPES_BY_CODE:
            raise MXNetError(f"its element type, number {code}, is not supported")
        return DTYPES_BY_CODE[code]

    def shape(self, rank: int | None = None, layout: str = "q") -> Shape:
        rank = self.numbers("i")[0] if rank is None else rank
        if not 0 <= rank <= MAX_RANK:
            raise MXNetError(f"it claims {rank} dimensions: the file is damaged")
        shape = self.numbers(layout * rank)
        try:
            return check_shape(shape)
        except MXNetError as error:
            raise error.at("its header is damaged") from None

    def array(self, dtype: DType, shape: Shape) -> Array:
        data = self.take(math.prod(shape) * dtype.itemsize)
        return in_own_type(np.frombuffer(data, dtype.newbyteorder("<"))).reshape(shape)
