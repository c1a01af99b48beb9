"""A replayed CUDA graph gives what direct launches give, whatever has changed since its capture."""

import collections
import ctypes
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import array, assert_same_bits, train_step
from support.gpu import GPU, assert_close, bind_on, needs_stand_in, normal, values_for
from support.training import digits, parameters, ready_module

import minigraph as mx
from minigraph.cuda import graphs
from minigraph.cuda.device import get_device
from minigraph.cuda.foreign import driver_calls
from minigraph.extend import NumPyOp, register

S = mx.sym


@register("halve_on_host")
class HalveOnHost(NumPyOp):
    def forward(self, data):
        return data / 2

    def backward(self, grad, data, output):
        return grad / 2


@pytest.fixture
def counts(monkeypatch):
    """How often each of the driver's graph calls has been made."""
    gc.collect()
    counter, calls = collections.Counter(), driver_calls()

    def count(name, function):
        def counted(*args):
            counter[name] += 1
            return function(*args)

        monkeypatch.setattr(calls, name, counted)

    for name in "StreamBeginCapture_v2", "GraphLaunch", "GraphExecDestroy":
        count(name, getattr(calls, name))
    return counter


def network(middle=S.tanh):
    net = S.Convolution(S.Variable("x0"), kernel=(3, 3), num_filter=4, name="conv")
    net = S.FullyConnected(middle(S.softmax(net, axis=1)), num_hidden=6)
    net = S.FullyConnected(S.softmax(net), num_hidden=3)
    return net, values_for(net, [(2, 3, 5, 5)], lambda *x: abs(normal(*x)))


def directly(run):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "_MOST_CAPTURES", 0)
        return run()


def test_the_second_run_is_captured_and_later_ones_replay_it(counts):
    executor = bind_on(GPU, *network(), "null")
    first = executor.forward()[0].asnumpy()
    assert not counts["GraphLaunch"]
    for _ in range(3):
        executor.outputs[0][:] = 0
        assert_same_bits([executor.forward()[0].asnumpy()], [first])
    assert (counts["StreamBeginCapture_v2"], counts["GraphLaunch"]) == (1, 3)


def test_new_head_gradients(counts):
    net, values = network()
    executor, reference = (bind_on(GPU, net, values) for _ in range(2))
    heads = [array(normal((2, 3), "f4"), ctx=GPU) for _ in range(graphs._MOST_KEPT + 2)]

    def gradients(executor, head):
        executor.forward(is_train=True)
        executor.backward([head])
        return [each.asnumpy() for each in executor.grad_arrays]

    def check(head):
        assert_same_bits(gradients(executor, head), directly(lambda: gradients(reference, head)))

    for head in heads[:2] * 3:
        head *= 2  # new values at an old address
        check(head)
    assert counts["StreamBeginCapture_v2"] == 1 + 2  # forward's graph serves every head
    destroyed = counts["GraphExecDestroy"]
    for head in heads:
        check(head)
    assert counts["GraphExecDestroy"] == destroyed + 2
    check(heads[0])


def test_a_grown_arena(counts):
    net, values = network()
    executor = bind_on(GPU, net, values, "null")
    before = [executor.forward()[0].asnumpy() for _ in range(3)]
    old = executor._execution.arena.address
    net.simple_bind(GPU, "null", shared_exec=executor, x0=(200, 3, 5, 5))
    assert executor._execution.arena.address != old
    GPU.empty_cache()  # a stale graph would now use memory that has been freed
    assert_same_bits([executor.forward()[0].asnumpy() for _ in range(3)], before)
    assert counts["StreamBeginCapture_v2"] == 2


def test_changed_weights_and_data(counts):
    net, values = network(S.BatchNorm)
    executor = bind_on(GPU, net, values, "null")
    for name in list(values) * 2:
        values[name] = values[name] * 1.5
        {**executor.arg_dict, **executor.aux_dict}[name][:] = values[name]
        wanted = bind_on(mx.cpu(), net, values, "null").forward()[0].asnumpy()
        assert_close([executor.forward()[0].asnumpy()], [wanted], 1e-5)
    assert counts["GraphLaunch"] >= 2 * len(values) - 1


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_changed_learning_rates(optimizer, counts):
    results = []
    for ctx in mx.cpu(), GPU:
        module = ready_module(optimizer, noisy=True, context=ctx)
        for rate, batch in zip([0.01, 0.02, 0, 0.005], digits(), strict=True):
            module._optimizer.set_learning_rate(rate)
            module._optimizer.set_lr_mult({"fc_bias": 100 * rate})
            module.forward_backward(batch)
            module.update()
        results.append(parameters(module))
    np.testing.assert_allclose(*results, 0, 1e-5)
    # Forward, backward and the update, in all but the first step.
    assert (counts["StreamBeginCapture_v2"], counts["GraphLaunch"]) == (3, 9)


def test_dropout_draws_anew_in_each_replay(counts):
    net, values = network(S.Dropout)
    results = []
    for ctx in mx.cpu(), GPU:
        mx.random.seed(3)
        executor = bind_on(ctx, net, values)
        results.append([each for _ in range(4) for each in train_step(executor)])
    assert_close(results[1], results[0], 1e-3)
    assert len({each.tobytes() for each in results[1][:: len(results[1]) // 4]}) == 4
    assert counts["GraphLaunch"] >= 3


@pytest.mark.filterwarnings("ignore:.*runs on the host")
def test_a_host_step_runs_between_two_graphs(counts):
    net, values = network(S.halve_on_host)
    executor, reference = (bind_on(ctx, net, values, "null") for ctx in (GPU, mx.cpu()))
    for _ in range(4):
        data = normal(values["x0"].shape, "f4")
        found, wanted = (each.forward(x0=data)[0].asnumpy() for each in (executor, reference))
        assert_close([found], [wanted], 1e-5)
    assert (counts["StreamBeginCapture_v2"], counts["GraphLaunch"]) == (2, 6)


def during_captures(monkeypatch, action):
    """Do something in another thread, each time that a capture has begun."""
    calls = driver_calls()
    begin = calls.StreamBeginCapture_v2

    def begin_and_act(*args):
        begin(*args)
        with ThreadPoolExecutor(1) as other:
            other.submit(action).result(timeout=120)

    monkeypatch.setattr(calls, "StreamBeginCapture_v2", begin_and_act)


def test_a_second_thread_may_work_during_a_capture(counts, monkeypatch):
    executor, seen = bind_on(GPU, *network(), "null"), []
    total = mx.nd.zeros(2, GPU)

    def work():
        total[:] += array([1, 2], ctx=GPU)
        mx.nd.empty(123_457, GPU)
        GPU.empty_cache()
        seen.append(total.asnumpy().tolist())

    during_captures(monkeypatch, work)
    results = [executor.forward()[0].asnumpy() for _ in range(4)]
    assert_same_bits(results, results[:1] * 4)
    # Its work ran at once, and is no part of the graph.
    assert seen == [[1, 2]] == [total.asnumpy().tolist()] and counts["GraphLaunch"] == 3


def test_threads_capture_and_replay_side_by_side():
    net, values = network()
    executors, start = [bind_on(GPU, net, values) for _ in range(3)], threading.Barrier(3)
    wanted = directly(lambda: train_step(bind_on(GPU, net, values)))

    def work(executor):
        start.wait()
        return [train_step(executor) for _ in range(6)]

    with ThreadPoolExecutor(3) as pool:
        for steps in pool.map(work, executors):
            for step in steps:
                assert_same_bits(step, wanted)


@pytest.mark.parametrize("spoiled, launches", [(1, 4), (100, 0)])
def test_a_spoiled_capture_is_launched_directly(spoiled, launches, counts, monkeypatch):
    net, values = network()
    executor, reference = (bind_on(GPU, net, values, "null") for _ in range(2))

    def wait_for_the_whole_context():
        """torch.cuda.synchronize() does this."""
        if counts["StreamBeginCapture_v2"] <= spoiled:
            with pytest.raises(mx.MXNetError), get_device(0) as driver:
                driver.Context.synchronize()

    during_captures(monkeypatch, wait_for_the_whole_context)
    for _ in range(6):
        data = normal(values["x0"].shape, "f4")
        wanted = directly(lambda data=data: reference.forward(x0=data)[0].asnumpy())
        assert_same_bits([executor.forward(x0=data)[0].asnumpy()], [wanted])
    assert counts["GraphLaunch"] == launches
    assert counts["StreamBeginCapture_v2"] == min(spoiled + 1, graphs._MOST_CAPTURES)


def test_an_interrupted_capture_is_ended(counts, monkeypatch):
    executor = bind_on(GPU, *network(), "null")
    first = executor.forward()[0].asnumpy()

    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("minigraph.cuda.backend._KernelCall.__call__", interrupt)
        executor.forward()
    assert_same_bits([executor.forward()[0].asnumpy()], [first])
    assert counts["GraphLaunch"] == 1


def test_the_graphs_of_a_dropped_executor_are_destroyed(counts):
    kept, dropped = (bind_on(GPU, *network(), "null") for _ in range(2))
    for executor in kept, dropped, dropped:
        executor.forward()
    before = counts["GraphExecDestroy"]
    del executor, dropped
    gc.collect()
    kept.forward()
    assert counts["GraphExecDestroy"] == before + 1


@needs_stand_in
def test_a_training_step_makes_as_few_driver_calls_at_any_depth():
    made = ctypes.c_ulong.in_dll(ctypes.CDLL("libcuda.so.1"), "hc_calls")
    batch, found = next(digits()), []
    for depth in 2, 20:
        net = S.Variable("data")
        for _ in range(depth):
            net = S.Convolution(net, kernel=(3, 3), pad=(1, 1), num_filter=4)
            net = S.relu(S.BatchNorm(net))
        module = mx.mod.Module(
            S.SoftmaxOutput(S.FullyConnected(net, num_hidden=3), name="softmax"), context=GPU
        )
        module.bind([("data", (12, 1, 6, 6))], [("softmax_label", (12,))])
        module.init_params()
        module.init_optimizer(optimizer="adam")
        for _ in range(3):
            before = made.value
            module.forward_backward(batch)
            module.update()
        found.append(made.value - before)
    # Three uploads and three graphs, each between a push and a pop of the context.
    assert found == [18, 18]
