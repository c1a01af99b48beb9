"""Threads, fork, Ctrl-C, and a kernel cache that others use too. See also test_native.py."""

import errno
import grp
import os
import pwd
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import python

import minigraph as mx
from minigraph.codegen import cache
from minigraph.codegen.loader import Kernel, Loader

S = mx.sym
DOUBLE = "import minigraph as mx; print((mx.nd.ones(1) * 2).asscalar())"


@pytest.fixture(autouse=True)
def native(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")


@pytest.fixture
def ctrl_c():
    """A function that has Ctrl-C pressed in a moment."""
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield lambda: signal.setitimer(signal.ITIMER_REAL, 0.05)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


def test_python_runs_while_a_kernel_does(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_NUM_THREADS", "1")
    executor = S.sin(S.Variable("x")).bind(mx.cpu(), [mx.nd.ones(1 << 23)])
    output, midway = np.from_dlpack(executor.outputs[0]), False
    with ThreadPoolExecutor(1) as pool:
        for _ in range(50):
            output[:] = 0
            running = pool.submit(executor.forward)
            while not (midway or running.done()):
                midway = output[0] != 0 and output[-1] == 0
            running.result()
            if midway:
                break
    assert midway


def test_ctrl_c_stops_a_pass_part_way(ctrl_c):
    net = S.Variable("x")
    for _ in range(500):
        net = S.sin(net)
    executor = net.bind(mx.cpu(), [mx.nd.ones(1 << 21)], options=mx.BindOptions(fusion=False))
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        executor.forward()
    assert not executor.outputs[0].asnumpy().any()


def test_ctrl_c_stops_one_long_kernel_part_way(ctrl_c, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    monkeypatch.setenv("MINIGRAPH_NUM_THREADS", "1")
    window = {"kernel": (9, 9), "pad": (4, 4), "layout": "NHWC"}
    net = mx.sym.Convolution(mx.sym.Variable("x"), num_filter=16, **window)
    executor = net.simple_bind(mx.cpu(), "null", x=(32, 256, 256, 16))
    executor.arg_arrays[-1][:] = 1
    with pytest.raises(KeyboardInterrupt):
        ctrl_c()
        executor.forward()
    assert not executor.outputs[0][-1].asnumpy().any()


def test_ctrl_c_does_not_wait_for_the_compiler(ctrl_c, tmp_path):
    release, finished = threading.Event(), threading.Event()

    class Slow(Loader):
        def compile(self, unit):
            ctrl_c()
            release.wait(20)
            finished.set()

    with pytest.raises(KeyboardInterrupt):
        Slow([sys.executable], tmp_path).load([Kernel("", "entry")])
    assert not finished.is_set()
    release.set()


def test_a_killed_compiler_is_not_tried_again_with_slower_flags(tmp_path):
    class Killed(Loader):
        def commands(self, flags):
            return [["/bin/sh", "-c", "kill -9 $$"], ["/bin/sh", "-c", 'touch "$2"']]

    with pytest.raises(mx.MXNetError, match="exit status -9"):
        Killed(["/bin/sh"], tmp_path).compile([Kernel("", "entry")])


def test_a_child_forked_beside_a_running_executor_binds_its_own():
    script = """
import os, signal, threading, minigraph as mx
def bound(value):
    return mx.sym.relu(mx.sym.Variable("x")).bind(mx.cpu(), [mx.nd.full(1 << 20, value)])
busy = bound(1)
threading.Thread(target=lambda: [busy.forward() for _ in iter(int, 1)], daemon=True).start()
for value in range(5):
    if not os.fork():
        signal.alarm(60)
        os._exit(int(bound(value).forward()[0].asnumpy().min()))
    print(os.waitstatus_to_exitcode(os.wait()[1]), end="", flush=True)
os._exit(0)
"""
    assert python("-c", script, MINIGRAPH_NUM_THREADS=3).stdout == "01234"


def test_several_processes_fill_a_cold_cache_together(tmp_path):
    def run(_):
        return python("-W", "error", "-c", DOUBLE, XDG_CACHE_HOME=tmp_path / "new/cache").stdout

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == ["2.0\n"] * 3
    files = {path: path.stat().st_mtime_ns for path in tmp_path.glob("new/cache/minigraph/*")}
    assert {path.suffix for path in files} == {".bin", ".key"}
    run(0)
    assert files == {path: path.stat().st_mtime_ns for path in files}


def test_an_unwritable_home_still_compiles_and_leaves_nothing(tmp_path):
    (tmp_path / "home").touch()  # not even root can make a folder in a file
    result = python("-c", DOUBLE, HOME=tmp_path / "home", XDG_CACHE_HOME="", TMPDIR=tmp_path)
    assert result.stdout == "2.0\n" and "on NumPy" not in result.stderr
    assert result.stderr.count("will not be kept") == 1 and os.listdir(tmp_path) == ["home"]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A cache of one entry, which will be opened afresh."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    cache.directory.cache_clear()
    assert cache.store(["kernel"], b"code") == cache.find("kernel")
    cache.directory.cache_clear()
    yield tmp_path / "home"
    cache.directory.cache_clear()


def pretend_group(monkeypatch, path, members):
    """Make `path` writable by the user's own group, which has these other members."""
    if not path.stat().st_gid:
        os.chown(path, -1, 1234)
    path.chmod(0o770)
    user = SimpleNamespace(pw_name="me", pw_gid=path.stat().st_gid)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: user)
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="me", gr_mem=members))


@pytest.mark.parametrize("how", ["anyone", "group", "owner"])
def test_a_cache_in_a_folder_that_others_can_write_to_is_not_loaded(how, home, monkeypatch):
    if how == "anyone":
        home.chmod(0o707)
    elif how == "group":
        pretend_group(monkeypatch, home, ["colleague"])
    elif os.geteuid():
        pytest.skip("only root can give a folder away")
    else:
        os.chown(home, 1234, -1)
    with pytest.warns(RuntimeWarning, match=f"other users can write to {home}\\."):
        assert cache.find("kernel") is None


def test_a_sticky_parent_or_a_group_of_one_is_safe(home, monkeypatch):
    home.parent.chmod(0o1777)
    pretend_group(monkeypatch, home, [])
    assert cache.find("kernel").read_bytes() == b"code"


@pytest.mark.parametrize("suffix", ["key", "bin"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.chmod(0o660),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff../x"),
        lambda path: path.unlink(),
    ],
)
def test_an_entry_that_is_damaged_or_open_to_others_is_replaced(spoil, suffix, home):
    spoil(*home.glob(f"minigraph/*.{suffix}"))
    assert cache.find("kernel") is None
    assert cache.store(["kernel"], b"code") == cache.find("kernel")


def test_a_cache_on_a_full_disk_is_done_without(home, monkeypatch):
    def replace(source, target, real=os.replace):
        if home in target.parents:
            raise OSError(errno.ENOSPC, "No space left")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    with pytest.warns(RuntimeWarning, match="No space left"):
        assert cache.store(["other"], b"more").read_bytes() == b"more"
    assert not list(home.glob("minigraph/*.part"))
