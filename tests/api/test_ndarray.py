"""Arrays."""

import pickle

import numpy as np
import pytest
from support import array, assert_same_bits
from support.indexing import KEYS, VALUES

import minigraph as mx
from minigraph.frontend.arithmetic import BINARY

pytestmark = pytest.mark.usefixtures("backend")


def test_creation_and_defaults():
    assert mx.nd.array(np.arange(3)).dtype is np.float32
    assert mx.nd.array(array([1], "float16")).dtype is np.float16
    assert mx.nd.full((1, 2), 7, dtype="int8").asnumpy().tolist() == [[7, 7]]
    assert mx.nd.arange(1, 4, 1.5, repeat=2).asnumpy().tolist() == [1, 1, 2.5, 2.5]
    with mx.cpu(1):
        assert mx.nd.zeros(2).context == mx.cpu(1) != mx.cpu()
    with pytest.raises(TypeError, match="real numbers"):
        mx.nd.array(["a"])


def test_printing():
    assert repr(mx.nd.ones((2, 3))) == "\n[[1. 1. 1.]\n [1. 1. 1.]]\n<NDArray 2x3 @cpu(0)>"
    assert str(array([4, 5])[0]) == "\n[4.]\n<NDArray 1 @cpu(0)>"


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_subscripts_read_and_write_as_in_numpy(key):
    data, wanted = array(VALUES), VALUES.copy()
    np.testing.assert_array_equal(data[key].asnumpy(), wanted[key], strict=True)
    for value in -1, -wanted[key], array(2 * wanted[key]):
        data[key] = wanted[key] = value
        np.testing.assert_array_equal(data, wanted)


def test_contiguous_slices_and_reshapes_are_views_and_the_rest_copies():
    data = mx.nd.zeros((2, 3))
    data[1][1:][:] = 5
    data.reshape(-1)[0] = 7
    data[:, 0][:] = data.copy()[:] = data.asnumpy()[:] = np.asarray(data)[:] = 9
    assert data.asnumpy().tolist() == [[7, 0, 0], [0, 5, 5]]
    with pytest.raises(IndexError):
        data[2]


def test_arithmetic_broadcasts_and_takes_numbers_on_either_side():
    a, b = np.array([[1.0], [2.0]]), np.array([1.0, 3.0])
    for function in (
        lambda a, b: (a + b) * 2 - 1 / b + (3 - a) ** 2 + 2**b - abs(-a) / b,
        lambda a, b: (a > b) * 1 + (a <= 1) * 2 + (a == b) * 4 + (np.float32(2) * a != 2) * 8,
    ):
        np.testing.assert_allclose(function(array(a), array(b)), function(a, b), 1e-6)
    data = array(VALUES)
    view = data[1]
    view += array([1, 1, 1, 1])
    view *= 2
    np.testing.assert_array_equal(data[1], (VALUES[1] + 1) * 2)
    with pytest.raises(mx.MXNetError, match="out has the shapes"):
        view += data


def test_out_may_be_an_input_or_overlap_one():
    data = array([[1, 2], [3, 4]])
    assert mx.nd.transpose(data, out=data) is data
    assert data.asnumpy().tolist() == [[1, 3], [2, 4]]
    line = mx.nd.arange(100)
    mx.nd.negative(line[:-1], out=line[1:])
    np.testing.assert_array_equal(line[1:], -np.arange(99))


def test_copyto_converts_and_checks():
    target = mx.nd.zeros(2, dtype="float16")
    assert array([1, 1e6]).copyto(target).asnumpy().tolist() == [1, np.inf]
    with pytest.raises(mx.MXNetError, match="cannot be copied"):
        mx.nd.ones(3).copyto(target)


def test_dlpack_shares_memory_both_ways():
    data = mx.nd.zeros(3)
    np.from_dlpack(data)[0] = 1
    mx.nd.from_dlpack(data.to_dlpack_for_write())[1] = 2
    assert data.asnumpy().tolist() == [1, 2, 0]
    source = np.zeros(3)
    mx.nd.from_dlpack(source)[:] = 4
    assert source.tolist() == [4, 4, 4]
    with pytest.raises(mx.MXNetError, match="contiguous"):
        mx.nd.from_dlpack(source[::2])


def test_python_protocols():
    data = array([[1, 2], [3, 4]], "int32")
    assert [row.sum().asscalar() for row in data] == [3, 7] and len(data) == 2
    assert bool(data[0, 0]) and float(data[1, 1]) == 4 and data.T[0].asnumpy().tolist() == [1, 3]
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(data)).asnumpy(), data.asnumpy(), strict=True
    )
    with pytest.raises(ValueError, match="ambiguous"):
        bool(data)


def test_tests_for_special_values():
    data = array([np.nan, -np.inf, 1])
    found = [
        getattr(mx.nd.contrib, name)(data).asnumpy() for name in ("isnan", "isinf", "isfinite")
    ]
    np.testing.assert_array_equal(found, np.eye(3))


def test_mistakes_name_their_cause():
    with pytest.raises(mx.MXNetError, match="'bias' is missing"):
        mx.nd.FullyConnected(array([[1]]), array([[1]]), num_hidden=1)
    with pytest.raises(TypeError, match="must be of type NDArray"):
        mx.nd.relu(np.ones(2))
    with pytest.raises(AttributeError, match="use 'Pooling'"):
        mx.nd.Poolling(array([1]))


@pytest.mark.parametrize("name", BINARY)
def test_the_shortcut_for_like_arrays_gives_what_the_operator_gives(name):
    left, right = (mx.nd.array(x, mx.cpu(1)) for x in ([5, 0, 2, 3], [3, 4, 2, 0.5]))
    found = getattr(mx.nd, name)(left, right)
    wanted = getattr(mx.nd, BINARY[name].broadcast)(left, right)
    assert found.context == wanted.context
    assert_same_bits([found.asnumpy()], [wanted.asnumpy()])
