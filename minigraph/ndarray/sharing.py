"""Arrays in other libraries' memory: NumPy's, and any that speak DLPack or the CUDA interface."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import DTYPES, UINT8, Array, DType, MXNetError, as_dtype, require_type
from minigraph.families.copy import Copy, Piece, Region
from minigraph.graph.spec import Shape, TensorSpec, check_shape, dense_strides
from minigraph.ndarray.dlpack import CUDA, Capsule
from minigraph.ndarray.imperative import invoke
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.runtime.context import GPU_AS_CPU, cpu, is_gpu_as_cpu
from minigraph.runtime.tensor import Storage, Tensor

_CANNOT_SHARE = "only contiguous, aligned memory can be shared", "copy with mx.nd.array"
# NumPy consumes the capsules, and reads versioned ones from 2.1 on.
_NEWEST_VERSION = {"max_version": (1, 0)} if np.lib.NumpyVersion(np.__version__) >= "2.1.0" else {}


class _Owner:
    def __init__(self, array: Array) -> None:
        self.array = array


class _GpuArray(NamedTuple):
    """Another library's array, whose values our stream may read. Strides count bytes."""

    storage: Storage  # it starts at the item with the lowest address
    shape: Shape
    strides: Shape
    dtype: DType
    offset: int  # of the first item
    size: int  # in bytes, to the end of the item with the highest address

    @property
    def region(self) -> Region | None:
        """Its items in the storage, if they are all aligned."""
        unit = self.dtype.itemsize
        if any(number % unit for number in (self.storage.address, *self.strides)):
            return None
        return Region(self.shape, tuple(step // unit for step in self.strides), self.offset // unit)

    def copied(self) -> NDArray | Array:
        """It stays on the GPU, unless only NumPy can read its type or its alignment."""
        region, unit = self.region, self.dtype.itemsize
        if region is None or self.dtype not in DTYPES:
            content = self.storage.read(0, TensorSpec((self.size,), UINT8))
            return np.ndarray(self.shape, self.dtype, content, self.offset, self.strides)
        whole = Tensor(self.storage, TensorSpec((self.size // unit,), self.dtype))
        copy = Copy(self.shape, (Piece(0, region, Region.whole(self.shape)),))
        return NDArray(invoke(copy, [whole], self.storage.ctx)[0])

    def shared(self) -> NDArray | None:
        region = self.region
        if region is None or self.dtype not in DTYPES:
            return None
        if all(self.shape) and not region.is_contiguous:
            return None
        return NDArray(Tensor(self.storage, TensorSpec(self.shape, self.dtype)))


def _borrow(interface: dict[str, Any], owner: object, number: int | None) -> _GpuArray:
    """From an array interface. `number` is its GPU's, if known."""
    from minigraph.cuda.device import device_at, get_device
    from minigraph.cuda.storage import BorrowedStorage

    if is_gpu_as_cpu():
        raise MXNetError(f"with {GPU_AS_CPU}=1, a GPU's array cannot be read", "copy it to the CPU")
    shape, dtype = check_shape(tuple(interface["shape"])), np.dtype(interface["typestr"])
    strides = tuple(interface.get("strides") or (x * dtype.itemsize for x in dense_strides(shape)))
    reaches = [max(size - 1, 0) * stride for size, stride in zip(shape, strides, strict=True)]
    offset, size = -sum(min(x, 0) for x in reaches), sum(map(abs, reaches)) + dtype.itemsize
    address = interface["data"][0]
    device = device_at(address) if number is None else get_device(number)
    if stream := interface.get("stream"):
        device.wait_for(stream)
    storage = BorrowedStorage(device, address - offset, owner)
    return _GpuArray(storage, shape, strides, dtype, offset, size)


def _capsule_of(producer: Any) -> Capsule:
    """A GPU's producer is given our stream, and makes it wait for the values."""
    kind, number = producer.__dlpack_device__()
    if kind != CUDA:
        return _ask_for_capsule(producer)
    from minigraph.cuda.device import get_device

    device = get_device(number)
    with device:  # PyTorch exports only from the current device
        return _ask_for_capsule(producer, stream=int(device.stream.handle))


def _ask_for_capsule(producer: Any, **options: int) -> Capsule:
    try:
        return Capsule(producer.__dlpack__(**options, **_NEWEST_VERSION))
    except TypeError:  # this is how the protocol says that a producer knows no versions
        return Capsule(producer.__dlpack__(**options))


def read_gpu_array(source: Any) -> NDArray | Array | None:
    """The values of another library's GPU array, or None if `source` is not one."""
    interface = getattr(source, "__cuda_array_interface__", None)
    if interface is None:
        return None
    if interface.get("mask") is not None:
        raise MXNetError("an array with a mask cannot be copied", "fill its masked items first")
    if not all(interface["shape"]):
        return np.empty(interface["shape"], interface["typestr"])
    # PyTorch's interface does not say which stream is writing the values, and DLPack need not ask.
    if hasattr(source, "__dlpack__") and source.__dlpack_device__()[0] == CUDA:
        found = _borrow_capsule(_capsule_of(source))
    else:
        found = _borrow(interface, source, None)
    shared = found.shared()
    return found.copied() if shared is None else shared


def _borrow_capsule(capsule: Capsule) -> _GpuArray:
    # It is kept out of sight, as a traceback that showed it would read the GPU from the host.
    number, owner = capsule.device[1], _Owner(capsule.consume())
    return _borrow(owner.array.__array_interface__, owner, number)


def from_dlpack(dlpack: Any) -> NDArray:
    """Share the memory of a DLPack capsule, or of an array that can make one.

    Memory that is marked as read-only is copied.
    """
    if hasattr(dlpack, "__dlpack__"):
        capsule = _capsule_of(dlpack)
    elif type(dlpack).__name__ == "PyCapsule":
        capsule = Capsule(dlpack)
    else:
        raise TypeError(f"from_dlpack takes a capsule or an array, not {type(dlpack).__name__}")
    if capsule.device[0] != CUDA:
        values = capsule.consume()
        return from_host(values, cpu()) if capsule.is_read_only else _share(values)
    found = _borrow_capsule(capsule)
    as_dtype(found.dtype)
    result = found.copied() if capsule.is_read_only else found.shared()
    if not isinstance(result, NDArray):
        raise MXNetError(*_CANNOT_SHARE)
    return result


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """Share a NumPy array's memory. A read-only array is copied."""
    require_type(ndarray, np.ndarray, "the source", "a NumPy array")
    return _share(ndarray) if zero_copy and ndarray.flags.writeable else from_host(ndarray, cpu())


def _share(values: Any) -> NDArray:
    if not (values.flags.c_contiguous and values.flags.aligned):
        raise MXNetError(*_CANNOT_SHARE)
    address = values.ctypes.data
    memory = (ctypes.c_char * values.nbytes).from_address(address)
    vars(memory)["owner"] = values
    storage = Storage(cpu(), address, np.frombuffer(memory, UINT8))
    storage.shared = True
    return NDArray(Tensor(storage, TensorSpec(check_shape(values.shape), as_dtype(values.dtype))))


def to_dlpack_for_read(data: NDArray) -> Any:
    """A DLPack capsule that shares the array's memory."""
    return data.to_dlpack_for_read()


to_dlpack_for_write = to_dlpack_for_read
