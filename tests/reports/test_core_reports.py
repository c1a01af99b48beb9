"""Five reports that define the core: special values, float16 pooling, in-place ReLU, slicing, NaN.

MX_MODULE names the framework (default minigraph); MX_CTX is cpu (default) or gpu.
Expected values come from the mathematics, so MXNet 1.9.1 fails some of these tests.
"""

import re

import numpy as np
import pytest
from support.reports import (
    CTX,
    INF,
    NAN,
    array,
    assert_close,
    both_precisions,
    mx,
    run,
    run_unary,
    test_utils,
)


def assert_same_bytes(left, right):
    left, right = left.asnumpy(), right.asnumpy()
    assert (left.shape, left.dtype) == (right.shape, right.dtype)
    assert left.tobytes() == right.tobytes()


all_precisions = pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])

# name: (operator, parameters); the operator is looked up in mx.sym or mx.nd.
ACTIVATIONS = {
    "relu_op": ("relu", {}),
    "relu": ("Activation", {"act_type": "relu"}),
    "sigmoid": ("Activation", {"act_type": "sigmoid"}),
    "tanh": ("Activation", {"act_type": "tanh"}),
    "softrelu": ("Activation", {"act_type": "softrelu"}),
    "softsign": ("Activation", {"act_type": "softsign"}),
    "leaky": ("LeakyReLU", {"act_type": "leaky", "slope": 0.25}),
    "elu": ("LeakyReLU", {"act_type": "elu", "slope": 1.0}),
    "selu": ("LeakyReLU", {"act_type": "selu"}),
    "gelu": ("LeakyReLU", {"act_type": "gelu"}),
}


def activation(name, api=mx.sym):
    operator, params = ACTIVATIONS[name]
    return lambda x: getattr(api, operator)(x, **params)


# LeakyReLU with slope 0 on special values


def zero_slope_net():
    data = mx.symbol.Variable("data", shape=(0, 10, 10, 3))
    return mx.sym.LeakyReLU(data=data, slope=0.0, act_type="leaky")


@all_precisions
@pytest.mark.parametrize("value, expected", [(-INF, 0.0), (INF, INF), (NAN, NAN)])
def test_zero_slope_leaky_relu_on_special_values(value, expected, dtype):
    """https://github.com/apache/mxnet/issues/20947"""
    shape = (10, 10, 10, 3)
    exe = zero_slope_net().bind(CTX, {"data": array(np.full(shape, value), dtype)})
    assert_close(exe.forward()[0].asnumpy(), np.full(shape, expected), atol=0)


@all_precisions
def test_zero_slope_leaky_relu_has_the_gradient_of_relu(dtype):
    """https://github.com/apache/mxnet/issues/20947"""
    x = [-INF, -3.0, 0.0, 3.0, INF, NAN]
    _, grad = run_unary(mx.sym.LeakyReLU, x, dtype, head=2.0, slope=0.0)
    assert_close(grad, [0, 0, 0, 2, 2, NAN], atol=0)


@pytest.mark.parametrize("name", ["relu_op", "relu"])
def test_relu_of_infinities(name):
    """https://github.com/apache/mxnet/issues/20947"""
    output, _ = run_unary(activation(name), [-INF, INF])
    assert_close(output, [0, INF], atol=0)


def test_zero_in_a_declared_shape_means_unknown():
    """https://github.com/apache/mxnet/issues/20947"""
    net = zero_slope_net()
    assert net.infer_shape_partial()[1] == [(0, 10, 10, 3)]
    for batch in (1, 7):
        assert net.infer_shape(data=(batch, 10, 10, 3))[1] == [(batch, 10, 10, 3)]


def test_plot_network_with_an_unknown_batch_size():
    """https://github.com/apache/mxnet/issues/20947"""
    source = mx.viz.plot_network(symbol=zero_slope_net()).source
    assert "data" in source and "LeakyReLU" in source
    assert source.count("->") == 1


# Lp pooling in float16, and channels-last pooling


def lp_pool_pair(pair, p, dtype, head=1.0):
    output, grad = run_unary(
        mx.sym.Pooling, [[[pair]]], dtype, head, kernel=(1, 2), pool_type="lp", p_value=p
    )
    return output.ravel(), grad.ravel()


@pytest.mark.parametrize("p, value", [(3, 2.0**-9), (2, 2.0**-13), (3, 64.0), (2, 512.0)])
def test_float16_lp_pooling_computes_in_float32(p, value):
    """value**p is outside float16's range; the result and its gradient are inside.

    https://github.com/apache/mxnet/pull/13749
    """
    output, grad = lp_pool_pair([value, value], p, "float16")
    assert output.dtype == grad.dtype == np.float16
    assert_close(output, [value * 2 ** (1 / p)], rtol=1e-3, atol=0)
    assert_close(grad, [2 ** (1 / p - 1)] * 2, rtol=3e-3, atol=0)


@all_precisions
@pytest.mark.parametrize("head", [0.0, 1.0])
@pytest.mark.parametrize("p, pair", [(2, [0, 0]), (3, [0, 0]), (3, [2, -2])])
def test_lp_pooling_gradient_is_zero_where_the_output_is_zero(p, pair, head, dtype):
    """https://github.com/apache/mxnet/pull/13749"""
    output, grad = lp_pool_pair(pair, p, dtype, head)
    assert_close(output, [0], atol=0)
    assert_close(grad, [0, 0], atol=0)


@pytest.mark.parametrize("pool_type", ["max", "avg", "sum", "lp"])
@pytest.mark.parametrize("layout", ["NWC", "NHWC", "NDHWC"])
def test_channels_last_pooling_equals_channels_first(layout, pool_type):
    """https://github.com/apache/mxnet/pull/13749"""
    rank = len(layout) - 2
    rng = np.random.RandomState(1)
    x = rng.uniform(0.5, 2.0, (2, 3, *(5, 6, 7)[:rank]))
    head = rng.uniform(-1.0, 1.0, (2, 3, *(3, 3, 4)[:rank]))
    params = dict(kernel=(3,) * rank, stride=(2,) * rank, pad=(1,) * rank, pool_type=pool_type)
    if pool_type == "lp":
        params["p_value"] = 2

    output, grad = run_unary(mx.sym.Pooling, x, head=head, **params)
    last_output, last_grad = run_unary(
        mx.sym.Pooling,
        np.moveaxis(x, 1, -1),
        head=np.moveaxis(head, 1, -1),
        layout=layout,
        **params,
    )
    assert_close(last_output, np.moveaxis(output, 1, -1))
    assert_close(last_grad, np.moveaxis(grad, 1, -1))


def consistency_list(name, shape):
    contexts = [CTX] if mx.cpu() == CTX else [CTX, mx.cpu()]
    return [
        {"ctx": ctx, name: shape, "type_dict": {name: dtype}}
        for ctx in contexts
        for dtype in (np.float64, np.float32, np.float16)
    ]


@pytest.mark.parametrize("p", [2, 3])
def test_lp_pooling_is_consistent_across_precisions(p):
    """https://github.com/apache/mxnet/pull/13749"""
    np.random.seed(2)
    shape = (2, 2, 4, 4)
    tiny_inputs = np.random.randint(1, 4, shape) * 2.0**-9
    pool = mx.sym.Pooling(name="pool", kernel=(2, 2), stride=(2, 2), pool_type="lp", p_value=p)
    test_utils.check_consistency(
        pool, consistency_list("pool_data", shape), arg_params={"pool_data": tiny_inputs}
    )


# the activation table, and ReLU in place

# act_type: (function, derivative, inputs are drawn from [-limit, limit])
TABLE = {
    "relu": (lambda x: np.where(x > 0, x, 0), lambda x: np.where(x > 0, 1, 0), 5),
    "sigmoid": (lambda x: (1 + np.tanh(x / 2)) / 2, lambda x: 0.25 / np.cosh(x / 2) ** 2, 3),
    "tanh": (np.tanh, lambda x: np.cosh(x) ** -2, 4),
    "softrelu": (lambda x: np.logaddexp(0, x), lambda x: (1 + np.tanh(x / 2)) / 2, 3),
    "softsign": (lambda x: x / (1 + abs(x)), lambda x: (1 + abs(x)) ** -2, 3),
}
TOLERANCE = {"float64": 1e-7, "float32": 1e-6, "float16": 1e-2}


def draw(limit, dtype, seed):
    """A 9x10 float64 sample whose values dtype holds exactly."""
    return np.random.RandomState(seed).uniform(-limit, limit, (9, 10)).astype(dtype).astype("f8")


@all_precisions
@pytest.mark.parametrize("act_type", TABLE)
def test_activation_table(act_type, dtype):
    """https://github.com/apache/mxnet/pull/10847"""
    function, derivative, limit = TABLE[act_type]
    x, head = draw(limit, dtype, seed=3), draw(2, dtype, seed=4)
    output, grad = run_unary(activation(act_type), x, dtype, head)
    assert output.dtype == grad.dtype == np.dtype(dtype)
    assert_close(output, function(x), TOLERANCE[dtype], TOLERANCE[dtype])
    assert_close(grad, head * derivative(x), TOLERANCE[dtype], TOLERANCE[dtype])


@all_precisions
@pytest.mark.parametrize("act_type", TABLE)
def test_activation_table_through_the_symbolic_checkers(act_type, dtype):
    """https://github.com/apache/mxnet/pull/10847"""
    function, derivative, limit = TABLE[act_type]
    x, head = draw(limit, dtype, seed=3), draw(2, dtype, seed=4)
    options = dict(
        rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype], ctx=CTX, dtype=np.dtype(dtype).type
    )
    net = activation(act_type)(mx.sym.Variable("x", dtype=dtype))
    test_utils.check_symbolic_forward(net, [x], [function(x)], **options)
    test_utils.check_symbolic_backward(net, [x], [head], [head * derivative(x)], **options)


@pytest.mark.parametrize("act_type", TABLE)
def test_activation_gradient_matches_finite_differences(act_type):
    """https://github.com/apache/mxnet/pull/10847"""
    np.random.seed(5)
    net = activation(act_type)(mx.sym.Variable("x", dtype="float64"))
    test_utils.check_numeric_gradient(
        net,
        [draw(TABLE[act_type][2], "float64", seed=3)],
        numeric_eps=1e-6,
        rtol=1e-5,
        atol=1e-6,
        ctx=CTX,
        dtype=np.float64,
    )


@pytest.mark.parametrize("act_type", TABLE)
def test_activation_is_consistent_across_precisions(act_type):
    """https://github.com/apache/mxnet/pull/10847"""
    np.random.seed(6)
    net = mx.sym.Activation(name="act", act_type=act_type)
    test_utils.check_consistency(net, consistency_list("act_data", (2, 2, 10, 10)))


def test_unknown_activation_type_is_refused():
    """https://github.com/apache/mxnet/pull/10847"""
    with pytest.raises(mx.MXNetError):
        run_unary(mx.sym.Activation, [1.0], act_type="no_such_type")


@pytest.mark.parametrize("name", ["relu_op", "relu"])
def test_relu_does_not_keep_its_input_for_the_backward_pass(name):
    """Each layer is 4 MB, so keeping the input and the output of all four takes 32 MB.

    https://github.com/apache/mxnet/pull/10847
    """
    net = mx.sym.Variable("data")
    for _ in range(4):
        net = activation(name)(mx.sym.FullyConnected(net, num_hidden=64))
    net = mx.sym.FullyConnected(net, num_hidden=1)
    plan = net.simple_bind(CTX, data=(16384, 64)).debug_str()
    assert 0 < int(re.search(r"Total (\d+) MB allocated", plan).group(1)) < 32


@pytest.mark.parametrize("name", ["relu_op", "relu"])
def test_relu_spares_an_input_that_is_read_again(name):
    """https://github.com/apache/mxnet/pull/10847"""
    x = mx.sym.Variable("x")
    doubled = x * 2
    output, grads = run(activation(name)(doubled) + doubled * doubled, {"x": [-1.0, 3.0]})
    assert_close(output, [4, 42])
    assert_close(grads["x"], [-8, 26])


@pytest.mark.parametrize("name", ["relu_op", "relu"])
def test_relu_spares_the_bound_array_and_the_head_gradient(name):
    """https://github.com/apache/mxnet/pull/10847"""
    x, head = array([-1.0, 3.0]), array([5.0, 7.0])
    exe = activation(name)(mx.sym.Variable("x")).bind(CTX, [x], args_grad=[array([0, 0])])
    exe.forward(is_train=True)
    exe.backward([head])
    assert_close(exe.grad_dict["x"].asnumpy(), [0, 7])
    assert_close(x.asnumpy(), [-1, 3])
    assert_close(head.asnumpy(), [5, 7])


# slicing before or after an elementwise operator gives the same bytes.
# From a PyTorch report about ELU.


def normal(shape, dtype="float32", seed=7):
    return array(np.random.RandomState(seed).standard_normal(shape), dtype)


@all_precisions
@pytest.mark.parametrize("length", [1, 7, 17, 33, 200, 1001])
@pytest.mark.parametrize("direction", ["column", "row"])
def test_elu_commutes_with_slicing(direction, length, dtype):
    """The slice, a copy of it and the whole array agree to the last bit."""
    elu = activation("elu", mx.nd)
    for which in (0, 1):
        part = slice(which, which + 1)
        if direction == "column":
            x, index = normal((length, 2), dtype), (slice(None), part)
        else:
            x, index = normal((2, length), dtype), (part, slice(None))
        assert_same_bytes(elu(x[index]), elu(x)[index])
        assert_same_bytes(elu(x[index].copy()), elu(x)[index])


@both_precisions
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_does_not_depend_on_position_or_length(name, dtype):
    """Vector bodies, scalar tails and unaligned starts all round alike."""
    function = activation(name, mx.nd)
    x = normal(1031, dtype)
    whole = function(x)
    for start, stop in [(0, 1), (1, 4), (3, 20), (5, 68), (7, 1030), (1024, 1031)]:
        assert_same_bytes(function(x[start:stop]), whole[start:stop])


@pytest.mark.parametrize("axis, shape", [(1, (201, 2)), (0, (2, 201))])
def test_elu_commutes_with_slicing_inside_a_graph(axis, shape):
    """The same, with the slice as a graph operator."""

    def cut(symbol):
        return mx.sym.slice_axis(symbol, axis=axis, begin=1, end=2)

    x, elu = mx.sym.Variable("x"), activation("elu")
    exe = mx.sym.Group([elu(cut(x)), cut(elu(x))]).bind(CTX, {"x": normal(shape)})
    assert_same_bytes(*exe.forward())


def test_elu_repeats_exactly_and_matches_its_formula():
    """A second call gives the same bytes; a hand-built ELU differs only by rounding."""
    x, elu = normal((200, 2)), activation("elu", mx.nd)
    assert_same_bytes(elu(x), elu(x))
    by_hand = mx.nd.where(x > 0, x, mx.nd.exp(mx.nd.minimum(x, 0)) - 1)
    assert_close(elu(x).asnumpy(), by_hand.asnumpy(), rtol=1e-6, atol=2e-7)


# NaN through relu, maximum and minimum


@both_precisions
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_propagates_nan_forward(name, dtype):
    """https://github.com/apache/mxnet/pull/14262"""
    output, _ = run_unary(activation(name), [-1.0, NAN, 1.0], dtype)
    assert np.isnan(output).tolist() == [False, True, False]


@both_precisions
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_propagates_nan_backward(name, dtype):
    """https://github.com/apache/mxnet/pull/14262"""
    _, grad = run_unary(activation(name), [-1.0, NAN, 1.0], dtype)
    assert np.isnan(grad).tolist() == [False, True, False]


def test_imperative_relu_writes_nan_to_out():
    """https://github.com/apache/mxnet/pull/14262"""
    out = mx.nd.zeros(1, ctx=CTX)
    mx.nd.relu(NAN * mx.nd.ones(1, ctx=CTX), out)
    assert_close(out.asnumpy(), [NAN])


@all_precisions
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_maximum_and_minimum_propagate_nan_in_either_order(name, dtype):
    """https://github.com/apache/mxnet/pull/14262"""
    a, b = [NAN, 0.0, NAN, 1.0], [0.0, NAN, NAN, 2.0]
    expected = getattr(np, name)(a, b)
    graph = getattr(mx.sym, name)(mx.sym.Variable("a"), mx.sym.Variable("b"))
    for left, right in [(a, b), (b, a)]:
        output = getattr(mx.nd, name)(array(left, dtype), array(right, dtype))
        assert_close(output.asnumpy(), expected)
        assert_close(run(graph, {"a": left, "b": right}, dtype)[0], expected)


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_maximum_and_minimum_propagate_nan_against_a_scalar(name):
    """https://github.com/apache/mxnet/pull/14262"""
    function, x = getattr(mx.nd, name), array([NAN, 0.0])
    assert_close(function(x, 0.0).asnumpy(), [NAN, 0])
    assert_close(function(0.0, x).asnumpy(), [NAN, 0])


def test_isnan_finds_nan():
    """https://github.com/apache/mxnet/pull/14262"""
    assert_close(mx.nd.contrib.isnan(array([1.0, NAN, -INF])).asnumpy(), [0, 1, 0])


@pytest.mark.parametrize("typ", ["whole", "forward"])
def test_check_speed_returns_seconds_per_call(typ):
    """https://github.com/apache/mxnet/pull/14262"""
    planes = mx.nd.ones((3, 500, 500), ctx=CTX)
    planes[0] = -1.0
    planes[1] = NAN
    net = mx.sym.relu(data=mx.sym.Variable("sample"))
    seconds = test_utils.check_speed(net, location={"sample": planes}, ctx=CTX, N=3, typ=typ)
    assert isinstance(seconds, float) and seconds > 0
