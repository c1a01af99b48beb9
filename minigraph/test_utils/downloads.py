"""The data that MXNet's examples fetch. A file that is already there is used as it is."""

from __future__ import annotations

import bz2
import logging
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.formats.downloads import fetch, mirrored, pieces, reading
from minigraph.formats.files import PathLike, write_files
from minigraph.formats.idx import read_idx
from minigraph.train.io import MNISTIter

_MNIST = {
    f"{part}_{role}": f"{prefix}-{kind}-ubyte"
    for part, prefix in (("train", "train"), ("test", "t10k"))
    for role, kind in (("data", "images-idx3"), ("label", "labels-idx1"))
}
# For each name, where the files lie under models/, and their epoch.
_MODELS = {
    "imagenet1k-inception-bn": ("imagenet/inception-bn/Inception-BN", 126),
    **{
        f"imagenet1k-{kind}-{depth}": (f"imagenet/{kind}/{depth}-layers/{kind}-{depth}", 0)
        for kind, depths in (("resnet", (18, 34, 50, 101, 152)), ("resnext", (50, 101)))
        for depth in depths
    },
    "imagenet1k-resnext-101-64x4d": ("imagenet/resnext/101-layers/resnext-101-64x4d", 0),
    "imagenet11k-resnet-152": ("imagenet-11k/resnet-152/resnet-152", 0),
    "imagenet11k-place365ch-resnet-152": ("imagenet-11k-place365-ch/resnet-152", 0),
    "imagenet11k-place365ch-resnet-50": ("imagenet-11k-place365-ch/resnet-50", 0),
}


def download(
    url: str,
    fname: PathLike | None = None,
    dirname: PathLike | None = None,
    overwrite: bool = False,
    retries: int = 5,
) -> str:
    """Fetch a file, by default under the last part of its URL, and return its path.

    The file appears only when it is whole. `retries` is the number of attempts.
    """
    if retries < 0:
        raise ValueError(f"retries cannot be {retries}")
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    if os.path.isdir(path or os.curdir) or path.endswith(os.sep):
        raise ValueError(f"{url} cannot be saved as the folder {path!r}. To fix: give an fname.")
    if os.path.exists(path) and not overwrite:
        logging.info("%s exists, skipping download", path)
        return path
    return fetch(url, path, retries)


def _url(path: str, site: str = "http://data.mxnet.io") -> str:
    return mirrored(site) + path


def download_model(
    model_name: str, dst_dir: PathLike = "./", meta_info: Mapping[str, Any] | None = None
) -> tuple[str | None, int]:
    """Fetch a checkpoint, and return its prefix and epoch. An unknown name has the prefix None.

    `meta_info` gives, by name, a dict with the URLs of the 'symbol' and the 'params'.
    """
    if meta_info is None:
        meta_info = {
            name: {
                "symbol": _url(f"models/{stem}-symbol.json"),
                "params": _url(f"models/{stem}-{epoch:04d}.params"),
            }
            for name, (stem, epoch) in _MODELS.items()
        }
    if (urls := dict(meta_info).get(model_name)) is None:
        return None, 0
    prefix = os.path.join(dst_dir, model_name)
    download(dict(urls)["symbol"], f"{prefix}-symbol.json")
    download(dict(urls)["params"], f"{prefix}-0000.params")
    return prefix, 0


def get_mnist(path: PathLike = "") -> dict[str, Array]:
    """train_data, train_label, test_data and test_label, from four .gz files in the folder."""
    arrays = {}
    for key, name in _MNIST.items():
        file = download(_url(f"data/mnist/{name}.gz"), dirname=path)
        if key.endswith("data"):
            arrays[key] = read_idx(file, 3)[:, None] / np.float32(255)
        else:
            arrays[key] = read_idx(file, 1).astype(np.int8)
    return arrays


def get_mnist_pkl() -> None:
    """Fetch data/mnist.pkl.gz."""
    download(_url("data/mnist/mnist.pkl.gz", "http://deeplearning.net"), dirname="data")


def get_mnist_ubyte() -> None:
    """Put MNIST's four IDX files into data/."""
    if not all(Path("data", name).exists() for name in _MNIST.values()):
        _unzip(download(_url("mxnet/data/mnist.zip"), dirname="data"), "data")


def get_cifar10() -> None:
    """Put CIFAR-10's record files and lists into data/cifar/."""
    names = "train.rec", "test.rec", "train.lst", "test.lst"
    if not all(Path("data/cifar", name).exists() for name in names):
        _unzip(download(_url("mxnet/data/cifar10.zip"), dirname="data"), "data")


def get_mnist_iterator(
    batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0
) -> tuple[MNISTIter, MNISTIter]:
    """For training and for testing. The images are flat unless `input_shape` has three axes."""
    get_mnist_ubyte()

    def batches(part: str) -> MNISTIter:
        images, labels = (Path("data", _MNIST[f"{part}_{role}"]) for role in ("data", "label"))
        flat = len(input_shape) != 3
        return MNISTIter(
            images, labels, batch_size, flat=flat, num_parts=num_parts, part_index=part_index
        )

    return batches("train"), batches("test")


def get_zip_data(data_dir: PathLike, url: str, data_origin_name: str) -> None:
    """Fetch the archive `data_origin_name` and unpack it. What is there already is not replaced."""
    _unzip(download(url, data_origin_name, data_dir), data_dir)


def get_bz2_data(data_dir: PathLike, data_name: str, url: str, data_origin_name: str) -> None:
    """Fetch `data_origin_name`, and replace it by its contents, as `data_name`."""
    target = Path(data_dir, data_name)
    if not target.exists():
        archive = download(url, data_origin_name, data_dir)
        write_files({target: _decompressed(archive)})
        os.remove(archive)


def _decompressed(archive: str) -> Iterator[bytes]:
    with reading(archive, OSError), bz2.open(archive) as file:
        yield from pieces(file)


def _unzip(archive: str, folder: PathLike) -> None:
    """A file is moved into place only when it is whole, as a later call will trust it."""
    with (
        reading(archive),
        zipfile.ZipFile(archive) as members,
        tempfile.TemporaryDirectory(dir=folder) as staging,
    ):
        for name in members.namelist():
            if not name.endswith("/") and not Path(folder, name).is_file():
                source = Path(members.extract(name, staging))  # which keeps it inside the folder
                target = Path(folder, source.relative_to(staging))
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
