"""A graph taken through every pass, for one mode and one back end."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from minigraph.base import UINT8
from minigraph.families.copy import JoinSlices, TakeSlice
from minigraph.graph.build import DenseFallback
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry
from minigraph.graph.op import Req
from minigraph.graph.spec import TensorSpec
from minigraph.planning.memory import plan_memory
from minigraph.planning.schedule import Home, Schedule, schedule
from minigraph.runtime.backend import Backend, Frame, Operand, Runner, Step, allocate
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward, optimise
from minigraph.runtime.tensor import Tensor

ARENA_SLOT = 0
# A call's tensors, by their role and then their number.
Bound = Mapping[str, Sequence[Tensor] | Mapping[int, Tensor]]


class Runners(NamedTuple):
    """A program's phases. Each part of the prologue comes with its span of `Program.watched`."""

    preparations: Sequence[tuple[Runner, slice]]
    forward: Runner
    replay: Runner  # forward, but the states keep their values
    backward: Runner


_pauses: list[None] = []  # one for each thread that has switched the garbage collector off


def _resume_collector() -> None:
    """A forked child has none of the threads that would switch it on again."""
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_collector)


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Passes make many small objects, and searching them for cycles doubles a large bind's time."""
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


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
        added, saves_apart = (backward.added, backward.saves_apart) if backward else ((), False)
        self.schedule: Schedule = schedule(graph, added, hoist, saves_apart)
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

        # Slots that a call must know: those that each pass writes, the inputs that each part of the
        # prologue reads, and the states whose old values backward needs.
        self._by_role: dict[str, list[tuple[Home, int]]] = {}
        for home, slot in self.slots.items():
            self._by_role.setdefault(home.role, []).append((home, slot))
        inputs = {home.number: slot for home, slot in self.homes("input")}
        self.key_slot = self.slots.get(Home("key", 0), -1)
        self.written = [slot for _, slot in self.homes("output")]
        self.written += [inputs[number] for number in self.schedule.updated]
        self.written_backward = [
            slot for _, slot in (*self.homes("gradient"), *self.homes("state"))
        ]
        self.reread = [inputs[number] for number in self.schedule.reread if backward]
        self.watched: list[int] = []
        self._watched_spans, bound = [], set(inputs.values())
        for span in self.schedule.preparations:
            first = len(self.watched)
            self.watched += {x.slot for at in span for x in self.steps[at].inputs} & bound
            self._watched_spans.append(slice(first, len(self.watched)))

    def new_frame(self, ctx: Context, bound: Bound | None = None) -> Frame:
        """A frame with the `bound` tensors and the program's private ones, all but the arena."""
        frame = Frame(len(self.slots) + len(self._windows) + 1, self.backend.count_threads())
        for home, slot in self.slots.items():
            if bound and home.role in bound:
                frame.fill(slot, bound[home.role][home.number])
            elif home.role in ("prepared", "sparse", "key"):
                frame.fill(slot, allocate(ctx, self.specs[home]))
        return frame

    def new_runners(self, straight: Callable[[range], Runner]) -> Runners:
        """A GPU's runners keep graphs of the addresses that they meet, so executors share none."""
        phases = self.schedule
        prepare = [self._with_temporaries(span, straight(span)) for span in phases.preparations]
        return Runners(
            [*zip(prepare, self._watched_spans, strict=True)],
            self.runner(range(phases.forward.start, phases.updates.stop), straight),
            self.runner(phases.forward, straight),
            straight(phases.backward),
        )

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

    def _with_temporaries(self, span: range, run: Runner) -> Runner:
        homes = self.schedule.homes
        own = [
            operand
            for step in self.steps[span.start : span.stop]
            for entry, operand in zip(step.node.entries, step.outputs, strict=True)
            if homes[entry].role == "temporary"
        ]

        def run_and_free(frame: Frame) -> None:
            for operand in own:
                frame.fill(
                    operand.slot, allocate(frame.tensors[ARENA_SLOT].storage.ctx, operand.spec)
                )
            run(frame)
            for operand in own:
                del frame.tensors[operand.slot]

        return run_and_free if own else run

    def homes(self, role: str) -> list[tuple[Home, int]]:
        return self._by_role.get(role, [])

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
