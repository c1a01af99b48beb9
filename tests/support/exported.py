"""Exporting a network, and comparing ONNX Runtime's results with minigraph's."""

import numpy as np
import pytest

import minigraph as mx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def open_session(path):
    """Every file must pass ONNX's checker, with its strict inference of shapes."""
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def noise(shape, seed=0, low=-2, high=2):
    return np.random.RandomState(seed).uniform(low, high, shape).astype("float32")


def random_params(net, **shapes):
    """Values for every variable but these inputs and the labels."""
    arguments, _, states = net.infer_shape_partial(**shapes)
    names = net.list_arguments() + net.list_auxiliary_states()
    params = {}
    for seed, (name, shape) in enumerate(zip(names, arguments + states, strict=True)):
        if name not in shapes and not name.endswith("label"):
            is_scale, bound = name.endswith(("var", "gamma")), np.prod(shape[1:]) ** -0.5
            params[name] = mx.nd.array(noise(shape, seed, -bound, bound) / 2 + is_scale)
    return params


def predict(net, params, inputs):
    values = {name: x for name, x in {**params, **inputs}.items() if name in net.list_inputs()}
    dtypes = {name: x.dtype for name, x in values.items()}
    executor = net.simple_bind(mx.cpu(), "null", dtypes, **{n: x.shape for n, x in values.items()})
    arrays = {**executor.arg_dict, **executor.aux_dict}
    for name, value in values.items():
        arrays[name][:] = value
    return [output.asnumpy() for output in executor.forward()]


def assert_matches(session, net, params, inputs, tolerance=1e-5):
    """`tolerance` is a share of each output's largest value."""
    found = session.run(None, {end.name: inputs[end.name] for end in session.get_inputs()})
    expected = predict(net, params, inputs)
    for end, ours, theirs in zip(session.get_outputs(), expected, found, strict=True):
        assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype)
        assert all(a == b for a, b in zip(end.shape, ours.shape, strict=True) if isinstance(a, int))
        scale = abs(ours[np.isfinite(ours)].astype(float)).max(initial=0)
        np.testing.assert_allclose(theirs, ours, 0, tolerance * scale, err_msg=end.name)


def check_export(path, net, *shapes, free=True, params=None):
    """Export at the first shapes, and compare at all. An input may be an array in place of a shape.

    With `free`, the axes in which the shapes differ are left free.
    """
    cases = [each if isinstance(each, dict) else {"data": each} for each in shapes]
    cases = [
        {n: noise(x, at) if isinstance(x, tuple) else x for at, (n, x) in enumerate(case.items())}
        for case in cases
    ]
    first = {name: x.shape for name, x in cases[0].items()}
    params = random_params(net, **first) if params is None else params
    patterns = {
        name: [
            n if len({c[name].shape[at] for c in cases}) == 1 else None
            for at, n in enumerate(shape)
        ]
        for name, shape in first.items()
    }
    dtypes = {name: x.dtype for name, x in cases[0].items()}
    mx.onnx.export_model(net, params, first, dtypes, path, False, free, patterns if free else None)
    session = open_session(path)
    for case in cases:
        assert_matches(session, net, params, case)
    return session
