"""Programs are cached and called many times, and executors may take turns in one arena."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import array, assert_same_bits, bind, train_step
from support.training import ready_module

import minigraph as mx
from minigraph.runtime import cache

S = mx.sym
x = S.Variable("x")


@pytest.fixture
def built(monkeypatch):
    """The programs that are built from here on."""
    programs, build = [], cache.Program
    monkeypatch.setattr(cache, "Program", lambda *x: programs.append(build(*x)) or programs[-1])
    return programs


def batch_of(size):
    return mx.io.DataBatch([mx.nd.ones((size, 1, 6, 6))], [mx.nd.zeros(size)])


def test_ten_batches_of_two_alternating_sizes_build_two_programs(built, backend):
    module = ready_module(noisy=True)
    built.clear()
    for size in [5, 7] * 5:
        module.forward_backward(batch_of(size))
    assert len(built) == 2


@pytest.mark.parametrize(
    "function, reference",
    [
        (lambda x, c: x * c, lambda x, c: x * c),
        (lambda x, c: x.tostype("csr") * c, lambda x, c: x * c),
        (lambda x, c: mx.nd.clip(x, -c, c), lambda x, c: x.clip(-c, c)),
        (lambda x, c: mx.nd.LeakyReLU(x, slope=c), lambda x, c: np.where(x > 0, x, x * c)),
        # Here the kernel's argument is worked out from the float.
        (lambda x, c: mx.nd.smooth_l1(x * 99, c), lambda x, c: abs(x * 99) - 0.5 / c**2),
        (lambda x, c: mx.nd.sgd_update(x, x, lr=c, wd=c), lambda x, c: x - c * (x + c * x)),
    ],
)
def test_a_new_float_builds_no_program(function, reference, built, backend):
    values = np.array([[-2, 1, 3]], "float32")
    function(array(values), 0.75)
    built.clear()
    for c in 0.3, 1.5, 2.25:
        np.testing.assert_allclose(function(array(values), c).asnumpy(), reference(values, c), 1e-6)
    assert not built


def test_a_float_that_decides_a_branch_or_a_shape_gets_its_own_program(backend):
    data = array([[[[2, 4]]]])
    powers = [(data**exponent).asnumpy().ravel().tolist() for exponent in (2.0, 3.0, -1.0)]
    assert powers == [[4, 16], [8, 64], [0.5, 0.25]]
    resize = mx.nd.contrib.BilinearResize2D
    assert [resize(data, scale_height=c, scale_width=c).shape[2:] for c in (2.0, 3.0)] == [
        (2, 4),
        (3, 6),
    ]
    assert [np.signbit((data * c).asnumpy()).all() for c in (0.0, -0.0)] == [False, True]


def test_what_the_key_holds(built):
    def builds(net=None, grad_req="write", shape=(2,), dtype="float32", **switches):
        before, net = len(built), S._mul_scalar(x, 0.0, name="y") if net is None else net
        net.simple_bind(
            mx.cpu(), grad_req, {"x": dtype}, options=mx.BindOptions(**switches), x=shape
        )
        return len(built) - before

    assert (builds(), builds()) == (1, 0)  # the second symbol is an equal one
    assert builds(shape=(3,)) == builds(dtype="float64") == builds(inplace=False) == 1
    assert builds(grad_req="null") == builds(grad_req="add") == 1
    assert builds(S._mul_scalar(x, -0.0, name="y")) == builds(S._mul_scalar(x, 0.0, name="z")) == 1


def test_the_cache_is_bounded_and_keeps_what_was_used_last(built, monkeypatch):
    monkeypatch.setattr(cache, "MOST_STEPS", 8)
    net = S.tanh(x)
    for size in range(2, 20):
        for each in 1, size:
            net.simple_bind(mx.cpu(), "null", x=(each,))
    assert len(built) == 19 and len(cache.programs) == 4


def test_executors_of_one_program_keep_their_own_values_and_draws(built, backend):
    net = S.square(S.Dropout(x * 2))
    first, second = (bind(net, {"x": np.full(64, value, "float32")}) for value in (1, 10))
    assert len(built) == 1
    outputs = [each.forward(is_train=True)[0].asnumpy() for each in (first, second)]
    for executor, output, value in zip((first, second), outputs, (1, 10), strict=True):
        executor.backward(mx.nd.ones(64))
        np.testing.assert_array_equal(executor.grad_dict["x"].asnumpy(), 2 * output / value)
    assert ((outputs[0] == 0) != (outputs[1] == 0)).any()


def noisy_network():
    net = S.Dropout(S.tanh(S.BatchNorm(S.FullyConnected(x, num_hidden=8), name="bn")))
    return S.FullyConnected(net, num_hidden=3)


def filled(net, rows, **sharing):
    executor, random = net.simple_bind(mx.cpu(), x=(rows, 4), **sharing), np.random.RandomState(0)
    for each in executor.arg_arrays:
        each[:] = random.standard_normal(each.shape)
    return executor


def arena_of(executor):
    return executor._execution.main.arena


@pytest.mark.parametrize("rows", [3, 50])
def test_backward_replays_if_another_executor_has_used_the_arena(rows, backend):
    net, found = noisy_network(), []
    for shares in False, True:
        executor = filled(net, 6)
        states = {name: each.copy() for name, each in executor.aux_dict.items()}
        args = filled(net, rows).arg_dict
        other = net.bind(
            mx.cpu(), args, aux_states=states, shared_exec=executor if shares else None
        )
        assert (arena_of(other) is arena_of(executor)) == shares
        mx.random.seed(1)
        executor.forward(is_train=True)
        other.forward(is_train=True)
        executor.backward(mx.nd.ones((6, 3)))
        # The statistics have moved once, and the mask was drawn again as it had been.
        found.append([each.asnumpy() for each in (*executor.grad_arrays, *executor.aux_arrays)])
    assert_same_bits(*found)


def test_a_shared_arena_is_as_large_as_the_largest_plan():
    net = noisy_network()
    executors = [filled(net, 5)]
    executors += [filled(net, rows, shared_exec=executors[0]) for rows in (80, 20)]
    assert len({id(arena_of(each)) for each in executors}) == 1
    assert arena_of(executors[0]).size == executors[1].memory_plan.arena_size


def test_modules_share_an_arena():
    first = ready_module()
    second = mx.mod.Module(first.symbol)
    second.bind([("data", (3, 1, 6, 6))], [("softmax_label", (3,))], shared_module=first)
    assert arena_of(second._exec_group.execs[0]) is arena_of(first._exec_group.execs[0])


def test_executors_that_share_an_arena_may_still_run_at_once():
    net = S.FullyConnected(S.tanh(S.FullyConnected(x, num_hidden=300)), num_hidden=2)
    first = filled(net, 300)
    executors, start = [first, filled(net, 200, shared_exec=first)], threading.Barrier(2)
    wanted = [train_step(each) for each in executors]

    def work(executor, results):
        start.wait()
        for _ in range(30):
            assert_same_bits(train_step(executor), results)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, executors, wanted))
    with arena_of(first).lock:  # as if another thread were in it
        assert_same_bits(train_step(first), wanted[0])


def test_a_custom_operator_has_its_own_instance_and_is_never_replayed_for_sharing():
    calls = []

    class Count(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            calls.append(self)
            self.assign(out_data[0], req[0], in_data[0])

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0])

    @mx.operator.register("counted")
    class CountProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Count()

    net = S.Custom(x * 2, op_type="counted")
    first = filled(net, 2)
    second = filled(net, 2, shared_exec=first)
    first.forward(is_train=True), second.forward(is_train=True)
    first.backward(mx.nd.ones((2, 4)))
    assert len(calls) == len(set(calls)) == 2
