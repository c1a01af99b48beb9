"""What several test files share. The modules of this package have more, by subject."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

# MXNet can run the reports, and needs a NumPy that is too old to import minigraph.
mx = importlib.import_module(os.environ.get("MX_MODULE", "minigraph"))

ROOT = Path(__file__).parents[2]
FLOATS = ["float16", "float32", "float64"]
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, -1e-40, 1e-310]


def array(values, dtype="float32", ctx=None):
    return mx.nd.array(values, ctx, dtype)


def bind(net, values, grad_req="write", ctx=None, **switches):
    """Bind to NumPy values, in their own types. Gradients start at 1."""
    ctx = ctx or mx.cpu()
    args = {name: array(value, value.dtype, ctx) for name, value in values.items()}
    gradients = {name: mx.nd.ones(x.shape, ctx, x.dtype) for name, x in args.items()}
    return net.bind(ctx, args, gradients, grad_req, args, options=mx.BindOptions(**switches))


def train_step(executor):
    """Every output and gradient, for fixed head gradients."""
    random = np.random.RandomState(1)
    outputs = executor.forward(is_train=True)
    executor.backward([array(random.standard_normal(y.shape), y.dtype, y.context) for y in outputs])
    return [x.asnumpy() for x in (*outputs, *executor.grad_arrays) if x is not None]


def with_specials(shape, dtype, share=0.1, seed=0):
    """Values with many ties, and NaN, infinities, -0 and subnormals."""
    random = np.random.RandomState(seed)
    values = np.where(
        random.rand(*shape) < 0.5, random.randn(*shape) * 3, random.randint(-2, 3, shape)
    )
    return np.where(random.rand(*shape) < share, random.choice(SPECIALS, shape), values).astype(
        dtype
    )


def assert_same_bits(first, second):
    """For lists of arrays. All NaNs count as one."""
    for a, b in zip(first, second, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(np.signbit(a) | np.isnan(a), np.signbit(b) | np.isnan(b))


def python(*args, cwd=ROOT, check=True, **variables):
    """Run Python in a new process, with some environment variables changed."""
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    environment = {**os.environ, "PYTHONPATH": path, **{k: str(v) for k, v in variables.items()}}
    command = [sys.executable, *map(str, args)]
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1200
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
