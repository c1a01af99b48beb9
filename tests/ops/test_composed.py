"""Operators that are made of other operators, and derivatives that nobody wrote."""

import numpy as np
import pytest
from support import array, assert_same_bits, bind, train_step

import minigraph as mx
from minigraph.extend import Composed, Elementwise, NumPyOp, Op, apply, expr, register
from minigraph.graph import slopes
from minigraph.graph.formula import FUNCTIONS

S = mx.sym
x = S.Variable("x")


def block(data, weight, gamma, beta, moving_mean, moving_var):
    net = S.Convolution(data, weight, kernel=(3, 3), num_filter=4, no_bias=True)
    return S.relu(S.BatchNorm(net, gamma, beta, moving_mean, moving_var, fix_gamma=False))


@register("conv_block")
class ConvBlock(Composed):
    def define(self, data, weight, gamma, beta, moving_mean, moving_var):
        return block(data, weight, gamma, beta, moving_mean, moving_var)


def test_it_is_the_same_as_its_parts_states_and_kernels_included(backend):
    net = S.load_json(S.conv_block(x, name="b").tojson())
    assert net.list_auxiliary_states() == ["b_moving_mean", "b_moving_var"]
    shapes, outputs, states = net.infer_shape(x=(2, 3, 5, 5))
    assert (shapes[1:], outputs) == ([(4, 3, 3, 3), (4,), (4,)], [(2, 4, 3, 3)])
    names = net.list_arguments() + net.list_auxiliary_states()
    values = {
        n: np.random.rand(*s).astype("f4") for n, s in zip(names, shapes + states, strict=True)
    }
    whole, parts = bind(net, values), bind(block(*map(S.Variable, names)), values)
    assert_same_bits(train_step(whole), train_step(parts))
    assert_same_bits(*([a.asnumpy() for a in each.aux_arrays] for each in (whole, parts)))
    assert not np.array_equal(whole.aux_arrays[0].asnumpy(), values["b_moving_mean"])
    assert [s.kernel for s in whole.memory_plan.steps] == [
        s.kernel for s in parts.memory_plan.steps
    ]


def test_its_parts_take_no_names_and_count_in_the_summary(capsys):
    mx.viz.print_summary(S.conv_block(x), {"x": (1, 3, 5, 5)})
    mx.viz.print_summary(block(x, *map(S.Variable, "wgbmv")), {"x": (1, 3, 5, 5)})
    output = capsys.readouterr().out
    whole, parts = (line for line in output.splitlines() if "Total FLOPs" in line)
    assert whole == parts and "convolution0(" in output


@register("gate_and_loss")
class GateAndLoss(Composed):
    def define(self, data, gamma):
        return [S.LeakyReLU(data, gamma, act_type="prelu"), S.MakeLoss(S.Dropout(data, p=0.5))]


def test_several_outputs_initializers_modes_and_losses():
    net = S.gate_and_loss(x, name="g")
    assert net.list_outputs() == ["g_output0", "g_output1"]
    assert "0.25" in net.attr_dict()["g_gamma"]["__init__"]
    executor = bind(net[1], {"x": np.ones((50, 2)), "g_gamma": np.ones(2)})
    assert executor.forward()[0].asnumpy().min() == 1
    kept = executor.forward(is_train=True)[0].asnumpy()
    executor.backward()
    assert set(kept.flat) == {0, 2} and np.array_equal(executor.grad_dict["x"].asnumpy(), kept)


def test_an_impure_part_runs_for_every_node():
    counts = iter(range(100))

    @register("next_count")
    class NextCount(NumPyOp):
        pure = False

        def forward(self, data):
            return data + next(counts)

    @register("counted")
    class Counted(Composed):
        def define(self, data):
            return S.next_count(data)

    assert not Counted().pure and ConvBlock().pure
    assert (S.counted(x) - S.counted(x)).eval(x=array([0]))[0].asscalar() == -1


@register("mistaken")
class Mistaken(Composed):
    kind: str

    def define(self, data):
        if self.kind == "own weight":
            return S.FullyConnected(data, num_hidden=2)
        return 3 if self.kind == "number" else S.reshape(data, shape=(7,))


def test_mistakes_in_a_definition_are_named():
    with pytest.raises(mx.MXNetError, match=r"mistaken: .* needs 'fullyconnected0_weight'"):
        S.mistaken(x, kind="own weight", name="m")
    with pytest.raises(TypeError, match="mistaken's define must be a Symbol, not int"):
        S.mistaken(x, kind="number")
    with pytest.raises(mx.MXNetError, match=r"node 'm' \(mistaken\): node 'reshape0'"):
        S.mistaken(x, kind="shape", name="m").infer_shape(x=(2, 3))


@register("by_name")
class ByName(Op):
    arguments = ("data", "weight")

    def expand(self, inputs, mode):
        data, weight = inputs
        halves = apply("split", data, num_outputs=2, axis=1)
        joined = apply("concat", *halves[::-1], dim=1)
        return [apply("FullyConnected", joined, weight, num_hidden=4, no_bias=True)]

    def infer_shape(self, inputs, outputs):
        return [], [inputs[0]]


def test_expand_applies_built_in_operators_by_name_and_their_shapes_are_checked():
    mx.test_utils.check_operator(
        "by_name", (3, 4), (4, 4), dtypes=["f8"], reference=lambda a, w: np.roll(a, 2, 1) @ w.T
    )
    with pytest.raises(mx.MXNetError, match=r"by_name.*weight .* must have \(4, 4\)"):
        mx.nd.by_name(mx.nd.ones((3, 4)), mx.nd.ones((4, 2)))


@register("any_function")
class AnyFunction(Elementwise):
    kind: str

    def scalar(self, a, b):
        if self.kind in ("add", "subtract", "multiply", "divide", "pow", "fmod", "hypot"):
            return expr.call(self.kind, a * b, b + 1)
        return expr.call(self.kind, a * b + (self.kind == "acosh"))


FLAT = {"less", "less_equal", "equal", "not_equal", "and", "or", "not", "floor", "trunc", "uniform"}


@pytest.mark.parametrize("kind", sorted({*FUNCTIONS, "rounded"} - FLAT - {"where"}))
def test_every_function_has_the_slope_that_finite_differences_give(kind, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    assert kind in {*slopes._PARTIALS, "divide"}
    location = list(np.random.uniform(0.2, 0.9, (2, 6)))
    mx.test_utils.check_numeric_gradient(S.any_function(kind=kind), location, dtype=np.float64)


@register("guarded")
class Guarded(Elementwise):
    def scalar(self, x):
        root = expr.where(x > 0, expr.log(x), 0) + expr.sqrt(expr.maximum(x - 1, 0))
        return root + expr.sign(x) + expr.sigmoid(x) + expr.tanh(expr.exp(x))


def test_neither_a_branch_not_taken_nor_a_saturated_part_makes_a_nan(backend):
    executor = bind(S.guarded(x), {"x": np.array([-200, 0, 101], "f4")})
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(3))
    at_zero = 0.25 + 1 - np.tanh(1) ** 2
    np.testing.assert_allclose(
        executor.grad_dict["x"].asnumpy(), [0, at_zero, 1 / 101 + 0.05], 1e-6
    )
