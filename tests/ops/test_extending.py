"""Operators from outside the package: the registry's way, and MXNet's CustomOp."""

import numpy as np
import pytest
from support import array, bind

import minigraph as mx
from minigraph.extend import Elementwise, NumPyOp, expr, register

S = mx.sym
x = S.Variable("x")


@register("blend")
class Blend(Elementwise):
    weight: float = 0.5

    def scalar(self, first, second):
        return self.weight * expr.tanh(first) + second

    def derivative(self, grad, first, second, y):
        return grad * self.weight * (1 - expr.tanh(first) ** 2), grad


@register("running_sum")
class RunningSum(NumPyOp):
    axis: int = 0
    keeps_inputs = keeps_outputs = False

    def forward(self, data):
        return np.cumsum(data, self.axis)

    def backward(self, grad, data, output):
        return np.flip(np.cumsum(np.flip(grad, self.axis), self.axis), self.axis)


class CustomSoftmax(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        scores = np.exp(in_data[0].asnumpy())
        self.assign(out_data[0], req[0], mx.nd.array(scores / scores.sum(1, keepdims=True)))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        label, result = in_data[1].asnumpy().astype(int), out_data[0].asnumpy()
        result[np.arange(len(label)), label] -= 1
        self.assign(in_grad[0], req[0], mx.nd.array(result))


@mx.operator.register("softmax_loss")
class CustomSoftmaxProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_arguments(self):
        return ["data", "label"]

    def infer_shape(self, in_shape):
        return [in_shape[0], (in_shape[0][0],)], [in_shape[0]], []

    def create_operator(self, ctx, shapes, dtypes):
        return CustomSoftmax()


class Scale(mx.operator.CustomOp):
    def __init__(self, factor):
        self.factor = factor

    def forward(self, is_train, req, in_data, out_data, aux):
        self.remembered = self.factor
        aux[0] += is_train
        self.assign(out_data[0], req[0], in_data[0] * self.factor)
        self.assign(out_data[1], req[1], -in_data[0])

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        in_grad[0][:] = out_grad[0] * self.remembered - out_grad[1]


@mx.operator.register("scale")
class ScaleProp(mx.operator.CustomOpProp):
    def __init__(self, factor):
        super().__init__()
        assert isinstance(factor, str)
        self.factor = float(factor)

    def list_outputs(self):
        return ["scaled", "negated"]

    def list_auxiliary_states(self):
        return ["calls"]

    def infer_shape(self, in_shape):
        return in_shape, in_shape * 2, [[1]]

    def declare_backward_dependency(self, out_grad, in_data, out_data):
        return out_grad

    def create_operator(self, ctx, shapes, dtypes):
        return Scale(self.factor)


def test_an_elementwise_operator_is_compiled_fused_saved_and_in_place(backend):
    mx.test_utils.check_operator("blend", weight=2, reference=lambda a, b: 2 * np.tanh(a) + b)
    net = S.load_json(S.transpose(S.relu(S.blend(S.transpose(x), name="mix"), name="act")).tojson())
    executor = net.simple_bind(mx.cpu(), "null", x=(2, 3))
    assert net.list_arguments() == ["x", "mix_second"]
    assert f"mix+act: Map (FCompute, {backend}, in place)" in executor.debug_str()


def test_a_numpy_operator_keeps_only_what_it_says():
    mx.test_utils.check_operator("running_sum", axis=1, reference=lambda data: data.cumsum(1))
    plan = S.running_sum(x * 2).simple_bind(mx.cpu(), x=(3,)).memory_plan
    assert [len(step.reads) for step in plan.steps] == [1] * 4


def test_faulty_declarations_are_explained():
    with pytest.raises(mx.MXNetError, match="'relu' is already registered"):
        register("relu")(type("Mine", (Elementwise,), {}))

    @register("branching")
    class Branching(Elementwise):
        def scalar(self, x):
            return x if x > 0 else 0

    @register("misshapen")
    class Misshapen(NumPyOp):
        def forward(self, data):
            return data[:1]

    with pytest.raises(TypeError, match=r"use expr\.where"):
        mx.nd.branching(array([1]))
    with pytest.raises(
        mx.MXNetError, match=r"returned shape \(1,\), where the rules promise \(2,\)"
    ):
        mx.nd.misshapen(array([1, 2]))
    with pytest.raises(mx.MXNetError, match=r"\(misshapen\): it has no gradient"):
        S.misshapen(x).simple_bind(mx.cpu(), x=(2,))


def test_a_custom_loss_matches_the_built_in_one(backend):
    values = {"x": np.random.randn(4, 3).astype("f4"), "out_label": np.array([0, 2, 1, 1], "f4")}
    custom = S.load_json(S.Custom(data=x, op_type="softmax_loss", name="out").tojson())
    assert custom.infer_shape(x=(4, 3))[0] == [(4, 3), (4,)]
    results = []
    for net in custom, S.SoftmaxOutput(x, name="out"):
        executor = bind(net, values, "add")
        executor.forward(is_train=True)
        executor.backward()
        results.append([each.asnumpy() for each in executor.outputs + executor.grad_arrays])
    for found, wanted in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-5)


def test_a_custom_operator_with_settings_states_and_two_outputs(backend):
    net = S.Custom(x, op_type="scale", factor=3, name="s")
    assert (net.list_outputs(), net.list_auxiliary_states()) == (
        ["s_scaled", "s_negated"],
        ["s_calls"],
    )
    executor = net.simple_bind(mx.cpu(), x=(2,))
    for training in True, False, True:
        assert executor.forward(training, x=array([1, 2]))[0].asnumpy().tolist() == [3, 6]
    assert executor.aux_dict["s_calls"].asscalar() == 2
    mx.test_utils.check_numeric_gradient(net, [np.ones(2)], [np.zeros(1)])
    outputs = mx.nd.Custom(array([2]), array([0]), op_type="scale", factor=5)
    assert [output.asscalar() for output in outputs] == [10, -2]
    with pytest.raises(mx.MXNetError, match="use 'scale'"):
        S.Custom(x, op_type="scael")


def test_the_registry_can_be_listed():
    assert {"Pooling", "_Plus", "blend"} <= set(mx.operator.get_all_registered_operators())
    arguments = mx.operator.get_operator_arguments("Activation")
    assert (arguments.narg, arguments.names) == (2, ["data", "act_type"])
    assert "'softsign', required" in arguments.types[1]
