"""Points at many scales, and on both sides of every comparison in an expression."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.base import FLOAT64, INT64, Array
from minigraph.graph.expr import Expr
from minigraph.graph.formula import BOOL
from minigraph.test_utils.expressions import COMPARISONS, LOGIC, Evaluator, Values

Range = tuple[float, float]

_LINES = 12  # along each input, if there are several
_CROSSINGS = 6  # that are followed up, for each value on each line
_SIGN_BIT = np.int64(-(1 << 63))


def find_points(evaluator: Evaluator, ranges: Sequence[Range]) -> Array:
    """A row for each input, within its range, and a column for each point.

    Each input in turn climbs a ladder of values while the others stay. Wherever a condition, or
    the sign of any intermediate value, changes between two rungs, bisection finds the place. That
    also finds branches which lie wholly between two rungs, such as abs(3 * x - 1000) < 0.01.
    """
    random = np.random.RandomState(0)
    ladders = [_ladder(evaluator.nodes, low, high, random) for low, high in ranges]
    found = []
    for axis in range(min(len(ranges), 8)):
        for number in range(_LINES if len(ranges) > 1 else 1):
            base = np.array([_rung(ladder, number, random) for ladder in ladders])
            line = np.repeat(base[:, None], len(ladders[axis]), axis=1)
            line[axis] = ladders[axis]
            found.append((axis, line))
    lines = []
    for axis in range(min(len(ranges), 8)):
        points = np.hstack([line for each, line in found if each == axis])
        for _ in range(2):
            points = _refine(evaluator, points, axis, ranges[axis])
        lines.append(points)
    return np.hstack(lines)


def _ladder(nodes: Sequence[Expr], low: float, high: float, random: np.random.RandomState) -> Array:
    constants = [float(node.value) for node in nodes if node.kind in ("literal", "constant")]
    exponents = np.concatenate([np.arange(-36, 38), np.arange(-3, 3, 1 / 12)])
    sizes = np.concatenate(
        [
            10.0 ** (exponents + random.uniform(0, 1 / 12, exponents.size)),
            np.outer([*constants, 1], [0.5, 0.99, 1, 1.01, 2]).ravel(),
        ]
    )
    rungs = [*sizes, *-sizes, 0, low, high]
    if np.isfinite(high - low):
        rungs += [*np.linspace(low, high, 64)]
    ladder = np.unique(rungs)
    return ladder[np.isfinite(ladder) & (low <= ladder) & (ladder <= high)]


def _rung(ladder: Array, line: int, random: np.random.RandomState) -> float:
    """Where an input stays while another moves: at 0, at ordinary values, and then anywhere."""
    ordinary = [0, 1, 0.7, -0.6, 2.3, -3.1, 14]
    if line < len(ordinary):
        wanted = ordinary[line] * (random.uniform(0.8, 1.25) if line > 1 else 1)
        return float(ladder[abs(ladder - wanted).argmin()])
    return float(random.choice(ladder))


def _signs(evaluator: Evaluator, points: Array) -> Array:
    """For each node and point, a code that changes where something may happen."""
    values = evaluator(points)
    rows = []
    for node in evaluator.nodes:
        value = values[id(node)]
        if node.kind in COMPARISONS:  # two values may cross without ever being seen equal
            value = 1.0 * values[id(node.args[0])] - values[id(node.args[1])]
        rows.append(np.where(np.isfinite(value), np.sign(1.0 * value), 2))
    return np.array(rows)


def _refine(evaluator: Evaluator, points: Array, axis: int, limits: Range) -> Array:
    """Add the two floats around each change along `axis`, and points a little further off."""
    others = np.delete(points, axis, 0)
    order = np.lexsort([points[axis], *others])
    points, others = points[:, order], others[:, order]
    lines = np.cumsum([0, *(others[:, 1:] != others[:, :-1]).any(0)])
    signs = _signs(evaluator, points)
    ranks = _rank(points[axis])
    is_gap = (lines[1:] == lines[:-1]) & (ranks[1:] - 1 > ranks[:-1])
    nodes, gaps = np.nonzero((signs[:, 1:] != signs[:, :-1]) & is_gap)
    # A periodic function changes sign everywhere, so only the changes nearest to 1 are followed.
    order = np.lexsort([abs(np.log(abs(points[axis, gaps]))), lines[gaps], nodes])
    nodes, gaps = nodes[order], gaps[order]
    groups = nodes * (lines[-1] + 1) + lines[gaps]
    is_kept = np.arange(len(groups)) - np.searchsorted(groups, groups) < _CROSSINGS
    nodes, gaps = nodes[is_kept], gaps[is_kept]

    probes, low, high = points[:, gaps], ranks[gaps], ranks[gaps + 1]
    while (high - 1 > low).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        probes[axis] = _rank(middle).view(FLOAT64)
        is_before = _signs(evaluator, probes)[nodes, np.arange(len(nodes))] == signs[nodes, gaps]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    found = [points]
    for edge, side in (low, -1), (high, 1):
        place = _rank(edge).view(FLOAT64)
        for distance in 0, 1e-6, 1e-3, 0.03:
            found.append(probes.copy())
            found[-1][axis] = np.clip(place + side * distance * abs(place), *limits)
    points = np.unique(np.hstack(found), axis=1)
    # Sizes that no float32 has say more about float64's limits than about the operator.
    sizes = abs(points[axis])
    return points[:, (sizes == 0) | ((sizes > 1e-100) & (sizes < 1e100))]


def _rank(numbers: Array) -> Array:
    """Floats as integers in the same order, with neighbours 1 apart. It is its own inverse."""
    bits = np.ascontiguousarray(numbers).view(INT64)
    return np.where(bits < 0, _SIGN_BIT - bits, bits)


def unreached(evaluator: Evaluator, values: Values) -> Iterator[tuple[Expr, bool]]:
    """Each condition that depends on the inputs, with a truth that it never had where it counts."""
    varying: set[int] = set()
    for node in evaluator.nodes:
        if node.kind == "input" or any(id(arg) in varying for arg in node.args):
            varying.add(id(node))
    counts = {id(root): np.ones(values[id(root)].shape, bool) for root in evaluator.roots}
    decides: dict[int, Array] = {}
    for node in reversed(evaluator.nodes):
        for position, arg in enumerate(node.args):
            mask = counts[id(node)]
            if node.kind == "where" and position:
                mask = mask & (values[id(node.args[0])].astype(bool) == (position == 1))
            counts[id(arg)] = counts.get(id(arg), False) | mask
            is_choice = node.kind == "where" and not position
            is_factor = values[id(arg)].dtype == BOOL and node.kind not in LOGIC
            if (is_choice or is_factor) and id(arg) in varying and node.value is None:
                decides[id(arg)] = decides.get(id(arg), False) | mask
    for node in evaluator.nodes:
        if id(node) in decides:
            seen = set(values[id(node)].astype(bool)[decides[id(node)]].tolist())
            if len(seen) == 1:
                yield node, not seen.pop()
