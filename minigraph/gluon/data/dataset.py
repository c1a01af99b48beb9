"""Data sets: anything with a length, whose samples are read by their index."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from minigraph.base import require_count, require_type
from minigraph.formats.files import PathLike
from minigraph.gluon.data.sampler import FilterSampler, Sampler
from minigraph.ndarray.ndarray import NDArray
from minigraph.recordio import MXIndexedRecordIO

__all__ = ["ArrayDataset", "Dataset", "RecordFileDataset", "SimpleDataset"]

Transform = Callable[..., Any]


class Dataset:
    """A subclass writes `__getitem__` and `__len__`. The other methods give new data sets."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def filter(self, fn: Callable[[Any], Any]) -> Dataset:
        """The samples for which `fn` is true."""
        return self.sample(FilterSampler(fn, self))

    def sample(self, sampler: Sampler) -> Dataset:
        """The samples that one epoch of the sampler picks."""
        require_type(sampler, Sampler, "sampler", "a gluon.data.Sampler")
        return _Subset(self, list(iter(sampler)))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """One of `num_shards` consecutive parts. The first ones may have one sample more."""
        if not 0 <= index < num_shards:
            raise ValueError(f"there is no shard {index} among {num_shards}, counted from 0")
        share, rest = divmod(len(self), num_shards)
        return _Subset(self, range(*(n * share + min(n, rest) for n in (index, index + 1))))

    def take(self, count: int | None) -> Dataset:
        """The first `count` samples at most. None takes all."""
        return _Subset(self, range(len(self))[:count])

    def transform(self, fn: Transform, lazy: bool = True) -> Dataset:
        """Apply `fn` to each sample as it is read, or unless `lazy` to all of them now.

        The fields of a sample that is a tuple are separate arguments.
        """
        changed = _Transformed(self, fn)
        return changed if lazy else SimpleDataset([changed[index] for index in range(len(self))])

    def transform_first(self, fn: Transform, lazy: bool = True) -> Dataset:
        """Like `transform`, for the first field only: the image, and not its label."""
        return self.transform(functools.partial(_change_first, fn), lazy)


def _change_first(fn: Transform, first: Any, *rest: Any) -> Any:
    return (fn(first), *rest) if rest else fn(first)


class SimpleDataset(Dataset):
    """The items of a list or an array."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, fn: Transform) -> None:
        self._data, self._fn = data, fn

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class _Subset(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[Any]) -> None:
        self._dataset, self._indices = dataset, indices

    def __getitem__(self, idx: Any) -> Any:
        return self._dataset[self._indices[idx]]

    def __len__(self) -> int:
        return len(self._indices)


class ArrayDataset(Dataset):
    """A sample is a tuple with one item of each array, list or data set, or the only one's item."""

    def __init__(self, *args: Any) -> None:
        require_count(len(args), "the number of arrays")
        if len({*map(len, args)}) > 1:
            raise ValueError(f"the arrays must have one length, not {[*map(len, args)]}")
        # An NDArray's element has the shape (1,), which would make a batch of labels a column.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, idx: Any) -> Any:
        fields = tuple([each[idx] for each in self._data])
        return fields if len(fields) > 1 else fields[0]

    def __len__(self) -> int:
        return len(self._data[0])


class RecordFileDataset(Dataset):
    """The records of a .rec file as bytes, in the order of the .idx file beside it."""

    def __init__(self, filename: PathLike) -> None:
        self.filename = os.path.expanduser(filename)
        self.idx_file = f"{os.path.splitext(self.filename)[0]}.idx"
        self._record = MXIndexedRecordIO(self.idx_file, self.filename, "r")

    def __getitem__(self, idx: Any) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)


class _DownloadedDataset(Dataset):
    """Samples and labels in memory. A subclass's `_get_data` reads them from the folder `_root`."""

    _data: Any
    _label: Any

    def __init__(self, root: PathLike, transform: Transform | None) -> None:
        self._root, self._transform = os.path.expanduser(root), transform
        self._get_data()

    def _get_data(self) -> None:
        raise NotImplementedError

    def __getitem__(self, idx: Any) -> Any:
        sample = self._data[idx], self._label[idx]
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self._label)
