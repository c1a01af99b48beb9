"""Integers in all 64 bits, and normalisations at the ends of the range, on the GPU."""

import itertools

import numpy as np
import pytest
from support import assert_same_bits, train_step
from support.gpu import GPU, S, bind_on, kernels_of, run_on, side_by_side, values_for

import minigraph as mx

EDGES = [-(2**63), -(2**53) - 1, -7, -1, 0, 1, 3, 39, 2**62 + 12345, 2**63 - 1]


def test_integers_have_the_cpus_values():
    a, b = S.Variable("a"), S.Variable("b")
    net = S.Group([a / b, a % b, a**b, a - (2**53 + 1), S.rint(a), a.clip(-np.inf, 2**62 + 1)])
    pairs = np.array(list(itertools.product(EDGES, EDGES)))
    values = {"a": pairs[:, 0], "b": pairs[:, 1]}
    found, wanted = (
        [y.asnumpy().tolist() for y in bind_on(ctx, net, values, "null").forward()]
        for ctx in (GPU, mx.cpu())
    )
    assert found == wanted
    assert found[1] == [a % b if b else 0 for a, b in pairs.tolist()]


def extreme(shape, dtype):
    """Of the order of the largest value. The first row and the first column are constant."""
    if len(shape) == 1:
        return np.ones(shape, dtype)
    values = np.random.uniform(-0.5, 1, shape)
    values[0] = values[:, 0] = 0.777
    return (values * np.finfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("dtype, tolerance", [("float16", 2e-3), ("float32", 1e-5)])
def test_normalisations_of_constant_and_huge_data(dtype, tolerance):
    """The shapes reach every kernel that can take a wide sum or a sum of squares."""
    layers = [S.BatchNorm, S.BatchNorm, S.LayerNorm, S.LayerNorm]
    shapes = [(7, 8), (1103, 8), (8, 12), (3, 301), (2, 30, 4)]
    net = side_by_side([*layers, lambda x: S.L2Normalization(x, mode="channel")])
    values = values_for(net, shapes, extreme, dtype)
    executor = bind_on(GPU, net, values)
    found, wanted = train_step(executor), run_on(mx.cpu(), net, values)
    methods = {f"sum_columns_{method}" for method in ("alone", "split", "staged")}
    assert methods | {"sum_short_rows", "sum_long_rows"} <= kernels_of(executor)
    for a, b in zip(found, wanted, strict=True):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, 0, tolerance * float(abs(b).max()))
    constant = found[0][:, 0], found[1][:, 0], found[2][0], found[3][0]
    assert all((each == 1).all() for each in constant)  # which is beta
    assert_same_bits(found[2:5], wanted[2:5])
