"""Winograd's algorithm runs only where a small absolute error is harmless."""

import numpy as np
import pytest
from support import bind

import minigraph as mx

S = mx.sym
SHAPE = (1, 32, 16, 16)


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")


def conv(data, size=3):
    return S.Convolution(
        data, kernel=(size, size), pad=(size // 2,) * 2, num_filter=32, no_bias=True
    )


def count_winograd(after, **switches):
    options = mx.BindOptions(**switches)
    executor = after(conv(S.Variable("x"))).simple_bind(mx.cpu(), x=SHAPE, options=options)
    return executor.debug_str().count(": Winograd")


@pytest.mark.parametrize(
    "after",
    [
        S.relu,
        S.LeakyReLU,
        lambda y: S.sqrt(S.Activation(y, "softrelu")),
        S.BatchNorm,
        S.InstanceNorm,
        lambda y: S.relu(y * 0.5 + S.Variable("z") / 3),
        lambda y: S.tanh(S.Pooling(S.concat(y, y), (2, 2))),
        lambda y: S.relu(conv(y, 1)),
    ],
)
def test_it_serves_all_three_directions_before_an_activation_or_a_normalisation(after):
    assert (count_winograd(after), count_winograd(after, disable="winograd")) == (3, 0)


@pytest.mark.parametrize(
    "after",
    [
        lambda y: y,
        lambda y: S.Flatten(y + 1),
        lambda y: conv(y, 1),
        lambda y: S.relu(S.sqrt(y)),
        lambda y: S.relu(S.log(S.Pooling(y * y, (2, 2), "avg"))),
        lambda y: S.relu(1 / y),
        lambda y: S.relu(S.Variable("z") / y),
        lambda y: S.relu(y > 0),
        lambda y: S.relu(S.Cast(S.Cast(y, "int32"), "float32") + y),
        lambda y: S.Group([S.relu(y), y]),
        lambda y: S.relu(y) + S.sqrt(y),
    ],
)
def test_anything_else_gets_the_direct_kernel(after):
    assert count_winograd(after) == 0 == count_winograd(after, precision="fast")


def test_a_convolution_of_non_negative_values_is_not_negative():
    """https://github.com/pytorch/pytorch/issues/30934"""
    data, weight = np.zeros(SHAPE, "float32"), np.random.rand(32, 32, 3, 3).astype("float32")
    data[:, :, 2::7, 1::6] = np.random.rand(1, 32, 2, 3)
    padded = np.pad(data.astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    wanted = np.sqrt(np.einsum("nchwij,fcij->nfhw", windows, weight))
    executor = bind(
        S.sqrt(conv(S.Variable("x"))), {"x": data, "convolution0_weight": weight}, "null"
    )
    np.testing.assert_allclose(executor.forward()[0].asnumpy(), wanted, 1e-6)
