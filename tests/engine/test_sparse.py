"""Sparse storage, and the choice between FCompute, FComputeEx and the dense fallback."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse
from support import array

import minigraph as mx
from minigraph.runtime.program import warn_once

S = mx.sym
DENSE = np.array([[0, -1, 2], [0, 0, 0], [3, 0, -4]], "float32")
OTHER = np.array([[0, 1, 0], [0, 0, 5], [0, 0, 0]], "float32")
either = pytest.mark.parametrize("stype", ["csr", "row_sparse"])


@pytest.fixture(autouse=True)
def no_unexpected_fallback(backend):
    warn_once.cache_clear()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


def test_parts_and_conversions():
    csr = array(DENSE).tostype("csr")
    assert [part.asnumpy().tolist() for part in (csr.data, csr.indices, csr.indptr)] == [
        [-1, 2, 3, -4],
        [1, 2, 0, 2],
        [0, 2, 2, 4],
    ]
    rows = csr.tostype("row_sparse")
    assert (
        rows.indices.asnumpy().tolist() == [0, 2]
        and repr(rows) == "\n<RowSparseNDArray 3x3 @cpu(0)>"
    )
    for each in (
        rows,
        rows.tostype("csr"),
        mx.nd.cast_storage(csr, "default"),
        pickle.loads(pickle.dumps(csr)),
        csr.astype("float64"),
    ):
        np.testing.assert_array_equal(each.asnumpy(), DENSE)
    np.testing.assert_array_equal(csr[1:].asnumpy(), DENSE[1:])
    np.testing.assert_array_equal(rows.retain(array([2])).asnumpy(), DENSE * [[0], [0], [1]])


def test_scipy_both_ways_with_unsorted_and_repeated_columns():
    matrix = scipy.sparse.csr_matrix(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    converted = mx.nd.array(matrix)
    assert (converted.stype, converted.dtype) == ("csr", np.float64)
    assert converted.asscipy().toarray().tolist() == [[2, 0, 5], [0, 0, 0]]
    assert mx.nd.sparse.csr_matrix(([7], ([1], [2]))).asnumpy().tolist() == [[0, 0, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.nd.sparse.csr_matrix(([1], [5], [0, 1]), shape=(1, 3)),
        lambda: mx.nd.sparse.csr_matrix(([1], [0], [0, 2]), shape=(1, 3)),
        lambda: mx.nd.sparse.row_sparse_array(([[1]], [4]), shape=(2, 1)),
        lambda: mx.nd.sparse.row_sparse_array(([[1, 2]], [0]), shape=(2, 3)),
        lambda: mx.nd.ones((2, 2, 2)).tostype("csr"),
        lambda: mx.nd.ones(2).tostype("coo"),
    ],
)
def test_malformed_arrays_are_refused(make):
    with pytest.raises(mx.MXNetError):
        make()


@either
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize(
    "make",
    [
        S.relu,
        S.tanh,
        S.abs,
        S.square,
        lambda x: x * 3,
        lambda x: x + S.Variable("y", stype=x.attr("stype")),
    ],
)
def test_functions_that_keep_zero_stay_sparse_both_ways(make, stype, grad_req):
    net = make(S.Variable("x", stype=stype, attr={"stype": stype}))
    assert net.infer_storage_type()[1] == [stype]
    results = []
    for storage in stype, "default":
        stypes = dict.fromkeys(net.list_arguments(), storage)
        # In float32, one unit of difference in tanh is large beside 1 - y * y.
        types = dict.fromkeys(stypes, "float64")
        executor = net.simple_bind(mx.cpu(), grad_req, types, stypes, x=(3, 3))
        executor.copy_params_from({"x": DENSE, "y": OTHER}, allow_extra_params=True)
        executor.grad_dict["x"][:] = OTHER
        (output,) = executor.forward(is_train=True)
        executor.backward(array(DENSE + OTHER, "float64").tostype(storage))
        assert output.stype == executor.grad_dict["x"].stype == storage
        assert executor.debug_str().count("FComputeEx") >= 2 * (storage == stype)
        results.append([output.asnumpy(), *(each.asnumpy() for each in executor.grad_arrays)])
    np.testing.assert_allclose(*results, 1e-11)


@either
@pytest.mark.parametrize(
    "function",
    [
        lambda nd, x: nd.sigmoid(x),
        lambda nd, x: x + 1,
        lambda nd, x: x * np.inf,
        lambda nd, x: x + array(OTHER),
        lambda nd, x: nd.FullyConnected(x, x, num_hidden=3, no_bias=True),
        lambda nd, x: nd.flatten(x),
    ],
)
def test_other_operators_fall_back_with_one_warning(function, stype):
    sparse = array(DENSE).tostype(stype)
    with pytest.warns(RuntimeWarning, match=f"{stype} storage") as caught:
        results = [function(mx.nd, sparse) for _ in range(2)]
    assert len(caught) == 1 and results[1].stype == "default"
    np.testing.assert_array_equal(results[1], function(mx.nd, array(DENSE)))


def test_a_fallback_has_the_right_gradient_and_shows_in_debug_str():
    net = S.sigmoid(S.sparse.relu(S.Variable("x", stype="csr")))
    with pytest.warns(RuntimeWarning):
        executor = net.simple_bind(mx.cpu(), x=(3, 3))
    output = executor.forward(is_train=True, x=DENSE)[0].asnumpy()
    executor.backward(mx.nd.ones((3, 3)))
    np.testing.assert_allclose(
        executor.grad_dict["x"].asnumpy(), output * (1 - output) * (DENSE > 0), 1e-6
    )
    assert "FComputeEx" in executor.debug_str() and "dense fallback" in executor.debug_str()
    assert all(
        tensor.offset is None for tensor in executor.memory_plan.tensors if tensor.stype == "csr"
    )


def test_relu_of_a_billion_elements_costs_only_the_stored_ones():
    keys = np.random.default_rng(0).choice(10**9, 10**6, replace=False)
    data = np.random.randn(10**6).astype("float32")
    matrix = mx.nd.sparse.csr_matrix((data, divmod(keys, 10**4)), shape=(10**5, 10**4))
    tracemalloc.start()
    result = mx.nd.relu(matrix)
    executor = S.relu(S.Variable("x")).bind(mx.cpu(), [matrix], [matrix.copy()])
    executor.forward(is_train=True)
    executor.backward(matrix)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    for each in result, executor.grad_dict["x"]:
        np.testing.assert_array_equal(each.data, np.maximum(data[keys.argsort()], 0))
