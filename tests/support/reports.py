"""What the reports share. It uses only MXNet's own interface, so that MXNet can run them too.

In MXNet's environment: MX_MODULE=mxnet python -m pytest --noconftest tests/reports
"""

import importlib
import os

import numpy as np
import pytest

from support import mx

test_utils = importlib.import_module(mx.__name__ + ".test_utils")
CTX = {"cpu": mx.cpu, "gpu": mx.gpu}[os.environ.get("MX_CTX", "cpu")]()

INF, NAN = float("inf"), float("nan")
both_precisions = pytest.mark.parametrize("dtype", ["float32", "float64"])


def array(values, dtype="float32"):
    return mx.nd.array(np.asarray(values, dtype=dtype), ctx=CTX, dtype=dtype)


def run(symbol, inputs, dtype="float32", head=1.0, grad_req="write", grad_start=0.0):
    """One training step of a one-output symbol: (output, {name: gradient}) in NumPy."""
    args = {name: array(value, dtype) for name, value in inputs.items()}
    grads = {name: array(np.full(arg.shape, grad_start), dtype) for name, arg in args.items()}
    exe = symbol.bind(CTX, args, args_grad=grads, grad_req=grad_req)
    output = exe.forward(is_train=True)[0].asnumpy()
    exe.backward([array(np.zeros(output.shape) + head, dtype)])
    return output, {name: grad.asnumpy() for name, grad in grads.items()}


def run_unary(operator, x, dtype="float32", head=1.0, **params):
    """One training step of operator(x, **params): (output, gradient of x) in NumPy."""
    output, grads = run(operator(mx.sym.Variable("x"), **params), {"x": x}, dtype, head)
    return output, grads["x"]


def assert_close(actual, expected, rtol=1e-5, atol=1e-6):
    """Same shape, close values, and NaN and infinities in the same places."""
    expected = np.asarray(expected, dtype="float64")
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual.astype("float64"), expected, rtol=rtol, atol=atol)
