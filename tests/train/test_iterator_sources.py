"""Iterators own their samples, change no label silently, and pass over no keyword."""

import numpy as np
import pytest

import minigraph as mx

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def idx_files(tmp_path):
    for name, values in ("image", [[[0, 255]], [[128, 1]]]), ("label", [3, 255]):
        shape = np.shape(values)
        header = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
        (tmp_path / name).write_bytes(header + np.array(values, "u1").tobytes())
    return {"image": tmp_path / "image", "label": tmp_path / "label", "batch_size": 2}


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("make", [np.array, mx.nd.array])
def test_an_iterator_copies_its_sources(make, dtype):
    data, labels = make([1, 2], dtype=dtype), make([3, 4], dtype=dtype)
    batches = mx.io.NDArrayIter(data, labels, batch_size=2)
    data[:], labels[:] = 0, 0
    for _ in range(2):
        batch = next(batches)
        assert [x.asnumpy().tolist() for x in batch.data + batch.label] == [[1, 2], [3, 4]]
        batch.data[0][:] = 9
        batches.reset()


def test_an_iterator_copies_a_scipy_matrix():
    matrix = pytest.importorskip("scipy.sparse").csr_matrix(np.eye(2, dtype="float32"))
    batches = mx.io.NDArrayIter(matrix)
    matrix.data[:] = 5
    assert next(batches).data[0].asnumpy().tolist() == [[1, 0]]


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_an_iterator_takes_a_sparse_float16_array(stype):
    pytest.importorskip("scipy")
    batches = mx.io.NDArrayIter(mx.nd.array(np.eye(2), dtype="float16").tostype(stype))
    (data,) = next(batches).data
    assert (data.stype, data.asnumpy().tolist()) == ("csr", [[1, 0]])
    assert data.dtype == batches.provide_data[0].dtype == np.float16


@pytest.mark.parametrize(
    "label, dtype",
    [(2**24 + 1, "int32"), (2**24 + 1, "float64"), (2**60 + 1, "int64"), (1e39, "float64")],
)
def test_a_label_that_float32_changes_gets_a_warning(label, dtype):
    labels = np.array([7, label], dtype)
    with pytest.warns(UserWarning, match="in float32. To fix: pass mx.nd.array"):
        mx.io.NDArrayIter(np.zeros(2), labels)
    batch = next(mx.io.NDArrayIter(np.zeros(2), mx.nd.array(labels, dtype=dtype), 2))
    assert batch.label[0].asnumpy().tolist() == labels.tolist()


@pytest.mark.parametrize("labels", [[0.1, np.nan], [True, False], [2**30, -np.inf], ["1", "2"]])
def test_ordinary_labels_get_none(labels):
    (found,) = next(mx.io.NDArrayIter(np.zeros(2), np.array(labels), 2)).label
    np.testing.assert_array_equal(found.asnumpy(), np.array(labels).astype("float32"), strict=True)


def test_a_misspelt_keyword_gets_a_warning(idx_files):
    with pytest.warns(UserWarning, match="'shufle'. To fix: use 'shuffle'"):
        batches = mx.io.MNISTIter(**idx_files, shufle=False)
    with pytest.warns(UserWarning, match="'dta' to rename. To fix: use 'data'"):
        mx.io.PrefetchingIter(batches, [{"dta": "image"}])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_mnist_takes_mxnets_keywords(idx_files, dtype):
    options = {"silent": True, "prefetch_buffer": 1, "ctx": "cpu", "shuffle": False, "flat": True}
    batch = next(mx.io.MNISTIter(**idx_files, **options, dtype=dtype))
    assert batch.data[0].dtype == batch.label[0].dtype == np.dtype(dtype)
    assert (batch.data[0].asnumpy() * 256).tolist() == [[0, 255], [128, 1]]
    assert batch.label[0].asnumpy().tolist() == [3, 255]


def test_mnist_refuses_a_type_that_would_blank_its_pixels(idx_files):
    with pytest.raises(mx.MXNetError, match="all would be 0"):
        mx.io.MNISTIter(**idx_files, dtype="uint8")
