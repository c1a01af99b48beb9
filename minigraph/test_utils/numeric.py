"""Gradients against finite differences, without false alarms at kinks and ties.

The differences are taken in float64, whatever type is being checked. Where the slopes on the two
sides of an element disagree, the step shrinks until they agree. If they never do, the element is
on a kink, and its gradient is right if two things hold: it lies among the slopes around the kink,
and just off the kink, on either side, the gradient matches the differences.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import FLOAT16, FLOAT32, FLOAT64, Array, DType, MXNetError, is_floating
from minigraph.context import Context, current_context
from minigraph.gluon.block import Block
from minigraph.gluon.tracing import Traced
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime import keys
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.compare import Tolerance, get_atol, get_rtol
from minigraph.test_utils.symbolic import Values, as_ndarray, bound_arrays

Index = tuple[int, ...]


def default_numeric_eps() -> dict[DType, float]:
    return {FLOAT16: 2.0**-6, FLOAT32: 2.0**-9, FLOAT64: 2.0**-14}


def numeric_grad(
    executor: Executor,
    location: Mapping[str, Any],
    aux_states: Mapping[str, Any] | None = None,
    eps: float = 1e-4,
    use_forward_train: bool = True,
    dtype: Any = np.float32,
) -> dict[str, Array]:
    """Plain central differences, `eps` apart, of the sum of the first output."""

    def total(name: str, values: Array) -> tuple[float, Array]:
        executor.copy_params_from({name: values}, aux_states)
        with keys.repeating():
            output = executor.forward(use_forward_train)[0].asnumpy()
        return float(output.sum(dtype=FLOAT64)), executor.arg_dict[name].asnumpy().astype(FLOAT64)

    executor.copy_params_from(location)
    gradients = {name: np.zeros(value.shape, dtype) for name, value in location.items()}
    for name, gradient in gradients.items():
        start = executor.arg_dict[name].asnumpy()
        for index in np.ndindex(start.shape) if is_floating(start.dtype) else ():
            step = np.zeros(start.shape)
            step[index] = eps / 2
            (high, right), (low, left) = total(name, start + step), total(name, start - step)
            gradient[index] = (high - low) / ((right - left)[index] or eps)
        executor.arg_dict[name][:] = start
    return gradients


def check_numeric_gradient(
    sym: Symbol | Block,
    location: Values,
    aux_states: Values | None = None,
    numeric_eps: float | None = None,
    rtol: Tolerance = None,
    atol: Tolerance = None,
    grad_nodes: Sequence[str] | Mapping[str, str] | None = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Mapping[str, str] | None = None,
    dtype: Any = np.float32,
    *,
    samples: int | None = None,
) -> None:
    """Check the gradient of a random weighting of all the outputs.

    `grad_nodes` names the arguments to check, or maps them to a `grad_req`. `samples` checks only
    so many elements of each, chosen at random. For a Gluon block, `location` has only the inputs,
    and the gradients of those and of the trained parameters are checked.
    """
    ctx = ctx or current_context()
    if isinstance(sym, Block):
        sym, location, aux_states, varied = _from_block(sym, location, ctx, dtype)
        grad_nodes = varied if grad_nodes is None else grad_nodes
    args, states = bound_arrays(sym, location, aux_states, ctx, dtype)
    if grad_nodes is None:
        grad_nodes = [name for name, array in args.items() if is_floating(np.dtype(array.dtype))]
    requests = grad_nodes if isinstance(grad_nodes, Mapping) else dict.fromkeys(grad_nodes, "write")
    if strangers := sorted(set(requests) - set(args)):
        raise ValueError(f"grad_nodes names {strangers}, but the arguments are {list(args)}")
    requests = {name: request for name, request in requests.items() if request != "null"}

    subject = Objective(sym, ctx, args, states, requests, grad_stype_dict or {}, use_forward_train)
    gradients = subject.gradients()
    precise = subject.widened()
    step = numeric_eps or default_numeric_eps()[np.dtype(dtype)]
    for name, gradient in gradients.items():
        judge = _Judge(precise, name, step, get_rtol(rtol, gradient), get_atol(atol, gradient))
        chosen = np.random.permutation(gradient.size)[:samples]
        indices = [tuple(map(int, np.unravel_index(at, gradient.shape))) for at in sorted(chosen)]
        if faults := judge.faults(gradient, indices):
            _, index, found, slope = max(faults)
            raise AssertionError(
                f"the gradient of {name} differs from finite differences in {len(faults)} of "
                f"{len(indices)} values (rtol={judge.rtol:g}, atol={judge.atol:g}). The worst is "
                f"at index {index}: backward gives {found:.9g}, the differences give {slope:.9g}"
            )


def _from_block(
    block: Block, location: Values, ctx: Context, dtype: Any
) -> tuple[Symbol, Values, Values, list[str]]:
    """The symbol, its arguments, its states, and the names of what has a gradient."""
    traced = Traced(block, location)
    inputs = {name: as_ndarray(x, ctx, dtype) for name, x in traced.by_name(location).items()}
    values = traced.values({name: x.shape for name, x in inputs.items()})
    values = {name: x.as_in_context(ctx) for name, x in values.items()}
    states = {name: values.pop(name) for name in traced.symbol.list_auxiliary_states()}
    varied = [name for name, x in inputs.items() if is_floating(np.dtype(x.dtype))]
    return traced.symbol, inputs | values, states, [*varied, *traced.requests("write")]


class Objective:
    """The weighted sum of a symbol's outputs, on copies of the given arrays."""

    def __init__(
        self,
        sym: Symbol,
        ctx: Context,
        args: Mapping[str, NDArray],
        states: Mapping[str, NDArray],
        requests: Mapping[str, str],
        stypes: Mapping[str, str],
        training: bool,
        weights: Sequence[Array] = (),
    ) -> None:
        self._sym, self._ctx, self._requests, self._training = sym, ctx, requests, training
        self._states = states
        gradients = {
            name: nd.zeros(args[name].shape, ctx, args[name].dtype, stypes.get(name))  # type: ignore[arg-type]
            for name in requests
        }
        self.args, aux = ({n: x.copyto(ctx) for n, x in each.items()} for each in (args, states))
        self._executor = sym.bind(ctx, self.args, gradients, requests, aux)
        # Multiples of 1/256, which every type holds exactly.
        shapes = [output.shape for output in self._executor.outputs]
        self.weights = weights or [np.random.randint(64, 320, shape) / 256 for shape in shapes]
        types = sym.get_internals().infer_type(**{n: x.dtype for n, x in args.items()})[1] or []
        self.epsilon = max(
            float(np.finfo(t).eps) for t in [*types, float] if is_floating(np.dtype(t))
        )

    def widened(self) -> Objective:
        """The same in dense float64, if the graph allows that."""
        args, states = (
            {name: _widened(array) for name, array in arrays.items()}
            for arrays in (self.args, self._states)
        )
        requests = dict.fromkeys(self._requests, "write")
        try:
            return Objective(
                self._sym, self._ctx, args, states, requests, {}, self._training, self.weights
            )
        except MXNetError:
            return self

    def terms(self) -> Array:
        self._executor.copy_params_from({}, self._states)
        with keys.repeating():
            outputs = self._executor.forward(self._training)
        pairs = zip(outputs, self.weights, strict=True)
        return np.concatenate([np.ravel(output.asnumpy() * weight) for output, weight in pairs])

    def gradients(self) -> dict[str, Array]:
        arrays = {name: self._executor.grad_dict[name] for name in self._requests}
        for array in arrays.values():
            array[:] = 1
        self.terms()
        self._executor.backward([nd.array(weight, dtype=FLOAT64) for weight in self.weights])
        return {name: x.asnumpy() - (self._requests[name] == "add") for name, x in arrays.items()}


def _widened(array: NDArray) -> NDArray:
    values = array.asnumpy()
    return nd.array(values, array.context, FLOAT64 if is_floating(values.dtype) else values.dtype)


class _Slopes(NamedTuple):
    """Each output has a slope on either side. These are the sums of the lesser and greater."""

    low: float
    high: float
    noise: float  # what rounding may have added to them

    @property
    def central(self) -> float:
        return (self.low + self.high) / 2


class _Fault(NamedTuple):
    size: float
    at: Index
    gradient: float
    slope: float


class _Judge:
    """Decides about the gradient of one argument."""

    def __init__(
        self, objective: Objective, name: str, step: float, rtol: float, atol: float
    ) -> None:
        self._objective, self._name, self._first_step = objective, name, step
        self.rtol, self.atol = rtol, atol
        self._array = objective.args[name]
        self._home = self._array.asnumpy().astype(FLOAT64)
        self._least_step = 8 * objective.epsilon**0.5

    def faults(self, gradient: Array, indices: Sequence[Index]) -> list[_Fault]:
        doubts = self._doubts(self._home, gradient, indices)
        if not doubts:
            return []
        nudge = np.maximum(abs(self._home), 1) * min(self._least_step * 256, 0.02)
        noise = np.random.uniform(0.5, 1, nudge.shape) * np.random.choice([-1, 1], nudge.shape)
        faults = {}
        for point in self._home + nudge * noise, self._home - nudge * noise:
            nearby = self._gradient_at(point)
            for index, slopes in self._doubts(point, nearby, list(doubts)).items():
                if not self._admits(slopes.low, slopes.high, slopes.noise, nearby[index]):
                    faults[index] = _fault(index, nearby[index], slopes)
        # A tie goes to the first or the last of its elements, as it does on a slight ramp.
        ramp = np.linspace(0.5, 1, nudge.size).reshape(nudge.shape) * nudge.max() / 16
        shifts = [
            sign * shift for shift in (ramp, np.flip(ramp), nudge * noise) for sign in (1, -1)
        ]
        around = [self._gradient_at(self._home + shift) for shift in shifts]
        for index, slopes in doubts.items():
            seen = [] if index in faults else [each[index] for each in around]
            low, high = min([slopes.low, *seen]), max([slopes.high, *seen])
            if not self._admits(low, high, slopes.noise, gradient[index]):
                faults[index] = _fault(index, gradient[index], slopes)
        self._array[:] = self._home
        return list(faults.values())

    def _admits(self, low: float, high: float, noise: float, value: float) -> bool:
        slack = self.atol + self.rtol * min(abs(low), abs(high)) + noise
        return bool(low - slack <= float(value) <= high + slack)

    def _gradient_at(self, point: Array) -> Array:
        self._array[:] = point
        return self._objective.gradients()[self._name]

    def _doubts(
        self, point: Array, gradient: Array, indices: Sequence[Index]
    ) -> dict[Index, _Slopes]:
        """The elements where no step shows a smooth function with this gradient."""
        self._array[:] = point
        start, base = self._array.asnumpy(), self._objective.terms()
        doubts = {}
        for index in indices:
            for slopes in self._slopes(start.copy(), base, index):
                smooth = self._admits(slopes.central, slopes.central, slopes.noise, slopes.high)
                if smooth and self._admits(
                    slopes.central, slopes.central, slopes.noise, gradient[index]
                ):
                    break
            else:
                doubts[index] = slopes
        self._array[:] = self._home
        return doubts

    def _slopes(self, values: Array, base: Array, index: Index) -> Iterator[_Slopes]:
        """The slopes at ever smaller steps, down to where rounding would take over."""
        x = float(values[index])
        least = self._least_step * max(abs(x), 1)
        step = max(self._first_step, least)
        while True:
            sides = []
            for sign in 1, -1:
                values[index] = x + sign * step
                self._array[:] = values
                with np.errstate(all="ignore"):
                    terms = self._objective.terms()
                    sides.append(
                        np.where(terms == base, 0, terms - base) / (float(values[index]) - x)
                    )
            moved = (sides[0] != 0) | (sides[1] != 0)
            scale = max(abs(base[moved]).sum(), abs(base[np.isfinite(base)]).max(initial=0))
            noise = 4 * self._objective.epsilon * float(scale) / step
            yield _Slopes(float(np.minimum(*sides).sum()), float(np.maximum(*sides).sum()), noise)
            if step <= least:
                return
            step = max(step / 16, least)


def _fault(index: Index, gradient: float, slopes: _Slopes) -> _Fault:
    size = float(np.nan_to_num(abs(float(gradient) - slopes.central), nan=np.inf))
    return _Fault(size, index, float(gradient), slopes.central)
