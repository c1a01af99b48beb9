"""Sparse arrays: csr matrices, and row_sparse arrays, which store some rows whole."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, INT64, Array, DType, MXNetError, as_dtype, require_type
from minigraph.frontend.arithmetic import binary_function
from minigraph.frontend.functions import lookups, make_function
from minigraph.graph.attributes import as_shape, require
from minigraph.graph.formula import cast_array
from minigraph.graph.sparse import SparseValue, convert_storage
from minigraph.graph.spec import Shape, StorageType, as_storage_type
from minigraph.ndarray.indexing import plain_key
from minigraph.ndarray.moves import source_of_copy
from minigraph.ndarray.ndarray import API, NDArray, from_host
from minigraph.ndarray.tape import modes, source_of
from minigraph.ops.updates import AdaGradUpdate
from minigraph.runtime.context import Context, as_context
from minigraph.runtime.tensor import SparseTensor


class BaseSparseNDArray(NDArray):
    """Its values stay on the host, whatever its context. `data` and `indices` are copies."""

    __slots__ = ()
    _tensor: SparseTensor

    @property
    def data(self) -> NDArray:
        return from_host(self._tensor.value.data, self.context)

    @property
    def indices(self) -> NDArray:
        return from_host(self._tensor.value.indices, self.context)

    def check_format(self, full_check: bool = True) -> None:
        self._tensor.value.checked()

    def __getitem__(self, key: Any) -> NDArray:
        if not _is_everything(key):
            raise IndexError(f"a {self.stype} array takes only the subscript [:]")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        if not _is_everything(key):
            raise IndexError(f"a {self.stype} array can only be assigned as a whole, with [:]")
        super().__setitem__(key, array(value) if _is_scipy(value) else value)

    def _recorded_as(self, result: NDArray, of_dense: Callable[[NDArray], NDArray]) -> NDArray:
        """Give a result the history that the same work on a dense copy has."""
        if modes.recording and source_of(self):
            result._source = source_of_copy(of_dense(self.tostype("default")))
        return result

    def __repr__(self) -> str:
        return f"\n{self._caption()}"


class CSRNDArray(BaseSparseNDArray):
    __slots__ = ()

    @property
    def indptr(self) -> NDArray:
        return from_host(np.asarray(self._tensor.value.indptr), self.context)

    def asscipy(self) -> Any:
        import scipy.sparse

        value = self._tensor.value
        parts = (value.data, value.indices, value.indptr)
        return scipy.sparse.csr_matrix(parts, shape=value.shape, copy=True)

    def __getitem__(self, key: Any) -> NDArray:
        """A copy of one row, or of consecutive rows."""
        if _is_everything(key):
            return self
        rows = range(self.shape[0])[key] if isinstance(key, int | np.integer | slice) else None
        rows = range(rows, rows + 1) if isinstance(rows, int) else rows
        if rows is None or rows.step != 1:
            raise IndexError("a csr array takes one row, or a slice of consecutive rows")
        value = self._tensor.value
        indptr = np.asarray(value.indptr)[rows.start : rows.start + len(rows) + 1]
        kept = slice(indptr[0], indptr[-1])
        parts = value.data[kept], value.indices[kept], indptr - indptr[0]
        result = from_host(SparseValue("csr", (len(rows), self.shape[1]), *parts), self.context)
        return self._recorded_as(result, lambda dense: dense[rows.start : rows.stop])


class RowSparseNDArray(BaseSparseNDArray):
    __slots__ = ()

    def retain(self, indices: Any) -> NDArray:
        """A copy with only the rows in `indices`."""
        value = self._tensor.value
        kept = np.isin(value.indices, np.asarray(indices))
        value = value._replace(data=value.data[kept], indices=value.indices[kept])

        def retain_dense(dense: NDArray) -> NDArray:
            dense[np.setdiff1d(np.arange(len(dense)), value.indices)] = 0
            return dense

        return self._recorded_as(from_host(value, self.context), retain_dense)


NDArray._by_storage.update(csr=CSRNDArray, row_sparse=RowSparseNDArray)


def csr_matrix(
    arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """From (data, indices, indptr), (data, (rows, columns)), a shape, or a dense or sparse matrix.

    Columns may come in any order, and repeated ones are summed.
    """
    if _is_scipy(arg1):
        matrix = arg1.tocsr()
        _check_shape(shape, matrix.shape)
        arg1, shape = (matrix.data, matrix.indices, matrix.indptr), matrix.shape
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _from_whole("csr", arg1, shape, ctx, dtype)
    require(len(arg1) in (2, 3), "give (data, indices, indptr), or (data, (rows, columns))")
    data = _values(arg1[0], dtype)
    if len(arg1) == 3:
        columns, indptr = _indices(arg1[1]), _indices(arg1[2])
        require(
            indptr.size
            and (indptr[0], indptr[-1]) == (0, columns.size)
            and (np.diff(indptr) >= 0).all(),
            f"indptr must rise from 0 to {columns.size}, the number of indices",
        )
        height = indptr.size - 1
        rows = np.repeat(np.arange(height), np.diff(indptr))
    else:
        rows, columns = map(_indices, arg1[1])
        height = int(rows.max(initial=-1)) + 1
    shape = (height, int(columns.max(initial=-1)) + 1) if shape is None else as_shape(shape)
    require(
        len(arg1) == 2 or shape[:1] == (height,), f"indptr has {height} rows, not shape {shape}"
    )
    require(data.shape == rows.shape == columns.shape, "data and indices must have one length")
    try:
        keys = np.ravel_multi_index((rows, columns), shape)
    except ValueError:
        raise MXNetError(f"the indices do not all lie in shape {shape}") from None
    return _from_keys("csr", shape, data, keys, ctx)


def row_sparse_array(
    arg1: Any, shape: Any = None, ctx: Context | None = None, dtype: Any = None
) -> NDArray:
    """From (data, indices), a shape, or a dense or sparse array. Repeated rows are summed."""
    if not isinstance(arg1, tuple) or _is_shape(arg1):
        return _from_whole("row_sparse", arg1, shape, ctx, dtype)
    require(len(arg1) == 2, "give (data, indices)")
    data, rows = _values(arg1[0], dtype), _indices(arg1[1])
    shape = (int(rows.max(initial=-1)) + 1, *data.shape[1:]) if shape is None else as_shape(shape)
    data = data if data.size else data.reshape(0, *shape[1:])
    require(data.shape[:1] == rows.shape, "data must have one row for each index")
    return _from_keys("row_sparse", shape, data, rows, ctx)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of a sparse NDArray, or of a SciPy sparse matrix."""
    if not is_sparse(source_array):
        raise ValueError("the source is not sparse: use mx.nd.array(source).tostype(...)")
    if _is_scipy(source_array):
        return csr_matrix(source_array, None, ctx, dtype)
    return _from_whole(source_array.stype, source_array, None, ctx, dtype)


def zeros(stype: str, shape: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    sizes, dtype = as_shape(shape), as_dtype(dtype or FLOAT32)
    if stype == "default":
        return from_host(np.zeros(sizes, dtype), as_context(ctx))
    return from_host(SparseValue.zeros(as_storage_type(stype), sizes, dtype), as_context(ctx))


empty = zeros


def retain(data: RowSparseNDArray, indices: Any) -> NDArray:
    require_type(data, RowSparseNDArray, "data", "a row_sparse array")
    return data.retain(indices)


def is_sparse(value: Any) -> bool:
    return isinstance(value, BaseSparseNDArray) or _is_scipy(value)


def _is_scipy(value: Any) -> bool:
    scipy = sys.modules.get("scipy.sparse")  # if it was never imported, nothing is one of its
    return scipy is not None and bool(scipy.issparse(value))


def _is_everything(key: Any) -> bool:
    return all(
        item is Ellipsis or (isinstance(item, slice) and item == slice(None))
        for item in plain_key(key)
    )


def _is_shape(parts: tuple[Any, ...]) -> bool:
    return all(isinstance(part, int | np.integer) for part in parts)


def _check_shape(given: Any, found: Shape) -> None:
    require(given is None or as_shape(given) == found, f"the source has shape {found}, not {given}")


def _default_type(source: Any, dtype: Any) -> DType:
    """Unlike dense arrays, sparse ones keep the type of a NumPy source."""
    return as_dtype(dtype or getattr(source, "dtype", FLOAT32))


def _values(source: Any, dtype: Any) -> Array:
    return cast_array(np.array(source), _default_type(source, dtype))


def _indices(source: Any) -> Array:
    indices = np.asarray(source)
    require(indices.ndim == 1, f"indices must have one dimension, not shape {indices.shape}")
    require(indices.dtype.kind != "f" or (indices % 1 == 0).all(), "indices must be whole numbers")
    return indices.astype(INT64)


def _from_whole(
    stype: StorageType, source: Any, shape: Any, ctx: Context | None, dtype: Any
) -> NDArray:
    if isinstance(source, tuple):
        _check_shape(shape, source)
        return zeros(stype, source, ctx, dtype)
    value: Array | SparseValue
    if isinstance(source, BaseSparseNDArray):
        stored = source._tensor.value
        value = stored._replace(data=cast_array(stored.data, _default_type(source, dtype)))
    else:
        value = _values(source, dtype)
    _check_shape(shape, value.shape)
    return from_host(convert_storage(value, stype), as_context(ctx))


def _from_keys(
    stype: StorageType, shape: Shape, data: Array, keys: Array, ctx: Context | None
) -> NDArray:
    if (np.diff(keys) <= 0).any():
        keys, places = np.unique(keys, return_inverse=True)
        data, unsorted = np.zeros((len(keys), *data.shape[1:]), data.dtype), data
        np.add.at(data, places, unsorted)
    return from_host(SparseValue.from_keys(stype, shape, data, keys).checked(), as_context(ctx))


add, subtract, multiply, divide = (
    binary_function(NDArray, name) for name in ("add", "subtract", "multiply", "divide")
)
adagrad_update = make_function(API, "adagrad_update", AdaGradUpdate)

__all__ = [
    "BaseSparseNDArray",
    "CSRNDArray",
    "RowSparseNDArray",
    "adagrad_update",
    "add",
    "array",
    "csr_matrix",
    "divide",
    "empty",
    "multiply",
    "retain",
    "row_sparse_array",
    "subtract",
    "zeros",
]
__getattr__, __dir__ = lookups(API, __name__, own=__all__)
