"""Data sets whose samples are an image, as uint8 (height, width, channels), and its label.

A `transform` takes both, and gives the sample. `flag` is 1 for colour and 0 for grey.
"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import image, recordio
from minigraph.base import INT32, UINT8, Array, MXNetError
from minigraph.formats.files import PathLike
from minigraph.formats.idx import read_idx
from minigraph.formats.kinds import identify
from minigraph.frontend.names import name_some
from minigraph.gluon._published import dataset_file, folder
from minigraph.gluon.data import dataset
from minigraph.gluon.data.dataset import Transform
from minigraph.ndarray.ndarray import from_host
from minigraph.runtime.context import cpu

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
]


class _Published(dataset._DownloadedDataset):
    _namespace: str

    def __init__(
        self, root: PathLike | None = None, train: bool = True, transform: Transform | None = None
    ) -> None:
        self._train = train
        super().__init__(folder(root, "datasets", self._namespace), transform)


class MNIST(_Published):
    """Handwritten digits of 28x28 pixels. `root` is ~/.mxnet/datasets/mnist by default."""

    _namespace = "mnist"

    def _get_data(self) -> None:
        part = "train" if self._train else "t10k"
        images, labels = (
            read_idx(dataset_file(self._root, self._namespace, f"{part}-{kind}-ubyte.gz"), rank)
            for kind, rank in (("images-idx3", 3), ("labels-idx1", 1))
        )
        if len(images) != len(labels):
            raise MXNetError(f"{self._root} has {len(images)} images, but {len(labels)} labels")
        self._data, self._label = from_host(images[..., None], cpu()), labels.astype(INT32)


class FashionMNIST(MNIST):
    """Clothes, in MNIST's form. `root` is ~/.mxnet/datasets/fashion-mnist by default."""

    _namespace = "fashion-mnist"


class CIFAR10(_Published):
    """Photographs of 32x32 pixels in 10 classes. `root` is ~/.mxnet/datasets/cifar10 by default."""

    _namespace, _archive = "cifar10", "cifar-10-binary.tar.gz"
    _classes: tuple[int, ...] = (10,)  # for each of the labels in front of an image
    _fine_label = False

    def _names(self) -> list[str]:
        return [f"data_batch_{n}.bin" for n in range(1, 6)] if self._train else ["test_batch.bin"]

    def _get_data(self) -> None:
        paths = (dataset_file(self._root, self._namespace, x, self._archive) for x in self._names())
        rows = np.concatenate([self._read_rows(path) for path in paths])
        planes = rows[:, len(self._classes) :].reshape(-1, 3, 32, 32)
        self._data = from_host(planes.transpose(0, 2, 3, 1), cpu())
        self._label = rows[:, int(self._fine_label)].astype(INT32)

    def _read_rows(self, path: Path) -> Array:
        content, width = path.read_bytes(), len(self._classes) + 3 * 32 * 32
        if content and not len(content) % width:
            rows = np.frombuffer(content, UINT8).reshape(-1, width)
            if (rows[:, : len(self._classes)] < self._classes).all():
                return rows
        kind = identify(content) or "truncated or damaged"
        raise MXNetError(f"{path} is not a binary file of {type(self).__name__}: it is {kind}")


class CIFAR100(CIFAR10):
    """Like CIFAR10, in 20 classes, or with `fine_label` 100. Its usual folder is cifar100."""

    _namespace, _archive, _classes = "cifar100", "cifar-100-binary.tar.gz", (20, 100)

    def __init__(
        self,
        root: PathLike | None = None,
        fine_label: bool = False,
        train: bool = True,
        transform: Transform | None = None,
    ) -> None:
        self._fine_label = bool(fine_label)
        super().__init__(root, train, transform)

    def _names(self) -> list[str]:
        return ["train.bin" if self._train else "test.bin"]


class ImageRecordDataset(dataset.RecordFileDataset):
    """The images and labels of a .rec file."""

    def __init__(
        self, filename: PathLike, flag: int = 1, transform: Transform | None = None
    ) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: Any) -> Any:
        record = super().__getitem__(idx)
        try:
            header, content = recordio.unpack(record)
            sample = image.imdecode(content, self._flag), header.label
        except MXNetError as error:
            raise error.at(f"{self.filename}: record {self._record.keys[idx]}") from None
        return sample if self._transform is None else self._transform(*sample)


class ImageFolderDataset(dataset.Dataset):
    """JPEG and PNG files, in one folder under `root` for each class.

    `synsets` has the folders' names in the order of their labels, and `items` each path and label.
    """

    def __init__(self, root: PathLike, flag: int = 1, transform: Transform | None = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        self._exts = [".jpg", ".jpeg", ".png"]
        self._list_images(self._root)

    def _list_images(self, root: str) -> None:
        self.synsets: list[str] = []
        self.items: list[tuple[str, int]] = []
        ignored = []
        for name in sorted(os.listdir(root)):
            if not os.path.isdir(place := os.path.join(root, name)):
                ignored.append(place)
                continue
            for file in sorted(os.listdir(place)):
                # macOS leaves a ._ file of attributes beside each file that it copies.
                if file.lower().endswith(tuple(self._exts)) and not file.startswith("._"):
                    self.items.append((os.path.join(place, file), len(self.synsets)))
                else:
                    ignored.append(os.path.join(place, file))
            self.synsets.append(name)
        if ignored:
            cause = "only JPEG and PNG files in a class's folder are read"
            warnings.warn(f"{cause}, and not {name_some(ignored)}", stacklevel=3)

    def __getitem__(self, idx: Any) -> Any:
        path, label = self.items[idx]
        sample = image.imread(path, self._flag), label
        return sample if self._transform is None else self._transform(*sample)

    def __len__(self) -> int:
        return len(self.items)
