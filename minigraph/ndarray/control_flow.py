"""Loops and branches over arrays, for `mx.nd.contrib`. They are plain Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from minigraph.base import require_type
from minigraph.ndarray.creation import zeros
from minigraph.ndarray.ndarray import NDArray

__all__ = ["cond", "foreach", "while_loop"]


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any) -> tuple[Any, Any]:
    """Call `outputs, states = body(row, states)` for each row of the first axis of `data`.

    Return the stacked outputs, and the last states. Each may be an array, or nested lists of them.
    """
    arrays: list[NDArray] = []
    _across(arrays.append, [data], "data")
    if len(lengths := {len(array) for array in arrays}) != 1:
        raise ValueError(f"the arrays of data must have one length, not {sorted(lengths)}")
    states, outputs = init_states, []
    for number in range(lengths.pop()):
        output, states = body(_across(lambda x, at=number: x[at], [data], "data"), states)
        outputs.append(output)
    return _stacked(outputs, len(outputs)), states


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
) -> tuple[Any, Any]:
    """Call `outputs, loop_vars = func(*loop_vars)` for as long as `cond(*loop_vars)` is true.

    Return the outputs, stacked and padded with zeros to `max_iterations` rows, and the variables.
    """
    if max_iterations is None:
        raise ValueError("while_loop needs max_iterations")
    limit = int(
        max_iterations.asscalar() if isinstance(max_iterations, NDArray) else max_iterations
    )
    variables, outputs = _listed(loop_vars), list[Any]()
    while len(outputs) < limit and cond(*variables):
        output, following = func(*variables)
        if len(following := _listed(following)) != len(variables):
            raise ValueError(f"func gave {len(following)} loop variables for {len(variables)}")
        outputs.append(output)
        variables = following
    return _stacked(outputs, limit), variables[0] if isinstance(loop_vars, NDArray) else variables


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
    """Call one of the two functions, by whether the one element of `pred` is true."""
    return then_func() if pred else else_func()


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [] if values is None else [values]


def _across(function: Callable[..., Any], nests: Sequence[Any], subject: str) -> Any:
    """Apply `function` to the arrays that are at the same place in each of some nested lists."""
    if all(isinstance(nest, NDArray) for nest in nests):
        return function(*nests)
    for nest in nests:
        require_type(nest, NDArray | list | tuple | None, subject, "arrays, or lists of them")
    lists = [_listed(nest) for nest in nests]
    if len(set(map(len, lists))) > 1:
        raise ValueError(f"{subject} must have the same number of arrays in each step")
    return [_across(function, each, subject) for each in zip(*lists, strict=True)]


def _stacked(outputs: Sequence[Any], length: int) -> Any:
    def stack(*rows: NDArray) -> Any:
        result = NDArray._call("stack", *rows)
        if len(rows) == length:
            return result
        padding = zeros((length - len(rows), *rows[0].shape), result.context, result.dtype)
        return NDArray._call("concat", result, padding, dim=0)

    return _across(stack, outputs, "the outputs") if outputs else []
