"""Which library runs a contraction, in which precision, and what happens without one."""

from functools import partial

import numpy as np
import pytest
from networks import NETWORKS
from support import assert_same_bits, python, train_step
from support.gpu import (
    GPU,
    HAS_CUBLAS,
    HAS_CUDNN,
    assert_close,
    bind_on,
    kernels_of,
    launches_of,
    needs_libraries,
    needs_stand_in,
    normal,
    run_on,
    side_by_side,
    steps_of,
    values_for,
)

import minigraph as mx
from minigraph.cuda.backend import _CudaCode, launches_for
from minigraph.cuda.cublas import Cublas
from minigraph.cuda.device import get_device
from minigraph.cuda.foreign import places_of
from minigraph.test_utils import check_memory_plan

S = mx.sym
pytestmark = pytest.mark.filterwarnings("error:.*runs on the host")
LIBRARIES = {"cuBLAS", "cuDNN", "cuDNN Winograd"}


def conv(filters, kernel, **attrs):
    return partial(S.Convolution, num_filter=filters, kernel=kernel, **attrs)


def deconv(filters, kernel, **attrs):
    return partial(S.Deconvolution, num_filter=filters, kernel=kernel, no_bias=False, **attrs)


def activated(layer):
    return lambda x: S.softsign(layer(x) / 16)


# A layer, its data's shape, and what runs it in strict float32 and on the tensor cores.
LAYERS = {
    "dense": (partial(S.FullyConnected, num_hidden=7), (5, 9), "cuBLAS", "cuBLAS"),
    "batched": (lambda x: S.batch_dot(x, x, transpose_b=True), (3, 4, 5), "cuBLAS", "cuBLAS"),
    "1x1": (conv(6, (1, 1), num_group=2), (2, 4, 3, 5), "cuBLAS", "cuBLAS"),
    "strided 1x1": (conv(8, (1, 1), stride=(2, 2)), (2, 4, 6, 5), "cuBLAS", "cuDNN"),
    "padded 1x1": (conv(8, (1, 1), pad=(1, 0)), (2, 4, 3, 5), "cuDNN", "cuDNN"),
    "stem": (conv(8, (7, 7), stride=(2, 2), pad=(3, 3)), (2, 3, 12, 9), "cuDNN", "cuDNN"),
    "3x3 as an output": (conv(32, (3, 3)), (2, 32, 4, 4), "cuDNN", "cuDNN"),
    "3x3": (activated(conv(40, (3, 3), pad=(1, 1))), (2, 32, 5, 6), "cuDNN Winograd", "cuDNN"),
    "3x3 NHWC": (
        activated(conv(32, (3, 3), layout="NHWC")),
        (2, 5, 6, 32),
        "cuDNN Winograd",
        "cuDNN",
    ),
    "narrow 3x3": (activated(conv(31, (3, 3))), (2, 32, 5, 6), "cuDNN", "cuDNN"),
    "1-D": (conv(6, (3,), dilate=(2,), num_group=2), (2, 4, 11), "cuDNN", "cuDNN"),
    "3-D": (conv(4, (2, 3, 2), pad=(1, 0, 1)), (2, 3, 3, 4, 5), "cuDNN", "cuDNN"),
    "wide depthwise": (conv(4, (7, 7), num_group=4), (2, 4, 8, 9), "cuDNN", "cuDNN"),
    "transposed": (deconv(3, (4, 4), stride=(2, 2), pad=(1, 1)), (2, 4, 3, 5), "cuDNN", "cuDNN"),
}
# cuDNN has no such output sizes.
ODD_LAYERS = [
    (deconv(3, (3, 3), adj=(1, 2)), (2, 4, 3, 5)),
    (deconv(3, (3, 3), stride=(2, 2), target_shape=(6, 8)), (2, 4, 3, 5)),
    (deconv(3, (1, 1), stride=(2, 2), adj=(3, 1)), (2, 4, 3, 5)),
]
WAYS = {
    "strict": ("float32", "strict", 2e-5),
    "fast": ("float32", "fast", 3e-3),
    "float16": ("float16", "strict", 3e-3),
    "float64": ("float64", "fast", 1e-13),
}


def network(rows, dtype="float32"):
    net = side_by_side([row[0] for row in rows])
    return net, values_for(net, [row[1] for row in rows], normal, dtype)


def libraries_by_node(executor):
    found = {}
    for step in executor.memory_plan.steps:
        if step.kernel in LIBRARIES:
            found.setdefault(step.name.removesuffix("_backward"), []).append(step.kernel)
    return found


@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("way", WAYS)
def test_every_kind_of_layer_matches_the_cpu_and_repeats(way, grad_req):
    dtype, precision, tolerance = WAYS[way]
    net, values = network([*LAYERS.values(), *ODD_LAYERS], dtype)
    found = run_on(GPU, net, values, grad_req, precision=precision)
    assert_close(found, run_on(mx.cpu(), net, values, grad_req, disable="winograd"), tolerance)
    assert_same_bits(found, run_on(GPU, net, values, grad_req, precision=precision, poison=True))


@needs_libraries
@pytest.mark.parametrize("way", ["strict", "fast", "float16"])
def test_each_layer_has_its_library_in_all_three_directions(way):
    dtype, precision, _ = WAYS[way]
    executor = bind_on(GPU, *network(LAYERS.values(), dtype), precision=precision)
    wanted = [[row[2 if way == "strict" else 3]] * 3 for row in LAYERS.values()]
    assert list(libraries_by_node(executor).values()) == wanted
    # The operands reach the libraries in their own type.
    calls = [step for step in steps_of(executor) if step.node.op.name in LIBRARIES]
    assert {operand.spec.dtype.name for step in calls for operand in step.inputs} == {dtype}


def test_float16_is_summed_in_float32():
    """In float16, a running sum of ones would stop at 2048."""
    ones = mx.nd.ones((1, 6000), GPU, "float16")
    assert mx.nd.dot(ones, ones, transpose_b=True).asscalar() == 6000
    image = ones.reshape(1, 1500, 2, 2)
    assert (
        mx.nd.Convolution(image, image, kernel=(2, 2), num_filter=1, no_bias=True).asscalar()
        == 6000
    )


def test_the_libraries_and_winograd_can_be_switched_off():
    net, values = network(LAYERS.values())
    wanted = run_on(mx.cpu(), net, values)
    for name, gone in ("libraries", LIBRARIES), ("winograd", {"cuDNN Winograd"}):
        executor = bind_on(GPU, net, values, disable=name)
        assert not kernels_of(executor) & gone
        assert_close(train_step(executor), wanted, 2e-5)


def test_our_kernel_runs_what_no_library_takes():
    found = kernels_of(bind_on(GPU, *network(LAYERS.values())))
    assert ("cuBLAS" in found, "cuDNN" in found) == (HAS_CUBLAS, HAS_CUDNN)
    assert ("convolve*" in found) == ("convolve_weight*" in found) == (not HAS_CUDNN)
    assert "convolve*" in kernels_of(bind_on(GPU, *network([LAYERS["stem"]], "float64")))


@needs_libraries
def test_the_workspace_is_in_the_plan_and_the_library_is_named():
    executor = bind_on(GPU, *network([LAYERS["stem"], LAYERS["dense"]]))
    check_memory_plan(executor)
    plan = executor.memory_plan
    for at, step in enumerate(steps_of(executor)):
        if step.node.op.name == "cuDNN":
            space = plan.tensors[plan.steps[at].writes[1]]
            assert (space.home, space.first, space.last) == ("arena", at, at)
            assert space.size >= step.node.op.workspace_bytes
    info = python("-m", "minigraph", "info").stdout
    for text in executor.debug_str(), str(executor.profile(1)), info:
        assert "cuDNN" in text and "cuBLAS" in text
    assert "no cu" not in info


@needs_libraries
def test_weights_are_packed_once_for_inference():
    net, values = network([LAYERS["stem"]])
    net = S.relu(S.BatchNorm(net, name="bn"))
    values = values_for(net, [values["x0"].shape], lambda *x: abs(normal(*x)))
    executor = bind_on(GPU, net, values, "null")
    each_time = [step.kernel for step in executor.memory_plan.steps if step.phase == "forward"]
    assert each_time == ["Copy", "cuDNN", "Map", "Copy"]


@needs_libraries
def test_the_environment_gives_the_default_precision(monkeypatch):
    if get_device(0).capability < (8, 0):
        pytest.skip("this card has no TF32")
    # TF32 keeps 10 bits of a fraction, so it sees 1 here.
    x, ones = mx.nd.full((64, 64), 1 + 2**-15, GPU), mx.nd.ones((64, 64), GPU)
    net = S.dot(S.Variable("x"), S.Variable("y"))

    def products(**switches):
        executor = net.bind(
            GPU, [x, ones], options=mx.BindOptions(**switches) if switches else None
        )
        return [float(y[0, 0]) for y in (executor.forward()[0], mx.nd.dot(x, ones))]

    exact = 64 + 2**-9
    monkeypatch.delenv("MINIGRAPH_PRECISION", raising=False)
    assert products() == [exact, exact] and products(precision="fast") == [64, exact]
    monkeypatch.setenv("MINIGRAPH_PRECISION", "fast")
    assert products() == [64, 64] and products(precision="strict") == [exact, 64]


@pytest.mark.parametrize("way", ["strict", "fast", "float16"])
def test_relu_after_a_layer_keeps_a_nan(way):
    dtype, precision, _ = WAYS[way]
    rows = [LAYERS[name] for name in ("dense", "1x1", "strided 1x1", "3x3")]
    net, values = network([(lambda x, f=row[0]: S.relu(f(x)), row[1]) for row in rows], dtype)
    for number in range(len(rows)):
        values[f"x{number}"].flat[0] = np.nan
    outputs = bind_on(GPU, net, values, "null", precision=precision).forward()
    assert all(np.isnan(y.asnumpy().flat[0]) for y in outputs)


def test_an_absent_library_is_named_once():
    script = """
import minigraph as mx
from minigraph.cuda import library
library.places_of = lambda name: ["absent-" + name]
for size in 3, 4:
    x = mx.nd.ones((1, 1, size, size), mx.gpu())
    print(mx.nd.Convolution(x, x, kernel=(size, size), num_filter=1, no_bias=True).asscalar())
    print(mx.nd.dot(x[0, 0], x[0, 0])[0, 0].asscalar())
"""
    result = python("-W", "always", "-c", script)
    assert result.stdout.split() == ["9.0", "3.0", "16.0", "4.0"]
    for name in "cuBLAS", "cuDNN":
        assert result.stderr.count(f"{name} cannot be used") == 1
    assert "it is not installed. To fix: install minigraph's extra 'cuda'" in result.stderr


@needs_stand_in
@needs_libraries
def test_an_older_card_finds_the_cublas_of_cuda_12(tmp_path, monkeypatch):
    device, folder = get_device(0), tmp_path / "nvidia/cublas/lib"
    folder.mkdir(parents=True)
    (folder / "libcublas.so.12").symlink_to(next(places_of("libcublas.so.13")))
    monkeypatch.syspath_prepend(tmp_path)
    assert Cublas.file_names(device) == ["libcublas.so.13", "libcublas.so.12"]
    monkeypatch.setattr(device, "capability", (7, 0))
    assert Cublas.file_names(device) == ["libcublas.so.12"]
    with device:
        assert Cublas.open(device).version


@needs_libraries
@pytest.mark.parametrize("precision", ["strict", "fast"])
@pytest.mark.parametrize("grad_req", ["null", "write"])
@pytest.mark.parametrize("name", ["resnet-50", "mobilenet"])
def test_every_large_step_of_a_network_has_a_library_or_a_tuned_kernel(name, grad_req, precision):
    options = mx.BindOptions(precision=precision)
    executor = NETWORKS[name]().simple_bind(GPU, grad_req, data=(8, 3, 224, 224), options=options)
    for step in steps_of(executor):
        assert launches_for(step) or step.node.op.name in LIBRARIES
    # The largest that is left is softmax's search for the highest of each sample's 1,000 scores.
    general = [launch for launch in launches_of(executor) if launch.is_general]
    assert max(x.spec.size for launch in general for x in launch.operands) == 8 * 1000
    depthwise = executor.debug_str().count(": Depthwise ")
    assert depthwise == (name == "mobilenet") * 13 * (1 if grad_req == "null" else 3)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("float16", 2e-2)])
def test_a_residual_network_trains_as_on_the_cpu(dtype, tolerance):
    def unit(x, layer):
        return layer(S.tanh(S.BatchNorm(x, fix_gamma=False)), no_bias=True)

    x = conv(32, (3, 3), stride=(2, 2), no_bias=True)(S.Variable("x0"))
    x = x + unit(unit(x, conv(32, (3, 3), pad=(1, 1))), conv(32, (3, 3), pad=(1, 1), num_group=32))
    x = S.concat(
        unit(x, conv(8, (1, 1), stride=(2, 2))), S.Pooling(x, (2, 2), "avg", stride=(2, 2))
    )
    net = S.FullyConnected(S.Pooling(x, global_pool=True, pool_type="avg"), num_hidden=5)
    values = values_for(net, [(4, 3, 17, 17)], lambda *x: normal(*x) / 4, dtype)
    found = run_on(GPU, net, values)
    assert_close(found, run_on(mx.cpu(), net, values), tolerance)
    assert_same_bits(found, run_on(GPU, net, values, recompute="all", poison=True))


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float16", 2e-3)])
def test_every_library_call_and_depthwise_kernel_has_a_numpy_reference(
    dtype, tolerance, monkeypatch
):
    net, values = network([*LAYERS.values(), (conv(4, (3, 3), num_group=4), (2, 4, 5, 5))], dtype)
    found = run_on(GPU, net, values)
    monkeypatch.setattr(_CudaCode, "has_kernel", lambda self, index: False)
    assert_close(found, run_on(GPU, net, values), tolerance)
