"""Batches of a data set's samples, made here or in the background."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler as ForkingPickler  # for libraries
from typing import Any, Self

import numpy as np

from minigraph import autograd
from minigraph import ndarray as nd
from minigraph.base import UINT8, MXNetError
from minigraph.gluon.data._workers import Workers
from minigraph.gluon.data.sampler import BatchSampler, RandomSampler, SequentialSampler
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime import keys
from minigraph.runtime.context import Context, cpu_pinned

__all__ = ["DataLoader"]

Batchify = Callable[[list[Any]], Any]


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stack samples into an NDArray of their type. Tuples give a list with one for each field."""
    first = data[0]
    if isinstance(first, tuple):
        if len({*map(len, data)}) > 1:
            raise MXNetError("the samples of a batch must have the same number of fields")
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    shapes = {each.shape if isinstance(each, NDArray) else np.shape(each) for each in data}
    if len(shapes) > 1:
        raise MXNetError(
            f"samples of the shapes {sorted(shapes)[:4]} cannot be stacked into a batch",
            "resize or pad them, or give the DataLoader a batchify_fn",
        )
    if not isinstance(first, NDArray):
        values = np.asarray(data)
        if values.dtype.kind not in "biuf":
            raise TypeError(
                f"a batch holds numbers, and not {type(first).__name__}. To fix: make each sample "
                "a number, an array or a tuple of those, or give the DataLoader a batchify_fn."
            )
        return nd.array(values, dtype=UINT8 if values.dtype == bool else values.dtype)
    if first.context.device_type == "gpu" or autograd.is_recording():
        return nd.stack(*data)
    batch = nd.empty((len(data), *first.shape), first.context, first.dtype)
    for row, sample in enumerate(data):  # far cheaper than a program with an input for each
        batch[row] = sample
    return batch


default_mp_batchify_fn = default_batchify_fn


def _load(dataset: Any, batchify: Batchify, indices: Sequence[Any]) -> Any:
    return batchify([dataset[index] for index in indices])


def _as_in_context(data: Any, ctx: Context | None) -> Any:
    if ctx is None:
        return data
    if isinstance(data, list | tuple):
        return [_as_in_context(each, ctx) for each in data]
    return data.as_in_context(ctx) if isinstance(data, NDArray) else data


class _MultiWorkerIter:
    """One epoch from a pool, in order, with `prefetch` batches under way.

    Its members have MXNet's names, as libraries subclass it. They bring a `multiprocessing.Pool`
    whose results are pickles, and a `_push_next` of their own.
    """

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Batchify,
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Any = None,
        prefetch: int = 0,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._worker_fn, self._batchify_fn = worker_pool, worker_fn, batchify_fn
        self._batch_sampler, self._iter = batch_sampler, iter(batch_sampler)
        self._pinned, self._timeout = cpu_pinned(pin_device_id) if pin_memory else None, timeout
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx, self._seed = 0, keys.next_key()
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        if (indices := next(self._iter, None)) is not None:
            started = self._worker_pool.start(indices, self._seed + self._sent_idx)
            self._data_buffer[self._sent_idx] = started
            self._sent_idx += 1

    def __next__(self) -> Any:
        self._push_next()
        if not self._data_buffer:
            raise StopIteration
        result = self._data_buffer.pop(min(self._data_buffer))
        if isinstance(self._worker_pool, Workers):
            return _as_in_context(self._worker_pool.finish(result, self._timeout), self._pinned)
        return _as_in_context(pickle.loads(result.get(self._timeout)), self._pinned)

    next = __next__

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._batch_sampler)


class DataLoader:
    """Each iteration over it is one epoch of batches.

    `num_workers` processes, or with `thread_pool` threads, keep up to `prefetch` batches ready. It
    is an error to wait over `timeout` seconds for one. With `auto_reload`, they start on each epoch
    before it is asked for. They stop when the loader is collected.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Any = None,
        last_batch: str | None = None,
        batch_sampler: Any = None,
        batchify_fn: Batchify | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
        auto_reload: bool = False,
    ) -> None:
        if not timeout > 0:
            raise ValueError(f"timeout must be positive, not {timeout}")
        if shuffle and (sampler is not None or batch_sampler is not None):
            raise ValueError("a sampler decides the order, so shuffle cannot be set too")
        if batch_sampler is None:
            if batch_size is None:
                raise ValueError("a DataLoader needs a batch_size or a batch_sampler")
            if sampler is None:
                sampler = (RandomSampler if shuffle else SequentialSampler)(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif any(each is not None for each in (batch_size, sampler, last_batch)):
            raise ValueError("with a batch_sampler, leave out batch_size, sampler and last_batch")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = default_batchify_fn if batchify_fn is None else batchify_fn
        self._num_workers, self._thread_pool = max(num_workers, 0), thread_pool
        self._prefetch = 2 * self._num_workers if prefetch is None else max(int(prefetch), 0)
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._timeout, self.auto_reload = timeout, auto_reload
        self._epoch: Iterator[Any] | None = None
        # Forked now, the workers share little of the memory that training will write to.
        self._worker_pool = self._start_workers() if self._num_workers else None
        if auto_reload:
            self.refresh()

    def _start_workers(self) -> Workers:
        load = functools.partial(_load, self._dataset, self._batchify_fn)
        return Workers(load, self._num_workers, self._thread_pool)

    def refresh(self) -> None:
        """Start on the next epoch now."""
        if self._worker_pool is None:
            self._epoch = (_load(self._dataset, self._batchify_fn, x) for x in self._batch_sampler)
            return
        if not self._worker_pool.are_running:
            self._worker_pool = self._start_workers()
        self._epoch = _MultiWorkerIter(
            self._worker_pool,
            self._batchify_fn,
            self._batch_sampler,
            prefetch=self._prefetch,
            timeout=self._timeout,
        )

    def clean(self) -> None:
        """Drop the epoch that `refresh` started."""
        self._epoch = None

    def __iter__(self) -> Iterator[Any]:
        if self._epoch is None or (self._worker_pool and not self._worker_pool.are_running):
            self.refresh()
        epoch, self._epoch = self._epoch, None
        assert epoch is not None
        pinned = cpu_pinned(self._pin_device_id) if self._pin_memory else None
        for batch in epoch:
            yield _as_in_context(batch, pinned)
        if self.auto_reload and self._epoch is None:
            self.refresh()

    def __len__(self) -> int:
        return len(self._batch_sampler)
