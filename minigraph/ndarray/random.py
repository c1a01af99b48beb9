"""`mx.nd.random`: arrays of draws. `mx.random.seed` makes them repeatable on any device.

A parameter that is an array gives `shape` draws for each of its elements.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minigraph.base import FLOAT32, INT32
from minigraph.frontend.draws import draw, rate_of
from minigraph.frontend.functions import lookups
from minigraph.graph.attributes import as_shape
from minigraph.ndarray.creation import empty
from minigraph.ndarray.ndarray import API, NDArray
from minigraph.runtime.context import Context

_OWN = (
    *("exponential", "gamma", "generalized_negative_binomial", "multinomial", "negative_binomial"),
    *("normal", "poisson", "randint", "randn", "shuffle", "uniform"),
)
__getattr__, __dir__ = lookups(API, __name__, "_random_", _OWN)


def _draw(
    law: str,
    parameters: Mapping[str, Any],
    shape: Any,
    dtype: Any,
    ctx: Context | None,
    out: NDArray | None,
    extras: Mapping[str, Any],
) -> Any:
    arrays = [value for value in parameters.values() if isinstance(value, NDArray)]
    if out is not None:
        dtype, ctx = dtype or out.dtype, out.context
        shape = out.shape if shape is None and not arrays else shape
    sizes = as_shape(() if shape is None else shape)
    if arrays:
        first, ctx = arrays[0], ctx or arrays[0].context
        dtype = dtype or (first.dtype if law in ("uniform", "normal") else FLOAT32)
        if len({array.shape for array in arrays}) > 1:
            first = first.zeros_like() + arrays[1].zeros_like()  # of the shape they broadcast to
            parameters = {key: first + value for key, value in parameters.items()}
    if not all(sizes):  # to an operator, a size of 0 is one that is not known
        dtype = dtype or (INT32 if law == "randint" else FLOAT32)
        result = empty((first.shape if arrays else ()) + sizes, ctx, dtype)
    elif arrays:
        result = draw(NDArray, law, parameters, shape=sizes, dtype=dtype, **extras)
    else:
        return draw(
            NDArray, law, parameters, shape=sizes or (1,), dtype=dtype, ctx=ctx, out=out, **extras
        )
    return result.as_in_context(ctx or result.context) if out is None else result.copyto(out)


def uniform(
    low: Any = 0,
    high: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Draws from [low, high)."""
    return _draw("uniform", {"low": low, "high": high}, shape, dtype, ctx, out, kwargs)


def normal(
    loc: Any = 0,
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Normal draws with the mean `loc` and the standard deviation `scale`."""
    return _draw("normal", {"loc": loc, "scale": scale}, shape, dtype, ctx, out, kwargs)


def exponential(
    scale: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Exponential draws with the mean `scale`."""
    return _draw("exponential", {"lam": rate_of(scale)}, shape, dtype, ctx, out, kwargs)


def gamma(
    alpha: Any = 1,
    beta: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Gamma draws with the shape `alpha` and the scale `beta`."""
    return _draw("gamma", {"alpha": alpha, "beta": beta}, shape, dtype, ctx, out, kwargs)


def poisson(
    lam: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Poisson draws with the mean `lam`."""
    return _draw("poisson", {"lam": lam}, shape, dtype, ctx, out, kwargs)


def negative_binomial(
    k: Any = 1,
    p: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Counts of the failures before k successes, where a success has the probability p."""
    return _draw("negative_binomial", {"k": k, "p": p}, shape, dtype, ctx, out, kwargs)


def generalized_negative_binomial(
    mu: Any = 1,
    alpha: Any = 1,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Negative binomial draws with the mean mu and the variance mu + alpha * mu ** 2."""
    return _draw(
        "generalized_negative_binomial", {"mu": mu, "alpha": alpha}, shape, dtype, ctx, out, kwargs
    )


def randn(*shape: int, **kwargs: Any) -> Any:
    """`normal`, with the sizes as its arguments."""
    return normal(shape=shape, **kwargs)


def randint(
    low: int,
    high: int,
    shape: Any = None,
    dtype: Any = None,
    ctx: Context | None = None,
    out: NDArray | None = None,
    **kwargs: Any,
) -> Any:
    """Whole numbers from [low, high), by default as int32."""
    bounds = {"low": low, "high": high}
    numbers = {key: x.asscalar() if isinstance(x, NDArray) else x for key, x in bounds.items()}
    return _draw("randint", numbers, shape, dtype, ctx, out, kwargs)


def multinomial(
    data: NDArray,
    shape: Any = None,
    get_prob: bool = False,
    out: Any = None,
    dtype: Any = "int32",
    **kwargs: Any,
) -> Any:
    """Classes drawn from each row of probabilities, and with `get_prob` their log-probabilities."""
    return NDArray._call("_sample_multinomial", data, shape, get_prob, dtype, out, **kwargs)


def shuffle(data: NDArray, **kwargs: Any) -> Any:
    """The slices along the first axis, in a random order. `out=data` shuffles in place."""
    return NDArray._call("_shuffle", data, **kwargs)
