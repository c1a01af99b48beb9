"""What the GPU tests share."""

import os

import numpy as np
import pytest

import minigraph as mx
from minigraph.cuda.backend import launches_for
from minigraph.test_utils import environment
from support import array, assert_same_bits, train_step

S = mx.sym
GPU = mx.gpu()
HAS_CUBLAS = os.environ.get("HOSTCUDA_LIBRARIES") != "0"
HAS_CUDNN = HAS_CUBLAS and os.environ.get("HOSTCUDA_UNSUPPORTED", "0") == "0"
needs_libraries = pytest.mark.skipif(not HAS_CUDNN, reason="the stand-in is hiding a library")
needs_stand_in = pytest.mark.skipif("HOSTCUDA" not in os.environ, reason="it needs the stand-in")


def side_by_side(makers):
    """Each has an input of its own, so that no gradient hides another, and all compile at once."""
    return S.Group([make(S.Variable(f"x{number}")) for number, make in enumerate(makers)])


def shifted(values, ctx):
    """An array that starts one item after an aligned address."""
    whole = mx.nd.zeros(values.size + 1, ctx, values.dtype)
    part = whole[1:].reshape(values.shape)
    part[:] = values
    return part


def bind_on(ctx, net, values, grad_req="write", misaligned=False, **switches):
    """Bind to NumPy values, in their own types. Gradients start at 1."""
    place = shifted if misaligned else lambda value, ctx: array(value, value.dtype, ctx)
    args = {name: place(value, ctx) for name, value in values.items()}
    gradients = {name: place(np.ones_like(value), ctx) for name, value in values.items()}
    return net.bind(ctx, args, gradients, grad_req, args, options=mx.BindOptions(**switches))


def run_on(ctx, net, values, grad_req="write", threads="2", **switches):
    mx.random.seed(0)
    with environment({"MINIGRAPH_CPU": "native", "MINIGRAPH_NUM_THREADS": threads}):
        return train_step(bind_on(ctx, net, values, grad_req, **switches))


def steps_of(executor):
    return executor._execution.main.program.steps


def launches_of(executor):
    return [launch for step in steps_of(executor) for launch in launches_for(step)]


def kernels_of(executor):
    """The names of the kernels and libraries that it runs. A general kernel's has a star."""
    names = {launch.kernel.entry + "*" * launch.is_general for launch in launches_of(executor)}
    return names | {step.node.op.name for step in steps_of(executor) if not launches_for(step)}


def assert_like_the_cpu(net, values, grad_req="write", **switches):
    """Every output and gradient has the CPU's bits. Returns the GPU's executor."""
    executor = bind_on(GPU, net, values, grad_req, **switches)
    mx.random.seed(0)
    assert_same_bits(train_step(executor), run_on(mx.cpu(), net, values, grad_req))
    return executor


def assert_close(found, wanted, tolerance):
    """Each array within `tolerance` of its own largest value."""
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a, b, 0, tolerance * abs(b).max())


def values_for(net, shapes, make, dtype="float32"):
    """`make(shape, dtype)` for every variable, given the shapes of x0, x1 and so on."""
    given = {f"x{number}": shape for number, shape in enumerate(shapes)}
    arguments, _, states = net.infer_shape(**given)
    types = net.infer_type(**dict.fromkeys(given, dtype))
    names = net.list_arguments() + net.list_auxiliary_states()
    rows = zip(names, arguments + states, types[0] + types[2], strict=True)
    return {name: make(shape, kind) for name, shape, kind in rows}


def normal(shape, dtype):
    return np.random.standard_normal(shape).astype(dtype)


def whole_numbers(shape, dtype):
    """Their products and short sums are exact in any order, and in TF32."""
    return np.random.randint(-2, 3, shape).astype(dtype)
