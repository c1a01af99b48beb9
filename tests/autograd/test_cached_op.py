"""A symbol that is called as one operator."""

import copy
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.taped import variable

import minigraph as mx
from minigraph import autograd, nd
from minigraph.runtime import trace

S = mx.sym
SHAPES = {"conv_weight": (4, 3, 3, 3), "fc_weight": (2, 36), "fc_bias": (2,)}


def network(F, data, conv_weight, bn_gamma, bn_beta, bn_moving_mean, bn_moving_var, *dense):
    x = F.Convolution(data, conv_weight, kernel=(3, 3), num_filter=4, no_bias=True)
    x = F.BatchNorm(x, bn_gamma, bn_beta, bn_moving_mean, bn_moving_var, fix_gamma=False)
    return F.FullyConnected(F.tanh(x), *dense, num_hidden=2, name="fc")


NAMES = "data conv_weight bn_gamma bn_beta bn_moving_mean bn_moving_var fc_weight fc_bias".split()  # noqa: SIM905
SYMBOL = network(S, *map(S.var, NAMES))


def eager(*arrays):
    return network(nd, *arrays)


def weights():
    random = np.random.RandomState(0)
    shapes = {name: SHAPES.get(name, (4,)) for name in NAMES[1:]}
    values = {name: random.uniform(-0.5, 0.5, shape) for name, shape in shapes.items()}
    return [nd.array(x + 1) if "moving" in name else variable(x) for name, x in values.items()]


def batch(size):
    return nd.array(np.random.RandomState(size).standard_normal((size, 3, 5, 5)))


def steps_of(call, monkeypatch):
    names = []
    with monkeypatch.context() as patch:
        patch.setitem(trace.LISTENERS, "symbolic", lambda node, *_: names.append(node.op.name))
        call()
    return names


@pytest.mark.parametrize("training", [True, False])
def test_many_calls_before_one_backward_equal_the_eager_ones(training, backend):
    found = []
    for call in eager, nd.CachedOp(SYMBOL):
        arrays = weights()
        for _ in range(2):
            with autograd.record(training):
                total = sum(call(batch(size), *arrays).square().sum() for size in (2, 3, 2))
            total.backward(retain_graph=True)
            total.backward()
        found.append([(x if x.grad is None else x.grad).asnumpy() for x in arrays])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, 1e-4, 1e-4)


def test_a_gradient_penalty_equals_the_eager_one(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    found = []
    for call in eager, nd.CachedOp(SYMBOL):
        arrays, data = weights(), variable(batch(3))
        with autograd.record():
            (slope,) = autograd.grad(call(data, *arrays).square(), data, create_graph=True)
            penalty = (slope.norm() - 1) ** 2
        penalty.backward()
        found.append([(x if x.grad is None else x.grad).asnumpy() for x in arrays])
    for ours, theirs in zip(*found, strict=True):
        assert_allclose(ours, theirs, 1e-3, 1e-4)


def test_it_runs_the_steps_of_an_executor_and_no_others(monkeypatch):
    block, arrays, data, head = nd.CachedOp(SYMBOL), weights(), batch(2), nd.ones((2, 2))
    requests = {name: "write" for name in SYMBOL.list_arguments()[1:]}
    executor = SYMBOL.simple_bind(mx.cpu(), requests, data=data.shape)

    def bound():
        executor.forward(is_train=True)
        executor.backward(head)

    def recorded():
        with autograd.record():
            block(data, *arrays).backward(head)

    monkeypatch.setitem(trace.LISTENERS, "imperative", lambda node, *_: pytest.fail(str(node)))
    versions = arrays[0].grad._tensor.storage.version
    assert steps_of(recorded, monkeypatch) == steps_of(bound, monkeypatch)
    assert arrays[0].grad._tensor.storage.version == versions + 2  # it was written once


def test_arenas_are_used_again():
    block, arrays = nd.CachedOp(SYMBOL), weights()

    def step():
        with autograd.record():
            outputs = [block(batch(2), *arrays) for _ in range(2)]
        arenas = {x._source[0].arena.item for x in outputs}
        outputs[0].backward()
        return arenas

    assert len(first := step()) == 2
    assert step() == first


def test_inference_prepares_the_weights_again_only_when_they_change(monkeypatch):
    block, arrays = nd.CachedOp(SYMBOL, data=["data"]), weights()

    def count_steps():
        data, results = batch(2), []
        count = len(steps_of(lambda: results.append(block(data, *arrays)), monkeypatch))
        assert_allclose(results[0].asnumpy(), eager(data, *arrays).asnumpy(), 1e-4, 1e-5)
        return count

    first, later = count_steps(), count_steps()
    assert later < first
    arrays[4][:] = 3
    assert [count_steps() > later, count_steps()] == [True, later]
    pair = nd.stack(arrays[0] * 2, arrays[0] * 3)  # other memory of the same version
    for arrays[0] in pair:
        assert [count_steps() > later, count_steps()] == [True, later]


def test_each_call_gives_new_outputs_and_new_draws():
    block, x = nd.CachedOp(S.Group([S.Dropout(S.var("x")), S.var("y")])), nd.ones(100)
    with autograd.train_mode():
        (first, same), (second, _) = block(x, x), block(x, x)
    assert (first != second).sum() > 0
    same[:] = 0
    assert block(x, x)[0].min() == 1
    targets = [nd.zeros(100), nd.zeros(100, dtype="int32")]
    assert block(x, x, out=targets) is targets
    assert_array_equal([each.asnumpy() for each in targets], np.ones((2, 100)))


def test_threads_may_share_one():
    block, arrays, results = nd.CachedOp(SYMBOL), weights(), {}
    inputs = [batch(2) * scale for scale in range(4)]
    expected = [block(data, *arrays).asnumpy() for data in inputs]

    def work(number):
        results[number] = [block(inputs[number], *arrays).asnumpy() for _ in range(50)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert_array_equal([results[n] for n in range(4)], [[x] * 50 for x in expected])
    assert_array_equal(copy.deepcopy(block)(inputs[1], *arrays).asnumpy(), expected[1])


def test_mistakes_are_named():
    block, arrays = nd.CachedOp(SYMBOL), weights()
    with pytest.raises(mx.MXNetError, match="7 arrays were given for 8: 'data'"):
        block(*arrays)
    with pytest.raises(TypeError, match="'data' must be an NDArray, not ndarray"):
        block(np.ones(3), *arrays)
    with pytest.raises(mx.MXNetError, match="'fc_weight'"):
        block(nd.ones((2, 3, 6, 6)), *arrays)
    with pytest.raises(mx.MXNetError, match="check_nan need an executor"):
        nd.CachedOp(SYMBOL, options=mx.BindOptions(check_nan=True))
    with autograd.record():
        y = block(variable(batch(2)), *arrays)
    arrays[5] *= 2
    with pytest.raises(mx.MXNetError, match="ends in 'fc' needs its input 'fc_weight'"):
        y.backward()
