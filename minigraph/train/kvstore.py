"""`mx.kv`: how the processes of one job combine their gradients. MPI does all the transport."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from minigraph.base import Array, MXNetError, require_type, suggest
from minigraph.graph.formula import cast_array, working_type
from minigraph.graph.sparse import SparseValue
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.tensor import SparseTensor
from minigraph.train.mpi import join_job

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


class KVStore:
    """One process alone. Pass it, or its type's name, to `fit` or `init_optimizer`."""

    rank, num_workers = 0, 1

    def __init__(self, name: str) -> None:
        self.type = name

    def _broadcast(self, arrays: Sequence[NDArray]) -> None:
        """Give every process the first one's values."""

    def _sum(self, arrays: Sequence[NDArray]) -> None:
        """Give every process the sums of all their values."""


class _MpiStore(KVStore):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._job = join_job()
        self.rank, self.num_workers = self._job.rank, self._job.size

    def _broadcast(self, arrays: Sequence[NDArray]) -> None:
        with self._job.exchange("sharing the first weights", _layout(arrays)):
            self._in_buckets(_dense(arrays), self._job.broadcast)
            for tensor in _sparse(arrays):
                value = tensor.value
                own = slice(0 if self.rank else None)
                keys = self._job.gather(value.keys()[own])
                data = np.zeros((len(keys), *value.data.shape[1:]), value.data.dtype)
                data[own] = value.data[own]
                self._exchange_stored(tensor, data, keys, self._job.broadcast)

    def _sum(self, arrays: Sequence[NDArray]) -> None:
        with self._job.exchange("summing gradients", _layout(arrays)):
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
    if name.lower() not in _LOCAL:
        raise MXNetError(f"there is no kvstore {name!r}", suggest(name, _LOCAL + _DISTRIBUTED))
    return KVStore(name.lower())
