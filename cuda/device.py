"""A GPU: its context, its one stream, and its memory."""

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

import numpy as np
from numpy.typing import ArrayLike

from minigraph.base import MXNetError
from minigraph.graph.op import Array
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.passes.plan import format_bytes
from minigraph.runtime.backend import WAITERS
from minigraph.runtime.context import Context
from minigraph.runtime.tensor import Storage

_devices: dict[int, Device] = {}
_opening = threading.Lock()
_first_process: int | None = None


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


class Device:
    """`with device:` makes its context current, and turns the driver's errors into ours.

    No context stays pushed outside such a block, so any thread may use it and end at any time.
    """

    def __init__(self, driver: Any, number: int) -> None:
        self.driver, self.number = driver, number
        handle = driver.Device(number)
        self.name: str = handle.name()
        self.architecture = "sm_{}{}".format(*handle.compute_capability())
        self.processors: int = handle.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT)
        try:
            self._context = handle.retain_primary_context()  # the one that PyTorch and CuPy use
        except driver.Error as error:
            raise MXNetError(
                f"gpu({number}) could not be opened: {error}", "check nvidia-smi"
            ) from None
        with self:
            self.stream = driver.Stream()
        self.modules: list[Any] = []
        self._blocks: dict[int, Any] = {}
        # Addresses that arrays gave back, by size. All work is on one stream, so reuse is safe.
        self._spare: dict[int, list[int]] = collections.defaultdict(list)
        # PyCUDA's destructors abort without a current context, as at exit or after a fork. So
        # this object, which owns all PyCUDA's objects, is left for the system to clear away.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        WAITERS.append(self.synchronize)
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
        if isinstance(error, self.driver.Error):
            raise MXNetError(f"gpu({self.number}) failed: {error}") from None

    def synchronize(self) -> None:
        if _first_process == os.getpid():
            with self:
                self.stream.synchronize()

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


class DeviceStorage(Storage):
    __slots__ = ("_device", "_size")

    def __init__(self, ctx: Context, device: Device, size: int) -> None:
        self._device, self._size = device, 0
        address, self._size = device.take(size)
        super().__init__(ctx, address, None)

    def __del__(self) -> None:
        if self._size:
            self._device.give_back(self.address, self._size)

    @property
    def stream(self) -> int | None:
        return int(self._device.stream.handle)

    def read(self, offset: int, spec: TensorSpec) -> Array:
        values = np.empty(spec.shape, spec.dtype)
        with self._device as driver:
            if values.size:
                driver.memcpy_dtoh_async(
                    values.reshape(-1), self.address + offset, self._device.stream
                )
            self._device.stream.synchronize()
        return values

    def write(self, offset: int, spec: TensorSpec, values: ArrayLike) -> None:
        """The driver has taken the values when this returns, though they may still be queued."""
        given = np.asarray(values).astype(spec.dtype, copy=False)
        address, stream = self.address + offset, self._device.stream
        item = given.tobytes() if given.size == 1 else b""
        words = np.frombuffer(item, f"u{min(given.itemsize, 4)}")
        with self._device as driver:
            if spec.size and len(set(words)) == 1:
                fill = getattr(driver, f"memset_d{8 * words[0].itemsize}_async")
                fill(address, int(words[0]), spec.size * len(words), stream)
            elif spec.size:
                if given.shape != spec.shape:
                    given, partial = np.empty(spec.shape, spec.dtype), given
                    given[...] = partial
                driver.memcpy_htod_async(address, np.ascontiguousarray(given).reshape(-1), stream)
