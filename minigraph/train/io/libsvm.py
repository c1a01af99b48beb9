"""Sparse batches from LibSVM files, which are read whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, Array, DType
from minigraph.formats.libsvm import read_libsvm
from minigraph.graph.attributes import require
from minigraph.graph.formula import cast_array
from minigraph.graph.sparse import SparseValue
from minigraph.ndarray.ndarray import from_host
from minigraph.runtime.context import cpu
from minigraph.train.io.batch import DataBatch, DataDesc
from minigraph.train.io.labels import rounded_labels, whole_labels
from minigraph.train.io.rounds import Batching, RoundRobin, read_keywords


@dataclass(frozen=True, kw_only=True)
class LibSVMSettings(Batching):
    data_libsvm: str
    label_libsvm: str = "NULL"
    label_shape: tuple[int, ...] = (1,)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, shape in ("data_shape", self.data_shape), ("label_shape", self.label_shape):
            require(len(shape) == 1 and shape[0] > 0, f"{name} must be one size, not {shape}")
        require(
            (self.label_libsvm == "NULL") == (self.label_shape == (1,)),
            "label_libsvm and a label_shape of more than 1 go together",
        )


class LibSVMIter(RoundRobin):
    """Batches in csr storage. Columns count from 0.

    The labels are each line's first number, or else the rows of the file `label_libsvm`.
    """

    def __init__(self, **keywords: Any) -> None:
        settings = read_keywords(self, LibSVMSettings, keywords)
        dtype = settings.dtype or FLOAT32
        data = read_libsvm(settings.data_libsvm, settings.data_shape[0])
        # A line belongs to the part in which the line before it ends.
        start, end = settings.share(data.size)
        mine = np.flatnonzero(((data.starts > start) | (start == 0)) & (data.starts <= end))
        self._data = _typed(_take(data.rows, mine), dtype)
        self._label: Array | SparseValue
        if settings.label_libsvm != "NULL":
            rows = read_libsvm(settings.label_libsvm, settings.label_shape[0]).rows
            require(
                rows.shape[0] == len(data.labels),
                f"{settings.data_libsvm} has {len(data.labels)} samples, "
                f"but {settings.label_libsvm} has {rows.shape[0]}",
            )
            self._label = _typed(_take(rows, mine), dtype)
        elif dtype == FLOAT32:
            self._label = rounded_labels(data.labels[mine], "pass dtype='float64'")
        else:
            self._label = whole_labels(data.labels[mine], dtype)
        super().__init__(settings, len(mine), settings.data_libsvm)
        self.current_batch = self._batch(0)
        (data_rows,), (label,) = self.getdata(), self.getlabel()
        self.provide_data = [DataDesc(settings.data_name, data_rows.shape, data_rows.dtype)]
        self.provide_label = [DataDesc(settings.label_name, label.shape, label.dtype)]

    def _batch(self, number: int) -> DataBatch:
        rows = self._rows[number]
        data, label = (
            [from_host(_take(x, rows) if isinstance(x, SparseValue) else x[rows], cpu())]
            for x in (self._data, self._label)
        )
        return DataBatch(data, label, 0, rows.astype(np.uint64))


def _typed(matrix: SparseValue, dtype: DType) -> SparseValue:
    return matrix._replace(data=cast_array(matrix.data, dtype))


def _take(matrix: SparseValue, rows: Array) -> SparseValue:
    assert matrix.indptr is not None
    starts = matrix.indptr[rows]
    counts = matrix.indptr[rows + 1] - starts
    indptr = np.concatenate([[0], counts.cumsum()])
    kept = np.repeat(starts - indptr[:-1], counts) + np.arange(indptr[-1])
    shape = len(rows), matrix.shape[1]
    return SparseValue("csr", shape, matrix.data[kept], matrix.indices[kept], indptr)
