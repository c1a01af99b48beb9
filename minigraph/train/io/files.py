"""Batches from CSV and MNIST files, which are read whole."""

from __future__ import annotations

import csv
import gzip
import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.formats.files import PathLike, identify
from minigraph.graph.attributes import parse_shape
from minigraph.graph.op import Array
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
        data = _read_table(data_csv, parse_shape(data_shape))
        shape = parse_shape(label_shape)
        label = (
            np.zeros((len(data), *shape)) if label_csv is None else _read_table(label_csv, shape)
        )
        if len(label) != len(data):
            raise MXNetError(
                f"{data_csv} has {len(data)} samples, but {label_csv} has {len(label)}"
            )
        label = label.ravel() if shape == (1,) else label
        data_array, label_array = nd.array(data, dtype=dtype), nd.array(label, dtype=dtype)
        super().__init__(data_array, label_array, batch_size, False, "pad", data_name, label_name)


def _read_table(path: PathLike, shape: tuple[int, ...]) -> Array:
    """Commas, semicolons, tabs or spaces part the numbers. Blank lines and a header are skipped."""
    content = Path(path).read_bytes()
    try:
        text = content.decode(
            "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        )
    except UnicodeError:
        raise MXNetError(
            f"{path} is not text: it is {identify(content[:512]) or 'of an unknown kind'}"
        ) from None
    lines = [
        (n, line)
        for n, line in enumerate(text.splitlines(), 1)
        if line.strip(" \t,;") and line[0] != "#"
    ]
    delimiter = next((mark for mark in ";\t," if lines and mark in lines[-1][1]), " ")
    rows: list[Array] = []
    for number, line in lines:
        (cells,) = csv.reader(
            [line.strip().rstrip(delimiter)], delimiter=delimiter, skipinitialspace=True
        )
        try:
            # Where commas do not part the numbers, they are decimal points.
            row = np.array(
                [cell if delimiter == "," else cell.replace(",", ".") for cell in cells], float
            )
        except ValueError as error:
            if not rows and not any(re.fullmatch(r"[\d\s.,eE+-]*\d", cell) for cell in cells):
                continue
            raise MXNetError(f"{path}, line {number}: {error}") from None
        if len(row) != math.prod(shape):
            raise MXNetError(
                f"{path}, line {number}: it has {len(row)} numbers, "
                f"but shape {shape} needs {math.prod(shape)}"
            )
        rows.append(row)
    if not rows:
        raise MXNetError(f"{path} holds no numbers: it is {identify(content[:512]) or 'only text'}")
    return np.reshape(rows, (len(rows), *shape))


class MNISTIter(NDArrayIter):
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
        **ignored: Any,  # such as input_shape, which old scripts pass
    ) -> None:
        images, labels = _read_idx(image, 3), _read_idx(label, 1)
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
        pixels = images[rows, None] / np.float32(256)
        pixels = pixels.reshape(len(rows), -1) if flat else pixels
        super().__init__(pixels, labels[rows], batch_size, False, "discard", data_name, label_name)


def _read_idx(path: PathLike, rank: int) -> Array:
    content = Path(path).read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, OSError, zlib.error) as error:
        raise MXNetError(f"{path} is truncated or damaged: {error}") from None
    start = 4 + 4 * rank
    if len(content) < start or content[:4] != bytes([0, 0, 8, rank]):
        kind = identify(content[:512]) or "something else"
        raise MXNetError(
            f"{path} is not an IDX file of {'images' if rank > 1 else 'labels'}: it is {kind}"
        )
    shape = np.frombuffer(content, ">u4", rank, 4).tolist()
    if len(content) - start != math.prod(shape):
        raise MXNetError(f"{path} is truncated or damaged: it claims the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
