"""Eager operators on arrays with no elements."""

import numpy as np
import pytest
from support.operators import BUILT_IN, rows_for
from support.zero_size import CASES, check_case

import minigraph as mx
from minigraph.graph.attributes import parameters
from minigraph.graph.registry import OPERATORS

nd = mx.nd
WITH_INPUTS = [name for name in BUILT_IN if OPERATORS[name].arguments]
# Their first axis is no batch: its size is fixed by a parameter, or it is what they look into.
NO_BATCH = """
    ROIPooling _contrib_ROIAlign _contrib_PSROIPooling _contrib_DeformablePSROIPooling SequenceLast
    WarpCTC _cvimresize _cvcopyMakeBorder _image_normalize _image_resize _ravel_multi_index
    gather_nd reshape_like slice_like _contrib_MultiBoxTarget _contrib_Proposal
"""


@pytest.mark.parametrize("name", CASES)
def test_values(name, backend):
    check_case(name)


def inputs_of(name):
    """The attributes and all the inputs of the operator's first row."""
    given, attrs = rows_for(name)[0]
    attrs = {key: value for key, value in attrs.items() if key in parameters(OPERATORS[name])}
    subject = mx.test_utils.subject.Subject(name, given or [(2, 3, 4, 5)], attrs, False)
    values = {slot: np.random.uniform(0.5, 1, subject.shapes[slot]) for slot in subject.slots}
    arrays = subject.arrays(values | subject.given, np.dtype("float32"), mx.cpu())
    return attrs, [arrays[slot] for slot in subject.slots]


def emptied(arrays, places):
    """With the size 0 at each place, which is an input's position and an axis."""
    return [
        x[tuple(slice(0 if (at, axis) in places else None) for axis in range(x.ndim))]
        if x.ndim
        else x
        for at, x in enumerate(arrays)
    ]


def run(name, arrays, attrs):
    """The outputs. If they are all empty, no input may get a gradient."""
    for each in arrays:
        each.attach_grad()
    with mx.autograd.record():
        results = getattr(nd, name)(*arrays, **attrs)
    results = results if isinstance(results, list) else [results]
    if not all(each.size for each in arrays):
        mx.autograd.backward(results)
        if not any(each.size for each in results):
            assert not any(each.grad.asnumpy().any() for each in arrays)
    return results


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", WITH_INPUTS)
def test_every_operator(name, monkeypatch):
    """An empty batch works. Any other empty axis works, or is refused in the operator's name."""
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    attrs, arrays = inputs_of(name)
    usual = run(name, arrays, attrs)
    places = [(at, axis) for at, x in enumerate(arrays) for axis in range(x.ndim)]
    worked = set()
    for place in places:
        size = arrays[place[0]].shape[place[1]]
        alike = [(at, axis) for at, axis in places if arrays[at].shape[axis] == size]
        for chosen in {(place,), (*alike,), (*(each for each in alike if each[1] == place[1]),)}:
            try:
                results = run(name, emptied(arrays, chosen), attrs)
            except mx.MXNetError as error:
                assert name in str(error)
                continue
            worked.add(place)
            for found, other in zip(results, usual, strict=True):
                assert (found.asnumpy().ndim, found.dtype) == (other.ndim, other.dtype)
    assert ((0, 0) not in worked) == (name in NO_BATCH.split())


def test_a_gradient_passes_an_empty_part(backend):
    weight, nothing = nd.ones((2, 3)), nd.zeros((0, 3))
    for each in weight, nothing:
        each.attach_grad()
    with mx.autograd.record():
        rows = nd.concat(nd.relu(nothing), weight * 2, dim=0)
        loss = rows.sum() + nd.dot(nothing, weight.T).sum()
    loss.backward()
    assert loss.asscalar() == 12 and nothing.grad.shape == (0, 3)
    assert weight.grad.asnumpy().tolist() == [[2] * 3] * 2


def test_a_hybridized_block_takes_an_empty_batch_and_keeps_its_states(backend):
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Conv2D(2, 3, in_channels=1), mx.gluon.nn.BatchNorm(in_channels=2))
    net.add(mx.gluon.nn.Dropout(0.5), mx.gluon.nn.Dense(5, in_units=8))
    net.initialize()
    net.hybridize()
    with mx.autograd.record():
        scores = net(nd.zeros((0, 1, 4, 4)))
    scores.backward()
    assert scores.shape == (0, 5) and not net[0].weight.grad().asnumpy().any()
    assert net[1].running_var.data().asnumpy().tolist() == [1, 1]


def test_an_empty_sparse_array_keeps_its_storage():
    result = nd.abs(nd.sparse.zeros("csr", (0, 3)))
    assert (result.stype, result.shape, result.asnumpy().shape) == ("csr", (0, 3), (0, 3))


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda a: a + nd.ones((5, 3)), "do not broadcast"),
        (lambda a: nd.dot(nd.ones((2, 5)), a), "summed over"),
        (lambda a: nd.concat(a, nd.ones((2, 3)), dim=1), "must be the same"),
        (lambda a: nd.reshape(a, (2, 3)), "sizes differ"),
        (lambda a: a.reshape(2, 3), "sizes differ"),
        (lambda a: a.argmax(0), "no argmax of no elements"),
        (lambda a: nd.take(a, nd.zeros(1)), "an input that has none"),
        (lambda a: nd.pick(a, nd.zeros(3), 0), "nothing to pick from"),
        (lambda a: nd.topk(a, axis=0), "an input that has none"),
    ],
)
def test_0_is_a_size_like_any_other(mistake, words):
    with pytest.raises(mx.MXNetError, match=words):
        mistake(nd.zeros((0, 3)))


def test_in_a_symbol_0_is_still_unknown():
    net = mx.sym.concat(mx.sym.var("a", shape=(0, 3)), mx.sym.var("b", shape=(2, 3)), dim=0)
    assert net.infer_shape_partial()[1] == [(0, 3)]


def test_a_recurrent_layer_with_no_samples():
    layer = mx.gluon.rnn.LSTM(4, input_size=3)
    layer.initialize()
    assert layer(nd.zeros((5, 0, 3))).shape == (5, 0, 4)
