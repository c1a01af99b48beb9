"""Batches of arrays that are in memory."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import FLOAT16, Array, require_choice, require_count, require_type
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.sparse import is_sparse
from minigraph.train.io.batch import BatchHolder, DataBatch, DataDesc
from minigraph.train.io.labels import rounded_labels


@dataclass(frozen=True)
class Ready:
    """Samples that a subclass has read. They keep their type, and need no copy."""

    rows: Array


class NDArrayIter(BatchHolder):
    """`data` and `label` are each an array, a list of arrays, or a dict of them by name.

    A short last batch is filled from the start ("pad"), dropped ("discard"), or left for the
    start of the next epoch ("roll_over"). Shuffling follows `numpy.random.seed`.
    The arrays are copied. NumPy's become float32, and an NDArray keeps its type.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size)
        require_choice(last_batch_handle, ("pad", "discard", "roll_over"), "last_batch_handle")
        require_type(batch_size, SupportsIndex, "batch_size", "an integer")
        require_count(batch_size, "batch_size")
        self.data = [(name, _source(x, False)) for name, x in _named(data, data_name)]
        self.label = [(name, _source(x, True)) for name, x in _named(label, label_name)]
        counts = {name: source.shape[0] for name, source in self.data + self.label}
        if not self.data or len(set(counts.values())) > 1 or 0 in counts.values():
            raise ValueError(f"all arrays need the same number of samples, at least 1: {counts}")
        self.num_data = self.data[0][1].shape[0]
        self.shuffle, self.last_batch_handle = shuffle, last_batch_handle
        self.provide_data, self.provide_label = (
            [
                DataDesc(name, (batch_size, *x.shape[1:]), np.dtype(x.dtype).type, layout)
                for name, x in each
            ]
            for each in (self.data, self.label)
        )
        self.hard_reset()

    def __length_hint__(self) -> int:
        left = (
            len(self._order)
            - self._taken
            + (self.batch_size - 1) * (self.last_batch_handle == "pad")
        )
        return max(left // self.batch_size, 0)

    def hard_reset(self) -> None:
        """Start another epoch, without what the last one rolled over."""
        self._order = (
            np.random.permutation(self.num_data) if self.shuffle else np.arange(self.num_data)
        )
        self._taken = self._rolled = 0

    def reset(self) -> None:
        left = self._order[self._taken :]
        self.hard_reset()
        if self.last_batch_handle == "roll_over" and len(left) < self.batch_size:
            self._order, self._rolled = np.concatenate([left, self._order]), len(left)

    def iter_next(self) -> bool:
        if not self.__length_hint__():
            return False
        rows = self._order.take(range(self._taken, self._taken + self.batch_size), mode="wrap")
        # As in MXNet, samples that were rolled over count as padding, though they come first.
        pad = max(
            self._taken + self.batch_size - len(self._order), 0 if self._taken else self._rolled
        )
        self._taken += self.batch_size
        data, label = (
            [nd.array(x[rows], dtype=x.dtype) for _, x in each] for each in (self.data, self.label)
        )
        self.current_batch = DataBatch(data, label, pad)
        return True


def _named(arrays: Any, default: str) -> list[tuple[str, Any]]:
    if not isinstance(arrays, Mapping):
        listed = [] if arrays is None else arrays if isinstance(arrays, list | tuple) else [arrays]
        arrays = {
            default if len(listed) == 1 else f"_{n}_{default}": x for n, x in enumerate(listed)
        }
    return [(name, arrays[name]) for name in sorted(arrays)]


def _as_scipy(array: Any, dtype: Any) -> Any:
    return nd.sparse.csr_matrix(array, dtype=dtype).asscipy()


class _HalfMatrix:
    """The rows of a float16 csr array. SciPy lacks that type, and float32 holds it exactly."""

    dtype = FLOAT16

    def __init__(self, array: Any) -> None:
        self.shape, self._wide = array.shape, _as_scipy(array, "float32")

    def __getitem__(self, rows: Array) -> Any:
        return self._wide[rows]


def _source(array: Any, is_label: bool) -> Any:
    """A copy that rows can be taken from."""
    if isinstance(array, Ready):
        return array.rows
    if is_sparse(array):
        return _HalfMatrix(array) if array.dtype == FLOAT16 else _as_scipy(array, None)
    if isinstance(array, NDArray):
        rows = array.asnumpy()
    elif is_label:
        rows = np.asarray(array)
        if rows.dtype.kind not in "biuf":  # such as pandas's objects
            rows = rows.astype(np.float64)
        rows = rounded_labels(rows, "pass mx.nd.array(labels, dtype='int64'), or 'float64'")
    else:
        rows = np.asarray(array).astype(np.float32)
    if not rows.ndim:
        raise TypeError("a number is not an array of samples. To fix: pass lists to numpy.array.")
    return rows
