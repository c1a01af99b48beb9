"""The general contraction kernels sum very many terms in blocks."""

import numpy as np
import pytest
from support.gpu import GPU, S, bind_on, kernels_of, whole_numbers

import minigraph as mx

MANY = 30_007


@pytest.mark.parametrize(
    "samples, features, filters", [(2, MANY, 2), (2, 2, MANY), (MANY, 2, 2)], ids=str
)
def test_long_sums_are_precise_and_complete(samples, features, filters, monkeypatch):
    monkeypatch.setattr("minigraph.cuda.lowering._LEAST_WEIGHT_BLOCKS", 2)  # so parts are long
    net = S.FullyConnected(S.Variable("x"), S.Variable("w"), num_hidden=filters, no_bias=True)
    for make, tolerance in (
        (lambda shape, dtype: np.full(shape, 0.1, dtype), 5e-5),
        (
            whole_numbers,
            0,
        ),
    ):
        x, w = make((samples, features), "float32"), make((filters, features), "float32")
        executor = bind_on(GPU, net, {"x": x, "w": w}, disable="libraries")
        assert {"convolve*", "convolve_weight*"} <= kernels_of(executor)
        (output,), head = executor.forward(is_train=True), np.ones((samples, filters))
        executor.backward(mx.nd.array(head, GPU))
        exact = x.astype("float64") @ w.T, head @ w, head.T @ x
        for found, wanted in zip((output, *executor.grad_arrays), exact, strict=True):
            np.testing.assert_allclose(found.asnumpy(), wanted, tolerance)
