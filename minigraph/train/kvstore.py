"""`mx.kv`: how the processes of one job combine their gradients. MPI does all the transport."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from minigraph.base import Array, MXNetError, suggest
from minigraph.graph.formula import working_type
from minigraph.ndarray.ndarray import NDArray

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
        self._mpi, self._world = _start_mpi()
        self.rank, self.num_workers = self._world.Get_rank(), self._world.Get_size()

    def _broadcast(self, arrays: Sequence[NDArray]) -> None:
        self._exchange(arrays, self._world.Bcast)

    def _sum(self, arrays: Sequence[NDArray]) -> None:
        self._exchange(arrays, functools.partial(self._world.Allreduce, self._mpi.IN_PLACE))

    def _exchange(self, arrays: Sequence[NDArray], collective: Callable[[Array], None]) -> None:
        sizes = _roll_call(self._world, sum(array.size for array in arrays))
        if _LEAVING in sizes:
            raise MXNetError(
                f"rank {sizes.index(_LEAVING)} has ended while rank {self.rank} is still training",
                "see why it ended, and give every rank the same number of batches",
            )
        if len(set(sizes)) > 1:
            raise MXNetError(f"the ranks' networks differ: they have {sizes} values to exchange")
        for bucket in _buckets(arrays):
            dtype = working_type(*(np.dtype(array.dtype) for array in bucket))
            flat = np.concatenate([array.asnumpy().ravel() for array in bucket], dtype=dtype)
            collective(flat)
            ends = np.cumsum([array.size for array in bucket])
            for array, part in zip(bucket, np.split(flat, ends[:-1]), strict=True):
                array[:] = part.reshape(array.shape)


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


_LEAVING = -1


def _roll_call(world: Any, answer: int) -> list[int]:
    """Every exchange starts with this, as does leaving, so nobody waits for a rank that left."""
    answers = np.empty(world.Get_size(), np.int64)
    world.Allgather(np.array([answer], np.int64), answers)
    return [int(each) for each in answers]


@functools.cache
def _start_mpi() -> tuple[Any, Any]:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        mend = "install an MPI and minigraph's extra 'mpi'"
        raise MXNetError(f"'dist_sync' needs mpi4py: {error}", mend) from None
    world, report = MPI.COMM_WORLD.Dup(), sys.excepthook

    def end_the_job(*error: Any) -> None:
        report(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        MPI.COMM_WORLD.Abort(1)

    if world.Get_size() > 1:
        sys.excepthook = end_the_job
        atexit.register(lambda: MPI.Is_finalized() or _roll_call(world, _LEAVING))
    return MPI, world


def create(name: str = "local") -> KVStore:
    """The type dist_sync joins the ranks that mpirun started. The local types are all alike."""
    if name in _DISTRIBUTED:
        return _MpiStore(name)
    if name not in _LOCAL:
        raise MXNetError(f"there is no kvstore {name!r}", suggest(name, _LOCAL + _DISTRIBUTED))
    return KVStore(name)
