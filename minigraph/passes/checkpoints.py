"""Gradient checkpointing: keep only a few values of the forward pass, and recompute the rest.

The forward pass is split into segments where the fewest bytes are live. Only those values are kept,
and backward runs each segment but the last again. Equal segments need memory for about the square
root of the depth. Here earlier ones may be longer, as fewer checkpoints are alive behind them.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from minigraph.graph.graph import Graph
from minigraph.graph.liveness import Block, live_bytes
from minigraph.graph.node import Entry
from minigraph.passes.recompute import can_repeat, repeat, saved_values

_TIGHTER = 0.95  # each budget that is tried, against the one before
_NEGLIGIBLE = 256  # a saved value so many times smaller than the largest is simply kept


class _Costs(NamedTuple):
    """Bytes, for each step of the forward pass."""

    saved: Sequence[int]
    crossing: Sequence[int]  # live after it, so a split there must keep them
    working: Sequence[int]  # a guess at what its gradient needs beside the saved values


def keep_checkpoints(graph: Graph) -> Graph:
    forward, roots = graph.forward_nodes(), {entry.owner for entry in graph.roots}
    steps = [n for n in graph.nodes if n in forward and not n.is_variable and not n.op.is_view]
    saved = {entry for entry in saved_values(graph, forward) if not entry.node.is_variable} - roots
    if not saved:
        return graph
    last_reads = {entry.owner: at for at, node in enumerate(steps) for entry in node.inputs}
    made = [(entry, at) for at, node in enumerate(steps) for entry in node.entries]
    negligible = max(entry.spec.nbytes for entry in saved) // _NEGLIGIBLE
    kept = roots | {entry for entry in saved if entry.spec.nbytes <= negligible}

    passed_on = [Block(e.spec.nbytes, at, last_reads[e] - 1) for e, at in made if e in last_reads]
    costs = _Costs(
        [sum(e.spec.nbytes for e in node.entries if e in saved) for node in steps],
        live_bytes(passed_on, len(steps)),
        [0 if node.hooks.prepares else 2 * node.specs[0].nbytes for node in steps],
    )
    cuts: list[int] = []
    budget = float(sum(costs.saved) + max(costs.working))
    while (tighter := _cut(costs, budget := budget * _TIGHTER)) is not None:
        cuts = tighter

    def is_dropped(entry: Entry, at: int) -> bool:
        segment = bisect.bisect_left(cuts, at)
        inside = segment < len(cuts) and last_reads.get(entry, at) <= cuts[segment]
        return inside and entry not in kept and can_repeat(entry.node)

    return repeat(graph, {entry for entry, at in made if is_dropped(entry, at)})


def _cut(costs: _Costs, budget: float) -> list[int] | None:
    """The last step of each segment but the last, or None if they cannot fit the budget."""
    saved_before = [0, *itertools.accumulate(costs.saved)]
    cuts: list[int] = []
    start = held = 0
    while True:
        end, working = start, 0
        while end < len(costs.saved):
            working = max(working, costs.working[end])
            if held + saved_before[end + 1] - saved_before[start] + working > budget:
                break
            end += 1
        if end == len(costs.saved):
            return cuts
        if saved_before[end] == saved_before[start]:
            return None
        # Split where least is kept for what is freed. The later half ensures progress.
        cuts.append(
            min(
                reversed(range((start + end) // 2, end)),
                key=lambda at: (
                    costs.crossing[at] / (saved_before[at + 1] - saved_before[start] + 1)
                ),
            )
        )
        start, held = cuts[-1] + 1, held + costs.crossing[cuts[-1]]
