"""The rules of docs/numerics.md, and the accuracy of the math header."""

import math

import numpy as np
import pytest
from support import FLOATS, array, assert_same_bits, bind, train_step, with_specials

import minigraph as mx
from minigraph.extend import Elementwise, expr
from minigraph.graph.registry import register_row

INF, NAN = np.inf, np.nan
x = mx.sym.Variable("x")
pytestmark = pytest.mark.usefixtures("backend")

REFERENCES = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "cbrt")},
    "erf": np.vectorize(math.erf),
    "softplus": lambda values: np.logaddexp(values, 0),
}
for name in REFERENCES:
    register_row(Elementwise, f"header_{name}", "", scalar=getattr(expr, name))


def step(net, values, dtype="float32", head=1.0):
    executor = bind(net, {"x": np.array(values, dtype)})
    output = executor.forward(is_train=True)[0]
    executor.backward([mx.nd.full(output.shape, head, dtype=dtype)] + [None] * (len(net) - 1))
    return output.asnumpy().ravel().tolist(), executor.grad_dict["x"].asnumpy().ravel().tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", REFERENCES)
def test_functions_are_within_four_units_in_the_last_place(name, dtype):
    info = np.finfo(dtype)
    sizes = np.exp(np.random.uniform(np.log(info.smallest_subnormal), np.log(info.max) - 1, 4000))
    edge = np.random.uniform(-1.2, 1.2, 4000) * np.log(info.max)
    specials = [NAN, INF, -INF, 0.0, -0.0, -1]
    values = np.concatenate([sizes, -sizes, edge, np.random.uniform(-6, 6, 8000), specials]).astype(
        dtype
    )
    found = getattr(mx.nd, f"header_{name}")(array(values, dtype)).asnumpy()
    with np.errstate(all="ignore"):
        wanted = REFERENCES[name](values.astype("float64")).astype(dtype)
    ordinary = np.isfinite(wanted)
    np.testing.assert_array_equal(found[~ordinary], wanted[~ordinary])
    np.testing.assert_array_max_ulp(found[ordinary], wanted[ordinary], 4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sigmoid_is_as_close_wherever_its_result_is_a_normal_number(dtype):
    edge = np.log(np.finfo(dtype).smallest_normal)
    values = np.random.uniform([edge, -6], [-edge, 6], (8000, 2)).astype(dtype)
    wanted = (1 / (1 + np.exp(-values.astype(np.longdouble)))).astype(dtype)
    np.testing.assert_array_max_ulp(mx.nd.sigmoid(array(values, dtype)).asnumpy(), wanted, 4)
    beyond = mx.nd.sigmoid(array(np.linspace(edge - 9, edge, 4000), dtype)).asnumpy()
    assert beyond[0] == 0 and (np.diff(beyond) >= 0).all()


def test_float16_conversions_are_exact():
    every = np.arange(1 << 16, dtype="uint16").view("float16")
    assert_same_bits(
        [mx.nd.Cast(array(every, "float16"), "float32").asnumpy()], [every.astype("f4")]
    )
    finite = np.sort(every[np.isfinite(every)]).astype("float32")
    halfway = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.array([65520, -65520, 1e9], "f4")])
    values = np.concatenate([halfway, np.nextafter(halfway, INF), np.nextafter(halfway, -INF)])
    with np.errstate(over="ignore"):
        assert_same_bits([mx.nd.Cast(array(values), "float16").asnumpy()], [values.astype("f2")])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "net, values, slopes",
    [
        (mx.sym.sigmoid(x), [0, 1], [0, 0]),
        (mx.sym.tanh(x), [-1, 1], [0, 0]),
        (mx.sym.softsign(x), [-1, 1], [0, 0]),
        (mx.sym.Activation(x, "softrelu"), [0, INF], [0, 1]),
        (mx.sym.LeakyReLU(x, act_type="gelu"), [0, INF], [0, 1]),
        (mx.sym.LeakyReLU(x, act_type="elu", slope=0.5), [-0.5, INF], [0, 1]),
        (mx.sym.LeakyReLU(x, slope=0), [0, INF], [0, 1]),
        (mx.sym.LeakyReLU(x, slope=-2), [INF, INF], [-2, 1]),
        (mx.sym.softmax(x), [0, 1], [0, 0]),
    ],
)
def test_infinities_give_the_limits(net, values, slopes, dtype):
    assert step(net, [-INF, INF], dtype) == (values, slopes)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("attrs", [{"act_type": "selu"}, {"act_type": "elu", "slope": 0.3}])
def test_a_saturated_elu_has_no_gradient(attrs, dtype):
    assert step(mx.sym.LeakyReLU(x, **attrs), [-60, -INF], dtype)[1] == [0, 0]


def test_softrelu_keeps_a_tiny_gradient():
    np.testing.assert_allclose(step(mx.sym.Activation(x, "softrelu"), [-30])[1], np.exp(-30), 1e-6)


def test_prelu_with_a_gamma_of_zero_is_relu():
    output = mx.nd.LeakyReLU(array([[-INF, NAN, 2]]), array([0, 0, 0]), act_type="prelu")
    np.testing.assert_array_equal(output.asnumpy(), [[0, NAN, 2]])


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
@pytest.mark.parametrize("window", [{"kernel": 5, "pad": 1, "stride": 5}, {"global_pool": True}])
@pytest.mark.parametrize(
    "row, value, winner",
    [([1, NAN, NAN], NAN, 1), ([2, 7, 7], 7, 1), ([-INF] * 3, -INF, 0), ([INF, 0, NAN], NAN, 2)],
)
def test_max_pooling_picks_the_first_nan_or_maximum(row, value, winner, window, layout):
    data = np.array([[row, row]])
    data = data if layout == "NCW" else data.swapaxes(1, 2)
    output, gradient = step(mx.sym.Pooling(x, layout=layout, **window), data)
    np.testing.assert_array_equal(output, [value] * 2)
    wanted = np.array([[np.eye(3)[winner]] * 2])
    assert gradient == (wanted if layout == "NCW" else wanted.swapaxes(1, 2)).ravel().tolist()


@pytest.mark.parametrize("p", [2, 3])
def test_lp_pooling_of_large_and_infinite_inputs(p):
    net = mx.sym.Pooling(x, kernel=2, stride=2, pool_type="lp", p_value=p)
    output, gradient = step(net, [[[1e30, 1e30, 1e-30, 1e-30, INF, 5]]])
    np.testing.assert_allclose(output, np.array([1e30, 1e-30, INF]) * 2 ** (1 / p), 1e-6)
    np.testing.assert_allclose(gradient, [2 ** (1 / p - 1)] * 4 + [1, 0], 1e-6)


def test_a_float64_norm_neither_overflows_nor_underflows():
    sizes = np.array([[1e300], [1e-300], [1]])
    output, gradient = step(mx.sym.norm(x, axis=1), sizes * [3, -4], "float64")
    np.testing.assert_allclose(output, 5 * sizes.ravel(), 1e-15)
    np.testing.assert_allclose(gradient, [0.6, -0.8] * 3, 1e-15)


@pytest.mark.parametrize("net", [mx.sym.max(x), mx.sym.min(x), mx.sym.clip(mx.sym.sum(x), 0, 1)])
@pytest.mark.parametrize("position", [0, 33, 20000])
def test_nan_passes_through_reductions_and_clip(net, position):
    values = np.ones(20001)
    values[position] = NAN
    assert math.isnan(step(net, values)[0][0])


def test_float16_accumulates_in_float32():
    ones = np.ones((1, 1, 4096))
    assert step(mx.sym.Pooling(x, kernel=4096, pool_type="sum"), ones, "float16")[0] == [4096]
    assert step(mx.sym.Pooling(x, global_pool=True, pool_type="avg"), ones * 60000, "float16")[
        0
    ] == [60000]
    dense = mx.nd.FullyConnected(*[array(ones[0], "float16")] * 2, num_hidden=1, no_bias=True)
    assert dense.asscalar() == 4096


def test_every_edge_of_a_fused_chain_rounds_to_its_type():
    assert step((x + 2048) - 2048, [1], "float16")[0] == [0]


def test_zero_and_minus_zero_are_different_attributes():
    one = array([1])
    assert [(one / zero).asscalar() for zero in (0.0, -0.0)] == [INF, -INF]
    outputs = mx.sym.Group([x / 0.0, x / -0.0]).eval(x=one)
    assert [output.asscalar() for output in outputs] == [INF, -INF]


def test_integer_arithmetic_is_exact_and_casts_are_defined():
    big = array([2**62 + 1], "int64")
    assert (big + big * 0 + 2).asscalar() == 2**62 + 3
    assert (array([7, -7], "int32") / 2).asnumpy().tolist() == [3, -3]
    assert mx.nd.Cast(array([NAN, -1.9, 300.5]), "uint8").asnumpy().tolist() == [0, 255, 44]


def test_results_do_not_depend_on_the_number_of_threads(monkeypatch):
    net = mx.sym.Convolution(x, kernel=(3, 3), num_filter=20, name="conv")
    net = mx.sym.Pooling(
        mx.sym.LeakyReLU(net, act_type="prelu", name="act"), kernel=(3, 3), stride=(2, 2)
    )
    net = mx.sym.Group([mx.sym.softmax(net, axis=1), mx.sym.sum(net)])
    shapes = zip(net.list_arguments(), net.infer_shape(x=(6, 5, 60, 50))[0], strict=True)
    values = {name: with_specials(shape, "float32", share=0) for name, shape in shapes}
    results = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("MINIGRAPH_NUM_THREADS", threads)
        results.append(train_step(bind(net, values)))
    assert_same_bits(results[0], results[1])
    assert_same_bits(results[0], results[2])


def test_rrelu_draws_anew_each_time_and_repeats_from_a_seed():
    twins = mx.sym.Group([mx.sym.LeakyReLU(x, act_type="rrelu")[0] for _ in range(2)])
    executor = bind(twins, {"x": -np.ones(4000, "float32")})

    def draw():
        return [-output.asnumpy() for output in executor.forward(is_train=True)]

    mx.random.seed(3)
    (first, twin), (second, _) = draw(), draw()
    mx.random.seed(3)
    assert_same_bits(draw(), [first, twin])
    assert abs(np.corrcoef([first, twin, second]) - np.eye(3)).max() < 0.06
    counts, _ = np.histogram(first, 10, (0.125, 0.334))
    assert counts.sum() == 4000 and counts.min() > 330
