"""`mx.kv`: arrays by key, which the contexts and processes of one job add to and read.

Each process has the whole store, and MPI does all the transport.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array, MXNetError, require_choice, require_type, suggest
from minigraph.context import Context, cpu
from minigraph.formats.files import PathLike, write_files
from minigraph.graph.formula import cast_array, working_type
from minigraph.graph.sparse import SparseValue, take_rows
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.ndarray.sparse import RowSparseNDArray
from minigraph.runtime.tensor import SparseTensor
from minigraph.train.mpi import join_job
from minigraph.train.optimizer import Optimizer, Updater

__all__ = ["KVStore", "create"]

_LOCAL = (
    "local",
    "device",
    "nccl",
    "local_allreduce_cpu",
    "local_allreduce_device",
    "local_update_cpu",
)
_DISTRIBUTED = ("dist_sync", "dist", "dist_device_sync", "dist_sync_device")
_BUCKET_BYTES = 32 << 20


Key = int | str


class KVStore:
    """The store of one process alone. Pass it, or its type's name, to `fit` or `init_optimizer`.

    A method takes a key with an array or a list of arrays, or a list of keys with a list of such.
    """

    rank, num_workers = 0, 1

    def __init__(self, name: str) -> None:
        self.type = name
        self._stored: dict[Key, NDArray] = {}
        self._updater: Any = None

    def init(self, key: Any, value: Any) -> None:
        """Give new keys their first values, which in a job are those of rank 0."""
        given = _by_key(key, value)
        for name, arrays in given.items():
            if name in self._stored or len(arrays) > 1:
                raise MXNetError(f"key {name!r} is given a first value twice", "push the second")
        copies = {name: arrays[0].copy() for name, arrays in given.items()}
        self._broadcast(list(copies.values()), f"initializing {list(given)}")
        self._stored.update(copies)

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        """Sum the arrays of all contexts and ranks. That is the gradient for the optimizer or, if
        there is none, the key's new value."""
        totals = {
            name: _total(arrays, self._stored[name].context)
            for name, arrays in self._fitting(key, value).items()
        }
        self._sum(list(totals.values()), f"pushing {list(totals)}")
        for name, total in totals.items():
            if self._updater is None:
                total.copyto(self._stored[name])
            else:
                self._updater(name, total, self._stored[name])
        if isinstance(self._updater, Updater) and self._updater.optimizer._is_random:
            self._broadcast([self._stored[name] for name in totals])

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        """Copy the values into `out`. With `ignore_sparse`, sparse arrays are left as they are."""
        for name, arrays in self._fitting(key, out).items():
            for array in arrays:
                if array.stype == "default" or not ignore_sparse:
                    self._stored[name].copyto(array)
                else:
                    warnings.warn(
                        "pull leaves a sparse array as it is. "
                        "To fix: use row_sparse_pull, or pass ignore_sparse=False.",
                        stacklevel=2,
                    )

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        """Push, and then pull into `out`, which by default is `value`."""
        out = value if out is None else out
        self._fitting(key, out)
        self.push(key, value)
        self.pull(key, out, ignore_sparse=False)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        """Initialize, and then pull into `out`."""
        self.init(key, value)
        self.pull(key, out, ignore_sparse=False)

    def row_sparse_pull(
        self, key: Any, out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> None:
        """Copy some rows, and make the rest zero. `row_ids` is one array, or one for each `out`."""
        self._fitting(key, out)
        require_type(row_ids, NDArray | list | tuple, "row_ids", "an NDArray, or a list of them")
        targets = _pairs(key, out)
        if isinstance(row_ids, NDArray) or [isinstance(x, NDArray) for x in row_ids] == [True]:
            rows = _pairs(0, row_ids) * len(targets)
        else:
            rows = _pairs(key, row_ids)
        if len(rows) != len(targets):
            raise ValueError(f"there are {len(rows)} arrays of row_ids for {len(targets)} outputs")
        for (name, target), (_, wanted) in zip(targets, rows, strict=True):
            _some_rows(self._stored[name], wanted).copyto(target)

    def set_optimizer(self, optimizer: Optimizer) -> None:
        """From now on, `push` takes a step. In a job, every rank must be given the same."""
        require_type(optimizer, Optimizer, "optimizer", "an Optimizer")
        self._set_updater(Updater(optimizer))

    def set_gradient_compression(self, compression_params: Any) -> None:
        warnings.warn("compression_params is ignored: gradients are sent whole", stacklevel=2)

    def is_capable(self, capability: str) -> bool:
        require_choice(capability.lower(), ["optimizer"], "the capability")
        return True

    def save_optimizer_states(self, fname: PathLike, dump_optimizer: bool = False) -> None:
        write_files({fname: [self._own_updater().get_states(dump_optimizer)]})

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._own_updater()._load_states(fname)

    def _set_updater(self, updater: Callable[[Key, NDArray, NDArray], object]) -> None:
        """`updater(key, total, stored)` is to change `stored` in place."""
        self._updater = updater

    def _own_updater(self) -> Updater:
        if not isinstance(self._updater, Updater):
            raise MXNetError("the store has no optimizer", "call set_optimizer first")
        return self._updater

    def _fitting(self, key: Any, value: Any) -> dict[Key, list[NDArray]]:
        """Every key is checked before any changes."""
        given = _by_key(key, value)
        for name, arrays in given.items():
            if name not in self._stored:
                raise MXNetError(f"the store has no key {name!r}", "call init first")
            shape = self._stored[name].shape
            if wrong := [array.shape for array in arrays if array.shape != shape]:
                raise MXNetError(f"key {name!r} has shape {shape}, but was given {wrong[0]}")
        return given

    def _barrier(self) -> None:
        """Wait for every process."""
        self._sum([], "at a barrier")

    def _broadcast(self, arrays: Sequence[NDArray], purpose: str = "") -> None:
        """Give every process the first one's values."""

    def _sum(self, arrays: Sequence[NDArray], purpose: str = "") -> None:
        """Give every process the sums of all their values."""


def _pairs(key: Any, value: Any) -> list[tuple[Key, NDArray]]:
    if isinstance(key, list | tuple):
        if not isinstance(value, list | tuple) or len(value) != len(key):
            raise ValueError(f"the {len(key)} keys need a list with as many values")
        return [pair for each in zip(key, value, strict=True) for pair in _pairs(*each)]
    require_type(key, str | int | np.integer, "a key", "an integer or a string")
    arrays = value if isinstance(value, list | tuple) and value else [value]
    for array in arrays:
        require_type(array, NDArray, f"a value for key {key!r}", "an NDArray")
    return [(key if isinstance(key, str) else int(key), array) for array in arrays]


def _by_key(key: Any, value: Any) -> dict[Key, list[NDArray]]:
    grouped: dict[Key, list[NDArray]] = {}
    for name, array in _pairs(key, value):
        grouped.setdefault(name, []).append(array)
    return grouped


def _total(arrays: Sequence[NDArray], ctx: Context) -> NDArray:
    """Always a new array, since the other ranks' values will be added into it."""
    if len(arrays) == 1:
        return arrays[0].copyto(ctx)
    total: NDArray = nd.add_n(*(array.as_in_context(ctx) for array in arrays))
    return total


def _some_rows(array: NDArray, row_ids: NDArray) -> NDArray:
    rows = np.unique(row_ids.asnumpy().astype(np.int64))
    if (wrong := rows[(rows < 0) | (rows >= len(array))]).size:
        raise MXNetError(f"there is no row {wrong[0]} in an array of shape {array.shape}")
    values = array._tensor.value if isinstance(array, RowSparseNDArray) else array._tensor.read()
    return from_host(SparseValue("row_sparse", array.shape, take_rows(values, rows), rows), cpu())


class _MpiStore(KVStore):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._job = join_job()
        self.rank, self.num_workers = self._job.rank, self._job.size

    def _broadcast(self, arrays: Sequence[NDArray], purpose: str = "") -> None:
        with self._job.exchange(purpose or "sharing weights", _layout(arrays)):
            self._in_buckets(_dense(arrays), self._job.broadcast)
            for tensor in _sparse(arrays):
                value = tensor.value
                own = slice(0 if self.rank else None)
                keys = self._job.gather(value.keys()[own])
                data = np.zeros((len(keys), *value.data.shape[1:]), value.data.dtype)
                data[own] = value.data[own]
                self._exchange_stored(tensor, data, keys, self._job.broadcast)

    def _sum(self, arrays: Sequence[NDArray], purpose: str = "") -> None:
        with self._job.exchange(purpose or "summing gradients", _layout(arrays)):
            self._in_buckets(_dense(arrays), self._job.sum)
            for tensor in _sparse(arrays):  # only what some rank stores is sent
                value, own = tensor.value, tensor.value.keys()
                keys = np.unique(self._job.gather(own))
                data = np.zeros((len(keys), *value.data.shape[1:]), value.data.dtype)
                data[np.searchsorted(keys, own)] = value.data
                self._exchange_stored(tensor, data, keys, self._job.sum)

    def _in_buckets(self, arrays: Sequence[NDArray], collective: Callable[[Array], None]) -> None:
        for bucket in _buckets(arrays):
            dtype = working_type(*(np.dtype(array.dtype) for array in bucket))
            flat = np.concatenate([array.asnumpy().ravel() for array in bucket], dtype=dtype)
            collective(flat)
            ends = np.cumsum([array.size for array in bucket])
            for array, part in zip(bucket, np.split(flat, ends[:-1]), strict=True):
                array[:] = part.reshape(array.shape)

    def _exchange_stored(
        self, tensor: SparseTensor, data: Array, keys: Array, collective: Callable[[Array], None]
    ) -> None:
        shape, dtype, stype = tensor.spec
        collective(wide := data.astype(working_type(dtype)))
        tensor.replace(SparseValue.from_keys(stype, shape, cast_array(wide, dtype), keys))


def _layout(arrays: Sequence[NDArray]) -> list[TensorSpec]:
    return [array._tensor.spec for array in arrays]


def _dense(arrays: Sequence[NDArray]) -> list[NDArray]:
    return [array for array in arrays if array.stype == "default"]


def _sparse(arrays: Sequence[NDArray]) -> list[SparseTensor]:
    return [array._tensor for array in arrays if isinstance(array._tensor, SparseTensor)]


def _buckets(arrays: Sequence[NDArray]) -> Iterator[list[NDArray]]:
    bucket: list[NDArray] = []
    size = 0
    for array in arrays:
        bucket.append(array)
        size += array._tensor.spec.nbytes
        if size >= _BUCKET_BYTES:
            yield bucket
            bucket, size = [], 0
    if bucket:
        yield bucket


def create(name: str = "local") -> KVStore:
    """The type dist_sync joins the ranks that mpirun started. The local types are all alike."""
    require_type(name, str, "a kvstore", "a name, or a store from mx.kv.create")
    if name.lower() in _DISTRIBUTED:
        return _MpiStore(name.lower())
    if name.lower() in ("dist_async", "dist_async_device"):
        raise MXNetError(
            f"there is no kvstore {name!r}, as minigraph does not offer asynchronous training",
            "train in step, with 'dist_sync'",
        )
    if name.lower() not in _LOCAL:
        raise MXNetError(f"there is no kvstore {name!r}", suggest(name, _LOCAL + _DISTRIBUTED))
    return KVStore(name.lower())
