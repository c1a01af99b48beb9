"""The RNN operator against a NumPy reference, above all where MXNet cannot run it on a CPU."""

import numpy as np
import pytest

import minigraph as mx
from minigraph.families.scan import Scan
from minigraph.native.backend import _NativeCode
from minigraph.runtime.backend import Backend

S = mx.sym
GATES = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}
CLIP = {"lstm_state_clip_min": -0.3, "lstm_state_clip_max": 0.4}
DEEP = {"num_layers": 2, "bidirectional": True}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def cell_step(attrs, x, h, c, weights, biases):
    new, old = weights[0] @ x + biases[0], weights[1] @ h + biases[1]
    if attrs["mode"] == "gru":
        new, old = np.split(new, 3), np.split(old, 3)
        reset, update = sigmoid(new[0] + old[0]), sigmoid(new[1] + old[1])
        return (1 - update) * np.tanh(new[2] + reset * old[2]) + update * h, c
    total = new + old
    if attrs["mode"] != "lstm":
        return np.tanh(total) if attrs["mode"] == "rnn_tanh" else total * (total.real > 0), c
    i, f, g, o = np.split(total, 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    low, high = attrs.get("lstm_state_clip_min", -np.inf), attrs.get("lstm_state_clip_max", np.inf)
    c = np.where(c.real < low, low, np.where(c.real > high, high, c))
    h = sigmoid(o) * np.tanh(c)
    return weights[2] @ h if len(weights) > 2 else h, c


def reference(attrs, values):
    """One sample and one step at a time. Complex numbers pass through it."""
    data, vector, units = values["data"], values["rnn_parameters"], attrs["state_size"]
    sides, size = 1 + attrs.get("bidirectional", 0), attrs.get("projection_size", units)
    rows, weights = GATES[attrs["mode"]] * units, []
    for cell in range(attrs["num_layers"] * sides):
        shapes = [(rows, data.shape[2] if cell < sides else sides * size), (rows, size)]
        weights.append([])
        for shape in shapes + [(size, units)] * ("projection_size" in attrs):
            part, vector = np.split(vector, [np.prod(shape)])
            weights[-1].append(part.reshape(shape))
    biases = vector.reshape(len(weights), 2, rows)
    h = values["rnn_state"].astype(complex)
    c = values.get("rnn_state_cell", h).astype(complex)
    lengths = values.get("rnn_sequence_length", [len(data)] * data.shape[1])
    for layer in range(attrs["num_layers"]):
        output = np.zeros((*data.shape[:2], sides, size), complex)
        for side, n in np.ndindex(sides, data.shape[1]):
            at = layer * sides + side
            for t in range(int(lengths[n]))[:: 1 - 2 * side]:
                states = h[at, n], c[at, n]
                h[at, n], c[at, n] = cell_step(attrs, data[t, n], *states, weights[at], biases[at])
                output[t, n, side] = h[at, n]
        data = output.reshape(*data.shape[:2], -1)
    return [data, h, c][: 2 + (attrs["mode"] == "lstm")]


def make(shape=(4, 3, 2), dtype="float64", **attrs):
    attrs = {"mode": "lstm", "state_size": 3, "num_layers": 1, **attrs}
    net = S.RNN(S.Variable("data"), name="rnn", state_outputs=True, **attrs)
    scale = attrs["state_size"] ** -0.5
    values = {
        name: (np.random.uniform(-1, 1, size) * (scale if len(size) == 1 else 1)).astype(dtype)
        for name, size in zip(net.list_arguments(), net.infer_shape(data=shape)[0], strict=True)
    }
    if "rnn_sequence_length" in values:
        values["rnn_sequence_length"] = np.resize([2, shape[0], 0], shape[1]).astype("int32")
    return attrs, net, values


def run(net, values, grad_req="write", **options):
    """The outputs, the heads that were used, and the gradients."""
    arrays = {name: mx.nd.array(value, dtype=value.dtype) for name, value in values.items()}
    floats = [name for name, value in values.items() if value.dtype.kind == "f"]
    gradients = {name: mx.nd.zeros_like(arrays[name]) for name in floats if grad_req != "null"}
    executor = net.bind(mx.cpu(), arrays, gradients or None, options=mx.BindOptions(**options))
    outputs = [each.asnumpy() for each in executor.forward(is_train=bool(gradients))]
    heads = [np.random.RandomState(1).randn(*x.shape).astype(x.dtype) for x in outputs]
    if gradients:
        executor.backward([mx.nd.array(head, dtype=head.dtype) for head in heads])
    return outputs, heads, {name: each.asnumpy() for name, each in gradients.items()}


def check(attrs, net, values, tolerance=1e-12, **options):
    """A step in an imaginary direction gives the reference's slope, with no error of its own."""
    outputs, heads, gradients = run(net, values, **options)
    wide = {name: value.astype("float64") for name, value in values.items()}
    for found, wanted in zip(outputs, reference(attrs, wide), strict=True):
        np.testing.assert_allclose(found, wanted.real, 0, tolerance)
    for name, gradient in gradients.items():
        for direction in np.random.randn(3, *gradient.shape):
            moved = reference(attrs, {**wide, name: wide[name] + 1e-30j * direction})
            slope = sum((x.imag * head).sum() for x, head in zip(moved, heads, strict=True)) * 1e30
            terms = gradient * direction
            assert abs(terms.sum() - slope) <= tolerance * (1 + abs(terms).sum()), name


VARIANTS = {
    "projected": {"projection_size": 2, **DEEP},
    "clipped": CLIP,
    "lstm with lengths": {"use_sequence_length": True, **DEEP},
    "gru with lengths": {"mode": "gru", "use_sequence_length": True, **DEEP},
    "relu with lengths": {"mode": "rnn_relu", "use_sequence_length": True, **DEEP},
    "everything": {"projection_size": 2, "use_sequence_length": True, **CLIP, **DEEP},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_and_gradients_match_the_reference(variant, backend):
    check(*make(**VARIANTS[variant]))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("steps", [1, 3])
def test_the_unrolled_form_that_a_gpu_runs_matches_too(variant, steps, monkeypatch):
    def lower(self, node, options):
        return node.op.unrolled(node.inputs) if isinstance(node.op, Scan) else None

    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    monkeypatch.setattr(Backend, "lower", lower)
    attrs, net, values = make((steps, 3, 2), **VARIANTS[variant])
    if "rnn_sequence_length" in values:
        values["rnn_sequence_length"] = values["rnn_sequence_length"].clip(0, steps)
    check(attrs, net, values)


@pytest.mark.parametrize("mode", ["lstm", "gru"])
def test_many_blocks_of_units_give_the_same_bits_on_any_number_of_threads(mode, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    attrs, net, values = make((3, 15, 5), "float32", mode=mode, state_size=203)
    check(attrs, net, values, 1e-5)
    found = []
    for threads in "1", "3":
        monkeypatch.setenv("MINIGRAPH_NUM_THREADS", threads)
        mx.runtime.cache.programs.clear()
        outputs, _, gradients = run(net, values)
        found.append([*outputs, *gradients.values(), *run(net, values, "null")[0]])
    np.testing.assert_equal(*found)
    np.testing.assert_equal(found[0][: len(outputs)], found[0][-len(outputs) :])


def test_numpy_can_run_a_packed_scan(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    monkeypatch.setattr(_NativeCode, "has_kernel", lambda self, index: False)
    check(*make(**VARIANTS["projected"]))


@pytest.mark.parametrize("options", [{"recompute": "all"}, {"inplace": False, "fusion": False}])
def test_options_change_nothing(options):
    check(*make(**VARIANTS["projected"]), **options)


def test_float16_is_worked_in_float32():
    attrs, net, values = make((30, 2, 2), "float16")
    outputs = run(net, values, "null")[0]
    wide = {name: value.astype("float64") for name, value in values.items()}
    for found, wanted in zip(outputs, reference(attrs, wide), strict=True):
        assert found.dtype == "float16"
        np.testing.assert_allclose(found, wanted.real, 2**-10, 1e-6)


def test_what_the_padding_holds_has_no_effect(backend):
    _, net, values = make(**VARIANTS["lstm with lengths"])
    wanted = run(net, values)
    values["data"][2:, 0] = np.nan
    values["rnn_sequence_length"] = values["rnn_sequence_length"].astype("uint8")
    np.testing.assert_equal(run(net, values), wanted)


@pytest.mark.parametrize("stops", [False, True])
def test_clipping_can_stop_a_nan(stops):
    _, net, values = make(lstm_state_clip_nan=stops, **CLIP)
    values["rnn_state_cell"][0, 0, 0] = np.nan
    outputs, _, gradients = run(net, values)
    assert all(np.isfinite(each).all() == stops for each in (*outputs, *gradients.values()))


@pytest.mark.parametrize("shape", [(0, 2, 2), (4, 0, 2)])
def test_no_steps_or_no_samples_leave_the_states_as_they_are(shape):
    state = mx.nd.array(np.random.rand(1, shape[1], 3))
    attrs = {"mode": "lstm", "state_size": 3, "num_layers": 1, "state_outputs": True}
    output, *last = mx.nd.RNN(mx.nd.array(np.ones(shape)), mx.nd.ones(84), state, state, **attrs)
    assert output.shape == (*shape[:2], 3)
    np.testing.assert_array_equal([each.asnumpy() for each in last], [state.asnumpy()] * 2)


def test_dropout_comes_between_layers_and_only_in_training():
    """Each layer here passes its input on as it is."""
    one = [np.eye(50).ravel(), np.zeros(2500)]
    for layers, kept in (1, 1), (2, 0.75), (3, 0.75**2):
        parameters = np.concatenate([*one * layers, np.zeros(100 * layers)])
        _, net, values = make(
            (8, 20, 50), mode="rnn_relu", state_size=50, num_layers=layers, p=0.25
        )
        values |= {"rnn_parameters": parameters, "data": np.ones((8, 20, 50))}
        assert (run(net, values, "null")[0][0] == 1).all()
        (output, _), (head, _), gradients = run(net, values)
        assert np.isclose(output[output > 0], 1 / kept).all()
        assert abs((output > 0).mean() - kept) < 0.03
        np.testing.assert_allclose(gradients["data"][:-1], (head * output)[:-1])


def test_joined_parameters_are_read_where_they_lie():
    attrs, net, values = make()
    sizes = {"i2h": (12, 2), "h2h": (12, 3), "i2h_bias": (12,), "h2h_bias": (12,)}
    parts = [S.Variable(name, shape=shape).reshape(-1) for name, shape in sizes.items()]
    joined = S._internal._rnn_param_concat(*parts, dim=0, name="joined")
    other = S.RNN(S.Variable("data"), joined, name="rnn", state_outputs=True, **attrs)
    assert "joined" not in other.simple_bind(mx.cpu(), data=(4, 3, 2)).debug_str()
    outputs, _, gradients = run(net, values)
    pieces = np.split(values.pop("rnn_parameters"), [24, 60, 72])
    values |= {name: x.reshape(sizes[name]) for name, x in zip(sizes, pieces, strict=True)}
    found, _, each = run(other, values)
    np.testing.assert_equal(found, outputs)
    each = np.concatenate([each[name].ravel() for name in sizes])
    np.testing.assert_equal(each, gradients["rnn_parameters"])


@pytest.mark.parametrize(
    ("attrs", "shapes", "words"),
    [
        ({}, {"data": (4, 3)}, "steps, batch, features"),
        ({}, {"data": (4, 3, 2), "rnn_parameters": (83,)}, "84"),
        ({}, {"data": (4, 3, 2), "rnn_state": (1, 2, 3)}, "state"),
        ({"mode": "gru", "projection_size": 2}, {}, "only an LSTM"),
        ({"lstm_state_clip_min": 0}, {}, "must be a range"),
        ({"num_layers": 0}, {}, "num_layers"),
    ],
)
def test_a_mistake_is_named(attrs, shapes, words):
    attrs = {"mode": "lstm", "state_size": 3, "num_layers": 1, **attrs}
    with pytest.raises(mx.MXNetError, match=words):
        S.RNN(S.Variable("data"), name="rnn", **attrs).infer_shape(**shapes)
