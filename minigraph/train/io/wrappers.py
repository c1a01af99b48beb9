"""Iterators over other iterators."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from minigraph.base import suggest
from minigraph.train.io.batch import BatchHolder, DataBatch, DataDesc


class ResizeIter(BatchHolder):
    """Makes an epoch `size` batches long, going round `data_iter` as often as that takes."""

    def __init__(self, data_iter: Any, size: int, reset_internal: bool = True) -> None:
        super().__init__(data_iter.batch_size)
        self.data_iter, self.size, self.reset_internal = data_iter, size, reset_internal
        self.provide_data, self.provide_label = data_iter.provide_data, data_iter.provide_label
        self._given = 0

    def __length_hint__(self) -> int:
        return self.size - self._given

    def reset(self) -> None:
        self._given = 0
        if self.reset_internal:
            self.data_iter.reset()

    def iter_next(self) -> bool:
        if self._given >= self.size:
            return False
        batch = _next_of(self.data_iter)
        if batch is None:
            self.data_iter.reset()
            batch = self.data_iter.next()
        self.current_batch, self._given = batch, self._given + 1
        return True


class PrefetchingIter(BatchHolder):
    """Joins the batches of some iterators, fetching each next one in a thread."""

    def __init__(
        self,
        iters: Any,
        rename_data: Sequence[Mapping[str, str]] | None = None,
        rename_label: Sequence[Mapping[str, str]] | None = None,
    ) -> None:
        self.iters = iters if isinstance(iters, list) else [iters]
        self.provide_data = _renamed([each.provide_data for each in self.iters], rename_data)
        self.provide_label = _renamed([each.provide_label for each in self.iters], rename_label)
        super().__init__(self.provide_data[0][1][0])
        self._pool = ThreadPoolExecutor(len(self.iters))
        self._fetch()

    def _fetch(self) -> None:
        self._coming = [self._pool.submit(_next_of, each) for each in self.iters]

    def reset(self) -> None:
        wait(self._coming)
        for each in self.iters:
            each.reset()
        self._fetch()

    def iter_next(self) -> bool:
        batches = [batch for future in self._coming if (batch := future.result()) is not None]
        if not batches:
            return False
        if len(batches) < len(self.iters) or len({batch.pad for batch in batches}) > 1:
            raise ValueError("the iterators have different numbers of samples")
        # An iterator may reuse its arrays for the batch that is about to be fetched.
        data = [array.copy() for batch in batches for array in batch.data]
        label = [array.copy() for batch in batches for array in batch.label or ()]
        self.current_batch = DataBatch(data, label, batches[0].pad, batches[0].index)
        self._fetch()
        return True


def _next_of(iterator: Any) -> Any:
    try:
        return iterator.next() if hasattr(iterator, "next") else next(iterator)
    except StopIteration:
        return None


def _renamed(lists: Sequence[Any], names: Sequence[Mapping[str, str]] | None) -> list[DataDesc]:
    known = [desc[0] for descs in lists for desc in descs or ()]
    for name in sorted({name for renames in names or () for name in renames}.difference(known)):
        warnings.warn(
            f"there is no {name!r} to rename. To fix: {suggest(name, known)}.", stacklevel=3
        )
    return [
        DataDesc(renames.get(desc[0], desc[0]), desc[1], **getattr(desc, "__dict__", {}))
        for descs, renames in zip(lists, names or [{}] * len(lists), strict=True)
        for desc in descs or ()
    ]
