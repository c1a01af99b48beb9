"""Normalisations and norms of constant data, and of data near the ends of its type's range."""

import numpy as np
import pytest
from support import FLOATS, array, assert_same_bits, bind, train_step

import minigraph as mx

S = mx.sym
x = S.Variable("x")
TOLERANCE = {"float16": 4e-3, "float32": 1e-5, "float64": 1e-13}
pytestmark = pytest.mark.usefixtures("backend")

# A layer, its data's shape, and the axes that it standardises. Some take two stages to sum.
LAYERS = {
    "BatchNorm": (lambda **k: S.BatchNorm(x, fix_gamma=False, **k), (3, 32, 13, 13), (0, 2, 3)),
    "BatchNorm last": (lambda **k: S.BatchNorm(x, fix_gamma=False, axis=1, **k), (1103, 24), (0,)),
    "LayerNorm": (lambda **k: S.LayerNorm(x, **k), (5, 16411), (1,)),
    "InstanceNorm": (lambda **k: S.InstanceNorm(x, **k), (3, 8, 7), (2,)),
    "GroupNorm": (lambda **k: S.GroupNorm(x, num_groups=8, **k), (3, 8, 7), (2,)),
}


def bound(net, data, **switches):
    """With gamma at 1, and the other inputs at 0."""
    shapes, types = net.infer_shape(x=data.shape), net.infer_type(x=data.dtype)
    names = net.list_arguments() + net.list_auxiliary_states()
    rows = zip(names, shapes[0] + shapes[2], types[0] + types[2], strict=True)
    values = {name: np.full(shape, name.endswith("gamma"), dtype) for name, shape, dtype in rows}
    return bind(net, values | {"x": data}, **switches)


def head_for(shape, dtype):
    """The head gradient that `train_step` gives a first output."""
    return np.random.RandomState(1).standard_normal(shape).astype(dtype).astype("float64")


def assert_close(found, wanted, dtype):
    np.testing.assert_allclose(found, wanted, 0, TOLERANCE[dtype] * abs(wanted).max())


def lopsided(shape, dtype):
    """In [-1, 1], but mostly near 1, so that the distance from the mean can be nearly 2."""
    signs = np.where(np.random.rand(*shape) < 0.2, -1, 1)
    return (signs * np.random.uniform(0.5, 0.999, shape)).astype(dtype).astype("float64")


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", LAYERS)
def test_constant_data_normalises_to_exactly_zero(name, dtype):
    make, shape, axes = LAYERS[name]
    kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
    head, highest = head_for(shape, dtype), float(np.finfo(dtype).max)
    for level in float(np.finfo(dtype).tiny), 1, 1e4, highest**0.6, highest:
        levels = level * np.random.uniform(-1, 1, kept)
        levels.flat[0] = level
        data = np.broadcast_to(levels, shape).astype(dtype)
        output, gradient, *_ = train_step(bound(make(eps=1e-4), data))
        assert not output.any(), level
        assert_close(gradient, (head - head.mean(axes, keepdims=True)) * 100, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", LAYERS)
def test_huge_data_is_standardised_like_any_other(name, dtype):
    make, shape, axes = LAYERS[name]
    data, head, top = lopsided(shape, dtype), head_for(shape, dtype), np.finfo(dtype).maxexp
    deviation = data.std(axes, keepdims=True)
    wanted = (data - data.mean(axes, keepdims=True)) / deviation
    along = (head * wanted).mean(axes, keepdims=True)
    slope = (head - head.mean(axes, keepdims=True) - wanted * along) / deviation
    for exponent in top // 2 + 4, top:
        huge = np.ldexp(data, exponent).astype(dtype)
        output, gradient, gamma, _ = train_step(bound(make(), huge))
        assert_close(output, wanted, dtype)
        assert_close(gamma, (head * wanted).sum((0, *range(2, len(shape)))), dtype)
        if exponent < top or dtype != "float16":  # in which this gradient has only a few bits
            assert_close(np.ldexp(gradient.astype("float64"), exponent), slope, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_very_ends_of_the_range(dtype):
    data = np.finfo(dtype).max * np.array([[-1, 1, 1, -1, 1, -1]], dtype)
    output, mean, deviation = train_step(bound(S.LayerNorm(x, output_mean_var=True), data))[:3]
    assert_close(output, np.sign(data), dtype)
    assert mean == 0
    assert_close(deviation, data[:, 1:2], dtype)


@pytest.mark.parametrize("dtype, level", [("float32", 3e30), ("float64", 3e200)])
def test_the_gradient_of_a_huge_deviation(dtype, level):
    net = S.LayerNorm(x, output_mean_var=True)[2]
    _, gradient, *_ = train_step(bound(net, np.array([[-level, level]], dtype)))
    assert_close(gradient, head_for((1, 1), dtype) * [-0.5, 0.5], dtype)


def test_a_moving_variance_is_right_wherever_it_fits():
    executor = bound(S.BatchNorm(x, name="bn"), np.array([[-3e19], [3e19]], "float32"))
    executor.forward(is_train=True)
    np.testing.assert_allclose(executor.aux_dict["bn_moving_var"].asnumpy(), [9e37], 1e-6)


@pytest.mark.parametrize("shape", [(1, 3), (3,)])
def test_a_single_value_is_a_constant_channel(shape):
    data = np.array([3e38, -1, 0.1], "float32").reshape(shape)
    assert not train_step(bound(S.BatchNorm(x, axis=-1), data))[0].any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_value_spoils_its_own_row_only(special, dtype):
    output = train_step(bound(S.LayerNorm(x), np.array([[1, special], [-9, 9]], dtype)))[0]
    assert np.isnan(output[0]).all()
    np.testing.assert_allclose(output[1], [-1, 1], 1e-3)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fusion_changes_no_bit(dtype):
    net = S.relu(S.BatchNorm(x * 3, fix_gamma=False))
    data = np.random.normal(100, 1, (1103, 24)).astype(dtype)
    assert_same_bits(train_step(bound(net, data)), train_step(bound(net, data, fusion=False)))


def test_batchnorm_reads_its_data_three_times_forward(backend):
    plan = S.relu(S.BatchNorm(x)).simple_bind(mx.cpu(), x=(4096, 8)).memory_plan
    reads = [plan.tensors[n] for step in plan.steps if step.phase == "forward" for n in step.reads]
    large = [tensor.name for tensor in reads if np.prod(tensor.shape) == 4096 * 8]
    assert large.count("x") == 3
    assert len(large) == (3 if backend == "native" else 4)  # NumPy stores the terms of a sum


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("mode, axes", [("instance", (1, 2)), ("channel", 1), ("spatial", 2)])
def test_l2_normalization_of_huge_data(mode, axes, dtype):
    shape, top = (2, 5, 300), np.finfo(dtype).maxexp
    data, head = lopsided(shape, dtype), head_for(shape, dtype)
    norm = np.sqrt((data * data).sum(axes, keepdims=True))
    slope = (head - data * (head * data).sum(axes, keepdims=True) / norm**2) / norm
    for exponent in top // 2, top:
        huge = np.ldexp(data, exponent).astype(dtype)
        output, gradient = train_step(bound(S.L2Normalization(x, mode=mode), huge))
        assert_close(output, data / norm, dtype)
        if exponent < top:  # at the top, it is subnormal
            assert_close(np.ldexp(gradient.astype("float64"), exponent), slope, dtype)
        assert np.isfinite(gradient).all()


@pytest.mark.parametrize("dtype, level", [("float32", 1e-30), ("float64", 1e-200)])
def test_tiny_data_with_no_eps(dtype, level):
    data = np.array([[3 * level, -4 * level]], dtype)
    for net, wanted in (S.L2Normalization(x, eps=0), [0.6, -0.8]), (S.LayerNorm(x, eps=0), [1, -1]):
        assert_close(train_step(bound(net, data))[0], np.array([wanted]), dtype)


@pytest.mark.parametrize("order, wanted", [(1, 9e38), (2, 3e38 * 3**0.5)])
def test_a_norm_may_be_beyond_the_range_of_its_data(order, wanted):
    found = mx.nd.norm(array([3e38, -3e38, 3e38]), ord=order, out_dtype="float64")
    np.testing.assert_allclose(found.asnumpy(), [wanted], 1e-6)


@pytest.mark.parametrize("p", [2, 3])
def test_float64_lp_pooling_scales_each_window_by_itself(p):
    """Neighbouring windows share an element, and between them cover the whole range."""
    exponents = np.concatenate([np.arange(-1020, 1021, 10), [-1000, 1000, 0, -500, 700]])
    data = np.ldexp(np.random.uniform(1, 2, len(exponents)), exponents)
    windows = np.lib.stride_tricks.sliding_window_view(data, 2)
    largest = windows.max(1)
    norms = largest * ((windows / largest[:, None]) ** p).sum(1) ** (1 / p)
    shares = (windows / norms[:, None]) ** (p - 1) * head_for(norms.shape, "float64")[:, None]
    net = S.Pooling(x, kernel=2, pool_type="lp", p_value=p)
    output, gradient = train_step(bound(net, data.reshape(1, 1, -1)))
    np.testing.assert_allclose(output.ravel(), norms, 1e-14)
    slope = np.append(shares[:, 0], 0) + np.append(0, shares[:, 1])
    assert_close(gradient.ravel(), slope, "float64")


@pytest.mark.parametrize("p", [2, 3])
def test_float64_global_lp_pooling(p):
    data = np.array([[[1e300, 1e300], [1e-300, 1e-300], [np.inf, 5], [0, 0], [np.nan, 1]]])
    net = S.Pooling(x, global_pool=True, pool_type="lp", p_value=p)
    output, gradient = train_step(bound(net, data))
    np.testing.assert_allclose(output.ravel(), data[0, :, 0] * 2 ** (1 / p), 1e-14)
    slopes = [[2 ** (1 / p - 1)] * 2] * 2 + [[1, 0], [0, 0], [np.nan] * 2]
    np.testing.assert_allclose(gradient[0], slopes * head_for((5, 1), "float64"), 1e-14, 1e-14)
