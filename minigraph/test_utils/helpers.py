"""Small things that MXNet's operator tests import."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.compat.util import setenv
from minigraph.context import Context, current_context, num_gpus
from minigraph.graph.node import ancestors
from minigraph.runtime.context import set_base_context
from minigraph.symbol.symbol import Symbol


def default_context() -> Context:
    return current_context()


def set_default_context(ctx: Context) -> None:
    set_base_context(ctx)


def list_gpus() -> range:
    return range(num_gpus())


def default_dtype() -> type:
    return np.float32


@contextlib.contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set variables for a block or a function: (name, value) or a dict. None unsets one."""
    wanted = dict([args] if len(args) == 2 else args[0])
    before = {name: os.environ.get(name) for name in wanted}
    try:
        _set_variables(wanted)
        yield
    finally:
        _set_variables(before)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        setenv(name, value)


@contextlib.contextmanager
def discard_stderr() -> Iterator[None]:
    """Silence standard error, for Python and for C."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as sink, contextlib.redirect_stderr(sink):
            os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def assert_exception(f: Callable[..., Any], exception_type: Any, *args: Any, **kwargs: Any) -> None:
    try:
        f(*args, **kwargs)
    except exception_type:
        return
    raise AssertionError(f"{getattr(f, '__name__', f)} did not raise {exception_type}")


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a test that depends on chance `n` tries."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def retried(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with contextlib.suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return retried

    return decorate


def np_reduce(dat: Array, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    """Reduce one axis at a time, with a function that takes only one."""
    axes = sorted(np.atleast_1d(range(dat.ndim) if axis is None else axis) % dat.ndim)
    result = functools.reduce(lambda x, at: numpy_reduce_func(x, axis=int(at)), axes[::-1], dat)
    return np.expand_dims(result, axes) if keepdims else result


def assign_each(the_input: Any, function: Callable[[Any], Any] | None) -> Array:
    """Apply a function of one number to each element."""
    values = np.array(the_input)
    return np.vectorize(function, otypes=[float])(values) if function else values


def assign_each2(input1: Any, input2: Any, function: Callable[[Any, Any], Any] | None) -> Array:
    first, second = np.array(input1), np.array(input2)
    return np.vectorize(function, otypes=[float])(first, second) if function else first


def collapse_sum_like(a: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes along which `shape` was broadcast to `a`."""
    padded = (1,) * (a.ndim - len(shape)) + tuple(shape)
    return np.reshape(a.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)), shape)


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    """Whether two symbols have the same operators in the same order."""
    first, second = ([node.op.name for node in ancestors(s._outputs)] for s in (sym1, sym2))
    return first == second
