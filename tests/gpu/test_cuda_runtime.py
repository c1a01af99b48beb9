"""Arrays on a GPU, its memory, threads and processes, and its errors."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import array, bind, python, train_step
from support.indexing import KEYS, VALUES, check_wild_indices
from support.text import check_no_text_reaches_the_compiler
from support.training import digits, parameters, ready_module

import minigraph as mx
from minigraph.cuda.storage import DeviceStorage
from minigraph.extend import NumPyOp, register
from minigraph.runtime.program import warn_once

S = mx.sym
GPU = mx.gpu()


@register("host_only")
class HostOnly(NumPyOp):
    def forward(self, data):
        return data[::-1]

    def backward(self, grad, data, output):
        return grad[::-1]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_subscripts(key):
    data, wanted = array(VALUES, ctx=GPU), VALUES.copy()
    assert data[key].context == GPU
    np.testing.assert_array_equal(data[key].asnumpy(), wanted[key], strict=True)
    for value in -1, -wanted[key], array(2 * wanted[key], ctx=GPU), array([7], "float64"):
        data[key] = wanted[key] = value
        np.testing.assert_array_equal(data, wanted)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int64"])
def test_fills_and_copies(dtype, tmp_path):
    data = mx.nd.full((2, 3), 3, GPU, dtype)
    data[1] = -1
    data[:, 1:] = data[:, :2] * 2
    wanted = np.array([[3, 6, 6], [-1, -2, -2]], dtype)
    mx.nd.save(tmp_path / "a", data)
    assert data.as_in_context(GPU) is data and repr(data).endswith("@gpu(0)>")
    for each in (
        data.copy(),
        data.as_in_context(mx.cpu()),
        pickle.loads(pickle.dumps(data)),
        *mx.nd.load(tmp_path / "a"),
    ):
        np.testing.assert_array_equal(each.asnumpy(), wanted, strict=True)


def test_cuda_array_interface():
    data = mx.nd.ones((4, 2), GPU)
    whole, part = data.__cuda_array_interface__, data[1:].__cuda_array_interface__
    assert (part["shape"], part["typestr"], part["data"][0] - whole["data"][0]) == (
        (3, 2),
        "<f4",
        8,
    )
    assert part["stream"] and not hasattr(mx.nd.ones(1), "__cuda_array_interface__")


def test_a_training_step_reads_nothing_back(monkeypatch):
    net = S.Convolution(S.Variable("data"), kernel=(3, 3), num_filter=4)
    net = S.SoftmaxOutput(S.FullyConnected(S.Pooling(S.relu(net), (2, 2)), num_hidden=4))
    executor = net.simple_bind(GPU, data=(2, 3, 6, 6))
    with monkeypatch.context() as patch:
        patch.setattr(DeviceStorage, "read", lambda *args: pytest.fail("the host waited"))
        executor.forward(is_train=True, data=mx.nd.ones((2, 3, 6, 6), GPU))
        executor.backward()
        executor.arg_dict["fullyconnected0_bias"] -= executor.grad_dict["fullyconnected0_bias"]
    assert executor.arg_dict["fullyconnected0_bias"].asnumpy().tolist() == [1.5, -0.5, -0.5, -0.5]
    assert "host" not in executor.debug_str()


def test_an_operator_without_a_kernel_runs_on_the_host_with_one_warning():
    warn_once.cache_clear()
    net, values = S.host_only(S.relu(S.Variable("x"))) * 2, {"x": np.array([1, -2, 3], "float32")}
    with pytest.warns(RuntimeWarning, match="host_only has no CUDA kernel") as caught:
        executor = bind(net, values, "add", GPU, poison=True)
    assert len(caught) == 1 and executor.debug_str().count("on the host") == 2
    np.testing.assert_array_equal(train_step(executor), train_step(bind(net, values, "add")))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sparse_arrays_work_in_a_gpu_context():
    sparse = array([[0, -1], [2, 0]], ctx=GPU).tostype("csr")
    result = mx.nd.relu(sparse) + 1
    assert (result.context, result.asnumpy().tolist()) == (GPU, [[1, 1], [3, 1]])


def test_memory_is_reused_and_running_out_is_survived():
    address = mx.nd.empty(1000, GPU).__cuda_array_interface__["data"]
    assert mx.nd.empty(1000, GPU).__cuda_array_interface__["data"] == address
    free, total = mx.context.gpu_memory_info(0)
    assert 0 < free <= total
    with pytest.raises(mx.MXNetError, match=r"gpu\(0\) is out of memory.*To fix"):
        mx.nd.empty(total, GPU)
    assert (mx.nd.ones(3, GPU) * 2).asnumpy().tolist() == [2, 2, 2]


def test_mistakes_name_their_cause():
    with pytest.raises(mx.MXNetError, match=r"there is no gpu\(99\)"):
        mx.nd.ones(1, mx.gpu(99))
    with pytest.raises(
        mx.MXNetError, match=r"on cpu\(0\) cannot be used on gpu\(0\).*as_in_context"
    ):
        mx.nd.ones(1, GPU) + mx.nd.ones(1)
    with pytest.raises(mx.MXNetError, match=r"argument 'x'.*as_in_context"):
        S.relu(S.Variable("x")).bind(GPU, [mx.nd.ones(1)])


def test_any_thread_may_use_it():
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda n: mx.nd.ones(2, GPU) * n, range(6)))
    assert [each[0].asscalar() for each in made] == list(range(6))


def test_a_process_ends_cleanly_and_its_forked_child_is_refused():
    script = """
import os, sys, threading, minigraph as mx
kept = []
thread = threading.Thread(target=lambda: kept.append(mx.nd.ones(2, mx.gpu()) * 2))
thread.start(), thread.join()
executor = mx.sym.Variable("x").relu().bind(mx.gpu(), kept)
if not os.fork():
    for use in kept[0].asnumpy, executor.forward, lambda: mx.nd.empty(2, mx.gpu()):
        try:
            use()
        except mx.MXNetError as error:
            print(error)
    sys.exit(0)
print(os.wait()[1], kept[0].asnumpy())
"""
    result = python("-W", "ignore::DeprecationWarning", "-c", script)
    assert result.stdout.count("forked") == 3
    assert result.stdout.endswith("0 [2. 2.]\n") and not result.stderr


def test_a_missing_nvcc_is_named():
    script = "import shutil, minigraph as mx; shutil.which = lambda name: None; "
    script += "mx.nd.ones(1, mx.gpu()) * 2"
    assert (
        "MXNetError: CUDA kernels are compiled on first use, and nvcc was not found"
        in python("-c", script, check=False).stderr
    )


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_matches_the_cpu_and_no_parameter_visits_the_host(optimizer, monkeypatch):
    results = []
    for ctx in mx.cpu(), GPU:
        module, batches = ready_module(context=ctx, optimizer=optimizer, noisy=True), digits()
        with monkeypatch.context() as patch:
            patch.setattr(DeviceStorage, "read", lambda *args: pytest.fail("the host waited"))
            for batch in batches:
                module.forward_backward(batch)
                module.update()
        results.append(parameters(module))
    np.testing.assert_allclose(*results, 0, 1e-5)
    batch.label[0][0] = 3
    with pytest.raises(mx.MXNetError, match="label 3 is outside"):
        module.forward(batch)


def test_wild_indices_stay_inside_their_arrays():
    check_wild_indices(GPU)


def test_a_label_is_checked_on_its_way_to_the_gpu_and_harmless_if_already_there():
    net = mx.sym.SoftmaxOutput(mx.sym.Variable("x"), mx.sym.Variable("label"))
    executor = net.simple_bind(GPU, x=(1, 2))
    with pytest.raises(mx.MXNetError, match="label 7 is outside"):
        executor.forward(is_train=True, label=np.array([7]))
    executor.forward(is_train=True, label=mx.nd.array([1e9], GPU))
    executor.backward()
    assert executor.grad_dict["x"].asnumpy().tolist() == [[0.5, 0.5]]


def test_no_text_reaches_cuda(monkeypatch):
    check_no_text_reaches_the_compiler(GPU, monkeypatch)
