"""Huge sizes, strides and windows cost nothing to bind, and can be interrupted."""

import itertools
import signal
import threading

import numpy as np
import pytest
from support import assert_same_bits, bind, train_step, with_specials

import minigraph as mx
from minigraph.families.contraction import _phases
from minigraph.families.sweep import Axis
from minigraph.native import backend as native_backend

S = mx.sym
x = S.Variable("x")


@pytest.fixture(autouse=True)
def one_native_thread(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    monkeypatch.setenv("MINIGRAPH_NUM_THREADS", "1")


@pytest.fixture
def ctrl_c():
    """A function that has Ctrl-C pressed in a moment."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_REAL, 0.05)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(
    "make",
    [
        lambda: mx.nd.repeat(mx.nd.ones(2), 1 << 46),
        lambda: mx.nd.repeat(mx.nd.ones(2), 1 << 54),
        lambda: mx.nd.broadcast_to(mx.nd.ones((1, 2)), (1 << 50, 2)),
        lambda: mx.nd.Pooling(mx.nd.ones((1, 1 << 22, 1)), (1,), pad=(1 << 23,)),
        lambda: mx.nd.dot(mx.nd.ones((1 << 23, 1)), mx.nd.ones((1, 1 << 23))),
    ],
)
def test_an_impossible_size_is_refused_before_its_work_is_listed(make, monkeypatch):
    rows, make_row = itertools.count(), native_backend.TableRow.__init__

    def counted(self, **fields):
        assert next(rows) < 20
        make_row(self, **fields)

    monkeypatch.setattr(native_backend.TableRow, "__init__", counted)
    with pytest.raises(mx.MXNetError, match="out of memory"):
        make()


def test_the_phases_of_a_stride_are_found_from_its_taps():
    """Walking this stride would never end."""
    stride = 1 << 60
    assert [inputs.start for *_, inputs in _phases(Axis(stride + 2, 2, 2, stride))] == [0, 1]


@pytest.mark.parametrize("stride, dilate, pad", [(1 << 20, 1, 0), (6, 4, 3), (4, 6, 1), (5, 5, 2)])
def test_a_deconvolution_with_empty_phases(stride, dilate, pad, monkeypatch):
    window = {"kernel": (5,), "stride": (stride,), "dilate": (dilate,), "pad": (pad,)}
    net = S.Deconvolution(x, S.Variable("w"), num_filter=1, **window)
    values = {"x": np.array([[[1.0, -2, 3]]], "f4"), "w": np.array([[[1.0, 2, 3, 4, 5]]], "f4")}
    found = bind(net, values, "null").forward()[0].asnumpy()
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    np.testing.assert_array_equal(found, bind(net, values, "null").forward()[0].asnumpy())


@pytest.mark.parametrize(
    "shape, kernel, layout",
    [
        ((1, 1, 1100, 1100), (400, 400), "NCHW"),
        ((1, 1, 300_000), (100_000,), "NCW"),
        ((1, 500, 500, 2), (150, 150), "NHWC"),
    ],
)
def test_ctrl_c_stops_pooling_within_a_billion_taps(shape, kernel, layout, ctrl_c):
    executor = S.Pooling(x, kernel, layout=layout).bind(mx.cpu(), [mx.nd.ones(shape)])
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        executor.forward()
    assert np.count_nonzero(executor.outputs[0].asnumpy()) * np.prod(kernel) < 1e9


@pytest.mark.parametrize("layout, shape", [("NCHW", (1, 2, 40, 90)), ("NHWC", (1, 40, 90, 3))])
def test_the_small_tiles_of_huge_windows_give_the_same_bits(layout, shape, monkeypatch):
    net = S.Pooling(x, (5, 7), stride=(2, 2), pad=(1, 2), layout=layout)
    values = {"x": with_specials(shape, "float32", 0.01)}
    usual = train_step(bind(net, values))
    monkeypatch.setattr("minigraph.native.windows._CHUNK_TAPS", 200)
    assert_same_bits(train_step(bind(net, values, poison=True)), usual)


def test_ctrl_c_does_not_wait_for_a_long_sort(ctrl_c):
    data, before = mx.nd.array(np.random.rand(1 << 22)), set(threading.enumerate())
    executor = S.sort(x).bind(mx.cpu(), [data])
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        executor.forward()
    (sorter,) = set(threading.enumerate()) - before
    assert sorter.daemon
    sorter.join()
    assert not executor.outputs[0].asnumpy().any()


def test_a_sort_in_a_thread_gives_the_same_results_and_errors(monkeypatch):
    net, values = S.topk(x, k=70, ret_typ="both"), {"x": with_specials((4, 90), "float32")}
    usual = train_step(bind(net, values))
    monkeypatch.setattr("minigraph.ops.sorting._BRIEF_SORT_SIZE", 0)
    assert_same_bits(train_step(bind(net, values)), usual)
    monkeypatch.setattr(np, "take_along_axis", lambda *_: np.empty(1 << 58))
    with pytest.raises(MemoryError):
        bind(net, values).forward()
