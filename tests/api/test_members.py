"""Small public members that scripts use, and that the tests of larger features never call."""

import numpy as np
import pytest
from support import array
from support.training import SHAPES, digits, network, parameters, ready_module

import minigraph as mx
from minigraph.graph.sparse import SparseValue
from minigraph.ndarray.ndarray import from_host

S = mx.sym
x = S.Variable("x")


def test_output_dict_names_the_outputs_themselves():
    net = S.Group([S.relu(x, name="kept"), S.negative(x, name="flipped")])
    executor = net.bind(mx.cpu(), [array([-1, 2])])
    named = executor.output_dict
    executor.forward()
    assert [(name, each.asnumpy().tolist()) for name, each in named.items()] == [
        ("kept_output", [0, 2]),
        ("flipped_output", [1, -2]),
    ]


def test_output_dict_refuses_to_drop_an_output_whose_name_is_taken():
    net = S.Group([S.relu(x, name="twin"), S.negative(x, name="twin")])
    executor = net.bind(mx.cpu(), [array([-1, 2])])
    with pytest.raises(ValueError, match=r"same name.*twin_output"):
        _ = executor.output_dict


@pytest.mark.parametrize("contexts", [1, 2])
def test_output_shapes_are_those_of_the_whole_batch(contexts):
    module = mx.mod.Module(network(), context=[mx.cpu(n) for n in range(contexts)])
    with pytest.raises(mx.MXNetError, match="call bind first"):
        _ = module.output_shapes
    module.bind(*SHAPES)
    assert module.output_shapes == [("softmax_output", (12, 3))]
    module.reshape([("data", (4, 1, 6, 6))], [("softmax_label", (4,))])
    assert module.output_shapes == [("softmax_output", (4, 3))]


def test_set_learning_rate_governs_the_next_update():
    optimizer, weight = mx.optimizer.SGD(learning_rate=0.5), mx.nd.zeros(1)
    update = mx.optimizer.get_updater(optimizer)
    update(0, mx.nd.ones(1), weight)
    optimizer.set_learning_rate(0.125)
    update(0, mx.nd.ones(1), weight)
    assert (optimizer.learning_rate, weight.asscalar()) == (0.125, -0.625)


def test_set_learning_rate_reaches_a_module_that_has_begun_to_train():
    optimizer = mx.optimizer.SGD(learning_rate=0.01, rescale_grad=1 / 12)
    module, moved = ready_module(optimizer), []
    for rate in 0.01, 0, 0.01:
        optimizer.set_learning_rate(rate)
        before = parameters(module)
        module.forward_backward(next(digits()))
        module.update()
        moved.append(not np.array_equal(parameters(module), before))
    assert moved == [True, False, True]


def test_set_learning_rate_is_refused_beside_a_scheduler():
    scheduler = mx.lr_scheduler.FactorScheduler(10, 0.5)
    optimizer = mx.optimizer.SGD(learning_rate=0.5, lr_scheduler=scheduler)
    with pytest.raises(ValueError, match="scheduler"):
        optimizer.set_learning_rate(0.1)
    assert optimizer.learning_rate == 0.5


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize(
    "indices, message", [([1, 0], "must rise"), ([1, 1], "repeats"), ([0, 3], r"in \[0, 3\)")]
)
def test_check_format_passes_sound_indices_and_names_unsound_ones(stype, indices, message):
    def unchecked(indices):
        """The public constructors would sort these indices, or refuse them."""
        if stype == "csr":
            value = SparseValue(stype, (1, 3), np.ones(2), np.array(indices), np.array([0, 2]))
        else:
            value = SparseValue(stype, (3, 1), np.ones((2, 1)), np.array(indices))
        return from_host(value, mx.cpu())

    unchecked([0, 2]).check_format()
    with pytest.raises(mx.MXNetError, match=message):
        unchecked(indices).check_format()


def test_wait_to_read_waits_for_devices_and_leaves_the_result(monkeypatch):
    result, waits = array([1, 2]) * 2, []
    monkeypatch.setattr("minigraph.runtime.backend.WAITERS", [lambda: waits.append("device")])
    result.wait_to_read()
    assert waits == ["device"]
    assert result.asnumpy().tolist() == [2, 4]
