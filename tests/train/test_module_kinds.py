"""Chains of modules, a Module's half-private members, and the smaller tools of training."""

import json
import logging

import numpy as np
import pytest
from support import array
from support.training import SHAPES, digits, network, parameters, ready_module

import minigraph as mx

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def numpy_back_end(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def dense(name):
    net = S.FullyConnected(S.Variable("data"), num_hidden=2, name=name)
    return mx.mod.Module(net, label_names=None)


def chain(*names, **roles):
    made = mx.mod.SequentialModule()
    for name in names:
        made.add(dense(name), **roles)
    made.bind([("data", (1, 2))], inputs_need_grad=True)
    made.init_params(mx.init.Constant(2))
    return made


def test_a_chain_gives_the_gradient_of_its_input_for_any_batch_size():
    made = chain("a", "b", auto_wiring=True)
    made.forward(mx.io.DataBatch([mx.nd.ones((3, 2))]))
    made.backward([mx.nd.ones((3, 2))])
    assert made.get_input_grads()[0].asnumpy().tolist() == [[16, 16]] * 3


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: chain(), "call add first"),
        (lambda: chain("a", "a", auto_wiring=True), "both have 'a_weight', 'a_bias'"),
        (lambda: chain("a", "b"), r"named \['a_output'\]"),
        (lambda: chain("a", take_label=True), "take_label"),
        (lambda: chain("a").update(), "call init_optimizer"),
        (lambda: mx.mod.PythonLossModule().bind([("x", (1,))]), r"takes \['data'\]"),
    ],
)
def test_mistakes_in_a_chain(act, message):
    with pytest.raises((mx.MXNetError, TypeError, ValueError), match=message):
        act()


def test_arg_params_follow_training_and_keep_what_a_script_wrote():
    module = ready_module()
    module._arg_params["fc_bias"] = array([1, 2, 3])
    module.set_params(module._arg_params, module._aux_params)
    before = module.get_params()[0]
    module.forward_backward(next(digits()))
    module.update()
    assert before["fc_bias"].asnumpy().tolist() == [1, 2, 3]
    for name, value in module.get_params()[0].items():
        assert np.array_equal(module._arg_params[name], value)
        assert not np.array_equal(before[name], value)


def test_a_script_may_load_a_module_by_its_private_members():
    source, module = ready_module(noisy=True), mx.mod.Module(network(noisy=True))
    assert module._arg_params is module._exec_group is module._optimizer is None
    module._arg_params, module._aux_params = source.get_params()
    module.params_initialized = True
    for _ in range(2):
        module.bind(*SHAPES)
        assert np.array_equal(parameters(module), parameters(source))
        module._reset_bind()


def test_reshaping_the_group_reshapes_the_module_or_else_nothing():
    module = ready_module(context=[mx.cpu(0), mx.cpu(1)])
    module.install_monitor(monitor := mx.mon.Monitor(1))
    (group := module._exec_group).reshape([("data", (4, 1, 6, 6))], [("softmax_label", (4,))])
    with pytest.raises(mx.MXNetError):
        group.reshape([("data", (6, 1, 7, 7))], [("softmax_label", (6,))])
    assert module.data_shapes[0].shape[0] == group.batch_size == 4
    module.forward(next(digits()))
    assert module._exec_group is group and group.batch_size == 12 and monitor.exes == group.execs


def test_the_helpers_of_base_module_name_a_wrong_name():
    helpers = mx.mod.base_module
    with pytest.raises(ValueError, match="use 'data'"):
        helpers._check_input_names(network(), ["dta"], "data", True)
    with pytest.warns(UserWarning, match=r"label_names is \['y'\]"):
        assert helpers._parse_data_desc(["data"], ["y"], SHAPES[0], None)[1] is None
    with pytest.raises(ValueError, match="cannot be split"):
        mx.executor_manager._split_input_slice(2, [1, 1, 1])


def test_an_operator_on_ndarrays():
    class Twice(mx.operator.NDArrayOp):
        def forward(self, in_data, out_data):
            out_data[0][:] = mx.nd.relu(in_data[0]) * 2

        def backward(self, out_grad, in_data, out_data, in_grad):
            in_grad[0][:] = out_grad[0] * 2 * (in_data[0] > 0)

    op = Twice()
    executor = op(op(S.Variable("x"))).simple_bind(mx.cpu(), x=(2,))
    assert executor.forward(True, x=array([-1, 3]))[0].asnumpy().tolist() == [0, 12]
    executor.backward(array([5, 5]))
    assert executor.grad_dict["x"].asnumpy().tolist() == [0, 20]


def test_a_metric_is_made_again_from_its_config():
    members = [mx.metric.TopKAccuracy(2), mx.metric.F1(average="micro"), "pcc", "pearsonr"]
    config = mx.metric.create([*members, mx.metric.Perplexity(None, axis=1)]).get_config()
    for given in config, json.dumps(config):
        assert mx.metric.create(given).get_config() == config
    assert mx.metric.create(**config).get()[0][0] == "top_k_accuracy_2"


def test_a_correlation_over_all_batches_outlives_local_resets():
    metric = mx.metric.PearsonCorrelation(average="micro")
    labels, scores = np.random.randn(2, 30) + 1e9
    for rows in slice(11), slice(11, None):
        metric.reset_local()
        metric.update([array(labels[rows], "float64")], [array(scores[rows], "float64")])
    assert metric.get_global()[1] == pytest.approx(np.corrcoef(labels, scores)[0, 1], abs=1e-6)


def test_what_initializers_and_callbacks_log(caplog):
    caplog.set_level(logging.INFO)
    model = mx.model.FeedForward.create(
        network(),
        digits(),
        num_epoch=1,
        initializer=mx.init.Constant(0.5).set_verbosity(True),
        eval_data=digits(),
        eval_end_callback=mx.callback.LogValidationMetricsCallback(),
        learning_rate=0,
    )
    assert "Initialized fc_weight as weight: 0.5" in caplog.messages
    assert caplog.text.count("Epoch[0] Validation-accuracy=") == 2
    assert (model.arg_params["fc_weight"].asnumpy() == 0.5).all()


def test_the_tools_for_testing_optimizers():
    sgd, compare = mx.optimizer.SGD, mx.test_utils.compare_optimizer
    compare(sgd(momentum=0.5), sgd(momentum=0.5), (4, 2), "float32", g_stype="row_sparse")
    with pytest.raises(AssertionError):
        compare(sgd(), sgd(wd=5), [(4, 2)], "float32")
    endless = mx.test_utils.DummyIter(digits())
    assert len({next(endless) for _ in range(9)}) == 1
