"""Steps that run together in bands of rows give the bits that they give apart."""

import numpy as np
import pytest
from support import assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.native.backend import _NativeCode
from minigraph.runtime.backend import LOADERS

S = mx.sym
x = S.Variable("x")


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """Bands are for data that overflows the cache."""
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    native = LOADERS["native"](mx.cpu())
    monkeypatch.setattr(native, "processor", native.processor._replace(second_cache=32 << 10))


def values_for(net, shape):
    shapes = zip(net.list_arguments(), net.infer_shape(x=shape)[0], strict=True)
    return {name: np.random.randn(*each).astype("float32") for name, each in shapes}


def kinds(executor, phase):
    return [step.kernel for step in executor.memory_plan.steps if step.phase == phase]


def check_against_separate_steps(net, values, grad_req="write"):
    def results(**switches):
        executor = bind(net, values, grad_req, poison=True, **switches)
        return [executor.forward()[0].asnumpy(), *train_step(executor)]

    assert_same_bits(results(), results(disable="bands"))


@pytest.mark.parametrize("make", [S.softmax, S.log_softmax, S.LayerNorm])
@pytest.mark.parametrize("shape", [(1031, 37), (3, 200, 50)])
def test_rows_are_read_once_in_each_direction(make, shape):
    net = make(x)
    values = values_for(net, shape)
    executor = bind(net, values)
    assert kinds(executor, "forward") == ["RowBands"]
    assert kinds(executor, "backward").count("RowBands") == 1
    assert "Map" not in kinds(executor, "backward")
    check_against_separate_steps(net, values)


def test_rows_that_are_summed_in_two_stages():
    net = S.LayerNorm(x)
    check_against_separate_steps(net, values_for(net, (9, 20000)))


def crossed():
    """A value for each row is also read as a value for each column."""
    totals = S.sum(x, axis=1, keepdims=True)
    return S.broadcast_add(S.broadcast_mul(x, totals), S.reshape(totals, (1, -1)))


def centred():
    """The sums of the columns are needed before the rows can go on."""
    weights = S.softmax(x)
    return S.softmax(S.broadcast_sub(weights, S.sum(weights, axis=0, keepdims=True)))


@pytest.mark.parametrize(
    "make",
    [
        crossed,
        centred,
        lambda: S.tanh(S.transpose(S.softmax(S.transpose(S.tanh(x))))),
        lambda: S.Group([y := S.softmax(x), S.max(y, axis=1), S.LayerNorm(y + x)]),
    ],
)
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_values_that_leave_a_band_are_whole(make, grad_req):
    net = make()
    check_against_separate_steps(net, values_for(net, (600, 600)), grad_req)


def test_softmax_still_runs_in_place():
    net = S.transpose(S.softmax(S.transpose(x), name="rows"))
    executor = net.simple_bind(mx.cpu(), "null", x=(50, 900))
    assert "RowBands" in kinds(executor, "forward")
    assert executor.memory_plan.arena_size < 1.1 * 50 * 900 * 4


def separable(stride):
    spread = S.Convolution(x, kernel=(3, 3), pad=(1, 1), stride=stride, num_filter=40, num_group=40)
    return S.relu(S.Convolution(S.relu(spread), kernel=(1, 1), num_filter=70))


@pytest.mark.parametrize("stride", [(1, 1), (2, 1)])
def test_a_depthwise_layer_runs_inside_the_next(stride):
    net = separable(stride)
    values = values_for(net, (3, 40, 23, 19))
    executor = bind(net, values, "null")
    assert "Separable" in kinds(executor, "forward")
    assert "Depthwise" not in kinds(executor, "forward")
    apart = bind(net, values, "null", disable="bands")
    assert_same_bits(*[[each.forward()[0].asnumpy()] for each in (executor, apart)])
    check_against_separate_steps(net, values)


def test_numpy_can_run_bands(monkeypatch):
    net = S.softmax(separable((1, 1)))
    values = values_for(net, (3, 40, 23, 19))
    executor = bind(net, values, "null")
    assert {"Separable", "RowBands"} <= set(kinds(executor, "forward"))
    compiled = executor.forward()[0].asnumpy()
    monkeypatch.setattr(_NativeCode, "has_kernel", lambda self, index: False)
    np.testing.assert_allclose(bind(net, values, "null").forward()[0].asnumpy(), compiled, 0, 1e-4)
