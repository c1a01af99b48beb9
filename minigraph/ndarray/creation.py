"""Making arrays."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.arithmetic import Arithmetic
from minigraph.base import FLOAT32, UINT8, MXNetError, as_dtype, mx_real_t, require_type
from minigraph.graph.attributes import as_shape, require
from minigraph.graph.spec import MAX_SIZE, StorageType, TensorSpec, as_storage_type, check_shape
from minigraph.ndarray import sparse
from minigraph.ndarray.ndarray import NDArray, wrap
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import Context, as_context, cpu
from minigraph.runtime.tensor import Storage, Tensor


def empty(
    shape: Any, ctx: Context | None = None, dtype: Any = None, stype: StorageType | None = None
) -> NDArray:
    """An array whose values are not set."""
    sizes = as_shape(shape)
    spec = TensorSpec(sizes, as_dtype(dtype or FLOAT32), as_storage_type(stype or "default"))
    return wrap(allocate(as_context(ctx), spec))


def full(
    shape: Any,
    val: float,
    ctx: Context | None = None,
    dtype: Any = mx_real_t,
    out: NDArray | None = None,
) -> NDArray:
    """An array filled with `val`."""
    result = empty(shape, ctx, dtype) if out is None else out
    require(result.shape == as_shape(shape), f"out has shape {result.shape}, not {shape}")
    result[:] = val
    return result


def zeros(
    shape: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: StorageType | None = None,
    out: NDArray | None = None,
) -> NDArray:
    if stype in (None, "default"):
        return full(shape, 0, ctx, dtype, out)
    return empty(shape, ctx, dtype, stype)


def ones(
    shape: Any, ctx: Context | None = None, dtype: Any = None, out: NDArray | None = None
) -> NDArray:
    return full(shape, 1, ctx, dtype, out)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of anything array-like. As in MXNet it is float32, unless it was an NDArray."""
    if sparse.is_sparse(source_array):
        return sparse.array(source_array, ctx, dtype)
    if isinstance(source_array, NDArray):
        dtype = dtype or source_array.dtype
    elif isinstance(source_array, Arithmetic):
        raise TypeError("a Symbol has no values. To fix: bind it, or call its eval.")
    else:
        source_array = np.asarray(source_array)
    result = empty(source_array.shape, ctx, dtype)
    result[...] = source_array
    return result


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Context | None = None,
    dtype: Any = mx_real_t,
) -> NDArray:
    """Evenly spaced values in [start, stop), each `repeat` times."""
    require(step != 0, "the step of a range cannot be 0")
    require(repeat > 0, f"repeat must be positive, not {repeat}")
    count = (start if stop is None else stop - start) / step
    require(count * repeat <= MAX_SIZE, "the range is endless, or over the limit of 2^56 elements")
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    return array(values.repeat(repeat), ctx, dtype)


def concatenate(arrays: Sequence[NDArray], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Join arrays along an axis, on the first one's device."""
    for each in arrays:
        require_type(each, NDArray, "each of the arrays", "an NDArray")
    if len(arrays) == 1 and not always_copy:
        return arrays[0]
    moved = [each.as_in_context(arrays[0].context) for each in arrays]
    result: NDArray = NDArray._call("concat", *moved, dim=axis)
    return result


def moveaxis(tensor: NDArray, source: Any, destination: Any) -> NDArray:
    order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape
    result: NDArray = tensor.transpose(order)
    return result


class _Capsule:
    """NumPy takes objects that make a DLPack capsule, and MXNet's functions pass the capsule."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0


def from_dlpack(dlpack: Any) -> NDArray:
    """Share the memory of a DLPack capsule, or of an array that can make one, on the CPU."""
    if hasattr(dlpack, "__dlpack__"):
        return from_numpy(np.from_dlpack(dlpack))
    if type(dlpack).__name__ != "PyCapsule":
        raise TypeError(f"from_dlpack takes a capsule or an array, not {type(dlpack).__name__}")
    return _share(np.from_dlpack(_Capsule(dlpack)))  # a bare capsule cannot say that it is writable


def from_numpy(ndarray: Any, zero_copy: bool = True) -> NDArray:
    """Share a NumPy array's memory. A read-only array is copied."""
    require_type(ndarray, np.ndarray, "the source", "a NumPy array")
    if zero_copy and ndarray.flags.writeable:
        return _share(ndarray)
    return array(ndarray, cpu(), ndarray.dtype)


def _share(values: Any) -> NDArray:
    if not (values.flags.c_contiguous and values.flags.aligned):
        raise MXNetError("only contiguous, aligned memory can be shared", "copy with mx.nd.array")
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
