"""Every registered operator on the tape. The parameters are in support/operators.py."""

import numpy as np
import pytest
from support.taped import COMMON, ROWS, Row, check_against_executor, heads_for, slow_unless_common

import minigraph as mx
from minigraph import autograd


@pytest.mark.parametrize("key", ROWS)
def test_a_recorded_call_equals_the_executor(key, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    check_against_executor(key, ["eager"])


@pytest.mark.slow
@pytest.mark.parametrize("key", ROWS)
def test_the_same_in_native_code_and_as_a_cached_op(key):
    check_against_executor(key)


@pytest.mark.parametrize("key", slow_unless_common())
def test_a_second_derivative_is_right_or_refused(key, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    row = Row(key, "float64")
    types = [x.dtype for x in row.eager(row.arrays())]
    if np.float64 not in types or not row.variables:
        pytest.skip("differences need float64")

    def penalty(values):
        """The heads depend on the outputs, so that even a linear operator has a curvature."""
        arrays = row.arrays(values)
        variables = [arrays[name] for name in row.variables]
        with autograd.record():
            outputs = [x for x in row.eager(arrays) if x.dtype == np.float64]
            heads = [w * x.sin() + w for w, x in zip(heads_for(outputs), outputs, strict=True)]
            slopes = autograd.grad(outputs, variables, heads, create_graph=True)
            return sum(
                (w * x).sum() for w, x in zip(heads_for(slopes), slopes, strict=True)
            ), arrays

    try:
        total, arrays = penalty(row.values)
        total.backward()
    except mx.MXNetError as error:
        assert "create_graph cannot" in str(error) and key not in COMMON
        return
    for name in row.variables:
        step = np.random.standard_normal(row.values[name].shape) * 1e-6
        high, low = (penalty({**row.values, name: row.values[name] + x})[0] for x in (step, -step))
        found = (arrays[name].grad.asnumpy() * step).sum()
        assert found == pytest.approx((high - low).asscalar() / 2, rel=1e-4, abs=1e-11), name
