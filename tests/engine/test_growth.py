"""Work and memory that must grow only in proportion to the network."""

import sys

import numpy as np
import pytest
from support import assert_same_bits, bind, train_step

import minigraph as mx

S = mx.sym
x = S.Variable("x")


def split(count):
    net = S.concat(*[S.tanh(part) for part in S.split(x, num_outputs=count)])
    return net, {"x": (4, count, 16)}


def slices(count):
    parts = [S.slice_axis(x, axis=1, begin=n, end=n + 1) for n in range(count)]
    return S.add_n(*[S.tanh(part) for part in parts]), {"x": (4, count, 16)}


def recurrent(count):
    weights = {"weight": S.Variable("w"), "bias": S.Variable("b")}
    state = S.zeros((4, 16))
    for part in S.split(x, num_outputs=count, squeeze_axis=True):
        state = S.tanh(S.FullyConnected(S.concat(part, state), num_hidden=16, **weights))
    return state, {"x": (4, count, 16)}


def wide_sum(count):
    return S.add_n(*[S.Variable(f"term{n}", shape=(4,)) for n in range(count)]), {}


def shared_table(count):
    weight, words = S.Variable("weight"), [S.Variable(f"word{n}", shape=(4,)) for n in range(count)]
    return S.add_n(*[S.Embedding(x, weight, input_dim=5000, output_dim=16) for x in words]), {}


def costs(make, count):
    """The calls that building and binding make, the bytes that a step writes, and the arena."""
    calls = [0]
    sys.setprofile(lambda *_: calls.__setitem__(0, calls[0] + 1))
    try:
        net, shapes = make(count)
        plan = net.simple_bind(mx.cpu(), **shapes).memory_plan
    finally:
        sys.setprofile(None)
    written = sum(plan.tensors[number].size for step in plan.steps for number in step.writes)
    return np.array([calls[0], written, plan.arena_size])


@pytest.mark.parametrize("make", [split, slices, recurrent, wide_sum, shared_table])
def test_ten_times_the_size_costs_at_most_twelve_times_as_much(make, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    small, large = costs(make, 30), costs(make, 300)
    assert (large <= 12 * small).all(), large / small


def test_a_shared_weight_has_at_most_two_gradients_at_once():
    executor = shared_table(12)[0].simple_bind(mx.cpu(), {"weight": "write"})
    assert executor.memory_plan.arena_size < 2.5 * 5000 * 16 * 4


def test_folding_batchnorm_leaves_no_copy_of_the_weights_in_the_arena(backend):
    net = S.BatchNorm(S.FullyConnected(x, num_hidden=256))
    executor = net.simple_bind(mx.cpu(), "null", x=(1, 1024))
    executor.forward()
    assert executor.memory_plan.arena_size < 256 * 1024
    call = executor._execution.main
    assert not {slot for _, slot in call.program.homes("temporary")} & set(call.frame.tensors)


@pytest.mark.parametrize(
    "keys",
    [
        [np.s_[:, 0:2], np.s_[:, 4:5], np.s_[:, 2:4]],  # apart, with a gap
        [np.s_[:, 0:3], np.s_[:, 2:5]],  # they overlap
        [np.s_[0:2, 0:3], np.s_[2:4, 0:3], np.s_[0:2, 3:6]],  # apart, but along no one axis
        [np.s_[:, 0::2], np.s_[:, 1::2], np.s_[:, 0::3]],
        [np.s_[:, 0:1], np.s_[:, 0:1], np.s_[:, :]],
    ],
)
def test_the_gradients_of_slices_add_up(keys, backend):
    def sliced(key):
        begin, end, step = zip(*((each.start, each.stop, each.step) for each in key), strict=True)
        return S.slice(x * 2, begin, end, step) if key is keys[0] else S.slice(x, begin, end, step)

    for net, first in (S.Group([*map(sliced, keys)]), 2), (S.Group([*map(sliced, keys[1:])]), 0):
        executor, wanted = bind(net, {"x": np.zeros((4, 6), "float32")}), np.zeros((4, 6))
        executor.backward([mx.nd.ones(y.shape) for y in executor.forward(is_train=True)])
        for key in keys:
            wanted[key] += first if key is keys[0] else 1
        np.testing.assert_array_equal(executor.grad_dict["x"].asnumpy(), wanted)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_a_wide_sum_is_rounded_once_and_keeps_its_order(dtype, backend):
    values = {f"term{n}": (np.random.randn(4) * 30).astype(dtype) for n in range(20)}
    total = np.zeros(4, "int64" if dtype == "int8" else "float32")
    for each in values.values():
        total += each
    found = train_step(bind(wide_sum(20)[0], values, "null"))
    assert_same_bits(found[:1], [total.astype(dtype)])


def test_many_sparse_gradients_of_one_table_are_added_in_pairs(backend):
    count, weight = 64, S.Variable("weight")
    table = {"input_dim": 1000, "output_dim": 2, "sparse_grad": True}
    net = S.add_n(
        *[S.Embedding(S.Variable(f"w{n}", shape=(1,)), weight, **table) for n in range(count)]
    )
    executor = net.simple_bind(mx.cpu(), {"weight": "write"})
    executor.forward(is_train=True, **{f"w{n}": np.array([3 * n]) for n in range(count)})
    executor.backward(mx.nd.ones((1, 2)))
    gradient = executor.grad_dict["weight"]
    assert gradient.indices.asnumpy().tolist() == [*range(0, 3 * count, 3)]
    assert (gradient.data.asnumpy() == 1).all()
    call = executor._execution.main
    rows = sum(
        len(call.frame.tensors[slot].value.indices) for _, slot in call.program.homes("sparse")
    )
    assert rows <= count * np.log2(count)
