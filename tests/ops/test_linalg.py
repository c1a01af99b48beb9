"""What the recorded results and `check_operator` leave out of linear algebra."""

import numpy as np
import pytest
from support import array, bind

import minigraph as mx

S, nd, x = mx.sym, mx.nd, mx.sym.var("x")


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


@pytest.mark.parametrize("name", ["potrf", "syevd"])
def test_the_gradient_for_symmetric_changes(name):
    net = getattr(S.linalg, name)(x + x.swapaxes(1, 2))
    values = np.random.uniform(-0.5, 0.5, (2, 3, 3)) + np.diag([2, 4, 6])
    mx.test_utils.check_numeric_gradient(net, [values], dtype="float64")


@pytest.mark.parametrize(
    "name, words",
    [("potrf", "not positive definite"), ("inverse", "singular"), ("potri", "singular")],
)
def test_an_unfit_matrix_is_named(name, words):
    with pytest.raises(mx.MXNetError, match=f"{name}.*{words}"):
        getattr(nd.linalg, name)(array([[1, 0], [0, 0]]))


def test_a_singular_determinant_has_the_cofactors_as_its_gradient():
    executor = bind(S.linalg.det(x), {"x": np.array([[1.0, 2], [3, 6]])})
    executor.forward(is_train=True)
    executor.backward(array([1], "float64"))
    np.testing.assert_allclose(executor.grad_dict["x"].asnumpy(), [[6, -3], [-2, 1]])


def test_the_other_triangle_is_never_read():
    a, b = array([[2, np.nan], [1, 4]]), array([[2], [9]])
    assert nd.linalg.trsm(a, b).asnumpy().tolist() == [[1], [2]]
    assert nd.linalg_trmm(a, b).asnumpy().tolist() == [[4], [38]]


def test_gemm_rounds_float16_once():
    big = array([[300]], "float16")
    assert nd.linalg.gemm2(big, big, alpha=0.01).asscalar() == 900
    assert nd.linalg.gemm(big, big, big, beta=-299).asscalar() == 300


def test_products_run_in_compiled_kernels(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    steps = S.linalg.gemm2(x, x).simple_bind(mx.cpu(), x=(2, 3, 3)).debug_str()
    assert "Convolve" in steps and "numpy" not in steps
