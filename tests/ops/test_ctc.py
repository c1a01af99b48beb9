"""CTC against the sum over every alignment, and the edges of the operators on sequences."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import minigraph as mx


def enumerated(scores, label, blank=0):
    """The loss of one sample, by its definition."""
    probabilities, total = softmax(scores, axis=1), 0
    for path in itertools.product(range(scores.shape[1]), repeat=len(scores)):
        if [key for key, _ in itertools.groupby(path) if key != blank] == list(label):
            total += probabilities[range(len(scores)), path].prod()
    return -np.log(total)


def differences(function, values):
    steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
    slopes = [(function(values + step) - function(values - step)) / 2e-6 for step in steps]
    return np.reshape(slopes, values.shape)


def run(net, data, **others):
    arrays = {"data": mx.nd.array(data, dtype="float64")}
    arrays |= {name: mx.nd.array(value) for name, value in others.items()}
    types = {name: array.dtype for name, array in arrays.items()}
    executor = net.simple_bind(
        mx.cpu(), type_dict=types, **{name: array.shape for name, array in arrays.items()}
    )
    (output,) = executor.forward(is_train=True, **arrays)
    executor.backward(None if "warp" in net.name else mx.nd.ones_like(output))
    return output.asnumpy(), executor.grad_dict["data"].asnumpy()


def ctc(**attrs):
    names = ["data", "label"] + [key[4:] for key in attrs if key.startswith("use_")]
    return mx.sym.CTCLoss(**{name: mx.sym.var(name) for name in names}, **attrs)


def test_the_loss_is_the_sum_over_all_alignments(backend):
    scores, labels = np.random.randn(5, 4, 3), [[0, 0, 1], [1], [], [0, 1, 0]]
    padded = [each + [-1] * (3 - len(each)) for each in labels]
    loss, _ = run(ctc(blank_label="last"), scores, label=padded)
    np.testing.assert_allclose(loss, [enumerated(scores[:, n], labels[n], 2) for n in range(4)])


def test_warp_ctc_gives_the_softmax_and_the_gradient_of_the_summed_loss(backend):
    scores, labels = np.random.randn(4, 3, 3), [[1, 1], [2], [2, 1]]
    net = mx.sym.WarpCTC(mx.sym.var("data"), mx.sym.var("label"), label_length=3, input_length=4)
    assert net.infer_shape(data=(12, 3))[0] == [(12, 3), (9,)]
    output, gradient = run(net, scores.reshape(12, 3), label=[1, 1, 0, 0, 0, 2, 2, 0, 1])
    np.testing.assert_allclose(output, softmax(scores, axis=2).reshape(12, 3))
    wanted = differences(lambda x: sum(enumerated(x[:, n], labels[n]) for n in range(3)), scores)
    np.testing.assert_allclose(gradient, wanted.reshape(12, 3), atol=1e-7)


def test_warp_ctc_predicts_without_reading_its_label():
    net = mx.sym.WarpCTC(mx.sym.var("data"), mx.sym.var("label"), label_length=1, input_length=2)
    (output,) = net.eval(data=mx.nd.zeros((2, 4)), label=mx.nd.array([99]))
    assert (output.asnumpy() == 0.25).all()


def test_a_label_that_cannot_fit_costs_nothing_and_teaches_nothing():
    scores = np.random.randn(2, 2, 3)
    loss, gradient = run(ctc(), scores, label=[[1, 1], [1, 2]])
    np.testing.assert_allclose(loss, [0, enumerated(scores[:, 1], [1, 2])])
    assert not gradient[:, 0].any()
    assert gradient[:, 1].all()


def test_frames_beyond_the_length_have_no_effect():
    scores = np.random.randn(4, 2, 3)
    scores[2:, 0] = scores[:, 1] = np.nan
    loss, gradient = run(ctc(use_data_lengths=True), scores, label=[[2], [0]], data_lengths=[2, 0])
    np.testing.assert_allclose(loss, [enumerated(scores[:2, 0], [2]), 0])
    assert not gradient[np.isnan(scores)].any()


def test_a_long_and_unlikely_label_does_not_underflow():
    scores = np.tile([0.0, -900], (500, 1, 1))
    loss, gradient = run(ctc(), scores, label=[[1]])
    np.testing.assert_allclose(loss, 900 - np.log(500))
    np.testing.assert_allclose(gradient[:, 0], [[1 / 500, -1 / 500]] * 500)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"label": [[3]]}, "a class in a label is 3, and must be from 0 to 2"),
        ({"label": [[-1]]}, "a class in a label is -1"),
        ({"label": [[1]], "label_lengths": [2]}, "a label's length is 2"),
        ({"label": [[1]], "data_lengths": [5]}, "a sequence's length is 5"),
        ({"label": [[1], [1]]}, "label.*must have"),
        ({"label": [1]}, r"label must be \(batch, length\)"),
    ],
)
def test_a_bad_label_or_length_is_named(inputs, message):
    net = ctc(**{f"use_{name}": True for name in inputs if name != "label"})
    with pytest.raises(mx.MXNetError, match=message):
        run(net, np.zeros((4, 1, 3)), **inputs)


@pytest.mark.parametrize("axis", [0, 1])
def test_lengths_are_truncated_and_clipped(axis, backend):
    rows = np.arange(1, 13).reshape(4, 3)
    data = mx.nd.array(rows if axis else rows.T, dtype="int32")
    settings = {"sequence_length": mx.nd.array([0, 2.9, 7, -1]), "use_sequence_length": True}

    def by_sample(name):
        result = getattr(mx.nd, name)(data, axis=axis, **settings).asnumpy()
        return (result if axis else result.T).tolist()

    assert by_sample("SequenceMask") == [[0, 0, 0], [4, 5, 0], [7, 8, 9], [0, 0, 0]]
    assert by_sample("SequenceLast") == [1, 5, 9, 10]
    assert by_sample("SequenceReverse") == [[1, 2, 3], [5, 4, 6], [9, 8, 7], [10, 11, 12]]


def test_the_mask_stops_nan():
    data = mx.nd.array([[1, 2], [np.nan, 3]])
    assert mx.nd.SequenceMask(data, mx.nd.array([1, 2]), True).asnumpy().tolist() == [
        [1, 2],
        [0, 3],
    ]
