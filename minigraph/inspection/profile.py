"""How long each step takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

from minigraph.graph.op import Req
from minigraph.inspection.describe import describe_plan
from minigraph.ndarray.imperative import copy_tensor
from minigraph.runtime.backend import Frame, Operand, Runner, allocate, synchronize
from minigraph.runtime.call import Call
from minigraph.runtime.program import ARENA_SLOT
from minigraph.runtime.tensor import SparseTensor


@dataclass(frozen=True)
class StepProfile:
    name: str
    kernel: str
    phase: str
    seconds: float  # the median over the runs
    bytes: int  # read and written, each operand counted once
    flops: int

    @property
    def gb_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9

    @property
    def gflops_per_second(self) -> float:
        return self.flops / self.seconds / 1e9


@dataclass(frozen=True)
class Profile:
    """The steps of `Executor.memory_plan`, in order. Prints as a table."""

    steps: tuple[StepProfile, ...]

    @property
    def seconds(self) -> float:
        """One pass, without the prologue, which runs only when weights have changed."""
        return sum(step.seconds for step in self.steps if step.phase != "prologue")

    def __iter__(self) -> Iterator[StepProfile]:
        return iter(self.steps)

    def __str__(self) -> str:
        width = max(len("step"), *(len(step.name) for step in self.steps))
        lines = [f"{'step':{width}}  {'kernel':16}{'phase':9}{'ms':>9}{'GB/s':>9}{'GFLOP/s':>9}"]
        lines += [
            f"{step.name:{width}}  {step.kernel:16}{step.phase:9}{step.seconds * 1e3:9.3f}"
            f"{step.gb_per_second:9.1f}{step.gflops_per_second:9.1f}"
            for step in self.steps
        ]
        return "\n".join([*lines, f"{'total':{width + 27}}{self.seconds * 1e3:9.3f}"])


def profile(call: Call, runs: int) -> Profile:
    if runs < 1:
        raise ValueError(f"runs must be at least 1, not {runs}")
    program, frame = call.program, _private_frame(call)
    samples = [[1e-9] * (runs + 1) for _ in program.steps]  # the first run touches the memory

    def timed(span: range) -> Runner:
        runners = {at: program.code.runner(range(at, at + 1)) for at in span}

        def run_each(frame: Frame) -> None:
            for at, run in runners.items():
                start = time.perf_counter()
                run(frame)
                synchronize()
                samples[at][turn] += time.perf_counter() - start

        return run_each

    run_all = program.runner(range(len(program.steps)), timed)
    for turn in range(runs + 1):  # noqa: B007 (run_each reads it)
        run_all(frame)

    rows = []
    for step, planned, times in zip(
        program.steps, describe_plan(program).steps, samples, strict=True
    ):
        operands = {*step.inputs}, [out for out in step.outputs if out.req is not Req.NULL]
        moved = sum(_stored_bytes(frame, operand) for side in operands for operand in side)
        flops = step.node.op.flops([operand.spec for operand in step.inputs], step.node.specs)
        seconds, flops = statistics.median(times[1:]), 0 if step.is_sparse else flops
        totals = seconds, moved * planned.runs, flops * planned.runs
        rows.append(StepProfile(planned.name, planned.kernel, planned.phase, *totals))
    return Profile(tuple(rows))


def _private_frame(call: Call) -> Frame:
    """A frame that reads the executor's inputs and writes only to tensors of its own."""
    program, ctx = call.program, call.arena.storage.ctx
    frame = program.new_frame(ctx)
    frame.fill(ARENA_SLOT, allocate(ctx, program.arena_spec))
    written = {operand.slot for step in program.steps for operand in step.outputs}
    for home, slot in program.slots.items():
        if home.role == "input" and slot not in written:
            frame.fill(slot, call.frame.tensors[slot])
        elif slot not in frame.tensors or home.role == "key":
            frame.fill(slot, tensor := allocate(ctx, program.specs[home]))
            if home.role == "input":
                copy_tensor(call.frame.tensors[slot], tensor)
            elif not isinstance(tensor, SparseTensor):
                tensor.write(1)
    return frame


def _stored_bytes(frame: Frame, operand: Operand) -> int:
    tensor = frame.tensor(operand)
    return tensor.value.data.nbytes if isinstance(tensor, SparseTensor) else operand.spec.nbytes
