"""Timing each step of real calls, for a profiler. Until one listens, steps run as usual."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Literal

from minigraph.graph.node import Node
from minigraph.runtime.backend import Frame, Runner, synchronize
from minigraph.runtime.program import Program, Runners

Kind = Literal["symbolic", "imperative"]
# For a kind of call, a function of a step's node and its start and end by `time.perf_counter`.
LISTENERS: dict[Kind, Callable[[Node, float, float], None]] = {}


def traced_runners(
    kind: Kind, program: Program, straight: Callable[[range], Runner] | None = None
) -> Runners:
    """`Program.new_runners`, with runners that report to the listener if there is one."""
    return program.new_runners(
        functools.partial(traced, kind, program, straight or program.code.runner)
    )


def traced(
    kind: Kind, program: Program, straight: Callable[[range], Runner], span: range
) -> Runner:
    run_all = straight(span)
    each: dict[int, Runner] = {}

    def run(frame: Frame) -> None:
        if (listener := LISTENERS.get(kind)) is None:
            run_all(frame)
            return
        if not each:
            each.update({at: straight(range(at, at + 1)) for at in span})
        synchronize()
        for at, run_step in each.items():
            start = time.perf_counter()
            run_step(frame)
            synchronize()
            listener(program.steps[at].node, start, time.perf_counter())

    return run
