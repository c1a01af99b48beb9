"""Comparing arrays, with MXNet's default tolerances."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import FLOAT16, FLOAT32, FLOAT64, Array, DType
from minigraph.ndarray.ndarray import NDArray

Tolerance = float | dict[Any, float] | None


def default_rtols() -> dict[DType, float]:
    return {FLOAT16: 1e-2, FLOAT32: 1e-4, FLOAT64: 1e-5}


def default_atols() -> dict[DType, float]:
    return {FLOAT16: 1e-1, FLOAT32: 1e-3, FLOAT64: 1e-20}


def get_tolerance(dat: Any, tol: Tolerance, default_tol: dict[DType, float]) -> float:
    """`tol` is a number, a dict by type, or None for the default. Integers must be exact."""
    if tol is not None and not isinstance(tol, dict):
        return tol
    by_type = {**default_tol, **{np.dtype(key): value for key, value in (tol or {}).items()}}
    return by_type.get(np.dtype(dat if isinstance(dat, type | str | np.dtype) else dat.dtype), 0)


def get_rtol(rtol: Tolerance = None, dtype: Any = FLOAT64) -> float:
    return get_tolerance(dtype, rtol, default_rtols())


def get_atol(atol: Tolerance = None, dtype: Any = FLOAT64) -> float:
    return get_tolerance(dtype, atol, default_atols())


def get_tols(x: Any, y: Any, rtol: Tolerance, atol: Tolerance) -> tuple[float, float]:
    """The tolerances of the less precise of two arrays."""
    dtypes = [each.dtype if hasattr(each, "dtype") else np.asarray(each).dtype for each in (x, y)]
    return max(get_rtol(rtol, t) for t in dtypes), max(get_atol(atol, t) for t in dtypes)


def same(a: Any, b: Any) -> bool:
    return np.array_equal(np.asarray(a), np.asarray(b))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether two NDArrays are the same memory."""
    first, second = array1._tensor, array2._tensor
    return first.overlaps(second) and (first.address, first.spec) == (second.address, second.spec)


def reldiff(a: Any, b: Any) -> float:
    a, b = np.asarray(a, FLOAT64), np.asarray(b, FLOAT64)
    difference = float(abs(a - b).sum())
    return difference and difference / float(abs(a).sum() + abs(b).sum())


def excess(a: Array, b: Array, rtol: float, atol: float | Array, equal_nan: bool) -> Array:
    """Each difference as a multiple of its tolerance: above 1 fails."""
    with np.errstate(all="ignore"):
        x, y = a.astype(FLOAT64), b.astype(FLOAT64)
        ratio = np.nan_to_num(abs(x - y) / (atol + rtol * abs(y)), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (equal_nan & np.isnan(x) & np.isnan(y)), 0, ratio)


def worst_index(ratios: Array) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(ratios.argmax(), ratios.shape))


def _pair(a: Any, b: Any, names: Sequence[str], use_broadcast: bool) -> tuple[Array, Array]:
    a, b = np.asarray(a), np.asarray(b)
    try:
        if use_broadcast or a.shape == b.shape:
            return np.broadcast_arrays(a, b)  # type: ignore[return-value]
    except ValueError:
        pass
    raise AssertionError(f"{names[0]} has shape {a.shape}, but {names[1]} has shape {b.shape}")


def almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    equal_nan: bool = False,
    use_broadcast: bool = True,
) -> bool:
    a, b = _pair(a, b, ("a", "b"), use_broadcast)
    return bool((excess(a, b, *get_tols(a, b, rtol, atol), equal_nan) <= 1).all())


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Require |a - b| <= atol + rtol * |b|. A failure gives the worst index and both values."""
    a, b = _pair(a, b, names, use_broadcast)
    assert_almost_equal_with_err(a, b, rtol, atol, 0, names, equal_nan)


def assert_almost_equal_with_err(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    etol: float | None = None,
    names: Sequence[str] = ("a", "b"),
    equal_nan: bool = False,
    mismatches: tuple[int, int] = (10, 10),
) -> None:
    """Like `assert_almost_equal`, but the share `etol` of the elements may differ."""
    a, b = _pair(a, b, names, use_broadcast=True)
    rtol, atol = get_tols(a, b, rtol, atol)
    ratios = excess(a, b, rtol, atol, equal_nan)
    wrong = int((ratios > 1).sum())
    if wrong > (etol or 0) * ratios.size:
        at = worst_index(ratios)
        raise AssertionError(
            f"{names[0]} differs from {names[1]} in {wrong} of {ratios.size} values "
            f"(rtol={rtol:g}, atol={atol:g}). The worst is at index {at}: "
            f"{names[0]} has {a[at]!s}, {names[1]} has {b[at]!s}"
        )


def assert_allclose(
    a: Any, b: Any, rtol: float = 1e-07, atol: float = 0, equal_nan: bool = True
) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def _without_nan(a: Any, b: Any) -> list[Array]:
    either = np.isnan(np.asarray(a)) | np.isnan(np.asarray(b))
    return [np.where(either, 0, np.asarray(each)) for each in (a, b)]


def almost_equal_ignore_nan(a: Any, b: Any, rtol: Tolerance = None, atol: Tolerance = None) -> bool:
    a, b = _without_nan(a, b)
    return almost_equal(a, b, rtol, atol)


def assert_almost_equal_ignore_nan(
    a: Any,
    b: Any,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    names: Sequence[str] = ("a", "b"),
) -> None:
    """Compare only where neither array is NaN."""
    a, b = _without_nan(a, b)
    assert_almost_equal(a, b, rtol, atol, names)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Tolerance = None, atol: Tolerance = None) -> None:
    if isinstance(t1, tuple):
        for first, second in zip(t1, t2, strict=True):
            compare_ndarray_tuple(first, second, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)
