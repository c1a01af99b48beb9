"""Arrays as files hold them, brought into the types and the order that minigraph has."""

from __future__ import annotations

import numpy as np

from minigraph.base import FLOAT32, INT32, INT64, UINT8, Array, MXNetError, as_dtype, is_floating
from minigraph.graph.sparse import SparseValue
from minigraph.graph.spec import Shape

Value = Array | SparseValue

BFLOAT16 = np.dtype([("bfloat16", "<u2")])  # as MXNet describes it to NumPy
# For each type that minigraph lacks, by its number in MXNet's files: itself, and what holds it.
OTHER_TYPES = {
    7: (np.dtype(bool), UINT8),
    8: (np.dtype("int16"), INT32),
    9: (np.dtype("uint16"), INT32),
    10: (np.dtype("uint32"), INT64),
    11: (np.dtype("uint64"), INT64),
    12: (BFLOAT16, FLOAT32),
}


def in_own_type(array: Array) -> Array:
    """The same values, in a supported type and in this machine's byte order."""
    if array.dtype == BFLOAT16:  # the upper half of a float32
        return np.asarray(array["bfloat16"].astype(np.uint32) << 16).view(FLOAT32)
    stored = array.dtype.newbyteorder("=")
    if stored == np.uint64 and array.max(initial=0) > np.iinfo(INT64).max:
        raise MXNetError(f"it holds {array.max()}, which is too large for int64")
    return array.astype(as_dtype(dict(OTHER_TYPES.values()).get(stored, stored)), copy=False)


def sparse_value(shape: Shape, data: Array, indices: Array, indptr: Array | None) -> SparseValue:
    """A csr value, or without `indptr` a row_sparse one. MXNet saves indices in any order."""
    if any(part is not None and is_floating(part.dtype) for part in (indices, indptr)):
        raise MXNetError("its indices are not integers: the file is damaged")
    if not indices.size:  # MXNet leaves out the row pointers of an array with no values
        return SparseValue.zeros("row_sparse" if indptr is None else "csr", shape, data.dtype)
    indices = indices.astype(INT64)
    if indptr is None:
        value = SparseValue("row_sparse", shape, data, indices)
    else:
        value = SparseValue("csr", shape, data, indices, indptr.astype(INT64))
    try:
        return value.checked()
    except MXNetError:
        if data.shape[:1] != indices.shape or indices.ndim != 1:
            raise
    ends = np.zeros(0, INT64) if indptr is None else indptr.ravel()
    order = np.lexsort((indices, np.searchsorted(ends, np.arange(len(indices)), "right")))
    return value._replace(data=data[order], indices=indices[order]).checked()
