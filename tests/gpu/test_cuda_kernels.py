"""CUDA kernels against the native ones, and against MXNet's recorded results."""

import fcntl
from collections import OrderedDict

import numpy as np
import pytest
from conformance import check
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FLOATS, array, assert_same_bits, with_specials
from support.corpus import CASES
from support.gpu import run_on, side_by_side
from support.kernels import whole_numbers
from support.strategies import convolutions, poolings

import minigraph as mx
from minigraph.cuda.backend import CudaBackend, launches_for
from minigraph.runtime import cache
from minigraph.runtime.backend import Code, backend_for

S = mx.sym
x = S.Variable("x")
pytestmark = pytest.mark.filterwarnings("error:.*runs on the host")

ACTIVATIONS = [
    *(
        lambda x, k=k: S.Activation(x, k)
        for k in ("relu", "sigmoid", "tanh", "softrelu", "softsign")
    ),
    *(
        lambda x, k=k: S.LeakyReLU(x, act_type=k)[0]
        for k in ("leaky", "prelu", "rrelu", "elu", "selu", "gelu")
    ),
    *(
        lambda x, k=k, s=s: S.LeakyReLU(x, act_type=k, slope=s)
        for k in ("leaky", "elu")
        for s in (0, -1)
    ),
]
POOLINGS = [
    lambda x, kind=kind, p=p, layout=layout, window=window: S.Pooling(
        x, pool_type=kind, p_value=p, layout=layout, **window
    )
    for kind, p in (("max", 1), ("avg", 1), ("sum", 1), ("lp", 1), ("lp", 2), ("lp", 3))
    for layout in ("NCHW", "NHWC")
    for window in ({"kernel": (3, 3), "stride": (2, 2), "pad": (1, 1)}, {"global_pool": True})
]


def values_for(net, shape, dtype, share):
    inputs = {name: shape for name in net.list_arguments() if name.startswith("x")}
    shapes = zip(net.list_arguments(), net.infer_shape(**inputs)[0], strict=True)
    return {
        name: with_specials(each, dtype, share, seed) for seed, (name, each) in enumerate(shapes)
    }


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("makers", [ACTIVATIONS, POOLINGS], ids=["activations", "pooling"])
def test_native_and_cuda_give_the_same_bytes(makers, dtype, grad_req):
    net = side_by_side(makers)
    # The last is large enough for three threads to share.
    for shape, share in ((2, 9, 7, 8), 0.1), ((3, 5, 9, 11), 0.003), ((1, 24, 64, 48), 1e-4):
        values = values_for(net, shape, dtype, share)
        on_gpu = run_on(mx.gpu(), net, values, grad_req)
        for threads in "1", "3":
            assert_same_bits(run_on(mx.cpu(), net, values, grad_req, threads), on_gpu)


@settings(max_examples=40)
@given(poolings(), st.sampled_from(["write", "add"]))
def test_any_pooling(pooling, grad_req):
    net, shape = pooling
    values = {"x": with_specials(shape, "float32", 0.02)}
    assert_same_bits(*(run_on(ctx, net, values, grad_req) for ctx in (mx.cpu(), mx.gpu())))


@settings(max_examples=25)
@given(convolutions(), st.sampled_from(["float32", "float64"]))
def test_any_convolution(convolution, dtype):
    net, shapes = convolution
    values = whole_numbers(shapes, dtype)
    for found, wanted in zip(
        *(run_on(ctx, net, values) for ctx in (mx.gpu(), mx.cpu())), strict=True
    ):
        np.testing.assert_allclose(found, wanted, 0, 256 * np.finfo(dtype).eps * abs(wanted).max())


@pytest.mark.parametrize("other", [(1, 1, 1), (6, 1, 1), (1, 5, 1), (1, 1, 8), (6, 1, 8)])
@pytest.mark.parametrize("width", [8, 7])
def test_broadcasts_and_their_sums(other, width):
    shapes = {"x": (6, 5, width), "y": (*other[:2], min(other[2], width))}
    net, values = S.broadcast_mul(x, S.Variable("y")), whole_numbers(shapes, "float32")
    assert_same_bits(*(run_on(ctx, net, values) for ctx in (mx.cpu(), mx.gpu())))


@pytest.mark.parametrize("dtype", [*FLOATS, "uint8"])
def test_transposes(dtype):
    values = np.random.randint(0, 100, (3, 40, 2, 70)).astype(dtype)
    for axes in (0, 3, 2, 1), (2, 0, 1, 3), (3, 1, 0, 2):
        moved = mx.nd.transpose(array(values, dtype, mx.gpu()), axes)
        np.testing.assert_array_equal(moved.asnumpy(), values.transpose(axes))


def test_more_elements_than_the_grid_has_threads():
    values = np.random.randn(backend_for(mx.gpu()).device.processors * 32 * 256 * 4 + 4099).astype(
        "f4"
    )
    on_gpu = array(values, ctx=mx.gpu())
    np.testing.assert_array_equal(mx.nd.relu(on_gpu[1:]), np.maximum(values[1:], 0))
    assert mx.nd.sum(on_gpu).asscalar() == mx.nd.sum(array(values)).asscalar()


@pytest.mark.parametrize(
    "name, attrs", [("softmax", {"axis": 1}), ("FullyConnected", {"num_hidden": 3})]
)
def test_check_operator_includes_the_gpu(name, attrs):
    mx.test_utils.check_operator(name, dtypes=["float32"], **attrs)


GPU_CASES = [c for c in CASES if c["group"] != "layers" or c["name"].endswith("/0")]


@pytest.fixture(scope="module")
def compiled_together(tmp_path_factory):
    """Starting nvcc takes most of the time, so all the cases' kernels are compiled in batches."""
    kernels = []

    def collect(self, steps):
        kernels.extend(launch.kernel for step in steps for launch in launches_for(step))
        return Code(steps)

    # The second of two workers waits here, and then finds the kernels in the cache.
    with open(tmp_path_factory.getbasetemp().parent / "kernels.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(CudaBackend, "compile", collect)
            patch.setattr(cache, "programs", OrderedDict())  # these programs have no kernels
            for case in GPU_CASES:
                check.bind(mx, mx.gpu(), case)
        backend_for(mx.gpu()).compiler.load(kernels)


@pytest.mark.parametrize("case", GPU_CASES, ids=lambda case: case["name"])
def test_matches_mxnet(case, compiled_together):
    assert check.failure(mx, mx.gpu(), case) is None
