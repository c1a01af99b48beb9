"""`mx.nd.random`: arrays of draws. `mx.random.seed` makes them repeatable on any device."""

from __future__ import annotations

from typing import Any

from minigraph.graph.attributes import as_shape, require
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import Context

__all__ = ["normal", "randint", "randn", "uniform"]


def _draw(
    name: str, shape: Any, dtype: Any, ctx: Context | None, out: NDArray | None, **attrs: Any
) -> Any:
    if out is not None:
        shape, dtype = out.shape if shape is None else shape, dtype or out.dtype
    sizes = as_shape(() if shape is None else shape) or (1,)
    require(all(sizes), f"shape {sizes} has no elements to draw")
    return NDArray._call(name, shape=sizes, dtype=dtype, ctx=ctx, out=out, **attrs)


def _for_each(
    name: str,
    start: NDArray,
    width: NDArray,
    shape: Any,
    dtype: Any,
    ctx: Context | None,
    out: NDArray | None,
) -> Any:
    """Parameters that are arrays give `shape` draws for each of their elements."""
    sizes = as_shape(() if shape is None else shape)
    draws = _draw(name, start.shape + sizes, start.dtype, start.context, None)
    start, width = (each.reshape(each.shape + (1,) * len(sizes)) for each in (start, width))
    result = (start + width * draws).astype(dtype or start.dtype, copy=False)
    return result.as_in_context(ctx or start.context) if out is None else result.copyto(out)


def uniform(
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
) -> Any:
    """Draws from [low, high)."""
    if isinstance(low, NDArray):
        return _for_each("_random_uniform", low, high - low, shape, dtype, ctx, out)
    return _draw("_random_uniform", shape, dtype, ctx, out, low=low, high=high)


def normal(
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
) -> Any:
    if isinstance(loc, NDArray):
        return _for_each("_random_normal", loc, scale + loc * 0, shape, dtype, ctx, out)
    return _draw("_random_normal", shape, dtype, ctx, out, loc=loc, scale=scale)


def randn(*shape: int, **kwargs: Any) -> Any:
    return normal(shape=shape, **kwargs)


def randint(
    low: int,
    high: int,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    *,
    name: str | None = None,
) -> Any:
    """Whole numbers from [low, high), by default as int32."""
    return _draw("_random_randint", shape, dtype, ctx, out, low=low, high=high)
