"""`check_operator` on every registered operator. The parameters are in support/operators.py."""

import pytest
from support.operators import BUILT_IN, rows_for

import minigraph as mx


@pytest.mark.parametrize(
    "name, inputs, attrs",
    [
        pytest.param(name, *each, id=f"{name}-{number}")
        for name in BUILT_IN
        for number, each in enumerate(rows_for(name))
    ],
)
@pytest.mark.filterwarnings("ignore:.*float16 states lose", "ignore:.*a branch that was never")
def test_operator(name, inputs, attrs):
    mx.test_utils.check_operator(name, *inputs, **attrs)
