"""Each check passes what is right, and catches a planted fault."""

import dataclasses
import os

import numpy as np
import pytest
from support import array, bind

import minigraph as mx
from minigraph import test_utils as tu
from minigraph.extend import Elementwise, Op, expr, register

S = mx.sym
x = S.Variable("x")


@register("planted")
class Planted(Elementwise):
    """ReLU, with a choice of faults."""

    fault: str = ""

    def scalar(self, x):
        return {
            "swallows NaN": expr.where(x > 0, x, 0),
            "no limit": x * (x > 0),
            "rounds in float16": expr.maximum(x, 0) + (expr.rounded(1e-9) == 0),
        }.get(self.fault, expr.maximum(x, 0))

    def derivative(self, grad, x, y):
        return grad * {
            "one percent": (x > 0) * 1.01,
            "at the kink": expr.where(x == 0, 5, x > 0),
            "left of the kink": expr.where(x > 0, 1, 0.5),
            "averaged": expr.clip(0.5 + x * 256, 0, 1),
            "nan": expr.where(x > 0, np.nan, 0),
        }.get(self.fault, x > 0)


@register("mirror")
class Mirror(Op):
    """Reverses a vector an element at a time."""

    claims_inplace: bool = False
    ignores_add: bool = False

    def inplace(self):
        return [(0, 0)] * self.claims_inplace

    def compute(self, inputs, outputs):
        result = (
            outputs[0].array
            if self.claims_inplace or self.ignores_add
            else np.empty_like(inputs[0])
        )
        for at in range(len(result)):
            result[at] = inputs[0][-1 - at]
        if result is not outputs[0].array:
            outputs[0].store(result)

    def gradient(self, inputs, outputs, heads):
        return [mx.extend.apply(self, heads[0])]


def test_a_failure_names_the_tensor_the_worst_index_and_both_values():
    with pytest.raises(
        AssertionError, match=r"2 of 4 .* index \(1, 0\): ours has 9.0, theirs has 3"
    ):
        tu.assert_almost_equal(
            array([[1, 2.5], [9, 4]]), [[1, 2], [3, 4]], names=("ours", "theirs")
        )
    assert tu.almost_equal([np.inf, 1], [np.inf, 1 + 1e-9]) and not tu.almost_equal(
        [np.nan], [np.nan]
    )
    assert not tu.almost_equal([1.0], [np.inf]) and not tu.same([1], [[1]])
    with pytest.raises(AssertionError, match="shape"):
        tu.assert_almost_equal(np.ones(2), np.ones(3))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "net",
    [
        S.relu(x),
        S.abs(x) + S.maximum(x, 1),
        S.max(x, axis=3),
        S.Pooling(x, kernel=(3, 3), pad=(1, 1)),
        S.Pooling(x, kernel=(2, 2)) - S.Pooling(-x, kernel=(2, 2)) * 2,
        S.sum(S.Pooling(S.relu(x), kernel=(2, 2)) - S.Pooling(x, kernel=(2, 2), pool_type="avg")),
        S.LeakyReLU(x, act_type="rrelu"),
        x * (x > 0),
    ],
)
def test_kinks_and_ties_are_not_wrong_gradients(net, dtype):
    tu.check_numeric_gradient(net, [np.random.choice([-1, 0, 1e-4, 1], (1, 2, 4, 4))], dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "fault, at",
    [
        ("one percent", 2),
        ("at the kink", 0),
        ("left of the kink", 0),
        ("averaged", 1e-4),
        ("nan", 1),
    ],
)
def test_a_wrong_gradient_is_caught_even_at_a_kink(fault, at, dtype):
    with pytest.raises(AssertionError, match=r"gradient of x .* at index \(0,\): backward gives"):
        tu.check_numeric_gradient(S.planted(x, fault), [np.array([at])], dtype=dtype)


def test_every_output_and_request_is_checked():
    tu.check_numeric_gradient(S.Group([S.tanh(x), x * x]), [np.ones(3)], grad_nodes={"x": "add"})
    with pytest.raises(AssertionError):
        tu.check_numeric_gradient(S.Group([S.tanh(x), S.BlockGrad(x)]), [np.ones(3)])


def test_numeric_grad():
    location = {"x": np.array([1.0, -2.0])}
    found = tu.numeric_grad(bind(x * x, location), location, dtype=np.float64)
    np.testing.assert_allclose(found["x"], [2, -4], 1e-9)


def test_symbolic_checks():
    data, net = [np.array([-1.0, 2.0])], S.relu(x, name="act")
    tu.check_symbolic_forward(net, data, {"act_output": [0, 2]})
    with pytest.raises(AssertionError, match=r"act_output has 2.0, the expected value has 3"):
        tu.check_symbolic_forward(net, data, [[0, 3]])
    for request in "write", "add", "null":
        tu.check_symbolic_backward(net, data, [np.ones(2)], [np.array([0, 1])], grad_req=request)
    with pytest.raises(AssertionError, match=r"gradient of x .*index \(1,\)"):
        tu.check_symbolic_backward(
            S.planted(x, "one percent"), data, [np.ones(2)], [np.array([0, 1])]
        )
    assert tu.simple_forward(net, x=data[0]).tolist() == [0, 2]


def test_check_consistency_catches_a_type_that_differs():
    places = [
        {"ctx": mx.cpu(), "x": (3, 4), "type_dict": {"x": t}} for t in (np.float64, np.float16)
    ]
    assert set(tu.check_consistency(S.planted(x, name="p"), places)) == {"p_output", "x"}
    with pytest.raises(AssertionError, match="entry 1, float16"):
        tu.check_consistency(S.planted(x, "rounds in float16"), places)


@pytest.mark.parametrize(
    "name, attrs, message",
    [
        ("planted", {"fault": "one percent"}, "differs from finite differences"),
        ("planted", {"reference": abs}, "output of planted differs from the reference"),
        ("planted", {"fault": "rounds in float16"}, "in float16 differs from numpy in float64"),
        ("planted", {"fault": "swallows NaN"}, "turns NaN into 0"),
        ("planted", {"fault": "no limit"}, "gives NaN at -inf"),
        ("mirror", {"ignores_add": True}, "grad_req='add'"),
    ],
)
def test_check_operator_catches(name, attrs, message):
    tu.check_operator(name, (9,))
    with pytest.raises(AssertionError, match=message):
        tu.check_operator(name, (9,), **attrs)


def test_a_false_in_place_rule_is_caught():
    with pytest.raises(AssertionError, match="in-place rule is false"):
        tu.check_operator("mirror", (9,), claims_inplace=True, differentiate=False)
    net = S.mirror(x * 2, claims_inplace=True, name="liar") + 1
    with pytest.raises(mx.MXNetError, match=r"node 'liar' \(mirror\): its in-place rule is false"):
        bind(net, {"x": np.arange(4.0)}, poison=True).forward()


def test_poison_shows_a_kernel_that_counts_on_running_in_place():
    @register("lazy_identity")
    class LazyIdentity(Op):
        def compute(self, inputs, outputs):
            pass

    output = bind(S.lazy_identity(x * 2) + 1, {"x": np.ones(4)}, "null", poison=True).forward()[0]
    assert np.isnan(output.asnumpy()).all()


def test_plan_checks_catch_planted_faults():
    net = S.transpose(S.relu(S.transpose(S.exp(x, name="first"), name="turn"), name="act"))
    plan = net.simple_bind(mx.cpu(), "null", x=(8, 4)).memory_plan
    tu.check_memory_plan(plan)
    number = {tensor.name: at for at, tensor in enumerate(plan.tensors)}

    def changed(name, **fields):
        tensors = list(plan.tensors)
        tensors[number[name]] = dataclasses.replace(tensors[number[name]], **fields)
        return dataclasses.replace(plan, tensors=tuple(tensors))

    for faulty, message in [
        (
            changed("first_output", offset=plan.tensors[number["turn_output"]].offset - 4),
            "overlaps",
        ),
        (changed("first_output", last=0), "really lives"),
        (changed("act_output", offset=64), "in place over 'turn_output', but elsewhere"),
        (dataclasses.replace(plan, arena_size=8), "outside the arena"),
    ]:
        with pytest.raises(AssertionError, match=message):
            tu.check_memory_plan(faulty)
    with pytest.raises(AssertionError, match="'x' is a bound array"):
        tu.assert_inplace(plan, "first")
    with pytest.raises(AssertionError, match="runs in place, over 'turn_output'"):
        tu.assert_not_inplace(plan, "act")
    with pytest.raises(ValueError, match="use 'act'"):
        tu.assert_not_inplace(plan, "actt")


def test_small_helpers(capfd):
    with tu.environment({"SOME_SETTING": "1"}), tu.discard_stderr():
        os.write(2, os.environ["SOME_SETTING"].encode())
    assert "SOME_SETTING" not in os.environ and capfd.readouterr().err == ""
    tu.assert_exception(int, ValueError, "a")
    with pytest.raises(AssertionError):
        tu.assert_exception(int, ValueError, "1")
    data = np.random.randn(*tu.rand_shape_nd(3))
    np.testing.assert_allclose(
        tu.np_reduce(data, (0, -1), True, np.max), data.max((0, 2), keepdims=True)
    )
    assert tu.assign_each2(np.ones(2), np.ones(2), lambda a, b: a + b).tolist() == [2, 2]
    assert tu.rand_ndarray((20, 10), "csr", 0.25).data.shape == (50,)
    rows = tu.create_sparse_array((4, 2), "row_sparse", data_init=3, rsp_indices=[2, 0])
    assert rows.asnumpy().tolist() == [[3, 3], [0, 0], [3, 3], [0, 0]]
    assert tu.same_array(rows, rows) and not tu.same_array(array([1]), array([1]))
