"""Put nodes in their phases, and let each result be written straight to where it belongs."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from minigraph.families.copy import JoinSlices, TakeSlice
from minigraph.families.map import duplicate
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Variable
from minigraph.graph.spec import Slices
from minigraph.planning.prologue import find_prologue

Role = Literal[
    "input",
    "head",
    "key",
    "output",
    "gradient",
    "state",
    "prepared",
    "temporary",
    "sparse",
    "saved",
]


class Home(NamedTuple):
    """A tensor outside the arena.

    A "state" is an input that the backward pass writes. A "temporary" exists only while its part of
    the prologue runs, since in the arena a copy of the weights would take room for good. A
    "saved" value is one of forward's that backward reads, where the arena is not kept in between.
    """

    role: Role
    number: int


@dataclass(frozen=True)
class Schedule:
    """The nodes that are steps (not variables or views), in four consecutive phases."""

    steps: Sequence[Node]
    preparations: Sequence[range]  # the prologue: each runs only when its inputs have been written
    forward: range
    updates: range  # skipped when forward is replayed
    backward: range
    loop: range  # the part of forward that runs for each slice of the batch
    homes: Mapping[Entry, Home]
    updated: Collection[int]  # the inputs that a forward pass writes
    reread: Collection[int]  # those of them whose old values the outputs or the gradients need
    added: Collection[Entry]  # gradients that are added to their home

    @property
    def prologue(self) -> range:
        return range(self.forward.start)

    @property
    def slicing(self) -> Slices | None:
        take = self.steps[self.loop.start].op if self.loop else None
        return take.slicing if isinstance(take, TakeSlice) else None


def schedule(
    graph: Graph, added_gradients: Collection[int], hoist: bool, saves_apart: bool = False
) -> Schedule:
    homes = {
        Entry(node): Home(node.op.role, node.op.index)
        for node in graph.nodes
        if isinstance(node.op, Variable)
    }
    in_forward = graph.forward_nodes()
    steps = [node for node in graph.nodes if not node.is_variable and not node.op.is_view]
    forward = [node for node in steps if node in in_forward]
    backward = [node for node in steps if node not in in_forward]
    read = {entry.owner for node in steps for entry in node.inputs}
    uses = Counter(entry.owner for entry in graph.roots)

    def copied(entry: Entry, phase: list[Node]) -> Entry:
        copy = duplicate(entry)
        copy.node.origins = entry.node.origins
        phase.append(copy.node)
        return copy

    for number, entry in enumerate(graph.outputs):
        source = copied(entry, forward) if entry.owner in homes else entry.owner
        homes[source] = Home("output", number)
    updates: list[Node] = []
    last_readers = {homes.get(entry.owner): node for node in forward for entry in node.inputs}
    for number, entry in graph.updates.items():
        # A state keeps its old value while a later step may read it, fail, or be replayed.
        is_final = forward[-1:] == [entry.node] or (
            not graph.outputs and last_readers.get(Home("input", number), entry.node) is entry.node
        )
        direct = (
            is_final
            and not graph.gradients
            and entry not in homes
            and _can_overwrite(homes, number, entry)
        )
        homes[entry if direct else copied(entry, updates)] = Home("input", number)
    added = set()
    for number, entry in graph.gradients.items():
        source, adds = entry.owner, number in added_gradients
        unfit_to_add = source in read or uses[source] > 1 or not source.node.op.accumulates
        if source in homes or source.node in in_forward or (adds and unfit_to_add):
            source = copied(entry, backward)
        homes[source] = Home("gradient", number)
        if adds:
            added.add(source)
    for number, entry in graph.backward_updates.items():
        homes[copied(entry, backward)] = Home("state", number)

    roles = {entry: str(home.role) for entry, home in homes.items()}
    groups = find_prologue(graph, forward, roles) if hoist else []
    first = [node for group in groups for node in group]
    prologue = set(first)
    later = [*(node for node in forward if node not in prologue), *updates, *backward]
    for entry in (entry.owner for node in later for entry in node.inputs):
        if entry.node in prologue and entry not in homes:
            homes[entry] = Home("prepared", len(homes))
    for entry in (entry for node in first for entry in node.entries):
        if entry not in homes and entry.spec.stype == "default":
            homes[entry] = Home("temporary", len(homes))
    for entry in (entry for node in steps for entry in node.entries):
        if entry.spec.stype != "default" and entry not in homes:
            homes[entry] = Home("sparse", len(homes))
    for entry in (entry.owner for node in backward if saves_apart for entry in node.inputs):
        if entry.node in in_forward and entry not in homes:
            homes[entry] = Home("saved", len(homes))

    inputs, needed = graph.inputs(), graph.needed_by([*graph.outputs, *graph.gradients.values()])
    end = len(forward) + len(updates)
    bounds = itertools.accumulate(map(len, groups), initial=0)
    ends = [
        at for at, n in enumerate(later, len(first)) if isinstance(n.op, TakeSlice | JoinSlices)
    ]
    return Schedule(
        first + later,
        [range(*pair) for pair in itertools.pairwise(bounds)],
        range(len(first), len(forward)),
        range(len(forward), end),
        range(end, end + len(backward)),
        range(ends[0], ends[-1] + 1) if ends else range(0),
        homes,
        set(graph.updates),
        {number for number in graph.updates if number in inputs and inputs[number].node in needed},
        added,
    )


def _can_overwrite(homes: Mapping[Entry, Home], number: int, entry: Entry) -> bool:
    """Whether the step that makes a state's next value can write it over the old one."""
    pairs = entry.node.op.inplace()
    return all(
        (position, entry.position) in pairs and source.spec.size == entry.spec.size
        for position, source in enumerate(entry.node.inputs)
        if homes.get(source.owner) == Home("input", number)
    )
