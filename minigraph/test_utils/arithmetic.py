"""Checks of an elementwise operator that make use of its expressions."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import FLOAT64, Array, DType
from minigraph.context import Context
from minigraph.families.elementwise import Elementwise
from minigraph.graph import expr
from minigraph.graph.expr import Expr
from minigraph.graph.formula import placeholders
from minigraph.graph.node import Node
from minigraph.graph.slopes import slope
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.branches import Range, find_points, unreached
from minigraph.test_utils.expressions import Evaluator, as_text
from minigraph.test_utils.subject import allowed_error

_HEAD = -1.375  # neither 1 nor positive, so that a derivative must use it
_PERIODIC = ("sin", "cos", "tan", "fmod")


@dataclass(frozen=True)
class _Flat(Elementwise):
    """An operator's arithmetic on vectors of one type, whatever its own rules ask for."""

    op: Elementwise

    def input_names(self) -> Sequence[str]:
        return self.op.input_names()

    def scalar(self, *values: Expr) -> Any:
        return self.op.scalar(*values)

    def derivative(self, *values: Expr) -> Any:
        return self.op.derivative(*values)


class _Truth(NamedTuple):
    """For the output and each gradient, at the points that a type can hold."""

    points: Array
    values: Array
    tolerances: Array  # NaN where float64 has no opinion


def _quiet(method: Callable[..., Any]) -> Callable[..., Any]:
    """Overflow and NaN are what is being looked for."""
    return np.errstate(all="ignore")(method)


class Arithmetic:
    """An operator's expressions, and points that reach all their branches."""

    @_quiet
    def __init__(self, op: Elementwise, ranges: Sequence[Range], gradients: Sequence[str]) -> None:
        self._op, self._ranges, self._names = op, ranges, list(op.input_names())
        self._inputs = inputs = placeholders(len(self._names))
        self._result = expr.constant(op.scalar(*inputs))
        head, self._output = expr.constant(_HEAD), expr.rounded(self._result)
        given = op.derivative(head, *inputs, self._output) if gradients else ()
        self._given = {
            position: expr.constant(each)
            for position, each in enumerate(given if isinstance(given, tuple) else (given,))
            if position < len(inputs) and self._names[position] in gradients
        }
        self._labels = {id(x): name for x, name in zip(inputs, self._names, strict=True)}
        self._labels |= {id(head): "grad", id(self._output): "output"}
        self._all = Evaluator([self._result, *self._given.values()])
        self.points = find_points(self._all, ranges)
        self._truths = functools.cache(self._truth)

    @_quiet
    def edges(self) -> Array:
        """The values of the inputs at which the result starts or stops being finite."""
        forward = Evaluator([self._result])
        is_finite = np.isfinite(forward.results(self.points)[0])
        found = []
        for axis in range(len(self._inputs)):
            for side in -1, 1:
                beside = np.isfinite(forward.results(self._moved(self.points, axis, side))[0])
                found.append(self.points[axis, beside != is_finite])
        return np.unique(np.round(np.concatenate(found), 9))

    @_quiet
    def warn_of_unreached_branches(self) -> None:
        points = [self.points]
        for axis in range(len(self._inputs)):
            for special in np.nan, *filter(np.isinf, self._ranges[axis]):
                points.append(self.points[:, :: max(self.points.shape[1] // 200, 1)].copy())
                points[-1][axis] = special
        missed = unreached(self._all, self._all(np.hstack(points)))
        texts = [f"{as_text(node, self._labels)} is never {truth}" for node, truth in missed]
        if texts:
            cases = "; ".join(dict.fromkeys(texts))
            warnings.warn(f"{self._op.name} has a branch that was never reached: {cases}", None, 4)

    @_quiet
    def check_derivative(self) -> None:
        """Compare each gradient with the one that differentiating `scalar` gives, in float64.

        At a kink, anything between the slopes on its two sides is right.
        """
        points = self.points[:, np.isfinite(Evaluator([self._result]).results(self.points)[0])]
        for axis, given in self._given.items():
            both = Evaluator([given, _HEAD * self._slope(self._result, axis)])
            found, here = both.results(points)
            near = np.array([both.results(self._moved(points, axis, n))[1] for n in (-1, 1)])
            far = np.array([both.results(self._moved(points, axis, n))[1] for n in (-1e6, 1e6)])
            # A case such as x == 0 has a value, but no slope of its own.
            slopes = [np.where(self._is_isolated(points, axis), np.nan, here), *near]
            low, high = np.fmin.reduce(slopes), np.fmax.reduce(slopes)
            steepest = abs(here[np.isfinite(here)]).max(initial=0)
            slack = 16 * both.rounding_error(points).sum(0) + 1e-6 * np.fmin(abs(low), abs(high))
            slack += 1e-12 * min(steepest, 1)
            is_wrong = ~((low - slack <= found) & (found <= high + slack))
            has_no_slope = ~np.isfinite(near).all(0) | (abs(near) > 2 * abs(far) + 1).any(0)
            is_wrong &= np.isfinite(high - low) & (np.isfinite(found) | ~has_no_slope)
            is_wrong &= np.fmax(abs(low), abs(high)) < 1e100
            if is_wrong.any():
                at = _plainest(points, is_wrong)
                raise AssertionError(
                    f"the gradient of {self._names[axis]} of {self._op.name} is wrong at "
                    f"{self._place(points[:, at])}: its slope is {found[at] / _HEAD + 0:.9g}, but "
                    f"differentiating scalar gives {near[:, at].mean() / _HEAD + 0:.9g}"
                )

    @_quiet
    def check_accuracy(self, ctx: Context, dtype: DType, label: str, accepted: float) -> None:
        """Run the compiled kernels at all the points, and compare them with float64."""
        points, expected, tolerances = self._truths(dtype)
        if not points.size:
            return
        node = Node.named(
            _Flat(self._op), [sym.var(n)._outputs[0] for n in self._names], "flat", {}
        )
        arrays = [nd.array(row, ctx, dtype) for row in points]
        gradients = {self._names[axis]: nd.zeros_like(arrays[axis]) for axis in self._given}
        executor = Symbol(node.entries).bind(ctx, arrays, gradients)
        results = [executor.forward(is_train=True)[0], *gradients.values()]
        if gradients:
            executor.backward(nd.full(points.shape[1:], _HEAD, ctx, dtype))
        nouns = ["the output", *(f"the gradient of {name}" for name in gradients)]
        for row, (noun, result) in enumerate(zip(nouns, results, strict=True)):
            found = result.asnumpy().astype(FLOAT64)
            is_wrong = ~(abs(found - expected[row]) <= tolerances[row] + accepted) & ~np.isnan(
                tolerances[row]
            )
            if is_wrong.any():
                at = _plainest(points, is_wrong)
                factor = _HEAD if row else 1
                raise AssertionError(
                    f"{noun} of {label} is {found[at] / factor + 0:.9g} at "
                    f"{self._place(points[:, at])}, where float64 gives "
                    f"{expected[row, at] / factor + 0:.9g}. A step in it overflows, underflows or "
                    "cancels. To fix: rearrange it, as with expr.softplus, expm1 or log1p; or "
                    "give input_range or absolute_error if this cannot matter."
                )

    def _truth(self, dtype: DType) -> _Truth:
        limits, error = np.finfo(dtype), allowed_error(dtype)
        points = np.unique(self.points.astype(dtype).astype(FLOAT64), axis=1)
        sizes, (low, high) = abs(points), np.array(self._ranges).T[..., None]
        is_normal = (sizes == 0) | ((limits.tiny <= sizes) & (sizes <= limits.max))
        points = points[:, (is_normal & (low <= points) & (points <= high)).all(0)]
        values, expected = self._all(points), self._all.results(points)
        # An error is forgiven if rounding the inputs would have caused it too.
        tolerances = abs(expected)
        is_clear = self._all.same_piece(values, self._all(points, dtype))
        for axis, x in enumerate(points):
            slopes = Evaluator([self._slope(root, axis) for root in self._all.roots])
            tolerances = tolerances + np.where(x == 0, 0, abs(slopes.results(points) * x))
            for side in -1, 1:
                moved = points.copy()
                moved[axis] *= 1 + side * error
                is_clear &= self._all.same_piece(values, self._all(moved))
        # So is one that is small beside the inputs, or, in a gradient, beside ordinary slopes.
        sizes = abs(points).max(0, initial=0)
        ordinary = abs(expected[:, (sizes > 0.1) & (sizes < 4)])
        scales = [max(np.median([1, *row[np.isfinite(row)]]), 1) for row in ordinary]
        tolerances[0] += scales[0] * np.minimum(sizes, 1)
        tolerances[1:] += np.array(scales[1:])[:, None]
        fits = abs(expected) < limits.max / 4
        is_judged = fits & fits[0] & np.isfinite(tolerances)
        tolerances = np.where(is_clear, error * tolerances + limits.tiny, limits.max)
        return _Truth(points, expected, np.where(is_judged, tolerances, np.nan))

    @_quiet
    def check_limits(self, keeps_nan: bool) -> None:
        """A function of one number must keep a NaN, and reach its limits at the infinities."""
        if len(self._inputs) > 1:
            return
        forward, name = Evaluator([self._result]), self._op.name
        is_test = np.isin(forward.results(self.points), (0, 1)).all()  # such as a comparison
        result = forward.results(np.array([[np.nan]]))[0, 0]
        if keeps_nan and not is_test and not np.isnan(result):
            raise AssertionError(f"{name} turns NaN into {result}")
        for end in filter(np.isinf, self._ranges[0]):
            points = np.sign(end) * np.array([[1e11 + 0.37, 1e13 + 0.71, 1e30, np.inf]])
            values, (*far, limit) = forward(points), forward.results(points)[0]
            angles = [node.args[0] for node in forward.nodes if node.kind in _PERIODIC]
            if any(np.isinf(values[id(angle)][-1]) for angle in angles):
                continue  # a periodic function has no limit there, so NaN is right
            grows = 1e5 < abs(far[0]) < abs(far[1]) < abs(far[2])
            if (grows or np.allclose(far, far[0])) and np.isnan(limit):
                raise AssertionError(f"{name} gives NaN at {end}, but {far[2]:g} at {points[0, 2]}")

    def _slope(self, result: Expr, axis: int) -> Expr:
        found = slope(result, self._inputs[axis])
        return expr.constant(0) if found is None else found

    def _is_isolated(self, points: Array, axis: int) -> Array:
        """Whether an equality holds at the point and on neither side of it."""
        forward = Evaluator([self._result])
        here, left, right = (forward(self._moved(points, axis, side)) for side in (0, -1, 1))
        tests = [id(node) for node in forward.steps if node.kind in ("equal", "not_equal")]
        is_near = (points[axis] == 0) | (abs(points[axis]) > 1e-6)  # or a step is a long way
        changes = [(here[n] != left[n]) & (here[n] != right[n]) for n in tests]
        return np.asarray(np.any(changes, axis=0) & is_near)

    @staticmethod
    def _moved(points: Array, axis: int, steps: float) -> Array:
        """One step is just beyond what rounding could hide."""
        moved = points.copy()
        moved[axis] += steps * np.maximum(abs(points[axis]) * 2.0**-40, 2.0**-46)
        return moved

    def _place(self, point: Array) -> str:
        return ", ".join(f"{name}={x:.9g}" for name, x in zip(self._names, point, strict=True))


def _plainest(points: Array, is_wrong: Array) -> int:
    """A failing point of a size near 1, but not the very nearest, which lies on an edge."""
    failing = np.flatnonzero(is_wrong)
    distances = abs(np.log(np.where(points == 0, 1, abs(points)))).sum(0)[failing]
    return int(failing[distances.argsort()[min(len(failing) // 2, 8)]])
