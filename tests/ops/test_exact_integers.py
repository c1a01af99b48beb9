"""Integers are exact in all 64 bits, and an index is exact or refused. Python's are the oracle."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from support import array, bind, train_step

import minigraph as mx

LOWEST, HIGHEST = -(2**63), 2**63 - 1
SATURATED = 2**63 - 1024  # what an infinity is cast to
BIG = 2**53 + 1
EDGES = [LOWEST, LOWEST + 1, -BIG, -1000, -7, -2, -1, 0, 1, 2, 3, 39, BIG, 2**62 + 12345, HIGHEST]
x = mx.sym.Variable("x")
pytestmark = pytest.mark.usefixtures("backend")


def whole(values, dtype="int64"):
    return array(np.array(values, dtype), dtype)


def listed(result):
    return result.asnumpy().tolist()


def wrapped(number):
    return (number - LOWEST) % 2**64 + LOWEST


def quotient(a, b):
    if b == 0:
        return SATURATED * ((a > 0) - (a < 0))
    return SATURATED if (a, b) == (LOWEST, -1) else int(Fraction(a, b))


def power(a, b):
    if b >= 0:
        return wrapped(pow(a, b, 2**64))
    return {0: SATURATED, 1: 1, -1: -1 if b % 2 else 1}.get(a, 0)


BINARY = {
    "add": lambda a, b: wrapped(a + b),
    "subtract": lambda a, b: wrapped(a - b),
    "multiply": lambda a, b: wrapped(a * b),
    "divide": quotient,
    "modulo": lambda a, b: a % b if b else 0,
    "power": power,
    "maximum": max,
    "minimum": min,
    "equal": operator.eq,
    "lesser": operator.lt,
    "greater_equal": operator.ge,
}
OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "modulo": operator.mod,
    "equal": operator.eq,
    "lesser": operator.lt,
    "greater_equal": operator.ge,
}


@pytest.mark.parametrize("name", BINARY)
def test_two_arrays(name):
    pairs = list(itertools.product(EDGES, EDGES))
    found = getattr(mx.nd, name)(*map(whole, zip(*pairs, strict=True)))
    assert listed(found) == [BINARY[name](a, b) for a, b in pairs]


@pytest.mark.parametrize("name", BINARY)
def test_a_scalar_on_either_side_survives_saving(name):
    function = OPERATORS.get(name) or getattr(mx.sym, name)
    scalars = [LOWEST, -BIG, -1, 0, 3, 39, BIG, HIGHEST]
    net = mx.sym.Group([each for c in scalars for each in (function(x, c), function(c, x))])
    found = map(listed, mx.sym.load_json(net.tojson()).eval(x=whole(EDGES)))
    for c in scalars:
        assert next(found) == [BINARY[name](a, c) for a in EDGES], c
        assert next(found) == [BINARY[name](c, a) for a in EDGES], c


@pytest.mark.parametrize("kind", [int, np.int64, np.uint64])
def test_neighbouring_scalars_are_told_apart(kind):
    values = whole([BIG, BIG - 1])
    assert listed(values - kind(BIG)) == [0, -1]
    assert listed(values - kind(BIG - 1)) == [1, 0]
    assert listed(values == kind(BIG)) == [1, 0]


def test_a_large_scalar_beside_floats_is_rounded_once():
    assert listed(array([0], "float64") + (2**60 + 129)) == [float(2**60 + 129)]


@pytest.mark.parametrize("scalar", [0.5, -2.5, 2**63, 2.0**63, LOWEST - 1, 1e30, -math.inf])
def test_a_scalar_that_no_int64_equals_is_compared_exactly(scalar):
    values = whole(EDGES)
    assert listed(values < scalar) == [a < scalar for a in EDGES]
    assert listed(values <= scalar) == [a <= scalar for a in EDGES]
    assert listed(values == scalar) == [0] * len(EDGES)
    limit = mx.nd.minimum if scalar > 0 else mx.nd.maximum
    wanted = [int(min(a, scalar) if scalar > 0 else max(a, scalar)) for a in EDGES]
    assert listed(limit(values, scalar)) == wanted


@pytest.mark.parametrize(
    "low, high", [(-BIG, BIG + 2), (0, math.inf), (-math.inf, 2.5), (-1.5, BIG)]
)
def test_clip(low, high):
    assert listed(whole(EDGES).clip(low, high)) == [int(min(max(a, low), high)) for a in EDGES]


def test_functions_of_one_integer():
    unchanged = ["floor", "ceil", "trunc", "fix", "round", "rint"]
    wanted = dict.fromkeys(unchanged, EDGES) | {
        "sign": [(a > 0) - (a < 0) for a in EDGES],
        "abs": [wrapped(abs(a)) for a in EDGES],
        "relu": [max(a, 0) for a in EDGES],
        "square": [wrapped(a * a) for a in EDGES],
        "reciprocal": [quotient(1, a) for a in EDGES],
    }
    found = mx.sym.Group([getattr(mx.sym, name)(x) for name in wanted]).eval(x=whole(EDGES))
    assert dict(zip(wanted, map(listed, found), strict=True)) == wanted


def test_floats_round_as_before():
    near_half = float(np.nextafter(np.float32(0.5), 0))
    values = array([-2.5, -0.5, -near_half, near_half, 0.5, 1.5, 1.75, 2**23 + 1, math.inf])
    assert listed(values.rint()) == [-3, -1, 0, 0, 0, 1, 2, 2**23 + 1, math.inf]
    assert listed(values.round()) == [-3, -1, 0, 0, 1, 2, 2, 2**23 + 1, math.inf]


def test_a_fraction_is_dropped_only_at_the_end():
    assert listed(whole([7, -7], "int32") * 0.5) == [3, -3]
    assert listed(whole([7, -7], "int32") / 0.5) == [14, -14]
    assert listed(whole([9, 10], "int32") ** 0.5) == [3, 3]


def test_narrow_types_wrap_round():
    assert listed(whole([-(2**31), 5, 0], "int32") / whole([-1, 0, 0], "int32")) == [
        -(2**31),
        -1024,
        0,
    ]
    assert listed(whole([3, 255], "uint8") ** 21) == [3**21 % 256, 255]


def test_the_lowest_int64_survives_a_float():
    assert listed(mx.nd.Cast(array([LOWEST, -math.inf]), "int64")) == [LOWEST, -SATURATED]


def test_mean_and_norm():
    rows = [[HIGHEST] * 3, [LOWEST] * 3, [BIG, BIG, BIG + 2], [6, -1, 0], [-6, 1, 0], [2, 2, -3]]
    rows += np.random.randint(LOWEST, HIGHEST, (20, 3)).tolist()
    assert listed(whole(rows).mean(axis=1)) == [quotient(sum(row), 3) for row in rows]
    assert listed(whole([BIG, -2]).norm(ord=1)) == [BIG + 2]


def test_where_with_a_float_condition():
    assert listed(mx.nd.where(array([0.5, 0]), whole([BIG, 1]), whole([2, -BIG]))) == [BIG, -BIG]


def test_a_large_index_wraps_exactly():
    found = mx.nd.take(whole(range(7)), whole(EDGES), mode="wrap")
    assert listed(found) == [a % 7 for a in EDGES]


@pytest.mark.parametrize("value", [LOWEST, BIG, HIGHEST])
def test_fillings(value):
    assert listed(mx.nd.full(1, value, dtype="int64")) == [value]
    assert listed(mx.sym.full(1, value, dtype="int64").eval()[0]) == [value]
    assert listed(mx.nd.one_hot(whole([1]), 2, value, -1, dtype="int64")) == [[-1, value]]
    padded = mx.nd.Pad(whole([5]), mode="constant", pad_width=(1, 0), constant_value=value)
    assert listed(padded) == [value, 5]


@pytest.mark.parametrize(
    "ends", [(BIG, BIG + 3), (2**60, 2**60 + 3), (0, 2 * BIG + 1, BIG), (HIGHEST, LOWEST, -(2**62))]
)
def test_arange(ends):
    wanted = [a for a in range(*ends) for _ in range(2)]
    assert listed(mx.nd.arange(*ends, repeat=2, dtype="int64")) == wanted
    assert listed(mx.sym.arange(*ends, repeat=2, dtype="int64").eval()[0]) == wanted


def spike(place, dtype, size=5000):
    row = np.zeros((1, size), dtype)
    row[0, place] = 1
    return array(row, dtype)


FINDERS = {
    "argmax": lambda row: mx.nd.argmax(row, axis=1),
    "flat argmax": mx.nd.argmax,
    "argmin": lambda row: mx.nd.argmin(1 - row, axis=1),
    "topk": lambda row: mx.nd.topk(row, dtype=row.dtype),
    "topk with values": lambda row: mx.nd.topk(row, ret_typ="both", dtype=row.dtype)[1],
}


@pytest.mark.parametrize("name", FINDERS)
@pytest.mark.parametrize(
    "dtype, fits, too_far", [("float16", 4100, 2049), ("uint8", 255, 256), ("int8", 127, 128)]
)
def test_only_an_index_that_would_change_is_refused(name, dtype, fits, too_far):
    found = FINDERS[name](spike(fits, dtype))
    assert (found.dtype, found.asscalar()) == (np.dtype(dtype), fits)
    with pytest.raises(mx.MXNetError, match=f"index {too_far} does not fit in {dtype}. To fix"):
        FINDERS[name](spike(too_far, dtype, size=too_far + 1)).asnumpy()


def test_argsort_refuses_a_type_that_is_too_narrow():
    assert listed(mx.nd.argsort(mx.nd.arange(256), dtype="uint8")) == list(range(256))
    with pytest.raises(mx.MXNetError, match="index 256 does not fit in uint8"):
        mx.nd.argsort(mx.nd.arange(257), dtype="uint8").asnumpy()


def test_indices_that_nothing_reads_are_not_checked():
    values = mx.sym.topk(x, ret_typ="both", dtype="uint8")[0]
    gradient = mx.nd.zeros((1, 5000))
    executor = values.bind(mx.cpu(), [spike(300, "float32")], [gradient])
    assert listed(executor.forward(is_train=True)[0]) == [[1]]
    executor.backward(mx.nd.ones((1, 1)))
    assert listed(gradient) == listed(spike(300, "float32"))


@pytest.mark.parametrize("net", [mx.sym.topk(x, dtype="float16"), mx.sym.argmax(x, axis=1)])
def test_a_checked_index_has_a_gradient_of_zero(net):
    index, gradient = train_step(bind(net, {"x": spike(300, "float16").asnumpy()}))
    assert index == 300 and not gradient.any()


def test_a_float32_index_beyond_2_to_the_24():
    with pytest.raises(mx.MXNetError, match="Cast the data to float64"):
        mx.nd.argmax(spike(2**24 + 1, "float32", size=2**24 + 2), axis=1).asnumpy()
