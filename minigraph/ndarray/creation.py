"""Making arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import (
    FLOAT32,
    INT64,
    Array,
    DType,
    as_dtype,
    fits_int64,
    is_floating,
    mx_real_t,
    require_type,
)
from minigraph.frontend.arithmetic import Arithmetic
from minigraph.graph.attributes import as_shape, require
from minigraph.graph.spec import MAX_SIZE, StorageType, TensorSpec, as_storage_type
from minigraph.ndarray import sharing, sparse
from minigraph.ndarray.ndarray import NDArray, wrap
from minigraph.ops.creation import count_steps
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import Context, as_context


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
    """An array filled with `val`. If `out` is given, it keeps its own device and type."""
    result = empty(shape, ctx, dtype) if out is None else out
    if out is None and type(val) is int and val in (0, 1):  # every type holds these exactly
        result._tensor.write(val)
        return result
    require(result.shape == as_shape(shape), f"out has shape {result.shape}, not {shape}")
    result[:] = val
    return result


def zeros(
    shape: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    stype: StorageType | None = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
    __layout__: str | None = None,
) -> NDArray:
    if stype in (None, "default"):
        return full(shape, 0, ctx, dtype, out)
    result = empty(shape, ctx, dtype, stype)
    return result if out is None else result.copyto(out)


def ones(
    shape: Any,
    ctx: Context | None = None,
    dtype: Any = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
    __layout__: str | None = None,
) -> NDArray:
    return full(shape, 1, ctx, dtype, out)


def array(source_array: Any, ctx: Context | None = None, dtype: Any = None) -> NDArray:
    """A copy of anything array-like, PyTorch's and CuPy's GPU arrays included.

    As in MXNet it is float32, unless it was an NDArray.
    """
    if sparse.is_sparse(source_array):
        return sparse.array(source_array, ctx, dtype)
    if isinstance(source_array, NDArray):
        dtype = dtype or source_array.dtype
    elif isinstance(source_array, Arithmetic):
        raise TypeError("a Symbol has no values. To fix: bind it, or call its eval.")
    elif (on_gpu := sharing.read_gpu_array(source_array)) is not None:
        source_array = on_gpu
    else:
        source_array = np.asarray(source_array)
        if source_array.dtype.kind in "US":  # such as the fields of a line of text
            source_array = _parsed(source_array, as_dtype(dtype or FLOAT32))
    result = empty(source_array.shape, ctx, dtype)
    result[...] = source_array
    return result


def _parsed(texts: Array, dtype: DType) -> Array:
    try:
        return texts.astype(dtype)
    except (ValueError, OverflowError) as error:
        raise _NotNumbers(f"an NDArray holds real numbers, here of {dtype}: {error}") from None


class _NotNumbers(TypeError, ValueError):
    """Text is of the wrong type for an array, and MXNet's scripts catch a ValueError for it."""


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
    count = count_steps(start, stop, step)
    require(count * repeat <= MAX_SIZE, "the range is endless, or over the limit of 2^56 elements")
    start, stop = (0, start) if stop is None else (start, stop)
    if fits_int64(start) and fits_int64(step) and not is_floating(as_dtype(dtype or FLOAT32)):
        values = int(start) + int(step) * np.arange(max(count, 0)).astype(INT64)
    else:
        values = np.arange(start, stop, step)
    return array(values.repeat(repeat), ctx, dtype)


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    ctx: Context | None = None,
    dtype: Any = mx_real_t,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which `endpoint` includes."""
    if num == 0:
        return empty(0, ctx, dtype)
    return NDArray._call("_linspace", start, stop, num, endpoint, ctx, dtype)


def eye(
    N: int, M: int = 0, k: int = 0, ctx: Context | None = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """N rows and M columns, by default N, with ones on the diagonal k above the main one."""
    if N == 0:
        return zeros((0, M), ctx, dtype, **kwargs)
    return NDArray._call("_eye", N, M, k, ctx, dtype, **kwargs)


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
