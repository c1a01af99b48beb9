"""Every row of every operator, against ONNX Runtime: with all its sizes free, and with none."""

import itertools

import pytest
from support.exported import assert_matches, noise, open_session, predict
from support.operators import BUILT_IN, rows_for

import minigraph as mx
from minigraph.test_utils.subject import Subject

# The draws of these are tested by their distributions.
RANDOM = ("_random_", "_sample_", "_image_random_", "_shuffle")
LISTED = [x for x in mx.onnx.get_operator_support() if x in BUILT_IN and not x.startswith(RANDOM)]
# Operators and rows in which some of the sizes cannot be left free.
NEED_FIXED_SIZES = [
    "squeeze",
    "Deconvolution-1",
    "UpSampling-1",
    "RNN-4",
    "gather_nd-0",
    "im2col",
    "col2im",
    "_contrib_box_encode",
    "diag",
    "_linalg_extractdiag",
    "_linalg_makediag",
    "_linalg_sumlogdiag",
]


@pytest.fixture(autouse=True)
def reference_kernels(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def cases(names):
    return [
        pytest.param(f"{name}-{number}", name, *each, id=f"{name}-{number}")
        for name in names
        for number, each in enumerate(rows_for(name))
    ]


def subject_of(name, inputs, attrs):
    """A symbol, and values for its variables."""
    checks = ("reference", "dtypes", "differentiate", "special_values", "absolute_error")
    own = {key: value for key, value in attrs.items() if key not in (*checks, "input_range")}
    subject = Subject(name, inputs or [(2, 3, 4, 5)], own, False)
    low, high = attrs.get("input_range", (-2, 2))
    values = {
        slot: subject.given.get(slot, noise(shape, seed, max(low, -2), min(high, 2)))
        for seed, (slot, shape) in enumerate(subject.shapes.items())
    }
    values |= {slot: abs(values[slot]) for slot in subject.states}
    return subject.symbol, {
        n: x.astype("float32") if x.dtype == float else x for n, x in values.items()
    }


def export(path, net, values, dynamic, params=()):
    shapes, dtypes = ({n: getattr(x, key) for n, x in values.items()} for key in ("shape", "dtype"))
    return open_session(
        mx.onnx.export_model(net, dict(params), shapes, dtypes, path, dynamic=dynamic)
    )


def other_sizes(session, net, values):
    """The values, lengthened along each free axis and some sets of them, where that fits."""
    free = [
        (end.name, axis)
        for end in session.get_inputs()
        for axis, size in enumerate(end.shape)
        if isinstance(size, str)
    ]
    lengths = {(name, axis): values[name].shape[axis] for name, axis in free}
    groups = [(each,) for each in free] + [tuple(free)]
    groups += [tuple(x for x in free if lengths[x] == lengths[y]) for y in free]
    groups += [tuple(x for x in free if x[1] == y[1]) for y in free]
    read = {end.name: values[end.name] for end in session.get_inputs()}
    for group, growth in itertools.product(dict.fromkeys(groups), (1, 0)):
        grown = dict(read)
        for name, axis in group:
            size = lengths[name, axis]
            grown[name] = grown[name].take(range(size + (growth or size)), axis, mode="wrap")
        try:
            net.simple_bind(mx.cpu(), "null", **{n: x.shape for n, x in grown.items()})
        except mx.MXNetError:
            continue
        yield grown


@pytest.mark.parametrize("case, name, inputs, attrs", cases(LISTED))
def test_a_row_matches(case, name, inputs, attrs, tmp_path):
    net, values = subject_of(name, inputs, attrs)
    is_free = {case, name}.isdisjoint(NEED_FIXED_SIZES)
    assert_matches(export(tmp_path / "row.onnx", net, values, is_free), net, {}, values)


@pytest.mark.slow
@pytest.mark.parametrize("case, name, inputs, attrs", cases(LISTED))
def test_a_row_matches_with_weights_and_at_other_sizes(case, name, inputs, attrs, tmp_path):
    (net, values), path = subject_of(name, inputs, attrs), tmp_path / "row.onnx"
    first, rest = dict([*values.items()][:1]), [*values][1:]
    params = {name: mx.nd.array(values[name], dtype=values[name].dtype) for name in rest}
    assert_matches(export(path, net, first, False, params), net, params, first)
    if {case, name}.intersection(NEED_FIXED_SIZES):
        with pytest.raises(mx.MXNetError, match="it needs fixed sizes"):
            export(path, net, values, True)
    else:
        session = export(path, net, values, True)
        for each in other_sizes(session, net, values):
            assert_matches(session, net, {}, each)


@pytest.mark.parametrize("case, name, inputs, attrs", cases(sorted({*BUILT_IN} - {*LISTED})))
def test_any_other_row_is_refused_by_name_or_is_right(case, name, inputs, attrs, tmp_path):
    net, values = subject_of(name, inputs, attrs)
    try:
        session = export(tmp_path / "row.onnx", net, values, False)
    except mx.MXNetError as error:
        assert f"cannot be exported: {name} (node 'subject'" in str(error)
        assert name not in mx.onnx.get_operator_support() and not list(tmp_path.iterdir())
    else:
        if name.startswith(RANDOM):
            assert session.run(None, values)[0].shape == predict(net, {}, values)[0].shape
        else:
            assert_matches(session, net, {}, values)
