"""precision="fast" on the CPU: with the processor's instructions, emulated, and without them."""

import functools
import os

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, assert_same_bits, bind, python, train_step
from support.kernels import whole_numbers

import minigraph as mx
from minigraph.native.backend import NativeBackend, _NativeCode
from minigraph.runtime.backend import LOADERS
from minigraph.test_utils import environment

S = mx.sym
x = S.Variable("x")


@functools.cache
def backend_with(flags):
    with environment("CC", f"{os.environ.get('CC', 'cc')} {flags}"):
        return NativeBackend()


@pytest.fixture(params=["own", pytest.param("emulated", marks=pytest.mark.slow)])
def rounding(request, monkeypatch):
    """A back end that rounds. A processor without the instructions emulates them in any case."""
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    if request.param == "emulated" or not LOADERS["native"](mx.cpu()).processor.has_bfloat16:
        monkeypatch.setitem(LOADERS, "native", lambda _: backend_with("-DEMULATE_BFLOAT16"))


def rounded(values):
    return values.astype(ml_dtypes.bfloat16).astype("float32")


def shapes_of(net, shape):
    arguments, _, states = net.infer_shape(x=shape)
    names = net.list_arguments() + net.list_auxiliary_states()
    return dict(zip(names, arguments + states, strict=True))


def steps_of(executor):
    return executor._execution.main.program.steps


def step_with(net, values, head, **switches):
    executor = bind(net, values, **switches)
    (output,) = executor.forward(is_train=True)
    executor.backward(mx.nd.array(head))
    return [each.asnumpy() for each in (output, *executor.grad_arrays)]


def conv(data, filters, size=3, **attrs):
    attrs = {"pad": (size // 2,) * 2, "no_bias": True, **attrs}
    return S.Convolution(data, num_filter=filters, kernel=(size, size), **attrs)


@pytest.mark.parametrize(
    "net, shape",
    [
        (S.FullyConnected(x, num_hidden=70, no_bias=True), (13, 38)),
        (S.FullyConnected(x, num_hidden=5, no_bias=True), (1, 33)),  # odd in every direction
        (S.FullyConnected(x, num_hidden=18, no_bias=True), (3, 9000)),  # summed in blocks
        (S.FullyConnected(x, num_hidden=1030, no_bias=True), (3, 1026)),  # never packed
        (conv(x, 34, 1), (3, 20, 9, 11)),
        (conv(x, 32, 7, stride=(2, 2)), (2, 3, 17, 19)),
        (conv(x, 12, num_group=2, dilate=(2, 1)), (5, 8, 9, 13)),
        (conv(x, 66, stride=(2, 2)), (2, 130, 21, 8)),
        (S.Deconvolution(x, kernel=(4, 4), stride=(2, 2), num_filter=6), (2, 10, 5, 4)),
    ],
)
def test_factors_are_rounded_and_sums_are_not(net, shape, rounding):
    values = {n: np.random.randn(*s).astype("float32") for n, s in shapes_of(net, shape).items()}
    head = np.random.randn(*net.infer_shape(x=shape)[1][0]).astype("float32")
    fast = step_with(net, values, head, precision="fast", poison=True)
    with environment("MINIGRAPH_CPU", "numpy"):
        wanted = step_with(net, {n: rounded(v) for n, v in values.items()}, rounded(head))
    for found, expected in zip(fast, wanted, strict=True):
        assert found.dtype == "float32"
        np.testing.assert_allclose(found, expected, 0, 1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    "shape, filters, pad",
    [((2, 38, 13, 14), 34, (1, 0)), ((3, 32, 7, 7), 80, (1, 1)), ((5, 272, 13, 10), 144, (1, 2))],
)
@pytest.mark.parametrize("grad_req", ["write", "null"])
def test_winograd_is_exact_on_small_whole_numbers(shape, filters, pad, grad_req, rounding):
    net = S.relu(conv(x, filters, pad=pad, no_bias=False))
    values = whole_numbers(shapes_of(net, shape), "float32")
    executor = bind(net, values, grad_req, precision="fast", poison=True)
    (step,) = [s for s in steps_of(executor) if "Winograd" in s.node.op.name][:1]
    assert step.inputs[0].spec.dtype == ml_dtypes.bfloat16
    assert step.node.op.is_transformed == (grad_req == "null")
    with environment("MINIGRAPH_CPU", "numpy"):
        reference = bind(net, values, grad_req)
    for each in executor, reference:
        (output,) = each.forward(is_train=grad_req == "write")
        if grad_req == "write":
            each.backward(mx.nd.array(np.arange(output.size).reshape(output.shape) % 5 - 2))
    for kind in ("outputs", "grad_arrays")[: 1 + (grad_req == "write")]:
        for found, wanted in zip(getattr(executor, kind), getattr(reference, kind), strict=True):
            np.testing.assert_array_equal(found.asnumpy(), wanted.asnumpy())


def network():
    first = S.tanh(conv(x, 32))
    pooled = S.Pooling(first, (3, 3), "avg", pad=(1, 1))
    joined = S.concat(S.tanh(conv(first, 32)), S.tanh(conv(pooled, 8, 1)), first)
    net = S.Pooling(joined, (2, 2), "max", stride=(2, 2))
    net = S.tanh(conv(S.tanh(conv(net, 72, num_group=72)), 16, 1))
    net = S.FullyConnected(net, num_hidden=10)
    shapes = shapes_of(net, (4, 3, 16, 16))
    return net, {
        name: (np.random.randn(*shape) / (1 if name == "x" else np.prod(shape[1:]) ** 0.5)).astype(
            "float32"
        )
        for name, shape in shapes.items()
    }


def test_values_between_contractions_are_stored_in_bfloat16(rounding):
    net, values = network()
    executor = bind(net, values, "null", precision="fast")
    plan = executor.memory_plan
    written = [plan.tensors[n] for s in plan.steps if s.phase == "forward" for n in s.writes]
    images = [each for each in written if len(each.shape) == 4 and each.shape[1:3] == (16, 16)]
    assert len(images) > 3 and {each.dtype for each in images} == {np.dtype(ml_dtypes.bfloat16)}
    (found,), (wanted,) = executor.forward(), bind(net, values, "null").forward()
    assert found.dtype == np.float32
    error = abs(found - wanted).max().asscalar() / abs(wanted).max().asscalar()
    assert 1e-4 < error < 2e-2


def test_no_other_switch_and_no_count_of_threads_changes_a_bit(rounding, monkeypatch):
    net, values = network()

    def results(**switches):
        executor = bind(net, values, precision="fast", **switches)
        return [executor.forward()[0].asnumpy(), *train_step(executor)]

    usual = results()
    assert_same_bits(results(disable=["bands", "concat", "slices"], inplace=False), usual)
    for threads in "1", "5":
        monkeypatch.setenv("MINIGRAPH_NUM_THREADS", threads)
        mx.runtime.cache.programs.clear()
        assert_same_bits(results(), usual)


def test_numpy_can_run_every_step(rounding, monkeypatch):
    net, values = network()

    def results():
        mx.runtime.cache.programs.clear()
        executor = bind(net, values, precision="fast")
        return [executor.forward()[0].asnumpy(), *train_step(executor)[:1]]

    compiled = results()
    monkeypatch.setattr(_NativeCode, "has_kernel", lambda self, index: False)
    for found, wanted in zip(results(), compiled, strict=True):
        np.testing.assert_allclose(found, wanted, 0, 2e-2 * abs(wanted).max())


def test_special_values_survive_the_rounding(rounding):
    nan_with_all_bits = np.array([0xFFFFFFFF], "uint32").view("float32")[0]
    data = np.zeros((5, 2), "float32")
    data[:, 0] = [np.inf, -np.inf, nan_with_all_bits, 1 + 2**-8, 1 + 3 * 2**-8]  # ties go to even
    net = S.FullyConnected(x, S.Variable("w"), num_hidden=1, no_bias=True)
    executor = bind(net, {"x": data, "w": np.ones((1, 2), "float32")}, "null", precision="fast")
    found = executor.forward()[0].asnumpy().ravel()
    np.testing.assert_array_equal(found, [np.inf, -np.inf, np.nan, 1, 1 + 2**-6])


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_are_never_rounded(dtype, rounding):
    net = conv(x, 8, stride=(2, 2))
    values = {n: np.random.randn(*s).astype(dtype) for n, s in shapes_of(net, (2, 4, 6, 6)).items()}
    assert_same_bits(train_step(bind(net, values, precision="fast")), train_step(bind(net, values)))


def test_without_the_instructions_the_switch_changes_nothing(backend, monkeypatch):
    native = LOADERS["native"](mx.cpu())
    monkeypatch.setattr(native, "processor", native.processor._replace(has_bfloat16=False))
    net, values = network()
    fast, strict = bind(net, values, precision="fast"), bind(net, values)
    assert fast.debug_str() == strict.debug_str()
    assert_same_bits(train_step(fast), train_step(strict))


def test_an_array_cannot_have_the_type():
    with pytest.raises(mx.MXNetError, match="not a supported type"):
        mx.nd.zeros(3, dtype="bfloat16")


@pytest.mark.slow
def test_lenet_trains_as_well_as_in_float32(tmp_path):
    emulated = {"CC": f"{os.environ.get('CC', 'cc')} -DEMULATE_BFLOAT16", "MINIGRAPH_CPU": "native"}
    example = ROOT / "examples/train_lenet.py"
    accuracies, weights = [], []
    for precision in "strict", "fast":
        printed = python(example, cwd=tmp_path, MINIGRAPH_PRECISION=precision, **emulated).stdout
        accuracies.append(float(printed.split()[-1].rstrip("%")))
        weights.append((tmp_path / "lenet-0005.params").read_bytes())
    assert weights[0] != weights[1]
    assert accuracies[1] >= max(accuracies[0] - 1, 95)  # seeds differ by about one point
