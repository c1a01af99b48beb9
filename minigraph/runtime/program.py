"""A graph taken through every pass, for one mode and one back end."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple

from minigraph.base import UINT8
from minigraph.graph.build import DenseFallback
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry
from minigraph.graph.op import Req
from minigraph.graph.spec import TensorSpec
from minigraph.passes.fuse import fuse
from minigraph.passes.gradient import differentiate
from minigraph.passes.layout import choose_layout
from minigraph.passes.memory import describe_plan, plan_memory
from minigraph.passes.plan import MemoryPlan
from minigraph.passes.schedule import Home, Schedule, schedule
from minigraph.passes.simplify import merge_duplicates
from minigraph.passes.specialise import specialise
from minigraph.runtime.backend import Backend, Frame, Operand, Step, allocate
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions

ARENA_SLOT = 0


class Backward(NamedTuple):
    """The gradients to compute, by the number of their input."""

    specs: Mapping[int, TensorSpec]
    added: Collection[int]
    head_count: int


def optimise(
    graph: Graph, backend: Backend, options: BindOptions, training: bool, backward: Backward | None
) -> Graph:
    graph = specialise(graph, training)
    graph = choose_layout(graph)
    if backward:
        graph = differentiate(graph, backward.specs, backward.head_count)
    graph = graph.rewrite(lambda node: node.op.lower(node.inputs) or backend.lower(node))
    graph = merge_duplicates(graph)
    # A fused kernel could not say which of its nodes made a NaN.
    return fuse(graph) if options.fusion and not options.check_nan else graph


class Program:
    """Steps, their memory plan and their code. It holds no values, so it can be shared."""

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        options: BindOptions,
        training: bool = False,
        backward: Backward | None = None,
        keep_prepared: bool = False,
    ) -> None:
        graph = optimise(graph, backend, options, training, backward)
        self.backend = backend
        self.schedule: Schedule = schedule(graph, backward.added if backward else (), keep_prepared)
        self.allocation = plan_memory(self.schedule, options.inplace, options.reuse)
        self.arena_spec = TensorSpec((self.allocation.arena_size,), UINT8)
        self.specs = {home: entry.spec for entry, home in self.schedule.homes.items()}
        self.slots = {home: slot for slot, home in enumerate(self.specs, start=ARENA_SLOT + 1)}
        self.steps = [
            Step(node, [*map(self._input, node.inputs)], [*map(self._output, node.entries)])
            for node in self.schedule.steps
        ]
        self.code = backend.compile(self.steps)
        self._warn_of_fallbacks()

    @functools.cached_property
    def memory_plan(self) -> MemoryPlan:
        return describe_plan(self.schedule, self.allocation)

    def new_frame(self, ctx: Context) -> Frame:
        """A frame with the program's private tensors in it, all but the arena."""
        frame = Frame(len(self.slots) + 1, self.backend.count_threads())
        for home, slot in self.slots.items():
            if home.role in ("prepared", "sparse"):
                frame.fill(slot, allocate(ctx, self.specs[home]))
        return frame

    def homes(self, role: str) -> list[tuple[Home, int]]:
        return [(home, slot) for home, slot in self.slots.items() if home.role == role]

    def _input(self, entry: Entry) -> Operand:
        owner = entry.owner
        if owner in self.schedule.homes:
            return Operand(self.slots[self.schedule.homes[owner]], 0, entry.spec)
        return Operand(ARENA_SLOT, self.allocation.offsets[owner], entry.spec)

    def _output(self, entry: Entry) -> Operand:
        if entry in self.schedule.homes:
            req = Req.ADD if entry in self.schedule.added else Req.WRITE
            return Operand(self.slots[self.schedule.homes[entry]], 0, entry.spec, req)
        if entry not in self.allocation.offsets:
            return Operand(ARENA_SLOT, 0, entry.spec, Req.NULL)
        req = Req.INPLACE if entry in self.allocation.overwritten else Req.WRITE
        return Operand(ARENA_SLOT, self.allocation.offsets[entry], entry.spec, req)

    def _warn_of_fallbacks(self) -> None:
        for node in self.schedule.steps:
            if isinstance(node.op, DenseFallback):
                origin, stype = node.origins[0], node.inputs[0].spec.stype
                warn_once(
                    f"{origin.operator} has no kernel for this use of {stype} storage, "
                    "so its input is made dense first"
                )


@functools.cache
def warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)
