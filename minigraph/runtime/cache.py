"""The programs that were built lately. Calls with the same key share one."""

from __future__ import annotations

import contextlib
from collections import OrderedDict
from collections.abc import Hashable

from minigraph.graph.graph import Graph
from minigraph.runtime.backend import Backend
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward
from minigraph.runtime.program import Program

MOST_STEPS = 20_000  # in all the programs together; ResNet-50's training has about 1,000

# The least recently used is first. Each change is one operation, so threads need no lock.
programs: OrderedDict[Hashable, Program] = OrderedDict()


def program_for(
    graph: Graph,
    backend: Backend,
    options: BindOptions,
    training: bool = False,
    backward: Backward | None = None,
) -> Program:
    # An impure operator may keep a state of its own, which two executors must not share.
    if not graph.is_pure or options.print_passes:
        return Program(graph, backend, options, training, backward)
    key = graph.structure(), backend, backend.slice_bytes, options, training, backward
    if program := programs.pop(key, None):
        programs[key] = program
        return program
    programs[key] = program = Program(graph, backend, options, training, backward)
    excess = sum(len(each.steps) + 1 for each in list(programs.values())) - MOST_STEPS
    with contextlib.suppress(KeyError):
        while excess > 0:
            excess -= len(programs.popitem(last=False)[1].steps) + 1
    return program
