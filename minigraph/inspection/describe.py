"""From a program's schedule and allocation to the memory plan that users see."""

from __future__ import annotations

from collections.abc import Sequence

from minigraph.families.copy import JoinSlices
from minigraph.families.fused import FusedContraction
from minigraph.graph.liveness import live_bytes
from minigraph.graph.node import Entry, Node
from minigraph.inspection.layouts import find_channels_last
from minigraph.inspection.plan import MemoryPlan, Phase, PlannedStep, PlannedTensor
from minigraph.inspection.reasons import Reasons, stored_on_the_way
from minigraph.planning.memory import aligned
from minigraph.runtime.program import Program


def describe_plan(program: Program, nodes: Sequence[Node] = ()) -> MemoryPlan:
    """With the `nodes` that were bound, a reason can name one part of a fused step."""
    schedule, allocation = program.schedule, program.allocation
    final = max(len(schedule.steps) - 1, 0)
    names, channels_last = _name_values(schedule.steps), find_channels_last(schedule.steps)
    reasons = Reasons(program, nodes, names)
    numbers: dict[Entry, int] = {}
    tensors: list[PlannedTensor] = []

    def number(entry: Entry, at: int) -> int:
        if entry not in numbers:
            numbers[entry] = len(tensors)
            offset = allocation.offsets.get(entry)
            if entry in schedule.homes:
                home, first, last = str(schedule.homes[entry].role), 0, final
            else:
                home = "unread" if offset is None else "arena"
                first = schedule.loop.start if isinstance(entry.node.op, JoinSlices) else at
                last = allocation.last_reads.get(entry, at)
            size = entry.spec.nbytes if entry.spec.stype == "default" else 0
            (shape, dtype, stype), place = entry.spec, (home, offset, size, first, last)
            is_image = entry in channels_last
            tensors.append(PlannedTensor(names[entry], shape, dtype, stype, *place, is_image))
        return numbers[entry]

    phases: list[tuple[Phase, range]] = [
        ("prologue", schedule.prologue),
        ("forward", schedule.forward),
        ("update", schedule.updates),
        ("backward", schedule.backward),
    ]
    steps, slicing = [], schedule.slicing
    for phase, at in ((phase, at) for phase, span in phases for at in span):
        node = schedule.steps[at]
        reads = tuple(number(entry.owner, at) for entry in node.inputs)
        writes = tuple(number(entry, at) for entry in node.entries)
        overwrites = tuple(
            (numbers[allocation.overwritten[entry]], numbers[entry])
            for entry in node.entries
            if entry in allocation.overwritten
        )
        labels = tuple(origin.label for origin in node.origins)
        refusal = allocation.refusals.get(node)
        why = reasons.explain(at, *refusal) if refusal else None
        # An epilogue takes the place of the sums, unless something else needs those stored as well.
        absorbed = epilogue = labels[1:] if isinstance(node.op, FusedContraction) else ()
        if absorbed and len(writes) > 1 + len(overwrites) and (kept := stored_on_the_way(node)):
            absorbed, why = (), reasons.explain(at, kept)
        runs = len(slicing.starts()) if slicing and at in schedule.loop else 1
        flow, refused = (reads, writes, overwrites), (epilogue or labels) if why else ()
        steps.append(PlannedStep(labels, node.op.name, phase, *flow, why, absorbed, runs, refused))
    live = live_bytes(allocation.blocks, final + 1)
    apart = sum(aligned(entry.spec.nbytes) for entry in allocation.offsets)
    peak = max(live)
    return MemoryPlan(
        tuple(tensors), tuple(steps), allocation.arena_size, peak, live.index(peak), apart
    )


def _name_values(steps: Sequence[Node]) -> dict[Entry, str]:
    """A node may take several steps. Only the last value of a name has it plain."""
    names = {entry.owner: entry.owner.name for node in steps for entry in node.inputs}
    taken = set()
    for at, node in reversed(list(enumerate(steps))):
        for entry in node.entries:
            name = _packed_name(entry) if node.hooks.prepares else entry.name
            names[entry] = f"{name}.{at}" if name in taken else name
            taken.add(name)
    return names


def _packed_name(packed: Entry) -> str:
    """After the weights, which the same layer may have scaled or turned on the way."""
    source, layer = packed, set(packed.node.origins)
    while source.node.inputs and layer.issuperset(source.node.origins):
        source = source.node.inputs[0].owner
    return f"{source.name}_packed"
