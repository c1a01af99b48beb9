"""`check_operator` on every registered operator. The parameters are in support/operators.py."""

import pytest
from support.operators import BUILT_IN, rows_for

import minigraph as mx

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*float16 states lose", "ignore:.*a branch that was never"
)


@pytest.mark.parametrize("name", BUILT_IN)
def test_operator_in_one_type(name):
    """Each further type and row needs kernels of its own, which take most of the time."""
    inputs, attrs = rows_for(name)[0]
    dtypes = attrs.get("dtypes", ["float32"])[:1]
    mx.test_utils.check_operator(name, *inputs, **{**attrs, "dtypes": dtypes})


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, inputs, attrs",
    [
        pytest.param(name, *each, id=f"{name}-{number}")
        for name in BUILT_IN
        for number, each in enumerate(rows_for(name))
    ],
)
def test_operator(name, inputs, attrs):
    mx.test_utils.check_operator(name, *inputs, **attrs)
