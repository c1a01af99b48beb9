"""Put nodes in their phases, and let each result be written straight to where it belongs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from minigraph.families.map import duplicate
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Variable

Role = Literal["input", "head", "key", "output", "gradient", "prepared", "sparse"]


class Home(NamedTuple):
    """A tensor outside the arena."""

    role: Role
    number: int


@dataclass(frozen=True)
class Schedule:
    """The nodes that are steps (not variables or views), in four consecutive phases."""

    steps: Sequence[Node]
    prologue: range  # runs again only when its inputs have been written
    forward: range
    updates: range  # skipped when forward is replayed
    backward: range
    homes: Mapping[Entry, Home]
    updated: Collection[int]  # the inputs that a forward pass writes
    added: Collection[Entry]  # gradients that are added to their home


def schedule(graph: Graph, added_gradients: Collection[int], hoist: bool) -> Schedule:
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
    for number, entry in graph.updates.items():
        direct = (
            not graph.gradients
            and entry not in homes
            and _can_overwrite(forward, homes, number, entry)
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

    prologue = _prologue(graph, forward, homes) if hoist else set()
    first = [node for node in forward if node in prologue]
    later = [*(node for node in forward if node not in prologue), *updates, *backward]
    for entry in (entry.owner for node in later for entry in node.inputs):
        if entry.node in prologue and entry not in homes:
            homes[entry] = Home("prepared", len(homes))
    for entry in (entry for node in steps for entry in node.entries):
        if entry.spec.stype != "default" and entry not in homes:
            homes[entry] = Home("sparse", len(homes))

    end = len(forward) + len(updates)
    phases = range(len(first)), range(len(first), len(forward)), range(len(forward), end)
    return Schedule(
        first + later, *phases, range(end, end + len(backward)), homes, set(graph.updates), added
    )


def _can_overwrite(
    forward: Sequence[Node], homes: Mapping[Entry, Home], number: int, entry: Entry
) -> bool:
    """Whether the last step may write a state's next value over its old one, if never replayed."""
    pairs = entry.node.op.inplace()
    return forward[-1:] == [entry.node] and all(
        (position, entry.position) in pairs and source.spec.size == entry.spec.size
        for position, source in enumerate(entry.node.inputs)
        if homes.get(source.owner) == Home("input", number)
    )


def _prologue(graph: Graph, forward: Sequence[Node], homes: Mapping[Entry, Home]) -> set[Node]:
    """The steps that prepare weights from the bound inputs alone."""
    steady: set[Node] = set()
    for node in graph.nodes:
        roles = {homes[entry].role for entry in node.entries if entry in homes}
        if (node.is_variable and roles == {"input"}) or (
            not roles and node.op.pure and all(entry.node in steady for entry in node.inputs)
        ):
            steady.add(node)
    wanted = [Entry(node) for node in forward if node.op.prepares and node in steady]
    return graph.needed_by(wanted).intersection(forward)
