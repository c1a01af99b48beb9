"""Nothing is lost when a save fails or is killed."""

import errno
import os
import resource
import signal
import stat

import pytest
from support import array, python
from support.training import digits, ready_module

import minigraph as mx


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def save(tmp_path, monkeypatch):
    """Saves all three files over an older checkpoint, from which each differs."""
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    ready_module().save_checkpoint(tmp_path / "net", 1, save_optimizer_states=True)
    module = ready_module("adam", noisy=True)
    module.forward_backward(next(digits()))
    module.update()
    return lambda epoch=1: module.save_checkpoint(tmp_path / "net", epoch, True)


def fail_once(monkeypatch, name, number, error):
    real, calls = getattr(os, name), iter(range(100))

    def faulty(*args):
        if next(calls) == number:
            raise error
        return real(*args)

    monkeypatch.setattr(os, name, faulty)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize("epoch", [1, 2])
@pytest.mark.parametrize("number", range(3))
@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_failure_at_any_step_leaves_every_old_file(
    save, step, number, epoch, error, tmp_path, monkeypatch
):
    before = contents(tmp_path)
    fail_once(monkeypatch, step, number, error)
    with pytest.raises(type(error), match="No space left.*net-" if error.args else None):
        save(epoch)
    assert contents(tmp_path) == before


def test_that_holds_on_a_disk_without_links(save, tmp_path, monkeypatch):
    before = contents(tmp_path)
    fail_once(monkeypatch, "link", 0, PermissionError())
    fail_once(monkeypatch, "replace", 2, OSError(errno.EIO, "Input/output error"))
    with pytest.raises(OSError, match=r"net-0001\.states"):
        save()
    assert contents(tmp_path) == before


def test_a_write_that_the_system_cuts_short_leaves_every_old_file(save, tmp_path):
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))  # only the state is longer
    try:
        with pytest.raises(OSError, match=r"too large.*net-0001\.states"):
            save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


KILLED = """
import itertools, os, sys, minigraph as mx

def save(value):
    net, weights = mx.sym.Variable("x") * value, {"x": mx.nd.full(50_000, value)}
    mx.model.save_checkpoint("net", 1, net, weights, {})

def read():
    return [open(name, "rb").read() for name in ("net-0001.params", "net-symbol.json")]

def kill_at(number):
    calls = itertools.count()
    def watch(frame, event, function):
        if event == "c_return" and function.__name__ in STEPS and next(calls) == number:
            os.kill(os.getpid(), 9)
    sys.setprofile(watch)

STEPS = "open", "writelines", "write", "flush", "fsync", "link", "replace", "unlink"
wholes = []
for value in 1, 2:
    with mx.name.NameManager():
        save(value)
    wholes.append(read())
for number in itertools.count():
    with mx.name.NameManager():
        save(1)
    if not os.fork():
        kill_at(number)
        with mx.name.NameManager():
            save(2)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    print(status, *(pair.index(found) for found, pair in zip(read(), zip(*wholes))))
    if not status:
        break
"""


def test_a_kill_at_any_step_leaves_each_file_old_or_new(tmp_path):
    lines = python("-c", KILLED, cwd=tmp_path).stdout.splitlines()
    killed = -signal.SIGKILL
    assert [*dict.fromkeys(lines)] == [f"{killed} 0 0", f"{killed} 1 0", f"{killed} 1 1", "0 1 1"]


def test_a_save_goes_through_a_link_keeps_the_mode_and_leaves_no_litter(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    mx.nd.save(tmp_path / "link", (array([n]) for n in (5, 6)))
    assert [value.asscalar() for value in mx.nd.load(tmp_path / "real")] == [5, 6]
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o600
    assert sorted(contents(tmp_path)) == ["link", "real"]
