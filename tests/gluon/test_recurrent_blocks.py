"""What recorded/areas/gluon_rnn.py cannot compare with MXNet: chance, mistakes, and its faults."""

import copy

import numpy as np
import pytest

import minigraph as mx
from minigraph.gluon import contrib, nn, rnn

pytestmark = pytest.mark.usefixtures("on_numpy")


@pytest.fixture
def on_numpy(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def ready(block, hybrid=False):
    block.initialize(mx.init.Uniform(0.5))
    block.hybridize(hybrid)
    return block


def noise(*shape):
    return mx.nd.array(np.random.randn(*shape))


def assert_close(first, second):
    np.testing.assert_allclose(first.asnumpy(), second.asnumpy(), atol=1e-6)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("kind", [rnn.RNN, rnn.LSTM, rnn.GRU])
def test_a_layer_with_lengths_is_its_cells_with_lengths(kind, hybrid):
    layer = ready(kind(3, 2, bidirectional=True, use_sequence_length=True), hybrid)
    data, lengths = noise(4, 3, 2), mx.nd.array([2, 4, 1], dtype="int32")
    output, states = layer(data, layer.begin_state(3), lengths)
    wanted, each = layer._unfuse().unroll(4, data, layout="TNC", valid_length=lengths)
    assert_close(output, wanted)
    assert_close(layer(data, sequence_length=lengths), wanted)
    for number, state in enumerate(states):
        assert_close(state, mx.nd.stack(*each[number :: len(states)]))


def test_a_projected_layer_has_the_gradients_of_its_cell():
    layer = ready(rnn.LSTM(3, projection_size=2, input_size=4, prefix="a_"))
    shared = mx.gluon.ParameterDict("a_l0_")
    shared.update(layer.params)
    cell = contrib.rnn.LSTMPCell(3, 2, params=shared)
    data, gradients = noise(5, 2, 4), []
    for run in layer, lambda x: cell.unroll(5, x, layout="TNC", merge_outputs=True)[0]:
        with mx.autograd.record():
            loss = run(data).square().sum()
        loss.backward()
        gradients.append([param.grad().copy() for param in layer.params.values()])
    for first, second in zip(*gradients, strict=True):
        assert first.abs().max() > 0
        assert_close(first, second)


def test_a_layer_sees_new_weights_and_types_and_can_be_copied():
    layer, data = ready(rnn.GRU(3)), noise(4, 2, 5)
    before, twin = layer(data), copy.deepcopy(layer)
    for param in layer.params.values():
        param.set_data(param.data() * 0)
    assert not layer(data).asnumpy().any()
    twin.cast("float64")
    assert twin(data.astype("float64")).dtype == np.float64
    assert_close(twin(data.astype("float64")), before)


def test_a_deep_layer_is_saved_and_exported(tmp_path):
    net, data = nn.HybridSequential(), noise(2, 3, 4)
    net.add(rnn.LSTM(2, 11, layout="NTC"), nn.Dense(3))
    wanted = ready(net, True)(data)
    net.save_parameters(tmp_path / "net.params")
    assert "0._unfused.10.h2h_bias" in mx.nd.load(tmp_path / "net.params")
    net.export(tmp_path / "net")
    files = tmp_path / "net-symbol.json", "data", tmp_path / "net-0000.params"
    assert_close(mx.gluon.SymbolBlock.imports(*files)(data), wanted)


def test_cells_unroll_inside_a_hybridized_block():
    class Reader(nn.HybridBlock):
        def __init__(self):
            super().__init__()
            first = rnn.ZoneoutCell(rnn.LSTMCell(3), 0.5, 0.5)
            self.cell = rnn.BidirectionalCell(first, rnn.RNNCell(2, nn.LeakyReLU(0.1)))

        def hybrid_forward(self, F, data, lengths):
            return self.cell.unroll(4, data, valid_length=lengths)[0]

    net, inputs = ready(Reader()), (noise(2, 4, 5), mx.nd.array([1, 3]))
    wanted = net(*inputs)
    assert wanted.shape == (2, 4, 5) and not wanted[0, 1:].asnumpy().any()
    net.hybridize()
    assert_close(net(*inputs), wanted)


def test_a_convolutional_cell_takes_channels_last():
    first = ready(contrib.rnn.Conv2DGRUCell((3, 4, 5), 2, 3, 3))
    last = ready(contrib.rnn.Conv2DGRUCell((4, 5, 3), 2, 3, 3, conv_layout="NHWC"))
    for source, target in zip(first.params.values(), last.params.values(), strict=True):
        value = source.data()
        target.set_data(value.transpose((0, 2, 3, 1)) if value.ndim == 4 else value)
    data, order = noise(2, 3, 3, 4, 5), (0, 1, 3, 4, 2)
    wanted = first.unroll(3, data, merge_outputs=True)[0].transpose(order)
    assert_close(last.unroll(3, data.transpose(order), merge_outputs=True)[0], wanted)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("drop_states", [0, 0.5])
def test_variational_dropout_keeps_its_masks_until_it_is_reset(drop_states, hybrid):
    cell = contrib.rnn.VariationalDropoutCell(rnn.GRUCell(500), 0.5, drop_states, 0.25)
    ready(cell, hybrid)
    with mx.autograd.train_mode():
        runs = [cell.unroll(3, noise(4, 3, 2), merge_outputs=True)[0] for _ in range(2)]
    first, second = (run.asnumpy()[:, :, None] == 0 for run in runs)
    assert (first == first[:, :1]).all() and (first != second).any()
    assert first.mean() >= 0.2


@pytest.mark.parametrize("hybrid", [False, True])
def test_zoneout_repeats_the_last_output_in_training(hybrid):
    cell = ready(rnn.ZoneoutCell(rnn.RNNCell(500, h2h_weight_initializer="zeros"), 0.3), hybrid)
    data = noise(4, 2, 2)
    plain = cell.unroll(2, data)[0]
    with mx.autograd.train_mode():
        first, second = (each.asnumpy() for each in cell.unroll(2, data)[0])
    kept = second != plain[1].asnumpy()
    assert abs(kept.mean() - 0.3) < 0.05 and (second[kept] == first[kept]).all()


def test_mistakes_are_named():
    cell, layer = ready(rnn.LSTMCell(3)), ready(rnn.LSTM(3))
    both = rnn.BidirectionalCell(rnn.GRUCell(2), rnn.GRUCell(2))
    rnn.ResidualCell(modified := rnn.GRUCell(2))
    for call, error, words in [
        (lambda: cell.unroll(3, noise(2, 4, 5)), ValueError, "length is 3, but 4"),
        (lambda: layer(noise(4, 2, 5), layer.begin_state(3)), ValueError, "must have shapes"),
        (lambda: layer(noise(4, 2)), ValueError, "layout TNC"),
        (lambda: layer(noise(4, 2, 5), None, noise(2)), mx.MXNetError, "use_sequence_length"),
        (lambda: rnn.RNN(3, activation="gelu"), mx.MXNetError, "gelu"),
        (lambda: both(noise(2, 2), []), NotImplementedError, "use unroll"),
        (lambda: rnn.ZoneoutCell(both), mx.MXNetError, "two cells inside"),
        (lambda: modified.begin_state(2), mx.MXNetError, "inside a modifier"),
        (lambda: contrib.rnn.Conv1DRNNCell((2, 5), 2, 3, 2), ValueError, "odd"),
    ]:
        with pytest.raises(error, match=words):
            call()
