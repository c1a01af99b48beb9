"""This process's place in an MPI job. No rank is left waiting for one that will never come."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.graph.spec import TensorSpec

_LEAVING = -1
# How launchers say how many processes they started. One may run inside those listed after it.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "DMLC_NUM_WORKER",
    "WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_THREADS_IN_A_CORE = 2


class Job:
    """Every exchange starts with a roll call, and so does leaving the job."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._world = mpi, mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._world.Get_rank(), self._world.Get_size()
        self._process, self._report = os.getpid(), sys.excepthook
        self._departed: int | None = None  # a rank that has left, and will answer no more calls
        if self.size > 1:
            sys.excepthook = self._abort
            atexit.register(self._leave)
            # MPI deletes this attribute first if the script itself calls Finalize.
            mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=self._leave), True)

    @contextlib.contextmanager
    def exchange(self, purpose: str, specs: Sequence[TensorSpec]) -> Iterator[None]:
        """Put collectives inside this. They run only if every rank has come for the same ones."""
        size = sum(spec.size for spec in specs)
        answers = self._roll_call(_checksum(purpose), size, _checksum(repr(specs)))
        if answers is None:
            raise MXNetError(
                f"rank {self._departed} has ended while rank {self.rank} is still training",
                "see why it ended, and give every rank the same number of batches",
            )
        purposes, sizes, layouts = answers
        if len(set(purposes)) > 1:
            raise MXNetError(
                f"the ranks are out of step: rank {self.rank} is {purpose}, but another is not",
                "give every rank the same number of batches",
            )
        if len(set(layouts)) > 1:
            raise MXNetError(
                f"the ranks' networks differ in shape or type: they have {sizes} values to send"
            )
        try:
            yield
        except BaseException:  # the others are inside a collective, where no roll call reaches them
            if self.size > 1:
                self._abort(*sys.exc_info())
            raise

    def broadcast(self, values: Array) -> None:
        self._world.Bcast(values.reshape(-1))

    def sum(self, values: Array) -> None:
        self._world.Allreduce(self._mpi.IN_PLACE, values.reshape(-1))

    def gather(self, numbers: Array) -> Array:
        """Every rank's integers, end to end."""
        counts = np.empty(self.size, np.int64)
        self._world.Allgather(np.array([len(numbers)], np.int64), counts)
        gathered = np.empty(counts.sum(), np.int64)
        self._world.Allgatherv(np.ascontiguousarray(numbers, np.int64), (gathered, counts.tolist()))
        return gathered

    def _roll_call(self, purpose: int, size: int = 0, layout: int = 0) -> list[list[int]] | None:
        """All the ranks' purposes, sizes and layouts; None once any rank has left."""
        if self._departed is not None:
            return None
        answers = np.empty((self.size, 3), np.int64)
        self._world.Allgather(np.array([purpose, size, layout], np.int64), answers)
        columns: list[list[int]] = answers.T.tolist()
        if _LEAVING in columns[0]:
            self._departed = columns[0].index(_LEAVING)
            return None
        return columns

    def _leave(self, *_: object) -> None:
        if os.getpid() == self._process and not self._mpi.Is_finalized():  # a fork is no rank
            self._roll_call(_LEAVING)

    def _abort(self, *error: Any) -> None:
        self._report(*error)
        sys.stdout.flush()
        sys.stderr.flush()
        self._mpi.COMM_WORLD.Abort(1)


def _checksum(text: str) -> int:
    return zlib.crc32(text.encode())


@functools.cache
def join_job() -> Job:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        mend = "install an MPI and minigraph's extra 'mpi'"
        raise MXNetError(f"'dist_sync' needs mpi4py: {error}", mend) from None
    job = Job(MPI)
    warn_if_alone(job.size)
    warn_if_bound()
    return job


def warn_if_alone(size: int) -> None:
    """Under a launcher that MPI does not hear, each process would train a model of its own."""
    name = next((name for name in _SIZE_VARIABLES if os.environ.get(name, "").isdecimal()), None)
    if size == 1 and name and int(os.environ[name]) > 1:
        warnings.warn(
            f"{name} says that this is one of {os.environ[name]} processes, but MPI has joined it "
            "to no other, so it will train alone. To fix: start the job with the mpirun of the MPI "
            "that mpi4py uses.",
            RuntimeWarning,
            stacklevel=2,
        )


def warn_if_bound() -> None:
    """Unless it is told otherwise, Open MPI binds each rank of a small job to one core."""
    ranks = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
    is_chosen = "OMPI_MCA_hwloc_base_binding_policy" in os.environ
    if is_chosen or not ranks.isdecimal() or not hasattr(os, "sched_getaffinity"):
        return
    own, share = len(os.sched_getaffinity(0)), (os.cpu_count() or 1) // int(ranks)
    if own <= _THREADS_IN_A_CORE and 2 * own <= share:
        warnings.warn(
            f"this rank is bound to {own} of its share of {share} processors. "
            f"To fix: start the job with mpirun --bind-to none -x MINIGRAPH_NUM_THREADS={share}.",
            RuntimeWarning,
            stacklevel=2,
        )
