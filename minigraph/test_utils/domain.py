"""Ordinary values inside an operator's domain."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.base import Array, DType, MXNetError
from minigraph.test_utils.branches import Range
from minigraph.test_utils.subject import Results, Subject, held_exactly

EVERYWHERE = (-np.inf, np.inf)  # as a range to draw from, the normal distribution
_COMMON = [(0.5, 2), (-0.9, 0.9), (0.1, 0.9), (1.5, 3), (-2, -0.5), (-3, -1.5), (0.01, 0.1)]
_LARGE = [(sign * 10.0**n, sign * 10.0**n * 2)[::sign] for n in range(1, 5) for sign in (1, -1)]
_TAME = 1e4  # a result beyond this is near a pole, and float16 could not hold it
_MOST_TRIES = 400


def draw_inside(
    subject: Subject, limits: Range, edges: Sequence[float], narrowest: DType, widest: DType
) -> Results:
    """Try ranges for the inputs that were not given, until every result is finite and tame.

    `edges` are places where the domain is known to start or end.
    """
    ranges = [
        each for each in _ranges(limits, edges) if limits[0] <= each[0] < each[1] <= limits[1]
    ]
    drawn = [name for name in subject.slots if name not in subject.given]
    alike = [(each,) * len(drawn) for each in ranges]
    # The likeliest ranges come first, in all their combinations.
    mixed = (
        choice
        for count in range(2, len(ranges) + 1)
        for choice in itertools.product(ranges[:count], repeat=len(drawn))
        if ranges[count - 1] in choice
    )
    best: tuple[float, Results] | None = None
    failure = None
    for choice in itertools.islice(itertools.chain(alike, mixed), _MOST_TRIES if drawn else 1):
        random, values = np.random.RandomState(0), dict(subject.given)
        for name, each in zip(drawn, choice, strict=True):
            values[name] = _draw(random, each, subject.shapes[name], name in subject.states)
        with np.errstate(all="ignore"):
            values = {name: held_exactly(values[name], narrowest) for name in subject.slots}
            try:
                results = subject.run(values, widest)
            except (MXNetError, ValueError) as error:  # it may refuse what is outside its domain
                failure = failure or error
                continue
        largest = float(np.max([abs(x).max(initial=0) for x in results.values()]))
        if largest < _TAME or not drawn:
            return values
        is_finite = all(np.isfinite(results[name]).all() for name in subject.outputs)
        if is_finite and (not best or not best[0] <= largest):
            best = largest, values
    if best:
        return best[1]
    raise failure or AssertionError(
        f"no inputs were found for which {subject.name} is finite. "
        "To fix: give it arrays, or an input_range."
    )


def _ranges(limits: Range, edges: Sequence[float]) -> Iterator[Range]:
    yield from [EVERYWHERE, *_COMMON]
    ends = sorted({*map(float, edges), *filter(np.isfinite, limits)})
    for low, high in itertools.pairwise(ends):
        yield low + (high - low) / 8, high - (high - low) / 8
    for end in ends:
        width = max(abs(end) / 8, 1)
        yield from [(end + width / 2, end + width * 2), (end - width * 2, end - width / 2)]
    yield from _LARGE  # type: ignore[misc]


def _draw(
    random: np.random.RandomState, limits: Range, shape: tuple[int, ...], is_state: bool
) -> Array:
    if limits != EVERYWHERE:
        return np.asarray(random.uniform(*limits, shape))
    values = np.asarray(random.standard_normal(shape))
    return abs(values) + 0.5 if is_state else values
