"""The values of sparse tensors, which live on the host."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigraph.base import Array, DType, MXNetError
from minigraph.graph.spec import Shape, StorageType


class SparseValue(NamedTuple):
    """A sparse tensor, with its indices in increasing order. Only `put_rows` changes one.

    row_sparse: `data[i]` is the row `indices[i]`. csr: row `r` has the values
    `data[indptr[r]:indptr[r + 1]]`, in the columns that `indices` gives.
    """

    stype: StorageType
    shape: Shape
    data: Array
    indices: Array
    indptr: Array | None = None

    @classmethod
    def zeros(cls, stype: StorageType, shape: Shape, dtype: DType) -> SparseValue:
        """This takes no memory, however many rows there are."""
        if not shape or (stype == "csr" and len(shape) != 2):
            raise MXNetError(f"a {stype} array cannot have shape {shape}")
        indices = np.zeros(0, np.int64)
        if stype == "csr":
            indptr = np.broadcast_to(np.int64(0), shape[0] + 1)
            return cls(stype, shape, np.zeros(0, dtype), indices, indptr)
        return cls(stype, shape, np.zeros((0, *shape[1:]), dtype), indices)

    @classmethod
    def from_keys(cls, stype: StorageType, shape: Shape, data: Array, keys: Array) -> SparseValue:
        """The inverse of `keys`."""
        if stype != "csr":
            return cls(stype, shape, data, keys)
        if len(shape) != 2:
            raise MXNetError(f"csr storage needs two dimensions, not shape {shape}")
        indptr = np.searchsorted(keys, np.arange(shape[0] + 1) * shape[1])
        return cls(stype, shape, data, keys % max(shape[1], 1), indptr)

    def keys(self) -> Array:
        """One increasing number for each item of `data`: its row, or its flat position."""
        if self.indptr is None:
            return self.indices
        starts = np.arange(self.shape[0]) * self.shape[1]
        keys: Array = np.repeat(starts, np.diff(self.indptr)) + self.indices
        return keys

    def to_dense(self) -> Array:
        dense = np.zeros(self.shape, self.data.dtype)
        (dense if self.indptr is None else dense.reshape(-1))[self.keys()] = self.data
        return dense

    def checked(self) -> SparseValue:
        """Return this value, or say how its parts disagree."""
        count, indptr = self.indices.size, self.indptr
        if not self.shape or (indptr is not None and len(self.shape) != 2):
            raise MXNetError(f"a {self.stype} array cannot have shape {self.shape}")
        expected = (count, *self.shape[1:]) if indptr is None else (count,)
        if self.data.shape != expected or self.indices.ndim != 1:
            raise MXNetError(
                f"a {self.stype} array of shape {self.shape} with indices of shape "
                f"{self.indices.shape} needs data of shape {expected}, not {self.data.shape}"
            )
        if indptr is not None and (
            indptr.shape != (self.shape[0] + 1,)
            or (indptr[0], indptr[-1]) != (0, count)
            or (indptr[1:] < indptr[:-1]).any()  # a difference could overflow
        ):
            raise MXNetError(f"indptr must rise from 0 to {count} in {self.shape[0] + 1} numbers")
        limit = self.shape[0 if indptr is None else 1]
        if count and not 0 <= self.indices.min() <= self.indices.max() < limit:
            raise MXNetError(f"the indices of this {self.stype} array must be in [0, {limit})")
        if (np.diff(self.keys()) <= 0).any():
            raise MXNetError(f"the indices of a {self.stype} array must rise, without repeats")
        return self


def convert_storage(value: Array | SparseValue, stype: StorageType) -> Array | SparseValue:
    """Convert between any two storage types."""
    if isinstance(value, SparseValue):
        if value.stype == stype:
            return value
        return value.to_dense() if stype == "default" else _convert_sparse(value)
    if stype == "default":
        return value
    if stype == "csr":
        keys = np.flatnonzero(value)
        return SparseValue.from_keys(stype, value.shape, value.reshape(-1)[keys], keys)
    if not value.ndim:
        raise MXNetError("row_sparse storage needs at least one dimension")
    rows = np.flatnonzero(value.any(axis=tuple(range(1, value.ndim))))
    return SparseValue(stype, value.shape, value[rows], rows)


def _convert_sparse(value: SparseValue) -> SparseValue:
    """Swap csr and row_sparse without making the empty rows."""
    if len(value.shape) != 2:
        raise MXNetError(f"csr storage needs two dimensions, not shape {value.shape}")
    columns = value.shape[1]
    if value.indptr is None:
        row, column = np.nonzero(value.data)
        keys = value.indices[row] * columns + column
        return SparseValue.from_keys("csr", value.shape, value.data[row, column], keys)
    rows, row = np.unique(value.keys() // columns, return_inverse=True)
    data = np.zeros((len(rows), columns), value.data.dtype)
    data[row, value.indices] = value.data
    return SparseValue("row_sparse", value.shape, data, rows)


def take_rows(value: Array | SparseValue, rows: Array) -> Array:
    """A dense copy of some rows of a dense or row_sparse value."""
    if not isinstance(value, SparseValue):
        return value.take(rows, axis=0)
    places, is_stored = _find_rows(value, rows)
    taken = np.zeros((*rows.shape, *value.shape[1:]), value.data.dtype)
    taken[is_stored] = value.data[places[is_stored]]
    return taken


def put_rows(value: Array | SparseValue, rows: Array, data: Array) -> Array | SparseValue:
    """Overwrite some rows, given in increasing order. That is in place unless some are new."""
    if not isinstance(value, SparseValue):
        value[rows] = data
        return value
    if not _find_rows(value, rows)[1].all():
        value = align([value, value._replace(data=data, indices=rows)])[0]
    value.data[np.searchsorted(value.indices, rows)] = data
    return value


def _find_rows(value: SparseValue, rows: Array) -> tuple[Array, Array]:
    """Where each row would be in `data`, and whether it is there."""
    places = np.searchsorted(value.indices, rows)
    return places, np.searchsorted(value.indices, rows, "right") > places


def align(values: Sequence[SparseValue]) -> list[SparseValue]:
    """Give values of one shape and storage type the same indices, by storing zeros."""
    first = values[0]
    if all(
        np.array_equal(value.indices, first.indices)
        and (value.indptr is None or np.array_equal(value.indptr, np.asarray(first.indptr)))
        for value in values[1:]
    ):
        return list(values)
    own_keys = [value.keys() for value in values]
    keys = functools.reduce(np.union1d, own_keys)
    aligned = []
    for value, own in zip(values, own_keys, strict=True):
        data = np.zeros((len(keys), *value.data.shape[1:]), value.data.dtype)
        data[np.searchsorted(keys, own)] = value.data
        aligned.append(SparseValue.from_keys(first.stype, first.shape, data, keys))
    return aligned
