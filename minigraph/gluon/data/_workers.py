"""The threads and processes that make a DataLoader's batches.

Each process has a socket of its own, and a thread here that waits on it. So a process that dies
only closes its socket, where in a pool with shared queues it could leave a lock held for ever.
"""

from __future__ import annotations

import contextlib
import contextvars
import multiprocessing
import multiprocessing.util
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool
from typing import Any

import numpy as np

from minigraph import autograd
from minigraph.base import INT64, UINT8, MXNetError
from minigraph.runtime import keys

Load = Callable[[Any], Any]


class Workers:
    """Runs `load` in the background. They stop at `close`, or when this object is collected."""

    def __init__(self, load: Load, count: int, in_threads: bool) -> None:
        self._load, self._owner = load, os.getpid()
        self._idle: queue.SimpleQueue[_Process] | None = None if in_threads else queue.SimpleQueue()
        stops = contextlib.ExitStack()
        # Unlike weakref's finalizer, this one does nothing in a forked child.
        self.close = multiprocessing.util.Finalize(self, stops.close, exitpriority=20)
        for _ in range(count):
            if self._idle is not None:
                process = _Process(load)
                stops.callback(process.stop)
                self._idle.put(process)
        self._threads = ThreadPool(count)  # after the forks, which threads would make unsafe
        stops.callback(self._threads.terminate)

    @property
    def are_running(self) -> bool:
        return self.close.still_active() and self._owner == os.getpid()

    def start(self, indices: Any, seed: int) -> AsyncResult[Any]:
        self._require_running()
        if self._idle is None:
            return self._threads.apply_async(_guarded, (self._load, indices))
        return self._threads.apply_async(_delegate, (self._idle, (indices, seed)))

    def finish(self, started: AsyncResult[Any], timeout: float) -> Any:
        """Wait for a batch, or raise its error. If a worker is stuck or dead, all are stopped."""
        self._require_running()
        try:
            return started.get(min(timeout, threading.TIMEOUT_MAX))
        except _Died:
            self.close()
            raise
        except multiprocessing.TimeoutError:
            self.close()
            cause = f"a DataLoader's worker made no batch in {timeout} seconds"
            raise _TimedOut(cause, "raise timeout, or find the cause with num_workers=0") from None

    def _require_running(self) -> None:
        if not self.are_running:
            cause = "this epoch's workers have stopped, or belong to another process"
            raise MXNetError(cause, "start a new loop over the DataLoader")


class _Died(MXNetError):
    """A worker's process ended while it was needed."""


class _TimedOut(MXNetError, multiprocessing.TimeoutError):
    """MXNet's scripts catch the second of these."""


def _guarded(load: Load, indices: Any) -> Any:
    try:
        return load(indices)
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise
        # These would end the worker or the epoch without a word.
        raise MXNetError(f"making a batch raised {error!r}") from error


def _delegate(idle: queue.SimpleQueue[_Process], task: Any) -> Any:
    process = idle.get()
    try:
        return process.call(task)
    finally:
        idle.put(process)


class _Process:
    def __init__(self, load: Load) -> None:
        # With fork, the data set is shared and not pickled, so it may hold lambdas.
        usual = "fork" if sys.platform == "linux" else "spawn"
        context: Any = multiprocessing.get_context(multiprocessing.get_start_method(True) or usual)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(None)  # scripts set a default, for their downloads
        self._process = context.Process(target=_run, args=(load, theirs), daemon=True)
        with theirs:
            self._process.start()

    def call(self, task: Any) -> Any:
        message = _pack(task)
        try:
            _send(self._socket, message)
            reply = _receive(self._socket)
        except (EOFError, OSError):
            self._process.join(5)
            code = self._process.exitcode or 0
            how = f"by signal {-code}" if code < 0 else f"with exit status {code}"
            mend = "if memory ran out, use fewer workers; or else find the cause with num_workers=0"
            raise _Died(f"a DataLoader's worker ended {how}", mend) from None
        batch, error = _unpack(reply)
        if error is not None:
            raise error
        return batch

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._socket.close()


def _run(load: Load, channel: socket.socket) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    # The other workers want the other cores, and OpenCV's threads did not survive the fork.
    os.environ["MINIGRAPH_NUM_THREADS"] = "1"
    if "cv2" in sys.modules:
        sys.modules["cv2"].setNumThreads(0)
    channel.settimeout(None)
    # The parent may have been inside `with mx.gpu()` or `record()`.
    with contextlib.suppress(EOFError, OSError), autograd.pause():
        contextvars.Context().run(_serve, load, channel)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)


def _serve(load: Load, channel: socket.socket) -> None:
    while True:
        indices, seed = _unpack(_receive(channel))
        # A batch's numbers then depend neither on the worker nor on how many there are.
        keys.seed(seed)
        random.seed(keys.next_key())
        np.random.seed(np.array([keys.next_key()], INT64).view(np.uint32))
        try:
            reply = _pack((_guarded(load, indices), None))
        except Exception as error:
            reply = _pack((None, _portable(error)))
        _send(channel, reply)
        del reply


def _portable(error: Exception) -> Exception:
    """The error in a form that survives pickling, with its traceback as a note."""
    note = "In a DataLoader's worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = MXNetError(f"{type(error).__name__}: {error}")
    error.add_note(note)
    return error


def _pack(value: Any) -> list[memoryview]:
    """A pickle, and then its arrays, which are not copied into it."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    return [memoryview(pickled), *(array.raw() for array in arrays)]


def _unpack(parts: Sequence[memoryview]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _send(channel: socket.socket, parts: Sequence[memoryview]) -> None:
    channel.sendall(np.array([len(parts), *map(len, parts)], INT64).tobytes())
    for part in parts:
        channel.sendall(part)


def _receive(channel: socket.socket) -> list[memoryview]:
    def read(size: int) -> memoryview:
        rest = whole = np.empty(size, UINT8).data
        while len(rest):  # one call for it all, as each must wait its turn for the interpreter
            if not (count := channel.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            rest = rest[count:]
        return whole

    (count,) = read(8).cast("q")
    return [read(size) for size in read(8 * count).cast("q")]
