"""Native kernels against NumPy, at sizes that reach their vector bodies, tails, tiles and edges."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support import FLOATS, array, assert_same_bits, bind, train_step, with_specials
from support.kernels import on_both, whole_numbers
from support.strategies import convolutions, poolings

import minigraph as mx
from minigraph.test_utils import environment

x = mx.sym.Variable("x")


@settings(max_examples=150)
@given(poolings(), st.sampled_from(FLOATS), st.sampled_from(["write", "add"]))
def test_pooling_has_the_bits_of_numpy(pooling, dtype, grad_req):
    net, shape = pooling
    assert_same_bits(*on_both(net, {"x": with_specials(shape, dtype, 0.02)}, grad_req))


@pytest.mark.parametrize(
    "shape, attrs",
    [
        ((1, 2, 40, 50), {"kernel": (17, 19), "stride": (1, 7)}),  # more taps than a byte numbers
        ((1, 40, 50, 2), {"kernel": (17, 19), "stride": (1, 7), "layout": "NHWC"}),
        ((1, 1, 9, 3000), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}),  # tiles across
        ((1, 3, 1200, 64), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "layout": "NHWC"}),
        ((2, 4, 5, 5), {"kernel": (1, 4096), "pad": (0, 2048)}),  # nearly all padding
        ((2, 4, 5, 5), {"kernel": (2, 2), "stride": (4096, 4096), "pad": (4096, 4096)}),
        ((4, 96, 112, 112), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}),  # streamed
        ((4, 112, 112, 96), {"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1), "layout": "NHWC"}),
    ],
)
def test_large_pooling(shape, attrs):
    assert_same_bits(*on_both(mx.sym.Pooling(x, **attrs), {"x": with_specials(shape, "f4", 1e-4)}))


@settings(max_examples=100)
@given(convolutions(), st.sampled_from(["float32", "float64"]))
def test_convolution_and_its_gradients(convolution, dtype):
    net, shapes = convolution
    native, numpy = on_both(net, whole_numbers(shapes, dtype), disable=["winograd"])
    np.testing.assert_array_equal(native[0], numpy[0])
    for found, wanted in zip(native[1:], numpy[1:], strict=True):
        np.testing.assert_allclose(found, wanted, 0, 64 * np.finfo(dtype).eps * abs(wanted).max())


@pytest.fixture
def always_winograd(monkeypatch):
    monkeypatch.setattr("minigraph.native.lowering._winograd_pays", lambda *_: True)
    monkeypatch.setattr("minigraph.passes.tolerance.find_exact", lambda *_: ())  # in outputs too


@pytest.mark.parametrize(
    "shape, filters, pad",
    [
        ((1, 16, 3, 3), 16, (0, 0)),
        ((2, 37, 9, 14), 21, (1, 0)),
        ((3, 48, 7, 7), 80, (1, 1)),
        ((1, 32, 5, 301), 32, (2, 3)),
        ((9, 272, 13, 10), 144, (1, 1)),  # several chunks, panels and batches
    ],
)
def test_winograd_and_its_gradients(shape, filters, pad, always_winograd):
    net = mx.sym.Convolution(x, kernel=(3, 3), pad=pad, num_filter=filters)
    shapes = dict(zip(net.list_arguments(), net.infer_shape(x=shape)[0], strict=True))
    with environment("MINIGRAPH_CPU", "native"):
        assert "Winograd" in net.simple_bind(mx.cpu(), x=shape).debug_str()
    for found, wanted in zip(*on_both(net, whole_numbers(shapes, "float32")), strict=True):
        np.testing.assert_allclose(found, wanted, 0, 64 * np.finfo("f4").eps * abs(wanted).max())


@pytest.mark.parametrize("channels, side", [(64, 28), (256, 14)])
def test_winograd_errs_at_most_four_times_as_much(channels, side, always_winograd, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    net = mx.sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=channels, no_bias=True)
    shapes = zip(net.list_arguments(), net.infer_shape(x=(4, channels, side, side))[0], strict=True)
    values = {name: np.random.randn(*shape).astype("f4") for name, shape in shapes}
    exact = train_step(bind(net, {name: each.astype("f8") for name, each in values.items()}))
    winograd, direct = (bind(net, values, disable=names) for names in ((), ["winograd"]))
    assert winograd.debug_str().count(": Winograd") == 3 and "Winograd" not in direct.debug_str()
    for fast, plain, wanted in zip(train_step(winograd), train_step(direct), exact, strict=True):
        assert np.linalg.norm(fast - wanted) <= 4 * np.linalg.norm(plain - wanted)


@pytest.mark.parametrize("kernel, stride, pad", [(7, 2, 3), (3, 2, 0), (4, 3, 1), (2, 2, 3)])
def test_the_gradient_of_an_image_is_one_convolution(kernel, stride, pad):
    window = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (pad,) * 2}
    net = mx.sym.Convolution(x, num_filter=40, **window)
    shapes = dict(zip(net.list_arguments(), net.infer_shape(x=(2, 2, 15, 20))[0], strict=True))
    values = whole_numbers(shapes, "float32")
    with environment("MINIGRAPH_CPU", "native"):
        assert bind(net, values).debug_str().count(": Convolve ") == 2
    found, wanted = (each[1] for each in on_both(net, values))
    np.testing.assert_allclose(found, wanted, 0, 64 * np.finfo("f4").eps * abs(wanted).max())


@pytest.mark.parametrize("shape", [(700, 3), (5, 70), (1100, 300), (2, 2049)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sums_inside_a_map_have_the_bits_of_sums_apart(shape, dtype, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    net = mx.sym.sum(mx.sym.square(mx.sym.broadcast_sub(x, mx.sym.Variable("y"))), axis=0)
    values = {"x": np.random.randn(*shape).astype(dtype), "y": np.ones(shape[1], dtype)}
    fused, apart = (bind(net, values, disable=names) for names in ((), ["sums"]))
    assert "ColumnSums" in fused.debug_str() and "ColumnSums" not in apart.debug_str()
    assert_same_bits(train_step(fused), train_step(apart))


@pytest.mark.parametrize("shape, axis", [((5,), 0), ((7, 300), 0), ((3, 9, 2), 1)])
def test_gathers_clip_wild_positions(shape, axis):
    positions = np.array([0, -1, 4, 4, shape[axis], 1e18, -1e18, np.nan, np.inf])
    net = mx.sym.take(x, mx.sym.Variable("at"), axis=axis)
    native, numpy = on_both(net, {"x": np.random.randn(*shape), "at": positions})
    for found, wanted in zip(native, numpy, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-14)


@given(st.lists(st.sampled_from([1, 2, 3, 16, 17, 70]), min_size=1, max_size=3), st.data())
def test_transposes_and_slices(shape, data):
    values = np.random.randn(*shape).astype(data.draw(st.sampled_from([*FLOATS, "int8"])))
    axes = data.draw(st.permutations(range(len(shape))))
    moved = mx.nd.transpose(array(values, values.dtype), axes)
    np.testing.assert_array_equal(moved.asnumpy(), values.transpose(axes))
    net = mx.sym.slice_axis(x, axis=axes[0], begin=shape[axes[0]] // 2, end=None)
    assert_same_bits(*on_both(net, {"x": values.astype("float32")}))


@pytest.mark.parametrize("shape", [(1, 16, 9), (1, 17, 15), (3, 32, 9), (2, 70, 12), (32, 3, 9)])
def test_transposes_of_short_rows(shape):
    """Their vectors read past each row, which must not take them past the array."""
    values = np.random.randn(*shape).astype("float32")
    for axes in (0, 2, 1), (2, 1, 0):
        moved = mx.nd.transpose(mx.nd.from_numpy(values), axes)
        np.testing.assert_array_equal(moved.asnumpy(), values.transpose(axes))


@given(st.lists(st.sampled_from([1, 3, 10, 48, 1100]), min_size=1, max_size=3), st.data())
def test_broadcasts(shape, data):
    assume(np.prod(shape) < 1e6)
    shapes = {name: [data.draw(st.sampled_from([size, 1])) for size in shape] for name in "xy"}
    values = whole_numbers(shapes, data.draw(st.sampled_from(FLOATS)))
    native, numpy = on_both(mx.sym.broadcast_mul(x, mx.sym.Variable("y")), values, "add")
    np.testing.assert_array_equal(native[0], values["x"] * values["y"])
    for found, wanted in zip(native, numpy, strict=True):
        np.testing.assert_allclose(found, wanted, 4 * np.finfo(found.dtype).eps, 1e-11)


def test_a_streamed_result_may_start_anywhere():
    values = np.random.randn(4_300_000).astype("float32")
    out = mx.nd.zeros(values.size + 2)
    mx.nd.relu(array(values), out=out[1:-1])
    np.testing.assert_array_equal(out.asnumpy(), np.pad(np.maximum(values, 0), 1))


@pytest.mark.parametrize("shape, axis", [((3, 40000), 1), ((3000, 300), 0), ((5, 700, 3), 1)])
def test_long_reductions(shape, axis):
    values = np.random.randn(*shape).astype("float32") + 100
    total = mx.nd.sum(array(values), axis).asnumpy()
    np.testing.assert_allclose(total, values.sum(axis, dtype="float64"), 2e-7)
    np.testing.assert_array_equal(mx.nd.min(array(values), axis).asnumpy(), values.min(axis))
