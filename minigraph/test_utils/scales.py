"""Checks of any operator on very large and very small inputs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigraph.base import FLOAT64, DType, MXNetError, is_floating
from minigraph.context import Context
from minigraph.test_utils.branches import Range
from minigraph.test_utils.directional import Directions
from minigraph.test_utils.helpers import environment
from minigraph.test_utils.subject import Results, Subject, allowed_error, compare, held_exactly

# Powers of two, by which every type multiplies exactly.
_SCALES = [2.0**exponent for exponent in (2, 4, 7, 12, 20, 70, -4, -10, -30, -80)]
_MOST_FOR_DIFFERENCES = 2.0**20  # beyond that, the smallest step is too long for a sine


class _Truth(NamedTuple):
    scale: float
    values: Results
    results: Results
    slack: dict[str, float]  # how far rounding the inputs could move each result


class Scales:
    """The inputs that were drawn at random, multiplied by each scale that stays in the domain."""

    def __init__(self, subject: Subject, values: Results, limits: Range) -> None:
        self._subject, self._values, self._limits = subject, values, limits
        self._drawn = [name for name in subject.names if name not in subject.given]
        self._truths = functools.cache(lambda dtype: list(self._find_truths(dtype)))

    def check_gradients(self, names: Sequence[str]) -> None:
        for scale, values, _, _ in self._truths(FLOAT64):
            if scale > _MOST_FOR_DIFFERENCES:
                continue
            # Values that float16 holds would often tie.
            directions = Directions(self._subject.symbol, self._shaken(values, 1e-4), names)
            for name in names if directions.is_finite else ():
                if fault := directions.find_fault(name):
                    raise AssertionError(f"in {self._subject.name}, {_words(scale)}, {fault}")

    def check_accuracy(self, ctx: Context, dtype: DType, label: str, accepted: float) -> None:
        for scale, values, truth, slack in self._truths(dtype):
            with np.errstate(all="ignore"):
                results = self._subject.run(values, dtype, ctx)
            place, total = (
                f"{label}, {_words(scale)},",
                {n: 2 * x + accepted for n, x in slack.items()},
            )
            compare(results, truth, dtype, place, "numpy in float64", total)

    def _find_truths(self, dtype: DType) -> Iterator[_Truth]:
        limits = np.finfo(dtype)
        for scale in _SCALES if self._drawn else ():
            if not 16 * float(limits.tiny) <= scale <= float(limits.max) / 8:
                continue
            with np.errstate(all="ignore"), environment("MINIGRAPH_CPU", "numpy"):
                values = dict(self._values)
                for name in self._drawn:
                    values[name] = held_exactly(np.clip(values[name] * scale, *self._limits), dtype)
                try:
                    truth = self._subject.run(values, FLOAT64)
                    other = self._subject.run(self._shaken(values, allowed_error(dtype)), FLOAT64)
                except (MXNetError, ValueError):  # it refuses what is outside its domain
                    continue
                slack = {n: float(abs(1.0 * x - other[n]).max(initial=0)) for n, x in truth.items()}
                tensors = [*values.values(), *truth.values(), *other.values()]
                fits = all((abs(1.0 * x) < limits.max / 4).all() for x in tensors)
            if fits:
                yield _Truth(scale, values, truth, slack)

    def _shaken(self, values: Results, error: float) -> Results:
        random, shaken = np.random.RandomState(0), dict(values)
        for name in self._drawn:
            if is_floating(values[name].dtype):
                factors = 1 + error * random.standard_normal(values[name].shape)
                shaken[name] = np.asarray(values[name] * factors)
        return shaken


def _words(scale: float) -> str:
    return f"with inputs {scale:.3g} times their ordinary size"
