"""A block of a GPU's memory, and the copies that fill and read it."""

from __future__ import annotations

import collections
import functools
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from minigraph.base import UINT8, Array
from minigraph.cuda.device import Device
from minigraph.graph.spec import TensorSpec
from minigraph.runtime.context import gpu
from minigraph.runtime.tensor import Storage, Tensor

# A larger copy from pageable memory makes the host wait for all the work that is queued.
_LEAST_STAGED_BYTES = 1 << 20
_BUFFER_BYTES, _MOST_BUFFERS = 4 << 20, 16
_FILLING_THREADS = 4  # one thread fills the buffers more slowly than the card empties them


class DeviceStorage(Storage):
    __slots__ = ("device",)

    def __init__(self, device: Device, address: int) -> None:
        super().__init__(gpu(device.number), address, None)
        self.device = device

    @property
    def stream(self) -> int | None:
        return int(self.device.stream.handle)

    def precede(self, stream: int) -> None:
        self.device.precede(stream)

    def read(self, offset: int, spec: TensorSpec) -> Array:
        values, stream = np.empty(spec.shape, spec.dtype), self.device.stream
        with self.device as driver:
            if values.size:
                driver.memcpy_dtoh_async(values.reshape(-1), self.address + offset, stream)
            stream.synchronize()
        return values

    def write(self, offset: int, spec: TensorSpec, values: ArrayLike) -> None:
        """The values have been taken when this returns, though their copy may still be queued."""
        given = np.asarray(values).astype(spec.dtype, copy=False)
        address, stream = self.address + offset, self.device.stream
        item = given.tobytes() if given.size == 1 else b""
        words = np.frombuffer(item, f"u{min(given.itemsize, 4)}")
        with self.device as driver:
            if not spec.size:
                return
            if len(set(words)) == 1:
                fill = getattr(driver, f"memset_d{8 * words[0].itemsize}_async")
                fill(address, int(words[0]), spec.size * len(words), stream)
                return
            # The driver would read the caller's memory later if that were pinned, so it only ever
            # sees memory of ours.
            is_large = spec.nbytes >= _LEAST_STAGED_BYTES
            if not is_large or given.shape != spec.shape:
                given, partial = np.empty(spec.shape, spec.dtype), given
                given[...] = partial
            flat = np.ascontiguousarray(given).reshape(-1)
            if is_large:
                _staging_of(self.device).upload(address, flat.view(UINT8))
            else:
                driver.memcpy_htod_async(address, flat, stream)

    def receive(self, offset: int, source: Tensor) -> None:
        assert isinstance(source.storage, DeviceStorage)
        size = source.spec.nbytes
        if source.storage.device is not self.device:
            self.device.copy_from(
                source.storage.device, source.address, self.address + offset, size
            )
            return
        with self.device as driver:
            driver.memcpy_dtod_async(
                self.address + offset, source.address, size, self.device.stream
            )


class PooledStorage(DeviceStorage):
    """Memory from the device's pool, which it goes back to."""

    __slots__ = ("_size",)

    def __init__(self, device: Device, size: int) -> None:
        self._size = 0
        address, taken = device.take(size)
        super().__init__(device, address)
        self._size = taken

    def __del__(self) -> None:
        if self._size:
            self.device.give_back(self.address, self._size)


class BorrowedStorage(DeviceStorage):
    """Another library's memory, which `owner` keeps alive."""

    __slots__ = ("_owner",)

    def __init__(self, device: Device, address: int, owner: object) -> None:
        super().__init__(device, address)
        self._owner, self.shared = owner, True

    def __del__(self) -> None:
        self.device.synchronize()  # the owner may reuse the memory at once, on any stream


class _Staging:
    """Pinned buffers that are used in turn. The card fetches one while the host fills others."""

    def __init__(self, device: Device) -> None:
        self._device, self._lock = device, threading.Lock()
        # Each buffer, with an event that follows its last copy. The one used longest ago is first.
        self._buffers: collections.deque[tuple[Array, Any]] = collections.deque()
        self._threads = ThreadPoolExecutor(_FILLING_THREADS, "minigraph-upload")
        device.kept.append(self._buffers)

    def upload(self, address: int, source: Array) -> None:
        """Call this inside `with device`."""
        driver, stream = self._device.driver, self._device.stream
        starts = range(0, source.size, _BUFFER_BYTES)

        def fill(start: int, buffer: Array) -> Array:
            piece = source[start : start + _BUFFER_BYTES]
            buffer[: piece.size] = piece
            return buffer[: piece.size]

        with self._lock:
            for first in range(0, len(starts), _MOST_BUFFERS):
                turn = starts[first : first + _MOST_BUFFERS]
                buffers, events = zip(*[self._take() for _ in turn], strict=True)
                # Python takes no new work for its threads once the main thread has ended.
                in_threads = len(turn) > 1 and threading.main_thread().is_alive()
                filled = (self._threads.map if in_threads else map)(fill, turn, buffers)
                for start, piece, event in zip(turn, filled, events, strict=True):
                    driver.memcpy_htod_async(address + start, piece, stream)
                    event.record(stream)

    def _take(self) -> tuple[Array, Any]:
        driver, buffers = self._device.driver, self._buffers
        if len(buffers) < _MOST_BUFFERS:
            event = driver.Event(driver.event_flags.DISABLE_TIMING)
            buffers.append((driver.pagelocked_empty(_BUFFER_BYTES, UINT8), event))
        else:
            buffers.rotate(-1)
            buffers[-1][1].synchronize()
        return buffers[-1]


_staging_of = functools.cache(_Staging)
