"""Batches from CSV files, which are read whole."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array, MXNetError
from minigraph.formats.files import PathLike
from minigraph.formats.table import read_table
from minigraph.graph.attributes import as_shape
from minigraph.graph.spec import Shape
from minigraph.train.io.arrays import NDArrayIter


class CSVIter(NDArrayIter):
    """Each line holds one sample's numbers. Without `label_csv`, every label is 0."""

    def __init__(
        self,
        data_csv: PathLike,
        data_shape: Any,
        label_csv: PathLike | None = None,
        label_shape: Any = (1,),
        batch_size: int = 1,
        round_batch: bool = True,
        prefetch_buffer: int = 4,
        ctx: str = "gpu",
        dtype: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        data = _read_samples(data_csv, as_shape(data_shape))
        shape = as_shape(label_shape)
        label = (
            np.zeros((len(data), *shape)) if label_csv is None else _read_samples(label_csv, shape)
        )
        if len(label) != len(data):
            raise MXNetError(
                f"{data_csv} has {len(data)} samples, but {label_csv} has {len(label)}"
            )
        label = label.ravel() if shape == (1,) else label
        data_array, label_array = nd.array(data, dtype=dtype), nd.array(label, dtype=dtype)
        super().__init__(data_array, label_array, batch_size, False, "pad", data_name, label_name)


def _read_samples(path: PathLike, shape: Shape) -> Array:
    try:
        return read_table(Path(path).read_bytes(), math.prod(shape)).reshape(-1, *shape)
    except MXNetError as error:
        raise error.at(path) from None
