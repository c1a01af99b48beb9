"""A graph taken through every pass, for one mode and one back end."""

from __future__ import annotations

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterator

from minigraph.base import UINT8
from minigraph.families.copy import JoinSlices, TakeSlice
from minigraph.graph.build import DenseFallback
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry
from minigraph.graph.op import Req
from minigraph.graph.spec import TensorSpec
from minigraph.planning.memory import describe_plan, plan_memory
from minigraph.planning.plan import MemoryPlan
from minigraph.planning.schedule import Home, Schedule, schedule
from minigraph.runtime.backend import Backend, Frame, Operand, Runner, Step, allocate
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward, optimise

ARENA_SLOT = 0


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make many small objects, and searching them for cycles doubles a large bind's time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    """Steps, their memory plan and their code. It holds no values, so it can be shared."""

    @_collector_paused()
    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        options: BindOptions,
        training: bool = False,
        backward: Backward | None = None,
    ) -> None:
        graph = optimise(graph, backend, options, training, backward)
        self.backend = backend
        # In training the weights change at every step, so preparing them once saves nothing.
        hoist = not backward and options._allows("folding")
        self.schedule: Schedule = schedule(graph, backward.added if backward else (), hoist)
        self.allocation = plan_memory(self.schedule, options.inplace, options.reuse)
        self.arena_spec = TensorSpec((self.allocation.arena_size,), UINT8)
        self.specs = {home: entry.spec for entry, home in self.schedule.homes.items()}
        self.slots = {home: slot for slot, home in enumerate(self.specs, start=ARENA_SLOT + 1)}
        self.steps = [
            Step(node, [*map(self._input, node.inputs)], [*map(self._output, node.entries)])
            for node in self.schedule.steps
        ]
        # The whole tensors that the loop over slices moves a window across, by the window's slot.
        self._windows: dict[int, Operand] = {}
        for at in self.schedule.loop:
            step = self.steps[at]
            if isinstance(step.node.op, TakeSlice):
                self.steps[at] = step._replace(inputs=[self._window(*step.inputs, *step.outputs)])
            elif isinstance(step.node.op, JoinSlices):
                self.steps[at] = step._replace(outputs=[self._window(*step.outputs, *step.inputs)])
        self.code = backend.compile(self.steps)
        self._warn_of_fallbacks()

    @functools.cached_property
    def memory_plan(self) -> MemoryPlan:
        return describe_plan(self.schedule, self.allocation)

    def new_frame(self, ctx: Context) -> Frame:
        """A frame with the program's private tensors in it, all but the arena."""
        frame = Frame(len(self.slots) + len(self._windows) + 1, self.backend.count_threads())
        for home, slot in self.slots.items():
            if home.role in ("prepared", "sparse"):
                frame.fill(slot, allocate(ctx, self.specs[home]))
        return frame

    def runner(self, span: range, straight: Callable[[range], Runner]) -> Runner:
        """Run some steps, with the loop if it is among them. `straight` runs steps once each."""
        loop, slicing = self.schedule.loop, self.schedule.slicing
        if slicing is None or loop.start not in span:
            return straight(span)
        before, after = (
            straight(range(span.start, loop.start)),
            straight(range(loop.stop, span.stop)),
        )
        body = straight(loop)

        def run(frame: Frame) -> None:
            before(frame)
            for start in slicing.starts():
                for slot, whole in self._windows.items():
                    offset = whole.offset + start * whole.spec.nbytes // slicing.batch
                    frame.fill(slot, frame.tensors[whole.slot].view(whole.spec, offset))
                body(frame)
            after(frame)

        return run

    def homes(self, role: str) -> list[tuple[Home, int]]:
        return [(home, slot) for home, slot in self.slots.items() if home.role == role]

    def _window(self, whole: Operand, part: Operand) -> Operand:
        slot = len(self.slots) + len(self._windows) + 1
        self._windows[slot] = whole
        return Operand(slot, 0, part.spec)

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
