"""Batches of images from RecordIO files, decoded in threads ahead of their use.

Each sample has a random generator of its own, seeded by its place in the run. So neither the number
of threads nor their timing can change a batch.
"""

from __future__ import annotations

import bisect
import itertools
import os
import random
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph import opencv
from minigraph.base import FLOAT32, INT64, UINT8, Array, DType, MXNetError
from minigraph.formats.lines import named_files, read_image_list
from minigraph.formats.records import RecordFile, read_index, unpack
from minigraph.graph.attributes import require
from minigraph.graph.spec import divide_up
from minigraph.train.io.batch import DataBatch, DataDesc
from minigraph.train.io.rounds import Batching, RoundRobin

_DECODING_FLAGS = {1: 0, 3: 1, 4: -1}  # by the number of channels
_SAMPLES_PER_TASK = 16


@dataclass(frozen=True, kw_only=True)
class Reading(Batching):
    path_imgrec: str
    path_imgidx: str = ""
    path_imglist: str = ""
    preprocess_threads: int = 4
    verbose: bool = True
    device_id: int = 0
    shuffle: bool = False
    shuffle_chunk_size: int = 0
    shuffle_chunk_seed: int = 0
    seed: int = 0
    seed_aug: int | None = None
    resize: int = -1
    inter_method: int = 1
    mean_img: str = ""
    mean_r: float = 0.0
    mean_g: float = 0.0
    mean_b: float = 0.0
    mean_a: float = 0.0
    std_r: float = 1.0
    std_g: float = 1.0
    std_b: float = 1.0
    std_a: float = 1.0
    scale: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        shape = self.data_shape
        require(
            len(shape) == 3 and shape[0] in _DECODING_FLAGS and min(shape) > 0,
            f"data_shape must be (channels, height, width) with 1, 3 or 4 channels, not {shape}",
        )
        require(self.preprocess_threads > 0, "preprocess_threads must be at least 1")
        require(self.inter_method in (0, 1, 2, 3, 4, 9, 10), "inter_method must be 0 to 4, 9 or 10")

    def by_channel(self, name: str) -> Array:
        values = [getattr(self, f"{name}_{colour}") for colour in "rgba"[: self.data_shape[0]]]
        return np.array(values, FLOAT32).reshape(-1, 1, 1)

    def resized(self, image: Array, rng: random.Random) -> Array:
        if self.resize <= 0:
            return image
        size = opencv.short_edge_size(image.shape[0], image.shape[1], self.resize)
        return opencv.resize(image, *size, self.inter_method, rng)


class Records:
    """The records of one part of the files, by number."""

    def __init__(self, settings: Reading) -> None:
        paths = named_files(settings.path_imgrec)
        self._files = [
            RecordFile(x) for x in paths if x.suffix not in (".idx", ".lst") or not paths[1:]
        ]
        require(self._files, f"path_imgrec, {settings.path_imgrec!r}, holds no files")
        # Offsets count through all the files.
        self._starts = [0, *itertools.accumulate(file.size for file in self._files)]
        if settings.path_imgidx:
            offsets = np.fromiter((at for _, at in read_index(settings.path_imgidx, str)), INT64)
            require(offsets.size, f"{settings.path_imgidx} is empty, and so holds no samples")
            self.all_offsets = np.sort(offsets)
            self.offsets = self.all_offsets[slice(*settings.share(len(offsets)))]
        else:
            found = (
                file.offsets() + at for file, at in zip(self._files, self._starts, strict=False)
            )
            self.all_offsets = np.concatenate([np.zeros(0, INT64), *found])
            span = np.searchsorted(self.all_offsets, settings.share(self._starts[-1], 4))
            self.offsets = self.all_offsets[slice(*span)]
        self._list = settings.path_imglist
        self._labels = {x.key: x.label for x in read_image_list(self._list)} if self._list else {}

    @contextmanager
    def reading(self, offset: int) -> Iterator[tuple[int, Array, bytes]]:
        """A record's id, labels and image. An error in the block is given the record's place."""
        number = bisect.bisect(self._starts, offset, hi=len(self._files)) - 1
        file, offset = self._files[number], offset - self._starts[number]
        content = file.read(offset)[0]
        try:
            header, image = unpack(content)
            if self._list and header.id not in self._labels:
                raise MXNetError(f"its id, {header.id}, is not in {self._list}")
            yield header.id, np.atleast_1d(self._labels.get(header.id, header.label)), image
        except MXNetError as error:
            raise error.at(file.place(offset)) from None


# From an image, its labels, a generator and a batch's row for it: fill that, and return the labels.
Prepare = Callable[[Array, Array, random.Random, Array], Array]


class _Coming(NamedTuple):
    data: Array
    label: Array
    ids: Array
    tasks: list[Future[None]]


class RecordIter(RoundRobin):
    """At most `prefetch_buffer` batches are made ahead. Each has arrays of its own."""

    def __init__(
        self, settings: Reading, records: Records, prepare: Prepare, dtype: DType, label_width: int
    ) -> None:
        self._settings, self._records, self._prepare = settings, records, prepare
        self._dtype, self._label_shape = dtype, (label_width,) if label_width > 1 else ()
        self._coming: dict[int, _Coming] = {}
        self._process = 0
        size = settings.batch_size
        self.provide_data = [DataDesc(settings.data_name, (size, *settings.data_shape), dtype.type)]
        self.provide_label = [DataDesc(settings.label_name, (size, *self._label_shape))]
        super().__init__(settings, len(records.offsets), settings.path_imgrec)
        self.current_batch = _finished(self._coming[0])  # so that a mistake shows at once

    def __del__(self) -> None:
        self._cancel()

    def _cancel(self) -> None:
        if getattr(self, "_process", 0) == os.getpid():
            for batch in self._coming.values():
                for task in batch.tasks:
                    task.cancel()
        self._coming = {}

    def _order(self, epoch: int) -> Array:
        settings = self._settings
        if not settings.shuffle:
            return super()._order(epoch)
        seeds = settings.seed, settings.shuffle_chunk_seed, settings.part_index, epoch
        return np.random.RandomState([x % 2**32 for x in seeds]).permutation(self._count)

    def _start_epoch(self, skip: int) -> None:
        self._cancel()
        super()._start_epoch(skip)
        self._fetch(0, max(self._settings.prefetch_buffer, 1))

    def _batch(self, number: int) -> DataBatch:
        self._fetch(number, max(self._settings.prefetch_buffer, 0) + 1)
        return _finished(self._coming.pop(number))

    def _fetch(self, first: int, count: int) -> None:
        if self._process != os.getpid():  # threads do not survive a fork
            self._pool = ThreadPoolExecutor(self._settings.preprocess_threads, "minigraph-images")
            self._process, self._coming = os.getpid(), {}
        for number in range(first, min(first + count, len(self._rows))):
            if number not in self._coming:
                self._coming[number] = self._submit(number)

    def _submit(self, number: int) -> _Coming:
        settings, size = self._settings, self.batch_size
        data = np.empty((size, *settings.data_shape), self._dtype)
        batch = _Coming(
            data, np.empty((size, *self._label_shape), FLOAT32), np.empty(size, "u8"), []
        )
        seed = settings.seed if settings.seed_aug is None else settings.seed_aug
        key = f"{seed} {settings.part_index} {self._epoch} {number}"
        samples = enumerate(self._records.offsets[self._rows[number]].tolist())
        step = min(divide_up(size, settings.preprocess_threads), _SAMPLES_PER_TASK)
        # A task does not hold the iterator, so one that is dropped stops its work.
        while some := list(itertools.islice(samples, step)):
            work = self._records, self._prepare, batch[:3], some, key
            batch.tasks.append(self._pool.submit(_fill, *work))
        return batch


def _fill(
    records: Records, prepare: Prepare, arrays: Any, samples: list[tuple[int, int]], key: str
) -> None:
    data, label, index = arrays
    for row, offset in samples:
        with records.reading(offset) as (index[row], labels, content):
            image, rng = _decode(content, data.shape[1]), random.Random(f"{key} {row}")
            label[row : row + 1] = prepare(image, labels, rng, data[row])


def _finished(batch: _Coming) -> DataBatch:
    for task in batch.tasks:
        task.result()
    return DataBatch([nd.from_numpy(batch.data)], [nd.from_numpy(batch.label)], 0, batch.ids)


def _decode(content: bytes, channels: int) -> Array:
    image = opencv.decode(content, _DECODING_FLAGS[channels])
    if (image.shape[2], image.dtype) != (channels, UINT8):
        raise MXNetError(f"it has {image.shape[2]} channels of {image.dtype}, not 4 of uint8")
    return image


def planes_of(image: Array) -> list[Array]:
    """The channels of one of OpenCV's images, with red before blue."""
    planes = opencv.cv().split(image)
    return [*planes[2::-1], *planes[3:]]


def mean_image(settings: Reading, records: Records, plain: Prepare) -> Array:
    """The array in the file `mean_img`. If there is none, it is first made from the samples."""
    if not os.path.exists(settings.mean_img):
        total = np.zeros(settings.data_shape)
        for batch in RecordIter(settings, records, plain, FLOAT32, 1):
            total += batch.data[0].asnumpy()[: settings.batch_size - (batch.pad or 0)].sum(0)
        nd.save(settings.mean_img, {"mean_img": nd.array(total / len(records.offsets))})
    loaded = nd.load(settings.mean_img)
    arrays = list(loaded.values() if isinstance(loaded, dict) else loaded)
    require(
        [x.shape for x in arrays] == [settings.data_shape],
        f"{settings.mean_img} must hold one array of shape {settings.data_shape}",
        "delete it, and it will be made again",
    )
    mean: Array = arrays[0].asnumpy().astype(FLOAT32)
    return mean
