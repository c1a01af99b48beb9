"""Running a program one step at a time: poison, the search for NaN, and a listing of the steps."""

from __future__ import annotations

import math

import numpy as np

from minigraph.base import UINT8, Array, MXNetError
from minigraph.graph.build import DenseFallback
from minigraph.graph.op import Dispatch, Output, Req
from minigraph.graph.spec import TensorSpec
from minigraph.inspection.describe import describe_plan
from minigraph.runtime.backend import Frame, Operand, Runner, Step
from minigraph.runtime.options import BindOptions
from minigraph.runtime.program import ARENA_SLOT, Program
from minigraph.runtime.tensor import SparseTensor

POISON = 0xFF  # in every byte, this is a NaN of each floating-point type


def checked_runner(program: Program, span: range, options: BindOptions) -> Runner:
    runners = {at: program.code.runner(range(at, at + 1)) for at in span}

    def run(frame: Frame) -> None:
        for at, run_step in runners.items():
            step = program.steps[at]
            if options.check_nan:
                _check_bound_inputs(step, frame)
            expected = None
            if options.poison:
                _poison(frame, [out for out in step.outputs if out.req is Req.WRITE])
                if not program.code.has_kernel(at):
                    expected = _out_of_place_results(step, frame)
            run_step(frame)
            if expected is not None:
                _check_inplace(step, frame, expected)
            if options.check_nan:
                for operand in step.outputs:
                    _check_finite(frame, operand, f"{step.node} made")
            if options.poison:
                _poison(frame, _dying_inputs(program, at))

    return run


def _poison(frame: Frame, operands: list[Operand]) -> None:
    for operand in operands:
        if operand.slot == ARENA_SLOT:
            as_bytes = operand._replace(spec=TensorSpec((operand.spec.nbytes,), UINT8))
            frame.tensor(as_bytes).write(POISON)


def _dying_inputs(program: Program, at: int) -> list[Operand]:
    step, allocation = program.steps[at], program.allocation
    replaced = {allocation.overwritten.get(entry) for entry in step.node.entries}
    return [
        operand
        for entry, operand in zip(step.node.inputs, step.inputs, strict=True)
        if allocation.last_reads[entry.owner] == at and entry.owner not in replaced
    ]


def _out_of_place_results(step: Step, frame: Frame) -> list[Array] | None:
    """What a NumPy kernel that is about to run in place gives in fresh, poisoned memory."""
    if not step.node.op.pure or all(operand.req is not Req.INPLACE for operand in step.outputs):
        return None
    specs = [operand.spec for operand in step.outputs]
    arrays = [np.full(s.nbytes, POISON, UINT8).view(s.dtype).reshape(s.shape) for s in specs]
    with np.errstate(all="ignore"):
        inputs = [frame.tensor(operand).read().copy() for operand in step.inputs]
        step.node.op.compute(inputs, [Output(array, Req.WRITE) for array in arrays])
    return arrays


def _check_inplace(step: Step, frame: Frame, expected: list[Array]) -> None:
    for operand, array in zip(step.outputs, expected, strict=True):
        if operand.req is Req.INPLACE and not np.array_equal(
            frame.tensor(operand).read(), array, equal_nan=True
        ):
            raise MXNetError(
                f"{step.node}: its in-place rule is false: it gives another result when its "
                "output shares an input's memory",
                "remove that pair from inplace(), or read each element before writing over it",
            )


def _check_bound_inputs(step: Step, frame: Frame) -> None:
    for entry, operand in zip(step.node.inputs, step.inputs, strict=True):
        if entry.owner.node.is_variable:
            _check_finite(frame, operand, f"{entry.owner.node}, which {step.node} reads, holds")


def _check_finite(frame: Frame, operand: Operand, subject: str) -> None:
    if operand.req is Req.NULL:
        return
    tensor = frame.tensor(operand)
    values = tensor.value.data if isinstance(tensor, SparseTensor) else tensor.read()
    wrong = np.argwhere(~np.isfinite(values))
    if len(wrong):
        index = tuple(wrong[0].tolist())
        raise MXNetError(
            f"{subject} {values[index]} at index {index}; "
            f"{len(wrong)} of {values.size} values are not finite"
        )


def describe_kernel(program: Program, at: int) -> str:
    """Which kernel a step runs, and where."""
    step = program.steps[at]
    if isinstance(step.node.op, DenseFallback):
        return Dispatch.FALLBACK.value
    if step.is_sparse:
        return f"{Dispatch.COMPUTE_EX.value}, numpy"
    if program.code.has_kernel(at):
        return f"{Dispatch.COMPUTE.value}, {program.backend.name}"
    return f"{Dispatch.COMPUTE.value}, numpy{' on the host' * (program.backend.name == 'cuda')}"


def describe_program(program: Program) -> str:
    plan = describe_plan(program)
    lines = []
    for at, step in enumerate(plan.steps):
        note = ", in place" if step.overwrites else ""
        kernel = describe_kernel(program, at)
        lines.append(f"{at} {step.phase} {step.name}: {step.kernel} ({kernel}{note})")
        lines += [f"\treads {plan.tensors[number].describe()}" for number in step.reads]
        lines += [f"\twrites {plan.tensors[number].describe()}" for number in step.writes]
    total = plan.arena_size + plan.bytes_in("output") + plan.bytes_in("prepared")
    lines.append(f"Total {math.floor(total / 2**20)} MB allocated")
    return "\n".join(lines) + "\n"
