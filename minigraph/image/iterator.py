"""`ImageIter`: batches of images through a list of augmenters, with a method for every step."""

from __future__ import annotations

import contextlib
import logging
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph import recordio
from minigraph.base import MXNetError, require_choice, require_count
from minigraph.formats.files import PathLike
from minigraph.formats.lines import read_image_list
from minigraph.formats.records import RecordFile
from minigraph.graph.attributes import require
from minigraph.image.colours import CreateAugmenter
from minigraph.image.pixels import imdecode, pixels_of
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.train.io.batch import DataBatch, DataIter


class ImageIter(DataIter):
    """Reads `path_imgrec`, or the files under `path_root` that a list names.

    The list is the file `path_imglist`, or `imglist`, with items of [label, ..., name]. Beside a
    record file it replaces the labels. Without `aug_list`, other keywords go to `CreateAugmenter`.
    Shuffling follows Python's `random.seed`, and `last_batch_handle` is as in `NDArrayIter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: str = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        super().__init__(batch_size)
        require_count(batch_size, "batch_size")
        require_choice(last_batch_handle, ("pad", "discard", "roll_over"), "last_batch_handle")
        require(0 <= part_index < num_parts, f"part_index must be from 0 to {num_parts - 1}")
        self.check_data_shape(data_shape)
        self.data_shape, self.label_width = tuple(data_shape), label_width
        self.path_root, self.shuffle, self.last_batch_handle = path_root, shuffle, last_batch_handle
        self.provide_data = [(data_name, (batch_size, *data_shape))]
        self.provide_label = [(label_name, (batch_size, label_width)[: 1 + (label_width > 1)])]
        self.auglist: list[Any] = (
            CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        )
        self._dtype, self._place = dtype, "an image"

        self.imglist: Any = None
        if path_imglist:
            listed = read_image_list(path_imglist)
            self.imglist = {x.key: (nd.array(x.label, dtype=dtype), x.name) for x in listed}
            require(len(self.imglist) == len(listed), f"{path_imglist} has a number on two lines")
        elif imglist is not None:
            self.imglist = {
                str(key): (nd.array(np.ravel(item[:-1]).astype(float), dtype=dtype), item[-1])
                for key, item in enumerate(imglist, 1)
            }
        self.imgrec: Any = None
        self.seq: Any = None if self.imglist is None or path_imgrec else list(self.imglist)
        self._offsets_are_keys = bool(
            path_imgrec and not path_imgidx and (shuffle or num_parts > 1)
        )
        if path_imgrec and path_imgidx:
            self.imgrec = recordio.MXIndexedRecordIO(path_imgidx, path_imgrec, "r")
            self.seq = list(self.imgrec.keys)
        elif path_imgrec:
            self.imgrec = recordio.MXRecordIO(path_imgrec, "r")
            if self._offsets_are_keys:
                self.seq = RecordFile(path_imgrec).offsets().tolist()
        else:
            require(self.seq is not None, "give path_imgrec, path_imglist or imglist")
        self.imgidx = self.seq if path_imgidx else None
        if num_parts > 1:
            share = len(self.seq) // num_parts
            self.seq = self.seq[share * part_index : share * (part_index + 1)]
        self.num_image = None if self.seq is None else len(self.seq)
        source = path_imgidx or path_imgrec or path_imglist or "imglist"
        require(
            self.num_image != 0, f"{'this part of ' * (num_parts > 1)}{source} holds no samples"
        )
        self._rolled: list[Any] = []
        self.cur, self._ended = 0, False
        self.reset()

    def reset(self) -> None:
        if self.shuffle:
            random.shuffle(self.seq)
        self._ended = False
        self._rewind()

    def hard_reset(self) -> None:
        """Start another epoch, without what the last one rolled over."""
        self._rolled = []
        self.reset()

    def _rewind(self) -> None:
        self.cur = 0
        if self.seq is None:
            self.imgrec.reset()

    def next_sample(self) -> tuple[Any, bytes]:
        """The next label, and its image's bytes."""
        if self._ended:
            raise StopIteration
        key = content = None
        if self.seq is None:
            content = self.imgrec.read()
        elif self.cur < len(self.seq):
            key, self.cur = self.seq[self.cur], self.cur + 1
            if self.imgrec is None:
                label, self._place = self.imglist[key]
                return label, self.read_image(self._place)
            content = (self.imgrec._read if self._offsets_are_keys else self.imgrec.read_idx)(key)
        if content is None:
            if self.last_batch_handle != "discard":
                self._rewind()
            raise StopIteration
        self._place = self.imgrec._place()
        with self._naming_the_sample():
            header, image = recordio.unpack(content)
            if self.imglist is None:
                return header.label, image
            key = header.id if self.imgidx is None else key
            listed = self.imglist.get(key) or self.imglist.get(str(key))
            require(listed, f"its key, {key}, is not in the list")
            return listed[0], image

    @contextlib.contextmanager
    def _naming_the_sample(self) -> Iterator[None]:
        try:
            yield
        except MXNetError as error:
            raise error.at(self._place) from None

    def _prepared(self, label: Any, image: NDArray) -> tuple[Any, Any] | None:
        """A batch's row of data and of labels, or None to skip the sample."""
        size = np.size(label)
        require(
            size in (1, self.label_width),
            f"it has {size} labels, but label_width is {self.label_width}",
        )
        return self.postprocess_data(self.augmentation_transform(image)), label

    def _is_valid(self, check: Any, value: Any) -> bool:
        try:
            check(value)
        except RuntimeError as error:
            logging.debug("Skipping %s: %s", self._place, error)
            return False
        return True

    def _take(self, samples: list[Any]) -> bool:
        """Add samples until the batch is full or the epoch ends, and say whether any came."""
        before = len(samples)
        with contextlib.suppress(StopIteration):
            while len(samples) < self.batch_size:
                label, content = self.next_sample()
                with self._naming_the_sample():
                    image = self.imdecode(content)
                    valid = self._is_valid(self.check_valid_image, image)
                    if valid and (sample := self._prepared(label, image)):
                        self._check_shape(np.shape(sample[0]))
                        samples.append(sample)
        return len(samples) > before

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        wanted = self.data_shape
        require(shape == wanted, f"the augmenters give shape {shape}, but data_shape is {wanted}")

    def next(self) -> DataBatch:
        samples, self._rolled = self._rolled, []
        is_fresh = not samples
        if is_fresh:
            self._take(samples)
        pad = self.batch_size - len(samples)
        if pad and is_fresh and (not samples or self.last_batch_handle != "pad"):
            self._rolled = samples if self.last_batch_handle == "roll_over" else []
            raise StopIteration
        while len(samples) < self.batch_size and self._take(samples):
            pass
        self._ended = bool(pad) and is_fresh
        data = nd.zeros((self.batch_size, *self.data_shape))
        label = nd.zeros(self.provide_label[0][1], dtype=self._dtype)
        for row, sample in enumerate(samples):
            data[row], label[row] = sample
        return DataBatch([data], [label], pad)

    def check_data_shape(self, data_shape: Sequence[int]) -> None:
        if len(data_shape) != 3 or data_shape[0] != 3:
            raise ValueError(f"data_shape must be (3, height, width), not {data_shape}")

    def check_valid_image(self, data: Any) -> None:
        """Raise a RuntimeError to skip an image."""

    def imdecode(self, s: bytes) -> NDArray:
        return imdecode(s)

    def read_image(self, fname: PathLike) -> bytes:
        return Path(self.path_root or "", fname).read_bytes()

    def augmentation_transform(self, data: NDArray) -> NDArray:
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: NDArray) -> NDArray:
        """Put the channels first."""
        return from_host(pixels_of(datum).transpose(2, 0, 1), datum.context)
