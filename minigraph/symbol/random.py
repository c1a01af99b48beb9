"""`mx.sym.random`: symbols that draw anew at each forward pass.

A parameter that is a symbol gives `shape` draws for each of its elements.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minigraph.frontend.draws import draw, rate_of
from minigraph.frontend.functions import lookups
from minigraph.runtime.context import Context
from minigraph.symbol.symbol import API, Symbol

_OWN = (
    *("exponential", "gamma", "generalized_negative_binomial", "multinomial", "negative_binomial"),
    *("normal", "poisson", "randint", "randn", "shuffle", "uniform"),
)
__getattr__, __dir__ = lookups(API, __name__, "_random_", _OWN)


def _or_context_fourth(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let it also take its arguments in the operator's order, which has a context fourth."""

    @functools.wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 4 or (len(args) == 4 and (args[3] is None or _names_a_context(args[3]))):
            later = dict(zip(("ctx", "dtype", *API.extras), args[3:], strict=False))
            return function(*args[:3], **later, **kwargs)
        return function(*args, **kwargs)

    return either


def _names_a_context(value: Any) -> bool:
    return isinstance(value, Context) or (
        isinstance(value, str) and value[:3] in ("", "cpu", "gpu")
    )


@_or_context_fourth
def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Draws from [low, high)."""
    return draw(Symbol, "uniform", {"low": low, "high": high}, shape=shape, dtype=dtype, **kwargs)


@_or_context_fourth
def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Normal draws with the mean `loc` and the standard deviation `scale`."""
    return draw(Symbol, "normal", {"loc": loc, "scale": scale}, shape=shape, dtype=dtype, **kwargs)


def exponential(scale: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    """Exponential draws with the mean `scale`."""
    return draw(Symbol, "exponential", {"lam": rate_of(scale)}, shape=shape, dtype=dtype, **kwargs)


def gamma(
    alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Gamma draws with the shape `alpha` and the scale `beta`."""
    return draw(Symbol, "gamma", {"alpha": alpha, "beta": beta}, shape=shape, dtype=dtype, **kwargs)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    """Poisson draws with the mean `lam`."""
    return draw(Symbol, "poisson", {"lam": lam}, shape=shape, dtype=dtype, **kwargs)


def negative_binomial(
    k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Counts of the failures before k successes, where a success has the probability p."""
    return draw(Symbol, "negative_binomial", {"k": k, "p": p}, shape=shape, dtype=dtype, **kwargs)


def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, **kwargs: Any
) -> Any:
    """Negative binomial draws with the mean mu and the variance mu + alpha * mu ** 2."""
    return draw(
        Symbol,
        "generalized_negative_binomial",
        {"mu": mu, "alpha": alpha},
        shape=shape,
        dtype=dtype,
        **kwargs,
    )


def randn(*shape: int, **kwargs: Any) -> Any:
    """`normal`, with the sizes as its arguments."""
    return normal(shape=shape, **kwargs)


@_or_context_fourth
def randint(low: int, high: int, shape: Any = None, dtype: Any = None, **kwargs: Any) -> Any:
    """Whole numbers from [low, high), by default as int32."""
    return Symbol._call("_random_randint", low, high, shape or (), dtype=dtype or "int32", **kwargs)


def multinomial(
    data: Symbol, shape: Any = None, get_prob: bool = True, dtype: Any = "int32", **kwargs: Any
) -> Any:
    """Classes drawn from each row of probabilities, and with `get_prob` their log-probabilities.

    As in MXNet, `get_prob` is on by default here, and off for arrays.
    """
    return Symbol._call("_sample_multinomial", data, shape or (), get_prob, dtype, **kwargs)


def shuffle(data: Symbol, **kwargs: Any) -> Any:
    """The slices along the first axis, in a random order."""
    return Symbol._call("_shuffle", data, **kwargs)
