"""A GPU: its context, its one stream, and its pool of memory."""

from __future__ import annotations

import atexit
import collections
import contextlib
import ctypes
import gc
import os
import threading
from types import TracebackType
from typing import Any

from minigraph.base import MXNetError
from minigraph.cuda.foreign import CallFailed, driver_calls, output_of
from minigraph.graph.spec import divide_up, format_bytes
from minigraph.runtime.backend import WAITERS
from minigraph.runtime.context import CACHE_RELEASERS, gpu

_devices: dict[int, Device] = {}
_opening = threading.Lock()
_first_process: int | None = None

_EVENT_WITHOUT_TIMING = 2
_POINTER_DEVICE_ORDINAL = 9


def _driver() -> Any:
    """PyCUDA's driver module, initialised."""
    global _first_process
    _refuse_after_fork()
    try:
        import pycuda.driver as driver
    except ImportError as error:
        if isinstance(error, ModuleNotFoundError):
            mend = "install minigraph's extra 'cuda', or pycuda itself"
            raise MXNetError("a GPU needs PyCUDA, which is not installed", mend) from None
        raise MXNetError(
            f"the CUDA driver could not be loaded: {error}", "install NVIDIA's driver"
        ) from None
    try:
        driver.init()
    except driver.Error as error:
        raise MXNetError(
            f"no GPU can be used: {error}", "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ) from None
    _first_process = os.getpid()
    return driver


def _refuse_after_fork() -> None:
    if _first_process not in (None, os.getpid()):
        raise MXNetError(
            "a process that was forked after CUDA had started cannot use a GPU",
            "start it with multiprocessing's method 'spawn'",
        )


def count_devices() -> int:
    try:
        return int(_driver().Device.count())
    except MXNetError:
        return 0


def get_device(number: int) -> Device:
    _refuse_after_fork()
    with _opening:
        if number not in _devices:
            driver = _driver()
            if not 0 <= number < (count := driver.Device.count()):
                raise MXNetError(f"there is no gpu({number})", f"use a number under {count}")
            _devices[number] = Device(driver, number)
        return _devices[number]


def device_at(address: int) -> Device:
    """The GPU whose memory holds `address`."""
    _driver()
    try:
        ask = driver_calls().PointerGetAttribute
        number = output_of(ask, after=(_POINTER_DEVICE_ORDINAL, address), kind=ctypes.c_int)
    except CallFailed as error:
        raise MXNetError(f"the address {address:#x} is not in a GPU's memory: {error}") from None
    return get_device(number)


class Device:
    """`with device:` makes its context current, and turns the driver's errors into ours.

    No context stays pushed outside such a block, so any thread may use it and end at any time.
    """

    def __init__(self, driver: Any, number: int) -> None:
        self.driver, self.number = driver, number
        self._handle = handle = driver.Device(number)
        self.name: str = handle.name()
        self.capability: tuple[int, int] = handle.compute_capability()
        self.architecture = "sm_{}{}".format(*self.capability)
        self.processors: int = handle.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT)
        try:
            self._context = handle.retain_primary_context()  # the one that PyTorch and CuPy use
        except driver.Error as error:
            raise MXNetError(
                f"gpu({number}) could not be opened: {error}", "check nvidia-smi"
            ) from None
        with self:
            self.stream = driver.Stream()
            create = driver_calls().EventCreate
            self._ours, self._theirs = (
                output_of(create, after=[_EVENT_WITHOUT_TIMING]) for _ in "ab"
            )
        # For all that threads share: graphs, the libraries' handles, events. Take it inside `with`.
        self.lock = threading.RLock()
        self.kept: list[Any] = []  # PyCUDA objects that must never be destroyed, as explained below
        self._peers: set[Device] = set()
        self._blocks: dict[int, Any] = {}
        # Addresses that arrays gave back, by size. All work is on one stream, so reuse is safe.
        self._spare: dict[int, list[int]] = collections.defaultdict(list)
        # PyCUDA's destructors abort without a current context, as at exit or after a fork. So
        # this object, which owns all PyCUDA's objects, is left for the system to clear away.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        WAITERS.append(self.synchronize)
        CACHE_RELEASERS[gpu(number)] = self.release_spare
        atexit.register(self.synchronize)

    def __enter__(self) -> Any:
        _refuse_after_fork()
        try:
            self._context.push()
        except self.driver.Error as error:
            raise MXNetError(f"gpu({self.number}) failed: {error}") from None
        return self.driver

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.driver.Context.pop()
        if isinstance(error, self.driver.Error | CallFailed):
            raise MXNetError(f"gpu({self.number}) failed: {error}") from None

    def synchronize(self) -> None:
        if _first_process == os.getpid():
            with self:
                self.stream.synchronize()

    def wait_for(self, stream: int) -> None:
        """Our later work waits for what another library has queued on its stream."""
        with self, self.lock:
            driver_calls().EventRecord(self._theirs, stream)
            driver_calls().StreamWaitEvent(self.stream.handle, self._theirs, 0)

    def precede(self, stream: int, device: Device | None = None) -> None:
        """Later work on another stream, of this GPU or of `device`, waits for what we have queued.

        If another thread records the event again meanwhile, that only makes the wait longer.
        """
        with self:
            driver_calls().EventRecord(self._ours, self.stream.handle)
        with device or self:
            driver_calls().StreamWaitEvent(stream, self._ours, 0)

    def copy_from(self, source: Device, from_address: int, to_address: int, size: int) -> None:
        """Queue a copy from another GPU, behind the work of both and ahead of their later work."""
        source.precede(self.stream.handle, self)
        with self as driver:
            if source not in self._peers and self._handle.can_access_peer(source._handle):
                # Without access the driver copies through the host. PyTorch may have enabled it.
                with contextlib.suppress(driver.Error):
                    self._context.enable_peer_access(source._context)
            self._peers.add(source)
            contexts = self._context, source._context
            driver.memcpy_peer_async(to_address, from_address, size, *contexts, self.stream)
        self.precede(source.stream.handle, source)

    def take(self, size: int) -> tuple[int, int]:
        """The address and the true size of a block of at least `size` bytes."""
        grain = max(512, 1 << max(size.bit_length() - 5, 0))  # wastes at most a sixteenth
        size = divide_up(max(size, 1), grain) * grain
        try:
            return self._spare[size].pop(), size
        except IndexError:
            pass
        with self as driver:
            for _ in range(2):
                try:
                    block = driver.mem_alloc(size)
                except (driver.MemoryError, OverflowError):
                    gc.collect()  # arrays that only a cycle keeps alive
                    self.release_spare()
                else:
                    self._blocks[int(block)] = block
                    return int(block), size
        free, total = map(format_bytes, self.memory_info())
        raise MXNetError(
            f"gpu({self.number}) is out of memory: {format_bytes(size)} were asked for, and {free} "
            f"of {total} are free",
            "use a smaller batch, or drop arrays and executors that are not needed",
        )

    def give_back(self, address: int, size: int) -> None:
        """This calls no driver, so the garbage collector may do it anywhere."""
        self._spare[size].append(address)

    def release_spare(self) -> None:
        with self:
            self.stream.synchronize()
            for addresses in list(self._spare.values()):
                with contextlib.suppress(IndexError):
                    while True:
                        self._blocks.pop(addresses.pop()).free()

    def memory_info(self) -> tuple[int, int]:
        with self as driver:
            free, total = driver.mem_get_info()
        return free + sum(size * len(each) for size, each in list(self._spare.items())), total
