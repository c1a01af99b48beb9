"""Contractions over very many terms keep their precision, in every direction."""

import tracemalloc

import numpy as np
import pytest
from support import assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.test_utils import environment

S = mx.sym
x, w = S.Variable("x"), S.Variable("w")
MANY = 1 << 19


def dense(filters):
    return S.FullyConnected(x, w, num_hidden=filters, no_bias=True)


def convolution(kernel, filters, **attrs):
    return S.Convolution(x, w, kernel=kernel, num_filter=filters, no_bias=True, **attrs)


# A layer, and the shapes of x and w. Each has a long sum in one direction at least.
LAYERS = {
    "vectors": (S.dot(x, w), (MANY + 5,), (MANY + 5,)),
    "matrices": (S.dot(x, w), (2, MANY), (MANY, 2)),
    "batches": (S.batch_dot(x, w), (3, 2, 70_001), (3, 70_001, 3)),
    "features": (dense(70), (7, 50_001), (70, 50_001)),
    "filters": (dense(MANY), (2, 2), (MANY, 2)),
    "samples": (dense(2), (MANY, 3), (2, 3)),
    "taps and channels": (convolution((9, 9), 20, pad=(1, 1)), (1, 700, 9, 10), (20, 700, 9, 9)),
    "a row of taps": (convolution((40_000,), 2, pad=(2,)), (1, 2, 40_000), (2, 2, 40_000)),
    "depthwise taps": (convolution((20_000,), 16, num_group=16), (1, 16, 20_001), (16, 1, 20_000)),
    "depthwise pixels": (convolution((2,), 16, num_group=16), (1, 16, MANY + 9), (16, 1, 2)),
    "transposed": (
        S.Deconvolution(x, w, kernel=(4,), stride=(2,), num_filter=2),
        (1, 60_000, 3),
        (60_000, 2, 4),
    ),
}


# Their data's gradient would take time in the square of their taps.
FORWARD_ONLY = LAYERS["a row of taps"][0], LAYERS["depthwise taps"][0]


def results(net, values):
    if any(net is each for each in FORWARD_ONLY):
        return [bind(net, values, "null").forward()[0].asnumpy()]
    executor = bind(net, values)
    (output,) = executor.forward(is_train=True)
    executor.backward(mx.nd.ones(output.shape, dtype=output.dtype))
    return [each.asnumpy() for each in (output, *executor.grad_arrays)]


@pytest.mark.parametrize("name", LAYERS)
def test_equal_terms_do_not_drift(name, monkeypatch):
    """Equal terms round the same way at every step, which is the worst case for a running sum."""
    net, *shapes = LAYERS[name]
    values = {key: np.full(shape, 0.1, "float32") for key, shape in zip("xw", shapes, strict=True)}
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    exact = results(net, {key: each.astype("float64") for key, each in values.items()})
    for backend in "native", "numpy":
        monkeypatch.setenv("MINIGRAPH_CPU", backend)
        for found, wanted in zip(results(net, values), exact, strict=True):
            np.testing.assert_allclose(found, wanted, 1e-4, err_msg=backend)


@pytest.mark.parametrize("name", LAYERS)
def test_every_term_is_counted_once(name):
    """Sums of small whole numbers are exact in any order."""
    net, *shapes = LAYERS[name]
    values = {
        key: np.random.randint(-2, 3, shape).astype("float32")
        for key, shape in zip("xw", shapes, strict=True)
    }
    found = []
    for backend in "native", "numpy":
        with environment("MINIGRAPH_CPU", backend):
            found.append(results(net, values))
    for native, numpy in zip(*found, strict=True):
        np.testing.assert_array_equal(native, numpy)


def test_a_weight_gradient_over_millions_of_samples(backend):
    count = 1 << 24
    executor = dense(1).simple_bind(mx.cpu(), {"w": "write"}, x=(count, 1))
    executor.arg_dict["x"][:] = 0.1
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones((count, 1)))
    assert executor.grad_dict["w"].asscalar() == pytest.approx(0.1 * count, 1e-4)


@pytest.mark.parametrize("filters", [2, 150])
def test_the_order_of_a_long_sum_ignores_threads_and_the_batch(filters, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    data, weights = (np.random.randn(rows, 9001).astype("float32") for rows in (40, filters))
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("MINIGRAPH_NUM_THREADS", threads)
        found.append(train_step(bind(dense(filters), {"x": data, "w": weights})))
    assert_same_bits(*found)
    alone = train_step(bind(dense(filters), {"x": data[:1], "w": weights}))
    np.testing.assert_array_equal(alone[0], found[0][0][:1])


def test_a_nan_in_unpadded_weights_stays_in_its_own_filter(backend):
    weights = np.ones((2, 9000, 2), "float32")
    weights[1, 0, 0] = np.nan
    found = mx.nd.batch_dot(mx.nd.ones((2, 1, 9000)), mx.nd.array(weights)).asnumpy()
    np.testing.assert_array_equal(found.ravel(), [9000, 9000, np.nan, 9000])


@pytest.mark.parametrize(
    "product, left, right",
    [
        (mx.nd.dot, (1 << 18,), (1 << 18,)),
        (mx.nd.dot, (2, 1 << 18), (1 << 18, 2)),
        (mx.nd.batch_dot, (1 << 12, 1, 64), (1 << 12, 64, 1)),
    ],
)
def test_narrow_products_are_not_padded_to_whole_registers(product, left, right, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    left, right = mx.nd.ones(left), mx.nd.ones(right)
    product(left, right)
    tracemalloc.start()
    try:
        product(left, right)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * (left.size + right.size)
