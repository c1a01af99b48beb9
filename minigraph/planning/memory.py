"""Decide which steps run in place, and where in the arena each value lives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from minigraph.families.copy import JoinSlices
from minigraph.graph.liveness import Block
from minigraph.graph.node import Entry, Node
from minigraph.planning.offsets import assign_offsets
from minigraph.planning.schedule import Schedule

ALIGNMENT = 64  # a cache line, and the widest vector


@dataclass(frozen=True)
class Allocation:
    """A value with neither an offset nor a home is read by nobody, and is not stored."""

    offsets: Mapping[Entry, int]
    last_reads: Mapping[Entry, int]
    overwritten: Mapping[Entry, Entry]  # for each result that is in place, the input it replaces
    refusals: Mapping[Node, tuple[Entry, Entry]]  # an input, and a result that could not replace it
    blocks: tuple[Block, ...]
    arena_size: int


def plan_memory(schedule: Schedule, inplace: bool, reuse: bool) -> Allocation:
    last_reads = {e.owner: at for at, node in enumerate(schedule.steps) for e in node.inputs}
    loop = schedule.loop
    for entry in _read_by_every_slice(schedule):
        last_reads[entry] = max(last_reads[entry], loop[-1])
    block_of: dict[Entry, Block] = {}
    blocks = []
    overwritten: dict[Entry, Entry] = {}
    refusals: dict[Node, tuple[Entry, Entry]] = {}
    for at, node in enumerate(schedule.steps):
        pairs = node.op.inplace()
        taken: set[Entry] = set()
        for result in node.entries:
            if result not in last_reads and result not in schedule.homes:
                if not node.hooks.needs_output(result.position):
                    continue
                last_reads[result] = at
            for source in _candidates(result, pairs):
                in_arena = source not in schedule.homes and result not in schedule.homes
                if not (inplace and in_arena and last_reads[source] == at):
                    refusals.setdefault(node, (source, result))
                elif source not in taken:
                    taken.add(source)
                    overwritten[result] = source
                    block_of[result] = block_of[source]
                    block_of[result].last = last_reads[result]
                    break
            if result not in block_of and result not in schedule.homes:
                first = loop.start if isinstance(node.op, JoinSlices) else at
                block_of[result] = Block(aligned(result.spec.nbytes), first, last_reads[result])
                blocks.append(block_of[result])
        if taken:
            refusals.pop(node, None)
    blocks.sort(key=lambda block: block.first)
    starts = assign_offsets(blocks, reuse)
    offsets = {entry: starts[block] for entry, block in block_of.items()}
    arena_size = max((starts[block] + block.size for block in blocks), default=0)
    return Allocation(offsets, last_reads, overwritten, refusals, tuple(blocks), arena_size)


def _read_by_every_slice(schedule: Schedule) -> set[Entry]:
    body = schedule.steps[schedule.loop.start : schedule.loop.stop]
    inside = set(body)
    return {e.owner for node in body for e in node.inputs if e.owner.node not in inside}


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _candidates(result: Entry, pairs: Sequence[tuple[int, int]]) -> list[Entry]:
    """The inputs that `result` may overwrite. One that is read twice must allow it both times."""
    allowed, barred = [], set()
    for position, entry in enumerate(result.node.inputs):
        alike = entry.dtype == result.dtype and entry.spec.size == result.spec.size
        if alike and (position, result.position) in pairs:
            allowed.append(entry.owner)
        else:
            barred.add(entry.owner)
    return [entry for entry in allowed if entry not in barred]
