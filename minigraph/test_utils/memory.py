"""Checks of a memory plan."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from minigraph.base import suggest
from minigraph.families.copy import JoinSlices
from minigraph.inspection.plan import MemoryPlan
from minigraph.symbol.executor import Executor


def as_plan(subject: Executor | MemoryPlan) -> MemoryPlan:
    return subject if isinstance(subject, MemoryPlan) else subject.memory_plan


def assert_inplace(subject: Executor | MemoryPlan, *nodes: str) -> None:
    """Require each named node to write over an input. "x_backward" names the gradient of "x".

    A node that is fused with others counts as in place if their one step is.
    """
    plan = _with_nodes(subject, nodes)
    for node in nodes:
        if node not in plan.inplace:
            why = plan.not_inplace.get(node, "its operator has no in-place rule for its inputs")
            raise AssertionError(f"{node!r} does not run in place: {why}")


def assert_not_inplace(subject: Executor | MemoryPlan, *nodes: str) -> None:
    plan = _with_nodes(subject, nodes)
    for step in plan.steps:
        for node in set(nodes).intersection(step.nodes) if step.overwrites else ():
            source = plan.tensors[step.overwrites[0][0]]
            raise AssertionError(f"{node!r} runs in place, over {source.name!r}")
        for node in set(nodes).intersection(step.absorbed):
            raise AssertionError(f"{node!r} runs in place, inside the kernel of {step.nodes[0]!r}")


def _with_nodes(subject: Executor | MemoryPlan, nodes: tuple[str, ...]) -> MemoryPlan:
    if not nodes:
        raise ValueError("name at least one node")
    plan = as_plan(subject)
    known = {node for step in plan.steps for node in step.nodes}
    for node in nodes:
        if node not in known:
            raise ValueError(
                f"no step runs a node {node!r}. To fix: {suggest(node, sorted(known))}."
            )
    return plan


def check_memory_plan(subject: Executor | MemoryPlan) -> None:
    """Require that no two live values overlap, and that nothing bound is overwritten.

    This shares no code with the planner: lifetimes are worked out afresh from the flow of data.
    """
    plan = as_plan(subject)
    lifetimes = dict(_lifetimes(plan))
    replaced = set()
    for at, step in enumerate(plan.steps):
        for read, written in step.overwrites:
            old, new = plan.tensors[read], plan.tensors[written]
            claim = f"{step.name!r} runs in place over {old.name!r}"
            _require(old.offset is not None, f"{claim}, which is not in the arena but {old.home}")
            _require((old.offset, old.size) == (new.offset, new.size), f"{claim}, but elsewhere")
            _require(
                read in step.reads and lifetimes[read][1] == at, f"{claim}, which is read later"
            )
            _require(read not in replaced, f"{claim} twice")
            replaced.add(read)

    # In each step: what it replaces is released, then its results are placed, then inputs die.
    events = []
    for number, (first, last) in lifetimes.items():
        events += [(first, 1, number), (last, 0 if number in replaced else 2, number)]
    live: list[tuple[int, int, int]] = []
    for at, kind, number in sorted(events):
        tensor = plan.tensors[number]
        assert tensor.offset is not None
        extent = (tensor.offset, tensor.offset + tensor.size, number)
        place = bisect.bisect_left(live, extent)
        if kind != 1:
            del live[place]
            continue
        _require(
            extent[0] >= 0 and extent[1] <= plan.arena_size, f"{tensor.name!r} is outside the arena"
        )
        for start, end, other in live[max(place - 1, 0) : place + 1]:
            _require(
                end <= extent[0] or extent[1] <= start,
                f"at step {at} ({plan.steps[at].name!r}), {tensor.name!r} at bytes {extent[:2]} "
                f"overlaps {plan.tensors[other].name!r} at {(start, end)}, which is still alive",
            )
        live.insert(place, extent)


def _lifetimes(plan: MemoryPlan) -> Iterator[tuple[int, tuple[int, int]]]:
    """The first and last step of each value in the arena."""
    flow = plan.to_networkx()
    loop = [at for at, step in enumerate(plan.steps) if step.runs > 1]
    for number, tensor in enumerate(plan.tensors):
        writers = [at for _, at in flow.predecessors(("tensor", number))]
        readers = [at for _, at in flow.successors(("tensor", number))]
        if tensor.home in ("input", "head", "key"):
            # A state is updated at the end of forward: by a copy, or by the last step itself.
            early = [
                at
                for at in writers
                if plan.steps[at].phase != "update"
                and at < len(plan.steps) - 1 - _count_updates(plan)
            ]
            _require(not early, f"{tensor.name!r} is bound, but a step writes to it")
            continue
        _require(len(writers) == 1, f"{tensor.name!r} is written by {len(writers)} steps")
        _require(
            all(at > writers[0] for at in readers), f"{tensor.name!r} is read before it is made"
        )
        _require(
            tensor.home != "unread" or not readers, f"{tensor.name!r} is read but never stored"
        )
        if tensor.offset is not None:
            span = writers[0], max(readers, default=writers[0])
            if (
                plan.steps[writers[0]].kernel == JoinSlices.name
            ):  # it fills up as the loop goes round
                span = loop[0], span[1]
            elif loop and span[0] < loop[0] <= span[1] < loop[-1]:  # the next slice reads it too
                span = span[0], loop[-1]
            _require(
                span == (tensor.first, tensor.last), f"{tensor.name!r} really lives for {span}"
            )
            yield number, span


def _count_updates(plan: MemoryPlan) -> int:
    return sum(step.phase == "update" for step in plan.steps)


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(f"the memory plan is wrong: {fault}")
