"""From a program's schedule and allocation to the memory plan that users see."""

from __future__ import annotations

from minigraph.families.copy import JoinSlices
from minigraph.families.fused import FusedContraction
from minigraph.graph.liveness import live_bytes
from minigraph.graph.node import Entry
from minigraph.inspection.plan import MemoryPlan, Phase, PlannedStep, PlannedTensor
from minigraph.planning.memory import aligned
from minigraph.runtime.program import Program


def describe_plan(program: Program) -> MemoryPlan:
    schedule, allocation = program.schedule, program.allocation
    final = max(len(schedule.steps) - 1, 0)
    numbers: dict[Entry, int] = {}
    tensors: list[PlannedTensor] = []
    final_steps = {e.name: at for at, node in enumerate(schedule.steps) for e in node.entries}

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
            # A node may take several steps. Only its last result has the plain name.
            name = (
                entry.name
                if final_steps.get(entry.name, at) == at or entry.node.is_variable
                else f"{entry.name}.{at}"
            )
            tensors.append(PlannedTensor(name, *entry.spec, home, offset, size, first, last))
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
        names, why = tuple(origin.label for origin in node.origins), allocation.refusals.get(node)
        # An epilogue takes the place of the sums, unless backward needs those stored as well.
        absorbed = names[1:] if isinstance(node.op, FusedContraction) else ()
        if absorbed and len(writes) > 1 + len(overwrites):
            reader = schedule.steps[max(allocation.last_reads.get(e, at) for e in node.entries)]
            absorbed, why = (), f"{reader.name!r} reads its input later"
        runs = len(slicing.starts()) if slicing and at in schedule.loop else 1
        steps.append(
            PlannedStep(names, node.op.name, phase, reads, writes, overwrites, why, absorbed, runs)
        )
    live = live_bytes(allocation.blocks, final + 1)
    apart = sum(aligned(entry.spec.nbytes) for entry in allocation.offsets)
    peak = max(live)
    return MemoryPlan(
        tuple(tensors), tuple(steps), allocation.arena_size, peak, live.index(peak), apart
    )
