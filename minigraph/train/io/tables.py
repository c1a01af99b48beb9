"""Batches from CSV files, which are read whole."""

from __future__ import annotations

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, FLOAT64, INT64, Array, DType, MXNetError, as_dtype
from minigraph.formats.files import PathLike
from minigraph.formats.table import EXACT_IN_FLOAT64, read_table
from minigraph.graph.attributes import as_shape
from minigraph.graph.spec import Shape
from minigraph.train.io.arrays import NDArrayIter, Ready
from minigraph.train.io.batch import MXDataIter
from minigraph.train.io.labels import rounded_labels, whole_labels


class CSVIter(NDArrayIter, MXDataIter):
    """Each line holds one sample's numbers. Without `label_csv`, every label is 0.

    A path may name a folder, whose files are read in the order of their names. Labels that `dtype`
    would change get a wider type, except that float32 rounds them with a warning.
    """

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
        dtype, shape = as_dtype(dtype or FLOAT32), as_shape(label_shape)
        data = _read_samples(data_csv, as_shape(data_shape), dtype)
        if label_csv is None or label_csv == "NULL":  # MXNet's default
            label = np.zeros((len(data), *shape), dtype)
        else:
            label = _read_labels(label_csv, shape, dtype)
        if len(label) != len(data):
            raise MXNetError(
                f"{data_csv} has {len(data)} samples, but {label_csv} has {len(label)}"
            )
        label = label.ravel() if shape == (1,) else label
        super().__init__(Ready(data), Ready(label), batch_size, False, "pad", data_name, label_name)


def _read_labels(path: PathLike, shape: Shape, dtype: DType) -> Array:
    labels = _read_samples(path, shape, FLOAT64)
    if abs(labels).max() >= EXACT_IN_FLOAT64 and (labels == np.trunc(labels)).all():
        with contextlib.suppress(MXNetError):  # they are beyond int64 too
            labels = _read_samples(path, shape, INT64)
    if dtype == FLOAT32:
        return rounded_labels(labels, "pass dtype='float64'")
    return whole_labels(labels, dtype)


def _read_samples(path: PathLike, shape: Shape, dtype: DType) -> Array:
    files = sorted(Path(path).glob("[!._]*")) if Path(path).is_dir() else [Path(path)]
    tables = []
    for each in files:
        try:
            with each.open("rb") as file:
                tables.append(read_table(file, math.prod(shape), dtype))
        except MXNetError as error:
            raise error.at(each) from None
    if not tables:
        raise MXNetError(f"{path}: the folder has no files")
    return (tables[0] if len(tables) == 1 else np.concatenate(tables)).reshape(-1, *shape)
