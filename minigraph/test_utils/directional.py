"""Gradients against finite differences along directions, each of which tests every element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import FLOAT64, Array
from minigraph.context import cpu
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.numeric import Objective

Direction = Mapping[str, Array]


class Mismatch(NamedTuple):
    backward: float
    differences: float

    def __str__(self) -> str:
        return f"backward gives {self.backward:.9g}, the differences give {self.differences:.9g}"


class Directions:
    """The slopes of a random weighting of a symbol's outputs, on the CPU."""

    def __init__(
        self, symbol: Symbol, values: Mapping[str, Array], names: Sequence[str], seed: int = 0
    ) -> None:
        args, states = (
            {name: nd.array(values[name], cpu(), values[name].dtype) for name in each}
            for each in (symbol.list_arguments(), symbol.list_auxiliary_states())
        )
        self._values, self._random = values, np.random.default_rng(seed)
        requests = dict.fromkeys(names, "write")
        self._objective = Objective(symbol, cpu(), args, states, requests, {}, True)
        self.gradients = self._objective.gradients()
        self._terms = self._objective.terms()
        self.is_finite = bool(np.isfinite(self._terms).all())
        self.undecided = 0  # directions in which no step was small enough, and yet above rounding

    def draw(self, name: str) -> Array:
        """A direction in which each element moves by about its own size."""
        value = self._values[name]
        sizes = abs(value) + abs(value).mean() / 4 if value.any() else 1
        return np.asarray(sizes * self._random.uniform(-1, 1, value.shape))

    def compare(self, direction: Direction) -> Mismatch | None:
        """Shrink the step until the differences agree with backward, or settle on another value."""
        products = [self.gradients[name] * each for name, each in direction.items()]
        backward = float(sum(each.sum() for each in products))
        size = float(np.sqrt(sum(np.vdot(each, each) for each in products)))
        rtol = max(1e-6, self._objective.epsilon**0.5 * 8)
        earlier: list[float] = []
        mismatch: Mismatch | None = None
        for step in 10.0 ** -np.arange(4 if rtol == 1e-6 else 2, 13):
            with np.errstate(all="ignore"):
                changes = [self._change(direction, side * step) for side in (1, -1)]
                slopes = [float(changes[0].sum()) / step, float(changes[1].sum()) / -step]
            moved = self._terms[(changes[0] != 0) | (changes[1] != 0)]
            rounding = np.hypot.reduce([abs(self._terms).max(), np.linalg.norm(moved)])
            noise = 8 * self._objective.epsilon * float(rounding) / step
            central = sum(slopes) / 2
            error = abs(central - backward) if np.isfinite(backward) else np.inf
            if mismatch and noise > abs(mismatch.differences - backward) / 8:
                break  # rounding would now hide it
            if error <= rtol * size + noise and np.isfinite(error):
                self.undecided += noise > 1e-3 * size > 0
                return None
            # A kink within the step, or a curve, would part these four slopes. Fine stairs look
            # like a slope from afar, so the smallest steps have the last word.
            spread = np.ptp([*earlier, *slopes]) if earlier else np.inf
            if spread + noise < error / 8 and spread <= abs(central) / 8 + noise:
                mismatch = mismatch or Mismatch(backward, central)
            elif spread > 8 * noise:
                mismatch = None
            earlier = slopes
        self.undecided += mismatch is None
        return mismatch

    def compare_all(self) -> Mismatch | None:
        """Move all the arguments at once, each so far that it has about the same effect."""
        direction = {name: self.draw(name) for name in self.gradients}
        effects = {n: float(np.linalg.norm(self.gradients[n] * x)) for n, x in direction.items()}
        usual = np.median([effect for effect in effects.values() if effect > 0] or [1])
        return self.compare(
            {n: x * (usual / effects[n]) if effects[n] > usual else x for n, x in direction.items()}
        )

    def locate(self, name: str, direction: Array) -> tuple[tuple[int, ...], Mismatch] | None:
        """Halve a direction that has a mismatch until one element is left."""
        start, stop, found = 0, direction.size, None
        while stop - start > 1 or not found:
            middle = (start + stop + 1) // 2
            for first, last in (start, middle), (middle, stop):
                part = np.zeros(direction.shape)
                part.flat[first:last] = direction.flat[first:last]
                if first < last and (found := self.compare({name: part})):
                    start, stop = first, last
                    break
            else:
                return None
        length = float(direction.flat[start])
        index = tuple(map(int, np.unravel_index(start, direction.shape)))
        return index, Mismatch(found.backward / length + 0, found.differences / length + 0)

    def find_fault(self, name: str) -> str | None:
        """Words for a wrong element of one argument's gradient, if there is one."""
        direction = self.draw(name)
        if not (mismatch := self.compare({name: direction})):
            return None
        place = "in a random direction"
        if element := self.locate(name, direction):
            index, mismatch = element
            place = f"at index {index}, where it is {self._values[name][index]:.9g}"
        return f"the gradient of {name} differs from finite differences {place}: {mismatch}"

    def _change(self, direction: Direction, step: float) -> Array:
        for name, each in direction.items():
            self._objective.args[name][:] = self._values[name] + step * each
        terms = self._objective.terms()
        for name in direction:
            self._objective.args[name][:] = self._values[name]
        return np.asarray(terms - self._terms, FLOAT64)
