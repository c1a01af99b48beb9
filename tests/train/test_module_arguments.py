"""Each argument of the training interface has an effect, or says that it has none."""

import logging

import numpy as np
import pytest
from support import array

import minigraph as mx

NET = mx.sym.SoftmaxOutput(
    mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2, name="fc"), name="softmax"
)
WEIGHTS = {"fc_weight": np.eye(2), "fc_bias": np.zeros(2)}


def bound(**settings):
    module = mx.mod.Module(NET, **settings)
    module.bind([("data", (4, 2))], [("softmax_label", (4,))])
    module.set_params(WEIGHTS, {})
    return module


def test_pre_sliced_labels():
    module, metric = bound(context=[mx.cpu(0), mx.cpu(1)]), mx.metric.Accuracy()
    module.forward(mx.io.DataBatch([array(np.eye(2)[[0, 1, 1, 1]])]), is_train=False)
    module.update_metric(metric, [[array([0, 1])], [array([1, 0])]], pre_sliced=True)
    assert metric.get()[1] == 0.75
    with pytest.raises(ValueError, match="one for each context"):
        module.update_metric(metric, [array([0, 1, 1, 0])], pre_sliced=True)


def test_prepare_is_given_sparse_row_id_fn():
    seen, batches = [], mx.io.NDArrayIter(np.ones((4, 2)), np.zeros(4), 4)

    class Fetching(mx.mod.Module):
        def prepare(self, data_batch, sparse_row_id_fn=None):
            seen.append(sparse_row_id_fn)

    module = Fetching(NET)
    module.fit(batches, batches, num_epoch=1, sparse_row_id_fn=len)
    module.predict(batches, sparse_row_id_fn=min)
    module.score(batches, "acc", sparse_row_id_fn=max)
    assert seen == [len, len, min, max]


def test_a_misspelt_parameter_is_named_unless_extra_ones_are_allowed(recwarn):
    module, values = bound(), {"fc_wieght": np.ones((2, 2))}
    module.set_params(values, {}, allow_missing=True, allow_extra=True)
    module.set_params({**values, **WEIGHTS}, {})
    assert not recwarn
    with pytest.warns(UserWarning, match="no 'fc_wieght'"):
        module.set_params(values, {}, allow_missing=True)


def test_allow_extra_params_drops_them():
    values = {"fc_bias": array([1, 2]), "old_bias": array([3])}
    model = mx.model.FeedForward(NET, arg_params=values, allow_extra_params=True)
    assert list(model.arg_params) == ["fc_bias"]


@pytest.mark.parametrize(
    "act",
    [
        lambda: bound().init_optimizer("local", mx.optimizer.SGD(rescale_grad=0.25), {"wd": 1}),
        lambda: mx.optimizer.create(mx.optimizer.SGD(), wd=1),
        lambda: mx.metric.create(mx.metric.Accuracy(), axis=2),
        lambda: bound(compression_params={"type": "2bit"}),
    ],
)
def test_settings_that_cannot_apply_are_warned_of(act):
    with pytest.warns(UserWarning, match="ignored"):
        act()


def test_groups_may_be_placed_where_the_network_is():
    for groups in {"a": mx.cpu(1)}, {"a": [mx.cpu(1)]}, [{"a": mx.cpu(1)}]:
        assert bound(group2ctxs=groups).binded
    with pytest.raises(mx.MXNetError, match="leave out group2ctxs"):
        bound(group2ctxs={"a": mx.gpu()})


def test_load_can_be_verbose(caplog):
    caplog.set_level(logging.INFO)
    for verbose in False, True:
        load = mx.init.Load({"a_bias": array([1])}, mx.init.Zero(), verbose)
        load("a_bias", array([0]))
        load("b_bias", array([0]))
    assert caplog.messages == [
        "a_bias was set from the loaded values",
        "b_bias was set from default_init",
    ]


def test_a_stores_name_may_be_in_any_case():
    assert mx.kv.create(name="Device").type == "device"
