"""What mx.rnn does beyond the results that are recorded from MXNet."""

import importlib

import numpy as np
import pytest

import minigraph as mx

DATA = np.random.RandomState(0).randn(2, 3, 4)


def outputs_of(cell, weights=None, is_train=False, data=DATA):
    net = cell.unroll(data.shape[1], mx.sym.var("data"), merge_outputs=True)[0]
    executor = net.simple_bind(mx.cpu(), "null", data=data.shape)
    own = {name: array for name, array in executor.arg_dict.items() if name != "data"}
    for name, array in own.items():
        array[:] = weights[name] if weights else np.random.uniform(-1, 1, array.shape)
    return executor.forward(is_train, data=data)[0].asnumpy(), own


@pytest.mark.parametrize("mode", ["rnn_relu", "rnn_tanh", "lstm", "gru"])
@pytest.mark.parametrize("bidirectional", [False, True])
def test_fused_and_plain_cells_load_each_others_checkpoints(mode, bidirectional, tmp_path):
    fused = mx.rnn.FusedRNNCell(3, 2, mode, bidirectional, dropout=0.5)
    plain, prefix = fused.unfuse(), tmp_path / "net"
    wanted, packed = outputs_of(fused)
    mx.rnn.do_rnn_checkpoint(fused, prefix)(0, mx.sym.var("data"), packed, {})
    _, weights, _ = mx.rnn.load_rnn_checkpoint([plain], prefix, 1)
    np.testing.assert_allclose(outputs_of(plain, weights)[0], wanted, atol=1e-5)
    mx.rnn.save_rnn_checkpoint(plain, prefix, 2, None, weights, {})
    ((name, again),) = mx.rnn.load_rnn_checkpoint(fused, prefix, 2)[1].items()
    np.testing.assert_array_equal(again.asnumpy(), packed[name].asnumpy())


def test_zoneout_keeps_a_share_of_the_last_outputs_in_training_only():
    data = np.random.randn(500, 2, 4)
    wanted, weights = outputs_of(mx.rnn.GRUCell(4), data=data)
    cell = mx.rnn.ZoneoutCell(mx.rnn.GRUCell(4), zoneout_outputs=0.25)
    np.testing.assert_array_equal(outputs_of(cell, weights, data=data)[0], wanted)
    found = outputs_of(cell, weights, True, data)[0]
    kept = found == np.stack([np.zeros((500, 4)), found[:, 0]], 1)
    assert kept.mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_array_equal(found[~kept], wanted[~kept])


def test_cells_share_params_and_first_states_may_be_inputs():
    first = mx.rnn.LSTMCell(4)
    stack = mx.rnn.SequentialRNNCell()
    stack.add(first)
    stack.add(mx.rnn.ResidualCell(mx.rnn.LSTMCell(4, "top_", params=first.params)))
    output, states = stack(mx.sym.var("data"), stack.begin_state(func=mx.sym.Variable))
    assert len(states) == 4
    assert sorted(output.list_arguments()) == [
        *("data", "lstm_begin_state_0", "lstm_begin_state_1"),
        *("lstm_h2h_bias", "lstm_h2h_weight", "lstm_i2h_bias", "lstm_i2h_weight"),
        *("top_begin_state_0", "top_begin_state_1"),
    ]
    assert set(output.infer_shape(data=(2, 4))[0]) == {(2, 4), (16, 4), (16,)}


def test_a_sequence_may_have_one_step():
    assert outputs_of(mx.rnn.GRUCell(5), data=DATA[:, :1])[0].shape == (2, 1, 5)


def test_the_fused_initializer_fills_each_gate_by_itself():
    packed = mx.nd.zeros(4 * 50 * (150 + 50 + 2))
    text = mx.init.FusedRNN(mx.init.Xavier(factor_type="in"), 50, 1, "lstm", False, 2).dumps()
    mx.init.create(text)("lstm_parameters", packed)
    parts = mx.rnn.FusedRNNCell(50).unpack_weights({"lstm_parameters": packed})
    for name, part in parts.items():
        wanted = (3 / part.shape[1]) ** 0.5 if "weight" in name else 2 * ("_f_" in name)
        assert part.max().asscalar() == pytest.approx(wanted, rel=0.01)


def test_unknown_words_all_get_one_number_that_no_word_has():
    encode = mx.rnn.encode_sentences
    numbers, vocab = encode(["abc", "ba"], invalid_label=1)
    assert (numbers, vocab) == ([[0, 2, 3], [2, 0]], {"\n": 1, "a": 0, "b": 2, "c": 3})
    with pytest.raises(mx.MXNetError, match="the vocabulary has no 'x'"):
        encode(["ax"], vocab)
    assert encode(["axby"], vocab, unknown_token="?")[0] == [[0, 4, 2, 4]]
    assert encode(["ab"], unknown_token="?")[0] == [[0, 1]]


def test_the_iterator_says_what_it_leaves_out(caplog):
    (only,) = mx.rnn.BucketSentenceIter([[1, 2], [1, 2, 3, 4]], 1, [3], dtype="int32")
    assert "Left out 1 sentences of over 3 words" in caplog.text
    assert only.label[0].asnumpy().tolist() == [[2, -1, -1]]
    assert only.data[0].dtype == np.int32


def _modified():
    mx.rnn.ResidualCell(cell := mx.rnn.GRUCell(2))
    cell.unroll(1, mx.sym.var("data"))


@pytest.mark.parametrize(
    "mistake, message",
    [
        (_modified, "inside a modifier"),
        (lambda: mx.rnn.GRUCell(2).unroll(2, None), "inputs must be"),
        (lambda: mx.rnn.GRUCell(2).unroll(2, [mx.sym.var("x")]), "but 1 steps were given"),
        (lambda: mx.rnn.GRUCell(2).unroll(2, mx.sym.var("x"), layout="NCT"), "'NTC' or 'TNC'"),
        (lambda: mx.rnn.LSTMCell(2)(mx.sym.var("x"), []), "has 2 states"),
        (lambda: mx.rnn.GRUCell(2).pack_weights({}), "have no 'gru_i2h_r_weight'"),
        (lambda: mx.rnn.FusedRNNCell(2, mode="lsmt"), "lstm"),
        (lambda: mx.rnn.FusedRNNCell(2)(mx.sym.var("x"), []), "unroll it"),
        (lambda: mx.rnn.FusedRNNCell(2).unpack_weights({"lstm_parameters": mx.nd.ones(9)}), "fit"),
        (lambda: mx.rnn.ZoneoutCell(mx.rnn.FusedRNNCell(2)), "single steps"),
        (lambda: mx.rnn.ConvGRUCell((1, 1, 4, 4), 2, h2h_kernel=(2, 3)), "odd sizes"),
        (lambda: mx.rnn.BucketSentenceIter([[1, 2]], 2), "no sentence fits"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((mx.MXNetError, TypeError, ValueError, NotImplementedError), match=message):
        mistake()


def test_mxnets_module_paths_can_be_imported():
    for path, name in [
        ("rnn.rnn_cell", "LSTMCell"),
        ("rnn.io", "BucketSentenceIter"),
        ("rnn.rnn", "load_rnn_checkpoint"),
    ]:
        assert getattr(importlib.import_module(f"minigraph.{path}"), name) is getattr(mx.rnn, name)
    assert mx.mod.bucketing_module.BucketingModule is mx.mod.BucketingModule
