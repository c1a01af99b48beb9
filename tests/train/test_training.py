"""Module, optimizers and their state. test_recorded.py compares the numbers with MXNet's."""

import io
import logging
import pickle
import re
import sys

import numpy as np
import pytest
from support import ROOT, array
from support.training import digits, network, on_two_ranks, parameters, ready_module, trained

import minigraph as mx
from minigraph.ndarray import imperative

S = mx.sym


@mx.optimizer.register
class SignDescent(mx.optimizer.Optimizer):
    def create_state(self, index, weight):
        return [mx.nd.zeros(weight.shape), (None, 3)]

    def update(self, index, weight, grad, state):
        self._update_count(index)
        state[0][:] = 0.5 * state[0] + grad
        weight -= self._get_lr(index) * state[0].sign()


@pytest.mark.parametrize("optimizer", ["adam", "nag", "signdescent"])
def test_a_resumed_run_ends_with_the_same_bytes(optimizer, tmp_path, backend):
    def fit(module, **settings):
        rates = {"learning_rate": 0.01, "lr_scheduler": mx.lr_scheduler.FactorScheduler(3, 0.8)}
        rates.update({"momentum": 0.9} if optimizer == "nag" else {})
        module.fit(
            digits(shuffle=True),
            digits(),
            optimizer=optimizer,
            optimizer_params=rates,
            num_epoch=4,
            **settings,
        )
        return parameters(module).tobytes()

    module = mx.mod.Module(network(noisy=True))
    whole = fit(
        module, epoch_end_callback=mx.callback.module_checkpoint(module, tmp_path / "net", 2, True)
    )
    mx.random.seed(99)
    assert (
        fit(mx.mod.Module.load(tmp_path / "net", 2, load_optimizer_states=True), begin_epoch=2)
        == whole
    )
    assert fit(mx.mod.Module.load(tmp_path / "net", 2), begin_epoch=2) != whole


def test_a_state_of_format_version_1_still_loads():
    module = ready_module("adam")
    module.load_optimizer_states(ROOT / "tests/samples/adam-v1.states")
    mean, variance = module._updater._loaded[2]
    assert module._optimizer.num_update == 1
    np.testing.assert_allclose(mean.asnumpy() ** 2 / 10, variance, 1e-4)
    assert mx.runtime.keys.get_state() == (0, 2)
    assert module._updater.get_states() == (ROOT / "tests/samples/adam-v1.states").read_bytes()


@pytest.mark.parametrize(
    "change, message",
    [
        (lambda content: pickle.dumps({0: None}), "pickle.*could run code"),
        (lambda content: b"", "empty"),
        (lambda content: content[:10], "truncated"),
        (lambda content: content[:60], "truncated"),
        (lambda content: b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (lambda content: re.sub(rb'"pos": \d+', b'"pos": 99999999', content), "position"),
        (lambda content: content.replace(b'"count": 1', b'"count": -1'), "not a count"),
        (lambda content: content[:-20], "truncated"),
        (lambda content: content.replace(b'"version": 1', b'"version": 2'), "version 2"),
        (lambda content: content.replace(b"Adam", b"SGD"), "optimizer SGD, not Adam"),
        (lambda content: content.replace(b"fc_bias", b"other"), "another network"),
    ],
)
def test_an_unfit_state_is_refused(change, message, tmp_path):
    (tmp_path / "state").write_bytes(change((ROOT / "tests/samples/adam-v1.states").read_bytes()))
    with pytest.raises(mx.MXNetError, match=f"state: .*{message}"):
        ready_module("adam").load_optimizer_states(tmp_path / "state")


@pytest.mark.parametrize("loads", [None, [1, 3]])
def test_two_contexts_match_one(loads):
    two = trained(digits(), context=[mx.cpu(0), mx.cpu(1)], work_load_list=loads)
    np.testing.assert_allclose(two, trained(digits()), 0, 1e-6)


def test_an_update_is_one_kernel_in_place_whatever_the_rate():
    weight, updater = mx.nd.ones(7), mx.optimizer.get_updater(mx.optimizer.Adam())
    updater(0, mx.nd.ones(7), weight)
    plans = imperative._prepare.cache_info().misses
    updater(0, mx.nd.ones(7), weight)
    assert imperative._prepare.cache_info().misses == plans
    np.testing.assert_allclose(weight, 0.998, 1e-6)
    plan = S.adam_update(S.Variable("w"), lr=0.1).simple_bind(mx.cpu(), "null", w=(7,)).memory_plan
    assert (len(plan.steps), plan.arena_size) == (1, 0)
    mx.test_utils.check_memory_plan(plan)


def test_fixed_parameters_accumulation_and_sharing():
    module, batch = ready_module(fixed_param_names=["conv_weight"], grad_req="add"), next(digits())
    before, _ = module.get_params()
    other = mx.mod.Module(network())
    other.bind([("data", (2, 1, 6, 6))], for_training=False, shared_module=module)
    for _ in range(2):
        module.forward_backward(batch)
    module.update()
    after, _ = other.get_params()
    assert np.array_equal(after["conv_weight"], before["conv_weight"])
    errors = module.get_outputs()[0].asnumpy() - np.eye(3)[batch.label[0].asnumpy().astype(int)]
    np.testing.assert_allclose(after["fc_bias"], -0.01 * 2 * errors.mean(0), 1e-4)


def test_states_and_a_batch_axis_that_is_not_first():
    with mx.AttrScope(__layout__="TN"):
        net = S.broadcast_add(S.Variable("data"), S.reshape(S.Variable("h", shape=(2,)), (1, 2)))
    module = mx.mod.Module(net, label_names=None, state_names=["h"], context=[mx.cpu(0), mx.cpu(1)])
    module.bind([mx.io.DataDesc("data", (3, 4), layout="TN")], for_training=False)
    module.init_params()
    module.set_states([array([1, 2, 3, 4])])
    module.forward(mx.io.DataBatch([mx.nd.ones((3, 4))]))
    assert module.get_outputs()[0].asnumpy().tolist() == [[2, 3, 4, 5]] * 3
    assert module.get_states()[0].asnumpy().tolist() == [1, 2, 3, 4]


def test_training_goes_on_after_a_prediction_without_labels():
    module, reference = ready_module(), ready_module()
    assert module.predict(np.zeros((5, 1, 6, 6))).shape == (5, 3)
    for each in module, reference:
        each.forward_backward(next(digits()))
        each.update()
    np.testing.assert_array_equal(parameters(module), parameters(reference))


def test_two_hundred_image_sizes_compile_nothing_after_the_first(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    net = S.LeakyReLU(
        S.Convolution(S.Variable("data"), kernel=(3, 3), num_filter=10), act_type="prelu"
    )
    net = S.Pooling(net, (2, 2), stride=(2, 2), pooling_convention="full")
    net = S.SoftmaxActivation(S.Convolution(net, kernel=(3, 3), num_filter=2), "channel")
    module = mx.mod.Module(net, label_names=None)
    module.bind([("data", (1, 3, 240, 240))], for_training=False)
    module.init_params()
    monkeypatch.setattr(
        "minigraph.native.compiler.Compiler.open", lambda *args: pytest.fail("a new kernel")
    )
    for size in range(7, 207):
        result = module.predict(np.zeros((1, 3, size, size + size % 3)))
        assert result.shape[2] == (size - 1) // 2 - 2


@pytest.mark.parametrize("label", [3, -1, np.nan])
def test_a_label_outside_the_classes_is_named(label):
    batch = next(digits())
    batch.label[0][5] = label
    with pytest.raises(mx.MXNetError, match=f"'softmax_label': label {label} is outside .* 0 to 2"):
        ready_module().forward_backward(batch)


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda: mx.mod.Module(network()).forward(next(digits())), "call bind first"),
        (lambda: mx.mod.Module(network(), data_names=["dta"]), "use 'data'"),
        (lambda: ready_module().set_params({}, {}), "no values for 'conv_weight', 'fc_weight'"),
        (
            lambda: ready_module().set_params({"fc_bias": array([1])}, {}, True),
            "'fc_bias' has shape",
        ),
        (lambda: ready_module("adma"), "use 'adam'"),
        (lambda: ready_module(context=[mx.cpu()] * 13), "cannot be split"),
        (
            lambda: mx.mod.Module(network()).fit(digits(), num_epoch=1, kvstore="dist_async"),
            "no kvstore",
        ),
        (lambda: mx.io.NDArrayIter(np.ones(3), np.ones(4)), "same number of samples"),
    ],
)
def test_mistakes_name_their_cause(act, message):
    with pytest.raises((mx.MXNetError, ValueError), match=message):
        act()


def test_initializers():
    def drawn(initializer, name="a_weight"):
        initializer(name, result := mx.nd.full((200, 50, 2), 9))
        return result.asnumpy()

    class Mine(mx.init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = 7

    assert drawn(mx.init.Normal(2)).std() == pytest.approx(2, 0.02)
    assert abs(drawn(mx.init.Uniform(2))).max() == pytest.approx(2, 0.01)
    assert drawn(mx.init.Xavier()).std() == pytest.approx(250**-0.5, 0.02)
    assert drawn(mx.init.MSRAPrelu("in", 0)).std() == pytest.approx(50**-0.5, 0.02)
    matrix = drawn(mx.init.Orthogonal(1)).reshape(200, 100)
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(100), 0, 1e-5)
    assert [drawn(Mine(), name).max() for name in ("a_weight", "a_bias", "a_moving_var")] == [
        7,
        0,
        1,
    ]
    own = mx.init.InitDesc(
        "a_bias", S.Variable("a", init=mx.init.Constant(array([4, 5]))).list_attr()
    )
    assert drawn(Mine(), own)[0, 0].tolist() == [4, 5]
    assert drawn(mx.init.Load({"arg:b": mx.nd.ones((200, 50, 2))}, Mine()), "b").max() == 1


def test_random_arrays(backend):
    normal, whole = (
        mx.random.normal(3, 2, 40000).asnumpy(),
        mx.nd.random.randint(-2, 3, 40000).asnumpy(),
    )
    assert (normal.mean(), normal.std(), (normal > 7).mean()) == pytest.approx((3, 2, 0.02275), 0.1)
    assert whole.dtype == np.int32 and np.bincount(whole + 2) == pytest.approx([8000] * 5, 0.05)
    assert mx.random.uniform(shape=40000, dtype="float16").asnumpy().max() < 1
    rows = mx.random.uniform(array([0, 10]), array([1, 12]), 500).asnumpy()
    assert np.floor(rows).min(1).tolist() == [0, 10] and np.floor(rows).max(1).tolist() == [0, 11]
    kept = (
        S.Dropout(S.Variable("x"), p=0.2)
        .bind(mx.cpu(), [mx.nd.ones(40000)])
        .forward(True)[0]
        .asnumpy()
    )
    assert set(kept) == {0, 1.25} and kept.mean() == pytest.approx(1, 0.02)


def test_callbacks_and_the_monitor_log(caplog, tmp_path):
    caplog.set_level(logging.INFO)
    callbacks = [
        mx.callback.Speedometer(12, 2),
        mx.callback.ProgressBar(4, 4),
        mx.callback.log_train_metric(2),
    ]
    mx.mod.Module(network()).fit(
        digits(),
        digits(),
        ["acc", "ce"],
        mx.callback.do_checkpoint(tmp_path / "net"),
        callbacks,
        num_epoch=1,
        monitor=mx.mon.Monitor(2, pattern="fc.*"),
    )
    for words in (
        "samples/sec\taccuracy=",
        "[==--] 50%",
        "Validation-cross-entropy",
        "fc_output",
        "fc_bias_grad",
    ):
        assert words in caplog.text
    assert "conv_output" not in caplog.text and (tmp_path / "net-0001.params").exists()


def test_a_bar_shows_only_on_a_terminal(monkeypatch):
    for is_terminal in False, True:
        screen = io.StringIO()
        screen.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr(sys, "stderr", screen)
        trained(digits())
        assert ("4/4" in screen.getvalue() and "accuracy=" in screen.getvalue()) == is_terminal


def test_feed_forward_learns():
    data = np.random.randn(200, 2)
    net = S.SoftmaxOutput(S.FullyConnected(S.Variable("data"), num_hidden=2), name="out")
    model = mx.model.FeedForward(net, num_epoch=5, numpy_batch_size=16, learning_rate=0.5)
    model.fit(data, data[:, 0] > 0, eval_data=(data, data[:, 0] > 0))
    assert (model.predict(data).argmax(1) == (data[:, 0] > 0)).mean() > 0.95


def test_two_ranks_match_one_process(tmp_path):
    script = "own = digits(slice(store.rank, None, store.num_workers), 6)\n"
    script += "np.save(str(store.rank), trained(own, store.rank, store))"
    result = on_two_ranks(script, tmp_path)
    assert result.returncode == 0, result.stderr
    first, second = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, trained(digits()), 0, 1e-6)


@pytest.mark.parametrize(
    "fault, message",
    [("raise OSError('the disk is gone')", "the disk is gone"), ("sys.exit()", "rank 1 has ended")],
)
def test_when_one_rank_stops_the_job_ends_with_its_error(fault, message, tmp_path):
    result = on_two_ranks(f"if store.rank: {fault}\ntrained(digits(), kvstore=store)", tmp_path)
    assert result.returncode != 0 and message in result.stderr
