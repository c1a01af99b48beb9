"""Binding, running, and looking inside a run."""

from dataclasses import dataclass

import numpy as np
import pytest
from support import array, assert_same_bits, bind

import minigraph as mx
from minigraph.extend import Op, register

S = mx.sym
x, y = S.Variable("x"), S.Variable("y")
pytestmark = pytest.mark.usefixtures("backend")


@register("counting")
@dataclass(frozen=True)
class Counting(Op):
    """Passes data through, and adds it to a state."""

    arguments = ("data", "total")

    def mutates(self):
        return {1: 1}

    def compute(self, inputs, outputs):
        outputs[0].store(inputs[0])
        outputs[1].store(inputs[0] + inputs[1])

    def gradient(self, inputs, outputs, heads):
        return [heads[0], None]


def values(**lists):
    return {name: np.array(each, "float32") for name, each in lists.items()}


def gradients(executor):
    return {name: array.asnumpy().tolist() for name, array in executor.grad_dict.items()}


def test_each_argument_has_its_own_request():
    net = x * y + S.Variable("z")
    executor = bind(net, values(x=[2], y=[3], z=[4]), ["write", "add", "null"])
    for _ in range(2):
        executor.forward(is_train=True)
        executor.backward(array([10]))
    assert gradients(executor) == {"x": [30], "y": [41], "z": [1]}
    assert net.simple_bind(mx.cpu(), {"y": "write"}, x=(1,)).grad_arrays[0] is None


def test_an_input_may_be_an_output_and_an_output_may_come_twice():
    doubled = x * 2
    executor = bind(S.Group([x, doubled, doubled]), values(x=[3]))
    assert [output.asscalar() for output in executor.forward(True)] == [3, 6, 6]
    executor.backward([array([1]), array([10]), array([100])])
    assert gradients(executor) == {"x": [221]}


def test_backward_follows_an_inference_pass_in_that_mode():
    net = S.LeakyReLU(x * 1, act_type="rrelu", lower_bound=0.25, upper_bound=0.75)[0]
    executor = bind(net, values(x=[-1, 1]))
    executor.forward(is_train=True)
    executor.forward(is_train=False)
    executor.backward(array([1, 1]))
    assert gradients(executor) == {"x": [0.5, 1]}


def test_a_second_backward_replays_the_same_draws_and_updates_no_state_again():
    net = S.tanh(S.LeakyReLU(S.counting(x, name="c"), act_type="rrelu")[0] * 2) * 3
    assert net.list_auxiliary_states() == ["c_total"]
    executor = bind(net, values(x=[-1] * 50, c_total=[0] * 50), poison=True)
    output = executor.forward(is_train=True)[0].asnumpy()
    seen = []
    for _ in range(3):
        executor.backward(mx.nd.ones(50))
        seen.append([executor.grad_dict["x"].asnumpy(), executor.outputs[0].asnumpy()])
        assert_same_bits(seen[-1], [seen[0][0], output])
    assert executor.aux_dict["c_total"].asnumpy().tolist() == [-1] * 50


def test_only_head_gradients_that_are_read_are_needed():
    net = S.Group([S.SoftmaxOutput(x, y), S.BlockGrad(x * 2), S.relu(y), S.exp(x, name="free")])
    executor = bind(net, values(x=[[0, 0]], y=[1]), {"x": "write"})
    executor.forward(is_train=True)
    with pytest.raises(mx.MXNetError, match=r"'free_output'.* is not a loss"):
        executor.backward()
    executor.backward({"free_output": array([[10, 20]], "float64")})
    assert executor.grad_dict["x"].asnumpy().tolist() == [[10.5, 19.5]]


def test_a_head_gradient_may_be_a_gradient_array():
    executor = bind(S.transpose(x), values(x=[[0, 0], [0, 0]]))
    executor.grad_dict["x"][:] = [[1, 2], [3, 4]]
    executor.forward(is_train=True)
    executor.backward(executor.grad_dict["x"])
    assert gradients(executor) == {"x": [[1, 3], [2, 4]]}


def trained_by_another_executor(weight):
    other = (x * 1).bind(mx.cpu(), [mx.nd.zeros((1, 2))], [weight])
    other.forward(is_train=True)
    other.backward(array([[5, 5]]))


@pytest.mark.parametrize(
    "write",
    [
        lambda weight: weight.__setitem__(slice(None), 5),
        lambda weight: weight[0].reshape(2, 1).__setitem__(np.s_[::-1], 5),
        lambda weight: weight.__iadd__(4),
        lambda weight: mx.nd.relu(mx.nd.full((1, 2), 5), out=weight),
        lambda weight: mx.nd.full((1, 2), 5).copyto(weight),
        lambda weight: np.from_dlpack(weight).fill(5),
        trained_by_another_executor,
    ],
)
def test_packed_weights_follow_every_kind_of_write(write):
    weight = mx.nd.ones((1, 2))
    executor = S.FullyConnected(x, y, num_hidden=1, no_bias=True).bind(
        mx.cpu(), [array([[1, 2]]), weight]
    )
    assert executor.forward()[0].asscalar() == 3
    write(weight)
    assert executor.forward()[0].asscalar() == 15


def test_reshape_shares_what_it_can():
    executor = S.FullyConnected(x, num_hidden=1, name="fc").simple_bind(mx.cpu(), x=(4, 2))
    smaller, larger = executor.reshape(x=(2, 2)), executor.reshape(allow_up_sizing=True, x=(9, 2))
    executor.copy_params_from({"fc_weight": array([[1, 10]]), "other": array([1])}, None, True)
    assert smaller.forward(x=np.ones((2, 2)))[0].asnumpy().tolist() == [[11], [11]]
    assert executor.arg_dict["x"].asnumpy().sum() == 4
    assert larger.grad_dict["fc_bias"] is executor.grad_dict["fc_bias"]
    with pytest.raises(mx.MXNetError, match="allow_up_sizing"):
        executor.reshape(x=(9, 2))
    with pytest.raises(mx.MXNetError, match=r"'fc_weight' would go.*partial_shaping"):
        executor.reshape(x=(4, 1))


def test_a_refused_copy_changes_nothing():
    executor = bind(x + y, values(x=[1], y=[2]))
    with pytest.raises(ValueError, match="'y' is bound with shape"):
        executor.copy_params_from({"x": array([9]), "y": array([9, 9])})
    with pytest.raises(TypeError, match="no argument 'z'"):
        executor.forward(x=array([9]), z=array([9]))
    assert executor.forward()[0].asscalar() == 3


@pytest.mark.parametrize(
    "act, error, message",
    [
        (lambda: bind(x * 2, values(x=[1])).backward(array([1])), mx.MXNetError, "before forward"),
        (lambda: (x + y).bind(mx.cpu(), {"x": array([1])}), ValueError, "no array for 'y'"),
        (lambda: (x + S.Variable("x")).simple_bind(mx.cpu(), x=(1,)), mx.MXNetError, "2 different"),
        (lambda: S.relu(x).simple_bind(mx.cpu(), x=(0, 2)), mx.MXNetError, "whole shape of 'x'"),
        (
            lambda: S.relu(S.Variable("data")).simple_bind(mx.cpu(), dta=(2,)),
            mx.MXNetError,
            "use 'data'",
        ),
        (lambda: S.relu(x).simple_bind(mx.cpu(), "wirte", x=(2,)), ValueError, "use 'write'"),
        (
            lambda: S.relu(x).bind(mx.cpu(), [array([1])], [array([1, 2])]),
            mx.MXNetError,
            "its gradient",
        ),
        (lambda: S.relu(x).bind(mx.cpu(), *[[array([1])]] * 2), mx.MXNetError, "shares memory"),
        (lambda: S.relu(x).bind("cpu", [array([1])]), TypeError, "must be a Context"),
    ],
)
def test_mistakes_name_their_cause(act, error, message):
    with pytest.raises(error, match=message):
        act()


def test_check_nan_names_the_first_node():
    net = S.relu(S.log(x - 1, name="culprit"))
    executor = bind(net, values(x=[3, 0]), check_nan=True)
    with pytest.raises(mx.MXNetError, match=r"node 'culprit' \(log\) made nan at index \(1,\)"):
        executor.forward()
    with pytest.raises(mx.MXNetError, match=r"variable 'x'.* holds inf"):
        executor.forward(x=array([np.inf, 2]))
    executor = bind(S.sqrt(x, name="root"), values(x=[0]), check_nan=True)
    executor.forward(is_train=True)
    with pytest.raises(mx.MXNetError, match=r"'root_backward'.* made inf"):
        executor.backward(array([1]))


def test_the_monitor_sees_values_that_fusion_and_in_place_would_hide():
    executor = bind(S.relu(S.negative(x, name="a"), name="b") * 2, values(x=[1, -2]))
    seen = {}
    executor.set_monitor_callback(
        lambda name, value: seen.update({name: value.asnumpy().tolist()}), True
    )
    executor.forward(is_train=True)
    executor.backward(array([1, 1]))
    assert seen == {
        "x": [1, -2],
        "a_output": [-1, 2],
        "b_output": [0, 2],
        "_mulscalar0_output": [0, 4],
    }
    assert gradients(executor) == {"x": [0, -2]}


def test_profile_counts_work_and_changes_nothing():
    net = S.FullyConnected(S.counting(x, name="c"), y, num_hidden=8, no_bias=True, name="fc")
    executor = bind(
        net, values(x=np.ones((4, 16)), y=np.ones((8, 16)), c_total=np.ones((4, 16))), "add"
    )
    profile = executor.profile(runs=2)
    assert [step.name for step in profile] == [step.name for step in executor.memory_plan.steps]
    (dense,) = (step for step in profile if step.name == "fc" and step.flops)
    assert dense.flops == 2 * 4 * 8 * 16 and dense.gflops_per_second > 0 and dense.gb_per_second > 0
    assert "GFLOP/s" in str(profile)
    assert all((each.asnumpy() == 1).all() for each in executor.grad_arrays + executor.aux_arrays)
