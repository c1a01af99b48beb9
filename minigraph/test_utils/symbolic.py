"""Checks of a symbol against expected values, and against itself in other types and places."""

from __future__ import annotations

import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array, is_floating, require_choice
from minigraph.context import Context, current_context
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime import keys
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.compare import Tolerance, assert_almost_equal

Values = Sequence[Any] | Mapping[str, Any]


def by_name(
    label: str, values: Values | None, names: Sequence[str], every: bool = True
) -> dict[str, Any]:
    """Values that were given as a list or a dict, as a dict."""
    named = dict(values) if isinstance(values, Mapping) else None
    if named is None:
        listed = [] if values is None else list(values)
        if len(listed) > len(names):
            raise ValueError(f"{label} has {len(listed)} values, for {list(names)}")
        named = dict(zip(names, listed, strict=False))
    if set(named) - set(names) or (every and set(names) - set(named)):
        raise ValueError(f"{label} has values for {list(named)}, but the symbol has {list(names)}")
    return {name: named[name] for name in names if name in named}


def as_ndarray(value: Any, ctx: Context | None, dtype: Any) -> NDArray:
    """An NDArray is left as it is. The type "asnumpy" keeps a NumPy array's own."""
    if isinstance(value, NDArray):
        return value
    return nd.array(value, ctx, np.asarray(value).dtype if dtype == "asnumpy" else dtype)


def bound_arrays(
    sym: Symbol, location: Values, aux_states: Values | None, ctx: Context, dtype: Any
) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
    args = by_name("location", location, sym.list_arguments())
    states = by_name("aux_states", aux_states, sym.list_auxiliary_states())
    return (
        {name: as_ndarray(value, ctx, dtype) for name, value in args.items()},
        {name: as_ndarray(value, ctx, dtype) for name, value in states.items()},
    )


def simple_forward(
    sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any
) -> Any:
    """Run on NumPy inputs. Return the output, or a list if there are several."""
    ctx = ctx or current_context()
    executor = sym.bind(ctx, {name: nd.array(value, ctx) for name, value in inputs.items()})
    outputs = [output.asnumpy() for output in executor.forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Values,
    expected: Values,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Values | None = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    """Compare the outputs in inference with `expected`, and return them."""
    ctx = ctx or current_context()
    args, states = bound_arrays(sym, location, aux_states, ctx, dtype)
    outputs = sym.bind(ctx, args, aux_states=states).forward(is_train=False)
    names = sym.list_outputs()
    if isinstance(expected, Mapping):
        expected = [by_name("expected", expected, names).get(name) for name in names]
    if len(expected) > len(names):
        raise ValueError(f"expected has {len(expected)} values, for {names}")
    for name, output, wanted in zip(names, outputs, expected, strict=False):
        assert_almost_equal(output, wanted, rtol, atol, (name, "the expected value"), equal_nan)
    return outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Values,
    out_grads: Values | None,
    expected: Values,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    aux_states: Values | None = None,
    grad_req: str | Values = "write",
    ctx: Context | None = None,
    grad_stypes: Mapping[str, str] | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    """Compare the gradients in training with `expected`, and return them.

    Gradient arrays start as noise, which `write` must replace, `add` add to, and `null` leave.
    """
    ctx = ctx or current_context()
    args, states = bound_arrays(sym, location, aux_states, ctx, dtype)
    wanted = by_name("expected", expected, list(args), every=False)
    listed = [grad_req] * len(args) if isinstance(grad_req, str) else grad_req
    requests = by_name("grad_req", listed, list(args), every=False)
    gradients = {}
    for name in wanted:
        noise = nd.array(np.random.standard_normal(args[name].shape), ctx, args[name].dtype)
        gradients[name] = noise.tostype((grad_stypes or {}).get(name) or "default")  # type: ignore[arg-type]
    before = {name: gradient.asnumpy() for name, gradient in gradients.items()}

    executor = sym.bind(ctx, args, gradients, requests, states)
    executor.forward(is_train=True)
    if isinstance(out_grads, Mapping):
        out_grads = [out_grads.get(name) for name in sym.list_outputs()]
    heads = (
        [] if out_grads is None else [out_grads] if isinstance(out_grads, NDArray) else out_grads
    )
    executor.backward([None if head is None else as_ndarray(head, ctx, dtype) for head in heads])
    for name, gradient in gradients.items():
        request = requests.get(name, "null")
        value = np.asarray(wanted[name]) if request != "null" else 0
        value = value + before[name] if request != "write" else value
        names = f"the gradient of {name} ({request})", "the expected value"
        assert_almost_equal(gradient, value, rtol, atol, names, equal_nan)
    return gradients


def check_consistency(
    sym: Symbol | Sequence[Symbol],
    ctx_list: Sequence[Mapping[str, Any]],
    scale: float = 1.0,
    grad_req: str | Values = "write",
    arg_params: Mapping[str, Any] | None = None,
    aux_params: Mapping[str, Any] | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    raise_on_err: bool = True,
    ground_truth: Mapping[str, Any] | None = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> Mapping[str, Any]:
    """Bind with each set of `simple_bind` arguments, and compare all with the most precise.

    Returns the values that they were compared with: outputs and gradients, by name.
    """
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    executors = [
        symbol.simple_bind(grad_req=grad_req, **settings)
        for symbol, settings in zip(symbols, ctx_list, strict=True)
    ]
    dtypes = [np.dtype(executor.outputs[0].dtype) for executor in executors]
    coarsest = min(
        (t for t in [*dtypes, np.dtype(rand_type)] if is_floating(t)), key=lambda t: t.itemsize
    )

    def draw(shape: tuple[int, ...]) -> Array:
        # Every type holds these exactly, so rounding cannot move one across a kink or a tie.
        noise = (
            np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.normal(size=shape)
        )
        return np.asarray(noise * scale).astype(coarsest)

    first = executors[0]
    args = {name: draw(array.shape) for name, array in first.arg_dict.items()}
    values = {
        **args,
        **(arg_params or {}),
        **dict.fromkeys(first.aux_dict, 0),
        **(aux_params or {}),
    }
    heads = [draw(output.shape) for output in first.outputs]
    names = symbols[0].list_outputs()
    has_gradients = any(gradient is not None for gradient in first.grad_arrays)

    truth: Mapping[str, Any] = {}
    for training in (False, True)[: 1 + has_gradients]:
        results = [_run(each, values, heads if training else None, names) for each in executors]
        truth = ground_truth or results[max(range(len(dtypes)), key=lambda n: dtypes[n].itemsize)]
        for number, result in enumerate(results):
            place = f"entry {number}, {dtypes[number]} on {ctx_list[number]['ctx']}"
            for name in (name for name in result if name in truth):
                what = name if name in names else f"the gradient of {name}"
                labels = f"{what} ({place})", "the ground truth"
                try:
                    assert_almost_equal(result[name], truth[name], rtol, atol, labels, equal_nan)
                except AssertionError as error:
                    if raise_on_err:
                        raise
                    warnings.warn(str(error), stacklevel=2)
    return truth


def _run(
    executor: Executor,
    values: Mapping[str, Any],
    heads: Sequence[Array] | None,
    names: Sequence[str],
) -> dict[str, Array]:
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        array[:] = values[name]
    with keys.repeating():
        results = dict(zip(names, executor.forward(is_train=heads is not None), strict=True))
    if heads is not None:
        gradients = {name: array for name, array in executor.grad_dict.items() if array is not None}
        for gradient in gradients.values():
            gradient[:] = 0
        executor.backward([nd.array(head, dtype=head.dtype) for head in heads])
        results.update(gradients)
    return {name: array.asnumpy() for name, array in results.items()}


def check_speed(
    sym: Symbol,
    location: Mapping[str, Any] | None = None,
    ctx: Context | None = None,
    N: int = 20,
    grad_req: str | Values | None = None,
    typ: str = "whole",
    **kwargs: Any,
) -> float:
    """The seconds that one forward pass takes, or with `typ="whole"` forward and backward.

    Give values in `location`, or shapes as keywords.
    """
    require_choice(typ, ("whole", "forward"), "typ")
    location = location or {}
    shapes = {**kwargs, **{name: value.shape for name, value in location.items()}}
    executor = sym.simple_bind(ctx or current_context(), grad_req or "write", **shapes)
    for name, array in executor.arg_dict.items():
        array[:] = location[name] if name in location else np.random.uniform(0, 1, array.shape)

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            executor.forward(is_train=typ == "whole")
            if typ == "whole":
                executor.backward(executor.outputs)
        nd.waitall()
        return (time.perf_counter() - start) / count

    run(1)
    return run(N)
