"""Downloads, all from a server that the test runs on this machine."""

import bz2
import gzip
import os
from pathlib import Path

import numpy as np
import pytest
from support.server import idx, site_fixture, zipped  # noqa: F401

import minigraph as mx

utils = mx.test_utils

IMAGES, LABELS = np.arange(4 * 28 * 28).reshape(4, 28, 28) % 256, np.array([3, 1, 4, 1])
MNIST = {
    f"{part}-{kind}-ubyte": idx(values[:count])
    for part, count in (("train", 4), ("t10k", 2))
    for kind, values in (("images-idx3", IMAGES), ("labels-idx1", LABELS))
}


def test_a_file_is_fetched_once_unless_it_is_to_be_overwritten(site):
    url, site.files["/a/b.txt"] = f"{site.url}/a/b.txt", b"old"
    assert utils.download(url) == "b.txt"
    assert utils.download(url, "c", "x/y") == os.path.join("x/y", "c")
    site.files["/a/b.txt"] = b"new"
    assert Path(utils.download(url)).read_bytes() == b"old" and len(site.asked) == 2
    assert Path(utils.download(url, overwrite=True)).read_bytes() == b"new"


def test_a_broken_transfer_is_tried_again_and_loses_nothing(site):
    site.files["/b"], site.cuts = b"whole", 3
    Path("b").write_bytes(b"mine")
    with pytest.raises(mx.MXNetError, match=r"last 1 bytes did not come.*put a copy of it at b"):
        utils.download(f"{site.url}/b", overwrite=True, retries=2)
    assert os.listdir() == ["b"] and Path("b").read_bytes() == b"mine"
    assert Path(utils.download(f"{site.url}/b", overwrite=True)).read_bytes() == b"whole"
    assert len(site.asked) == 4


def test_what_cannot_be_fetched(site):
    with pytest.raises(mx.MXNetError, match="404"):
        utils.download(f"{site.url}/missing")
    with pytest.raises(ValueError, match="give an fname"):
        utils.download(f"{site.url}/")
    with pytest.raises(ValueError, match="must start with http"):
        utils.download("no-such-file")
    assert site.asked == ["/missing"] and not os.listdir()


def test_mnist_as_arrays(site):
    site.files = {f"/data/mnist/{name}.gz": gzip.compress(data) for name, data in MNIST.items()}
    for _ in range(2):
        found = utils.get_mnist()
        wanted = IMAGES[:, None].astype("float32") / 255
        np.testing.assert_array_equal(found["train_data"], wanted, strict=True)
        np.testing.assert_array_equal(found["test_label"], np.int8([3, 1]), strict=True)
    assert len(site.asked) == 4
    Path("t10k-labels-idx1-ubyte.gz").write_text("<!DOCTYPE html><html>Not found</html>")
    with pytest.raises(mx.MXNetError, match=r"ubyte\.gz is not an IDX file"):
        utils.get_mnist()


def test_mnist_as_iterators(site):
    site.files["/mxnet/data/mnist.zip"] = zipped(MNIST)
    train, test = utils.get_mnist_iterator(2, (784,))
    assert [[x.data[0].shape for x in each] for each in (train, test)] == [
        [(2, 784)] * 2,
        [(2, 784)],
    ]
    os.remove("data/mnist.zip")
    assert next(utils.get_mnist_iterator(1, (1, 28, 28), 2, 1)[1]).label[0].asscalar() == 1
    assert len(site.asked) == 1


def test_archives_and_models(site):
    names = [f"cifar/{part}.{kind}" for part in ("train", "test") for kind in ("rec", "lst")]
    stem = "/models/imagenet/inception-bn/Inception-BN"
    site.files = {
        "/mxnet/data/cifar10.zip": zipped(dict.fromkeys(names, b"cifar")),
        "/data/mnist/mnist.pkl.gz": b"pickle",
        "/a.zip": zipped({"in/a": b"zip", "kept": b"theirs"}),
        "/b.bz2": bz2.compress(b"bz2"),
        f"{stem}-symbol.json": b"symbol",
        f"{stem}-0126.params": b"params",
    }
    utils.get_cifar10(), utils.get_mnist_pkl()
    Path("data/kept").write_bytes(b"mine")
    utils.get_zip_data("data", f"{site.url}/a.zip", "a.zip")
    utils.get_bz2_data("data", "b", f"{site.url}/b.bz2", "b.bz2")
    prefix, epoch = utils.download_model("imagenet1k-inception-bn", "models")
    paths = [f"data/{x}" for x in ("cifar/test.rec", "mnist.pkl.gz", "in/a", "kept", "b")]
    found = [Path(path).read_text() for path in (*paths, f"{prefix}-{epoch:04d}.params")]
    assert found == ["cifar", "pickle", "zip", "mine", "bz2", "params"]
    assert utils.download_model("unknown") == (None, 0) and not Path("data/b.bz2").exists()


def test_a_damaged_archive_leaves_no_part_of_itself(site):
    site.files = {
        "/a": zipped({"a": b"text"}).replace(b"text", b"test"),
        "/b": bz2.compress(b"b")[:-9],
    }
    with pytest.raises(mx.MXNetError, match=r"a\.zip is truncated or damaged"):
        utils.get_zip_data(".", f"{site.url}/a", "a.zip")
    with pytest.raises(mx.MXNetError, match=r"b\.bz2 is truncated or damaged"):
        utils.get_bz2_data(".", "b", f"{site.url}/b", "b.bz2")
    assert sorted(os.listdir()) == ["a.zip", "b.bz2"]
