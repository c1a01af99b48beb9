"""Batches from MNIST's files, which are read whole."""

from __future__ import annotations

import inspect
import warnings
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, MXNetError, as_dtype, is_floating, suggest
from minigraph.formats.files import PathLike
from minigraph.formats.idx import read_idx
from minigraph.train.io.arrays import NDArrayIter, Ready
from minigraph.train.io.batch import MXDataIter


class MNISTIter(NDArrayIter, MXDataIter):
    """MNIST's IDX files, plain or gzipped. As in MXNet, pixels are over 256, the order is shuffled
    once, and a short last batch is dropped."""

    def __init__(
        self,
        image: PathLike = "./train-images-idx3-ubyte",
        label: PathLike = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        *,
        prefetch_buffer: int = 4,
        ctx: str = "gpu",
        dtype: Any = None,
        **ignored: Any,  # such as input_shape, which old scripts pass
    ) -> None:
        for key in ignored:
            mend = suggest(key, list(inspect.signature(MNISTIter).parameters)[:-1])
            warnings.warn(f"MNISTIter ignores the keyword {key!r}. To fix: {mend}.", stacklevel=2)
        dtype = as_dtype(dtype or FLOAT32)
        if not is_floating(dtype):
            raise MXNetError(f"pixels are under 1, so in {dtype} all would be 0", "use 'float32'")
        images, labels = read_idx(image, 3), read_idx(label, 1)
        if len(images) != len(labels):
            raise MXNetError(
                f"{image} has {len(images)} images, but {label} has {len(labels)} labels"
            )
        if not 0 <= part_index < num_parts:
            raise ValueError(f"part_index must be from 0 to {num_parts - 1}")
        rows = np.arange(
            len(labels) * part_index // num_parts, len(labels) * (part_index + 1) // num_parts
        )
        rows = np.random.RandomState(seed).permutation(rows) if shuffle else rows
        pixels = images[rows, None] / dtype.type(256)
        pixels = pixels.reshape(len(rows), -1) if flat else pixels
        data, classes = Ready(pixels), Ready(labels[rows].astype(dtype))
        super().__init__(data, classes, batch_size, False, "discard", data_name, label_name)
