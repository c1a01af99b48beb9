"""`check_operator` finds faults at any scale and in any branch, and passes what is right."""

import inspect
import math
import warnings
from pathlib import Path

import numpy as np
import pytest

import minigraph as mx
from minigraph.extend import Composed, Elementwise, NumPyOp, expr, register
from minigraph.test_utils import check_operator

where = expr.where


def gelu(x):
    bounded = expr.clip(x, -30, 30)
    return expr.maximum(x, -30) * (
        0.5 + 0.5 * expr.tanh(0.7978846 * (bounded + 0.044715 * bounded**3))
    )


# name: (scalar, the slope from x and y, or None to have it worked out)
FUNCTIONS = {
    "cap forgotten": (lambda x: expr.clip(x, 0, 6.0), lambda x, y: y > 0),
    "cap far away": (lambda x: expr.minimum(x, 3e12), lambda x, y: 1),
    "cap very near": (lambda x: expr.maximum(abs(x), 1e-9), lambda x, y: expr.sign(x)),
    "narrow notch": (lambda x: where((3 * x - 1000) ** 2 < 1e-4, 2 * x, x), lambda x, y: 1),
    "threshold moved": (lambda x: expr.maximum(x, 5), lambda x, y: x > 5.0001),
    "wrong at one point": (lambda x: x * x, lambda x, y: where(x == 77.5, 0, 2 * x)),
    "special case without a slope": (lambda x: where(x == 0, 0, x + x * x), None),
    "naive softplus": (lambda x: expr.log(1 + expr.exp(x)), None),
    "overflowing slope": (expr.softplus, lambda x, y: expr.exp(x) / (1 + expr.exp(x))),
    "naive hypot": (lambda x: expr.sqrt(x * x + 1), None),
    "naive expm1": (lambda x: expr.exp(x) - 1, None),
    "naive log1p": (lambda x: expr.log(1 + x), None),
    "cancelling root": (lambda x: expr.sqrt(x + 1) - expr.sqrt(x) + 1e3 * ((x + 1) - x), None),
    "snake": (lambda x: x + expr.sin(x) ** 2, None),
    "fast wave": (lambda x: 3 * expr.sign(expr.sin(0.3 * x)) + expr.cos(3.7 * x), None),
    "gelu": (gelu, None),
    "tanhshrink": (lambda x: x - expr.tanh(x), lambda x, y: expr.tanh(x) ** 2),
    "silu": (lambda x: expr.maximum(x, -1000) * expr.sigmoid(x), None),
    "raised relu": (lambda x: expr.maximum(x, 0) + 3, lambda x, y: y > 3),
    "huber": (
        lambda x: where(abs(x) > 2, 2 * abs(x) - 2, x * x / 2),
        lambda x, y: where(abs(x) > 2, 2 * expr.sign(x), x),
    ),
    "far domain": (lambda x: expr.log(x - 700), None),
    "narrow domain": (lambda x: expr.sqrt((x - 40) * (44 - x)), None),
    "cusp": (lambda x: expr.sqrt(abs(x)), lambda x, y: expr.sign(x) / (2 * y)),
    "dead branch": (lambda x: where(x > 0, where(x < -1, 5, x), 2 * x), None),
    "nowhere defined": (lambda x: expr.log(-1 - abs(x)), None),
}


@register("sample_function")
class SampleFunction(Elementwise):
    which: str

    def scalar(self, x):
        return FUNCTIONS[self.which][0](x)

    def derivative(self, grad, x, y):
        slope = FUNCTIONS[self.which][1]
        return grad * slope(x, y) if slope else super().derivative(grad, x, y)


@pytest.mark.parametrize(
    "which, message",
    [
        (
            "cap forgotten",
            r"wrong at data=[6-9].*: its slope is 1, but differentiating scalar gives 0",
        ),
        ("cap far away", r"wrong at data=.*e\+1[23]"),
        ("cap very near", r"wrong at data=.*e-10"),
        ("narrow notch", r"wrong at data=333.3"),
        ("threshold moved", r"wrong at data=5.0"),
        ("wrong at one point", r"wrong at data=77.5"),
        ("special case without a slope", r"wrong at data=0: its slope is 0, but .* gives 1"),
        ("naive softplus", r"output of .* float16 is inf at data=\d+.*float64 gives \d+"),
        ("overflowing slope", r"its slope is nan"),
        ("naive hypot", r"output of .* float32 is inf"),
        ("naive expm1", r"output of .* where float64 gives"),
        ("naive log1p", r"output of .* where float64 gives"),
        ("cancelling root", r"output of .* float32 .* where float64 gives"),
        ("nowhere defined", "no inputs were found for which sample_function is finite"),
    ],
)
def test_a_fault_is_found_and_placed(which, message):
    with pytest.raises(AssertionError, match=message):
        check_operator("sample_function", which=which)


@pytest.mark.parametrize(
    "which",
    [
        *("snake", "fast wave", "gelu", "tanhshrink", "silu", "raised relu", "huber"),
        *("far domain", "narrow domain", "cusp"),
    ],
)
def test_a_right_function_passes_without_a_word(which):
    with warnings.catch_warnings(action="error"):
        check_operator("sample_function", which=which)


def test_a_branch_that_nothing_reaches_is_reported():
    with pytest.warns(UserWarning, match="never reached: data < -1 is never True$") as caught:
        check_operator("sample_function", which="dead branch", dtypes=["float32"])
    assert caught[0].filename == __file__


def test_a_range_or_an_array_limits_the_inputs():
    single = {"which": "naive softplus", "dtypes": ["float32"]}
    check_operator("sample_function", input_range=(0.5, 50), **single)
    check_operator("sample_function", np.array([0.5, 50]), **single)
    with pytest.raises(AssertionError, match="is inf"):
        check_operator("sample_function", input_range=(0.5, 95), **single)
    with pytest.warns(UserWarning, match="data > 6 is never True"):
        check_operator("sample_function", which="cap forgotten", input_range=(-5, 5), dtypes=["f4"])


def test_a_small_absolute_error_can_be_accepted():
    check_operator("sample_function", which="naive expm1", dtypes=["f4"], absolute_error=1e-6)


@register("two_domains")
class TwoDomains(Elementwise):
    slip: bool = False

    def scalar(self, a, b):
        return expr.log(a - 1) + where(a * b < -500, -b, expr.sqrt(-b))

    def derivative(self, grad, a, b, y):
        if self.slip:
            return grad / (a - 1), grad / (-2 * expr.sqrt(-b))
        return super().derivative(grad, a, b, y)


def test_each_input_gets_its_own_domain_and_a_branch_of_both_is_reached():
    check_operator("two_domains", dtypes=["float64"])
    with pytest.raises(AssertionError, match="gradient of b of two_domains is wrong at a="):
        check_operator("two_domains", slip=True)


ARRAY_FUNCTIONS = {
    "cap forgotten": (lambda x: x.clip(0, 6), lambda x: x > 0),
    "floor forgotten": (lambda x: np.maximum(abs(x), 1e-6), np.sign),
    "naive softplus": (lambda x: np.log1p(np.exp(x)), lambda x: 1 / (1 + np.exp(-x))),
    "naive norm": (lambda x: np.sqrt(x * x), np.sign),
    "softplus": (lambda x: np.logaddexp(x, 0), lambda x: 1 / (1 + np.exp(-x))),
    "arccosh": (np.arccosh, lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1)),
    "snake": (lambda x: x + np.sin(x) ** 2, lambda x: 1 + np.sin(2 * x)),
    "step": (lambda x: np.floor(x) + x, np.ones_like),
}


@register("array_function")
class ArrayFunction(NumPyOp):
    which: str

    def forward(self, data):
        return ARRAY_FUNCTIONS[self.which][0](data)

    def backward(self, grad, data, output):
        return grad * ARRAY_FUNCTIONS[self.which][1](data)


@pytest.mark.parametrize(
    "which, message",
    [
        ("cap forgotten", r"inputs 4 times .* at index .* where it is [6-9].*differences give 0$"),
        ("floor forgotten", r"times their ordinary size, the gradient of data differs"),
        ("naive softplus", r"in float16, with inputs 128 times .* inf"),
        ("naive norm", r"in float32, with inputs 1.18e\+21 times"),
    ],
)
def test_a_numpy_operator_is_tried_at_all_scales(which, message):
    with pytest.raises(AssertionError, match=message):
        check_operator("array_function", which=which)


@pytest.mark.parametrize("which", ["softplus", "arccosh", "snake", "step"])
def test_a_right_numpy_operator_passes(which):
    check_operator("array_function", which=which)


def test_a_composed_operator_is_tried_at_all_scales():
    @register("naive_softmax")
    class NaiveSoftmax(Composed):
        def define(self, data):
            return mx.sym.broadcast_div(data.exp(), data.exp().sum(axis=-1, keepdims=True))

    with pytest.raises(AssertionError, match=r"in float32, with inputs (16|128) times"):
        check_operator("naive_softmax", dtypes=["float32"])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"dtypes": ["int32"]}, "floating-point"),
        ({"input_range": (1, math.nan)}, "least, greatest"),
        ({"differentiate": ["weight"]}, r"the inputs are \['data'\]"),
    ],
)
def test_a_mistaken_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        check_operator("relu", **options)


def test_every_option_is_in_the_docstring_and_the_manual():
    manual = (Path(__file__).parents[2] / "docs" / "checking.md").read_text()
    for name in list(inspect.signature(check_operator).parameters)[1:]:
        assert f"\n    {name}: " in check_operator.__doc__
        assert f"{name}` |" in manual
