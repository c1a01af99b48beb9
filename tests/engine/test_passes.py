"""What the passes do to a graph's structure, as its memory plan shows it."""

import re

import numpy as np
import pytest
from support import array, assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.test_utils import assert_inplace, assert_not_inplace

S = mx.sym
x = S.Variable("x")


def plan_of(net, grad_req="null", **switches):
    return net.simple_bind(
        mx.cpu(), grad_req, options=mx.BindOptions(**switches), x=(8, 16)
    ).memory_plan


def between_layers(activation):
    return S.FullyConnected(activation(S.FullyConnected(x, num_hidden=16))[0], num_hidden=2)


def test_a_chain_fuses_into_one_step_that_needs_no_memory():
    net = S.tanh(S.relu(x, name="a") * 2 + 1, name="b")
    assert [len(step.nodes) for step in plan_of(net).steps] == [4]
    assert plan_of(net).arena_size == 0
    assert len(plan_of(net, fusion=False).steps) == 4


def test_a_fused_step_stores_what_backward_reads_and_no_more():
    plan = plan_of(S.sigmoid(S.tanh(x * 2) + 1), "write")
    assert [(step.phase, len(step.writes)) for step in plan.steps] == [
        ("forward", 2),
        ("backward", 1),
    ]


def test_fusion_stops_at_a_node_that_must_run_in_between():
    first = S.relu(x)
    net = S.broadcast_add(first * 2, S.sum(first, axis=1, keepdims=True))
    values = np.random.randn(3, 4).astype("f4")
    kept = np.maximum(values, 0)
    np.testing.assert_allclose(
        net.eval(x=array(values))[0], kept * 2 + kept.sum(1, keepdims=True), 1e-6
    )


def test_duplicates_are_merged_and_dead_gradients_dropped():
    assert len(plan_of(S.exp(x) + S.exp(x), fusion=False).steps) == 2
    net = S.FullyConnected(S.exp(x, name="early"), num_hidden=2, name="fc")
    nodes = {node for step in plan_of(net, {"fc_bias": "write"}).steps for node in step.nodes}
    assert nodes == {"early", "fc", "fc_backward"}


@pytest.mark.parametrize("grad_req", ["null", "write"])
def test_data_stays_channels_last_between_convolutions(grad_req, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    first = S.LeakyReLU(
        S.BatchNorm(S.Convolution(x, kernel=(3, 3), num_filter=4)), act_type="prelu"
    )
    net = S.Pooling(
        S.concat(first, S.Convolution(first, kernel=(1, 1), num_filter=4) + first), (2, 2)
    )
    net = S.Convolution(
        S.broadcast_mul(net, S.Pooling(net, global_pool=True)), kernel=(1, 1), num_filter=2
    )
    plan = net.simple_bind(mx.cpu(), grad_req, x=(2, 3, 9, 9)).memory_plan
    copies = [step for step in plan.steps if step.kernel == "Copy" and "concat" not in step.name]
    assert len(copies) == (2 if grad_req == "null" else 4)  # into the graph and out of it

    shapes = zip(net.list_arguments(), net.infer_shape(x=(2, 3, 9, 9))[0], strict=True)
    values = {name: np.random.randn(*shape) for name, shape in shapes}
    values.update({name: np.ones(4) for name in net.list_auxiliary_states()})
    moved = train_step(bind(net, values, grad_req))
    unmoved = train_step(bind(net, values, grad_req, disable=["layout"]))
    for found, wanted in zip(moved, unmoved, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-9, 1e-9)


def test_views_cost_nothing():
    plan = plan_of(S.relu(S.reshape(S.flatten(x), (4, -1))))
    assert (len(plan.steps), plan.arena_size) == (1, 0)


@pytest.mark.parametrize(
    "operator, attrs, inplace",
    [
        *(
            ("Activation", {"act_type": kind}, True)
            for kind in ("relu", "sigmoid", "tanh", "softrelu")
        ),
        *(("LeakyReLU", {"act_type": kind}, True) for kind in ("leaky", "elu", "selu", "rrelu")),
        ("Activation", {"act_type": "softsign"}, False),
        *(("LeakyReLU", {"act_type": kind}, False) for kind in ("gelu", "prelu")),
        *(("LeakyReLU", {"act_type": kind, "slope": -1}, False) for kind in ("leaky", "elu")),
    ],
)
def test_an_activation_is_in_place_in_training_if_backward_reads_its_output(
    operator, attrs, inplace, backend
):
    net = between_layers(lambda data: getattr(S, operator)(data, name="act", **attrs))
    assert_inplace(plan_of(net), "act")
    (assert_inplace if inplace else assert_not_inplace)(plan_of(net, "write"), "act")
    if not inplace:
        assert "act_backward" in plan_of(net, "write").not_inplace["act"]


def test_the_plan_says_why_a_node_is_not_in_place():
    net = S.tanh(S.softmax(S.relu(x, name="first")), name="last")
    reasons = plan_of(net, fusion=False).not_inplace
    assert reasons["first"] == "its input 'x' is a bound array"
    assert reasons["last"] == "its result is an output"
    off = plan_of(between_layers(lambda data: S.relu(data, name="act")), inplace=False)
    assert off.inplace == () and "switched off" in off.not_inplace["act"]
    assert "Not in place: act, as in-place is switched off" in str(off)


def test_in_place_halves_the_activations_of_dense_layers(backend):
    net = x
    for _ in range(4):
        net = S.relu(S.FullyConnected(net, num_hidden=32))
    net = S.FullyConnected(net, num_hidden=1)
    shapes = zip(net.list_arguments(), net.infer_shape(x=(4096, 32))[0], strict=True)
    values = {name: np.random.randn(*shape).astype("f4") for name, shape in shapes}
    sizes, results = {}, []
    for inplace, reuse in (False, False), (True, False), (False, True), (True, True):
        executor = bind(net, values, inplace=inplace, reuse=reuse, fusion=False)
        sizes[inplace, reuse] = executor.memory_plan.arena_size
        results.append(train_step(executor))
        assert_same_bits(results[0], results[-1])
    assert sizes[True, False] / sizes[False, False] == pytest.approx(0.5, abs=0.02)
    assert sizes[True, True] < sizes[False, True]


def test_gradients_are_summed_in_place():
    shared = x * 2
    net = S.Group([S.sum(shared, axis=0), S.transpose(shared), S.slice_axis(shared, 1, 0, 3)])
    plan = plan_of(net, "write", fusion=False)
    sums = [step for step in plan.steps if step.phase == "backward" and len(step.reads) == 2]
    assert len(sums) == 2 and all(step.overwrites for step in sums)


def test_debug_str_gives_the_total():
    executor = between_layers(S.relu).simple_bind(mx.cpu(), "null", x=(1 << 16, 4))
    assert re.search(r"^Total 4 MB allocated$", executor.debug_str(), re.MULTILINE)
