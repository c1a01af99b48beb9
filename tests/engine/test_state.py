"""States and bound values, as forward, backward and other threads see them."""

import gc
import os
import threading

import numpy as np
import pytest
from support import array

import minigraph as mx

S = mx.sym
x = S.Variable("x")


def register_ones(name, on_create=lambda: None, on_forward=lambda: None):
    """A CustomOp that gives ones, and lets a test act while it is being bound or run."""

    class Ones(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            on_forward()
            out_data[0][:] = 1

    @mx.operator.register(name)
    class OnesProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            on_create()
            return Ones()


class Pull(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] - aux[0])
        aux[1][:] += 1

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_data[0])
        aux[0][:] += 0.5 * out_data[0]


@mx.operator.register("pull_to_centre")
class PullProp(mx.operator.CustomOpProp):
    def __init__(self):
        super().__init__(need_top_grad=False)

    def list_auxiliary_states(self):
        return ["centre", "passes"]

    def infer_shape(self, in_shape):
        return in_shape, in_shape, [*in_shape, (1,)]

    def create_operator(self, ctx, shapes, dtypes):
        return Pull()


@pytest.mark.parametrize("recompute", ["none", "all"])
def test_a_custom_operator_updates_its_state_in_backward(recompute, backend):
    """A centre loss needs this: https://github.com/apache/mxnet/pull/626"""
    net = S.Custom(x, op_type="pull_to_centre", name="pull")
    options = mx.BindOptions(recompute=recompute, poison=True)
    executor = net.simple_bind(mx.cpu(), x=(2,), options=options)
    for _ in range(2):
        executor.forward(is_train=True, x=array([8, -4]))
        executor.backward()
    assert executor.aux_dict["pull_centre"].asnumpy().tolist() == [6, -3]
    assert executor.aux_dict["pull_passes"].asscalar() == 2
    assert executor.grad_dict["x"].asnumpy().tolist() == [4, -2]


def test_module_states_outlive_a_change_of_length():
    net = S.sum(S.Variable("data"), axis=1) + S.Variable("state")
    module = mx.mod.Module(net, label_names=None, state_names=["state"])
    module.bind([("data", (2, 5, 3))], for_training=False)
    module.init_params()
    module.set_states(value=7)
    module.forward(mx.io.DataBatch([mx.nd.zeros((2, 4, 3))]))
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), 7)
    module.forward(mx.io.DataBatch([mx.nd.zeros((1, 4, 3))]))  # the state itself changes shape
    np.testing.assert_array_equal(module.get_outputs()[0].asnumpy(), 0)


def test_a_forward_pass_during_a_write_leaves_no_stale_weights():
    net = S.FullyConnected(x, num_hidden=2, no_bias=True, name="fc")
    executor = net.simple_bind(mx.cpu(), "null", x=(1, 3))
    executor.arg_dict["x"][:] = 1
    server = threading.Thread(target=executor.forward)
    register_ones("slow_write", on_forward=lambda: (server.start(), server.join()))
    weight = executor.arg_dict["fc_weight"]
    mx.nd.Custom(mx.nd.zeros(weight.shape), op_type="slow_write", out=weight)
    np.testing.assert_array_equal(executor.forward()[0].asnumpy(), 3)


@pytest.mark.parametrize("recompute", ["none", "cheap", "all"])
def test_backward_reads_the_statistics_that_forward_read(recompute, backend):
    """A frozen BatchNorm's gradient is right though a training one shares its statistics."""
    shared = {name: S.Variable(name) for name in ("gamma", "beta", "moving_mean", "moving_var")}
    frozen = S.BatchNorm(S.Variable("z"), use_global_stats=True, fix_gamma=False, **shared)
    live = S.BlockGrad(S.BatchNorm(x, momentum=0.5, fix_gamma=False, **shared))
    options = mx.BindOptions(recompute=recompute)
    executor = S.Group([frozen, live]).simple_bind(mx.cpu(), x=(2, 1), z=(1, 1), options=options)
    executor.aux_dict["moving_var"][:] = executor.arg_dict["gamma"][:] = 1
    output = executor.forward(True, x=np.array([[2], [8]]), z=np.ones((1, 1)))[0].asscalar()
    for _ in range(2):  # the second replays the forward pass
        executor.backward([mx.nd.ones((1, 1)), mx.nd.ones((2, 1))])
        assert executor.grad_dict["gamma"].asscalar() == pytest.approx(output)  # it is linear
        assert executor.aux_dict["moving_mean"].asscalar() == 2.5


def test_a_second_backward_replays_on_the_values_bound_now():
    executor = S.exp(x).simple_bind(mx.cpu(), x=(1,))
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(1))
    executor.arg_dict["x"][:] = 1
    executor.backward(mx.nd.ones(1))
    assert executor.grad_dict["x"].asscalar() == pytest.approx(np.e)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_a_bind_collects_garbage():
    binding, forked = threading.Event(), threading.Event()
    register_ones("slow_bind", on_create=lambda: (binding.set(), forked.wait(60)))
    net = S.Custom(x, op_type="slow_bind")
    thread = threading.Thread(target=lambda: net.simple_bind(mx.cpu(), "null", x=(1,)))
    thread.start()
    binding.wait(60)
    if not (child := os.fork()):
        os._exit(not gc.isenabled())
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0 and gc.isenabled()
