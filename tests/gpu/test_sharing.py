"""Uploads, copies between GPUs, and arrays that are shared with other libraries."""

import gc
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from support import array, python
from support.gpu import GPU, needs_stand_in

import minigraph as mx
from minigraph.codegen.loader import Kernel
from minigraph.cuda import storage
from minigraph.cuda.compiler import Compiler
from minigraph.cuda.device import get_device
from minigraph.cuda.foreign import driver_calls
from minigraph.ndarray.dlpack import Capsule

needs_versions = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="this NumPy has no versioned capsules"
)


def address_of(data):
    return data.__cuda_array_interface__["data"][0]


@pytest.mark.parametrize("size", [100, 1 << 18, (1 << 21) + 5])
def test_batches_from_one_pinned_buffer_each_arrive(size):
    """The driver reads page-locked memory later, and by then the caller may have reused it."""
    with get_device(0) as driver:
        source, uploaded = driver.pagelocked_empty(size, np.float32), []
        for number in range(4):
            source[:] = np.arange(size) + number
            uploaded.append(mx.nd.array(source, GPU))
        source[:] = -1
        for number, each in enumerate(uploaded):
            np.testing.assert_array_equal(each.asnumpy(), np.arange(size) + number)
        del source


def test_an_upload_larger_than_all_the_staging_buffers():
    size = (storage._MOST_BUFFERS + 2) * storage._BUFFER_BYTES // 4 + 3
    values = np.arange(size, dtype="int32")
    forward, backward = (mx.nd.array(each, GPU, "int32") for each in (values, values[::-1]))
    assert np.array_equal(forward.asnumpy(), values)
    assert np.array_equal(backward.asnumpy(), values[::-1])


def test_a_large_upload_broadcasts_and_converts():
    data = mx.nd.empty((600, 1000), GPU, "float16")
    data[:] = np.arange(1000)
    np.testing.assert_array_equal(data.asnumpy(), np.tile(np.arange(1000), (600, 1)))


def test_a_thread_can_upload_after_the_main_one_has_ended():
    script = """
import threading, numpy as np, minigraph as mx
def upload():
    threading.main_thread().join()
    print(int(mx.nd.array(np.arange(3_000_000), mx.gpu()).asnumpy()[-1]))
mx.nd.array(np.arange(3_000_000), mx.gpu())
threading.Thread(target=upload).start()
"""
    result = python("-c", script)
    assert (result.stdout, result.stderr) == ("2999999\n", "")


def test_copies_between_gpus_do_not_go_through_the_host():
    script = """
import numpy as np, minigraph as mx
from minigraph.cuda.storage import DeviceStorage
from support.training import digits, parameters, ready_module
if mx.context.num_gpus() < 2:
    raise SystemExit(print("one GPU"))
first, read = mx.nd.array([1, 2, 3], mx.gpu(0)), DeviceStorage.read
modules = [ready_module(context=each) for each in (mx.cpu(), [mx.gpu(0), mx.gpu(1)])]
DeviceStorage.read = None
second, third = first.as_in_context(mx.gpu(1)), mx.nd.zeros(4, mx.gpu(1), "int32")
third[1:] = first
first[:] = 0
for batch in digits():
    for module in modules:
        module.forward_backward(batch)
        module.update()
DeviceStorage.read = read
np.testing.assert_allclose(*map(parameters, modules), 0, 1e-5)
print(second.context, second.asnumpy(), third.asnumpy(), second.copyto(first).asnumpy())
"""
    output = python("-c", script, HOSTCUDA_DEVICES=2).stdout
    if output == "one GPU\n":
        pytest.skip("there is one GPU")
    assert output == "gpu(1) [1. 2. 3.] [0 1 2 3] [1. 2. 3.]\n"


@pytest.fixture
def waits(monkeypatch):
    """The stream of each event that is recorded, and then the stream that waits for it."""
    streams, calls = [], driver_calls()
    record, wait = calls.EventRecord, calls.StreamWaitEvent
    monkeypatch.setattr(calls, "EventRecord", lambda e, s: (streams.append(s), record(e, s)))
    monkeypatch.setattr(calls, "StreamWaitEvent", lambda s, *x: (streams.append(s), wait(s, *x)))
    return streams


@pytest.fixture
def other_stream():
    device = get_device(0)
    with device as driver:
        device.kept.append(stream := driver.Stream(1))
    return stream.handle


def foreign(owner, first=0, **changes):
    """An array of another library, which knows only the CUDA array interface."""
    interface = {**owner.__cuda_array_interface__, **changes}
    interface["data"] = interface["data"][0] + first, False
    return SimpleNamespace(__cuda_array_interface__=interface, owner=owner)


@pytest.mark.parametrize("ctx", [GPU, mx.cpu()], ids=str)
def test_array_copies_from_the_cuda_array_interface(ctx):
    values = np.arange(24, dtype="int32")
    owner, cube = array(values, "int32", GPU), values.reshape(2, 3, 4)
    shorts, skewed = values.view("int16"), values.view("uint8")[1:9].view("int32")
    for view in cube, cube.transpose(0, 2, 1), cube[::-1, 1:, ::-2], cube[:0], shorts[2::4], skewed:
        first = view.ctypes.data - values.ctypes.data
        source = foreign(
            owner, first, shape=view.shape, strides=view.strides, typestr=view.dtype.str
        )
        copy = mx.nd.array(source, ctx)
        assert copy.context == ctx
        np.testing.assert_array_equal(copy.asnumpy(), view.astype("float32"), strict=True)
    copy = mx.nd.array(foreign(owner), ctx, "int32")
    owner[:] = 0
    np.testing.assert_array_equal(copy.asnumpy(), values, strict=True)


def test_a_foreign_array_stays_on_the_gpu_and_its_stream_is_waited_for(
    waits, other_stream, monkeypatch
):
    source = foreign(array([[1, 2], [3, 4]], ctx=GPU), strides=(4, 8), stream=other_stream)
    with monkeypatch.context() as patch:
        patch.setattr(storage.DeviceStorage, "read", None)
        copy = mx.nd.array(source, GPU)
    assert copy.asnumpy().tolist() == [[1, 3], [2, 4]]
    assert waits == [other_stream, get_device(0).stream.handle]


def test_an_interface_that_cannot_be_read_is_refused():
    owner = mx.nd.ones(2, GPU)
    with pytest.raises(mx.MXNetError, match="with a mask"):
        mx.nd.array(foreign(owner, mask=owner))
    with pytest.raises(mx.MXNetError, match="not in a GPU's memory"):
        mx.nd.array(foreign(owner, data=(64, False)))


class Producer:
    """Speaks both protocols, as PyTorch does. An old one knows no versions."""

    def __init__(self, owner, old=False):
        self.owner, self.old, self.streams = owner, old, []
        self.__cuda_array_interface__ = {**owner.__cuda_array_interface__, "stream": None}

    def __dlpack_device__(self):
        return self.owner.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        return self.owner.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
def test_dlpack_shares_memory_both_ways(dtype, old):
    whole = array([[1, 2], [3, 4], [5, 6]], dtype, GPU)
    producer = Producer(whole[1:], old)
    shared, copy = mx.nd.from_dlpack(producer), mx.nd.array(producer, GPU)
    assert producer.streams == [get_device(0).stream.handle] * 2
    assert (shared.context, shared.shape, shared.dtype) == (GPU, (2, 2), whole.dtype)
    shared *= 2
    mx.nd.from_dlpack(whole.to_dlpack_for_write())[0] = 0
    assert whole.asnumpy().tolist() == [[0, 0], [6, 8], [10, 12]]
    assert copy.asnumpy().tolist() == [[3, 4], [5, 6]]


def test_a_capsule_describes_the_gpu_and_keeps_its_memory_alive():
    data = mx.nd.ones(777, GPU)
    address, capsule = address_of(data), data.__dlpack__()
    assert data.__dlpack_device__() == Capsule(capsule).device == (2, 0)
    del data
    assert address_of(mx.nd.empty(777, GPU)) != address
    shared = mx.nd.from_dlpack(capsule)
    assert address_of(shared) == address and shared.sum().asscalar() == 777
    with pytest.raises(ValueError, match="used already"):
        mx.nd.from_dlpack(capsule)
    del shared
    assert address_of(mx.nd.empty(777, GPU)) == address


def test_a_copy_lets_go_of_its_source():
    source = Producer(mx.nd.ones(3, GPU))
    reference, copy = weakref.ref(source), mx.nd.array(source, GPU)
    del source
    assert reference() is None and copy.asnumpy().tolist() == [1, 1, 1]


def test_the_consumers_stream_waits_for_ours(waits, other_stream):
    data, ours = mx.nd.ones(2, GPU), get_device(0).stream.handle
    for stream, wanted in (other_stream, [ours, other_stream]), (None, [ours, 1]), (-1, []):
        waits.clear()
        data.__dlpack__(stream=stream)
        assert waits == wanted


@needs_versions
def test_dlpack_copies_on_request():
    data = array([1, 2], ctx=GPU)
    assert np.from_dlpack(data, device="cpu").tolist() == [1, 2]
    mx.nd.from_dlpack(data.__dlpack__(copy=True))[:] = 0
    assert data.asnumpy().tolist() == [1, 2]
    for options in {"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 5)}:
        with pytest.raises(BufferError, match=r"on gpu\(0\) cannot be shared"):
            data.__dlpack__(**options)


def test_weights_that_another_library_writes_are_packed_again():
    net = mx.sym.Convolution(mx.sym.Variable("x"), kernel=(2, 2), num_filter=1, no_bias=True)
    executor = net.bind(GPU, [mx.nd.ones((1, 2, 2, 2), GPU) for _ in range(2)])
    theirs = mx.nd.from_dlpack(executor.arg_arrays[1])
    for value in 1, 2, 3:
        theirs[:] = value
        assert executor.forward()[0].asscalar() == 8 * value


@needs_stand_in
def test_empty_cache_hands_memory_back_to_the_driver():
    """On a real card, other processes change what is free."""

    def free():
        with get_device(0) as driver:
            return driver.mem_get_info()[0]

    gc.collect()
    GPU.empty_cache()
    kept, before = mx.nd.ones(3, GPU), free()
    mx.nd.empty(1 << 20, GPU)
    mx.cpu().empty_cache()
    assert free() == before - (4 << 20)
    GPU.empty_cache()
    assert free() == before and kept.asnumpy().tolist() == [1, 1, 1]


def test_a_gpu_that_nvcc_does_not_know_gets_a_mend():
    with pytest.raises(mx.MXNetError, match=r"does not know.*sm_30\. To fix: put the nvcc"):
        Compiler(SimpleNamespace(architecture="sm_30")).compile([Kernel("", "nothing")])


@pytest.mark.parametrize("variable", ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"])
def test_flags_from_the_environment_do_not_stay_in_the_cache(variable, monkeypatch):
    """A kernel that was built once with fast maths must not be served to later runs."""

    def key():
        return Compiler(SimpleNamespace(architecture="sm_80"))._key(Kernel("", "root"))

    before = key()
    monkeypatch.setenv(variable, "--use_fast_math")
    assert key() != before
