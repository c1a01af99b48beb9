"""An optimizer's step for all the weights, as one program. On a GPU that is one graph."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigraph.base import DType
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.build import apply_all
from minigraph.graph.formula import working_type
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node, Origin
from minigraph.graph.op import Op, Variable
from minigraph.graph.spec import TensorSpec
from minigraph.runtime.backend import allocate, backend_for
from minigraph.runtime.context import Context
from minigraph.runtime.imperative import one_call_options, one_node_graph
from minigraph.runtime.program import ARENA_SLOT, Program
from minigraph.runtime.tensor import Tensor


class Update(NamedTuple):
    """`op` takes the tensors and then the rate. It gives the next weight, and mutates states."""

    op: Op
    tensors: Sequence[Tensor]  # the weight, its gradient, and its states
    rate: float
    rounded: Tensor | None = None  # if the weight is a float32 master, its float16 copy

    @property
    def operands(self) -> Sequence[Tensor]:
        return [*self.tensors, self.rounded] if self.rounded else self.tensors

    @property
    def rate_spec(self) -> TensorSpec:
        return TensorSpec((), working_type(self.tensors[0].spec.dtype))


class JointUpdate:
    """Keeps its program while the operators and specs stay the same. Rates are only its inputs."""

    def __init__(self) -> None:
        self._key: object = None

    def run(self, updates: Sequence[Update]) -> None:
        """All the tensors are dense, and on one device."""
        ctx = updates[0].tensors[0].storage.ctx
        kinds = [(each.op, [tensor.spec for tensor in each.operands]) for each in updates]
        if (key := (backend_for(ctx), kinds)) != self._key:
            self._key = None
            self._build(updates, ctx)
            self._key = key
        for rates, numbers in self._rates:
            rates.write(np.array([updates[number].rate for number in numbers]))
        tensors = [tensor for each in updates for tensor in each.operands]
        for number, slot in self._slots:
            self._frame.fill(slot, tensors[number])
        for number in self._program.schedule.updated:
            tensors[number].storage.version += 1
        self._run(self._frame)

    def _build(self, updates: Sequence[Update], ctx: Context) -> None:
        program = Program(_joint_graph(updates), backend_for(ctx), one_call_options("strict"))
        self._program, self._frame = program, program.new_frame(ctx)
        self._run = program.code.runner(range(len(program.steps)))
        self._frame.fill(ARENA_SLOT, allocate(ctx, program.arena_spec))
        slots = {home.number: slot for home, slot in program.homes("input")}
        first_rate = sum(len(each.operands) for each in updates)
        self._slots = [(number, slot) for number, slot in slots.items() if number < first_rate]

        # The rates of each type lie in one tensor, so that they take one copy to a GPU.
        by_type: dict[DType, list[int]] = {}
        for number, each in enumerate(updates):
            by_type.setdefault(each.rate_spec.dtype, []).append(number)
        self._rates: list[tuple[Tensor, list[int]]] = []
        for dtype, numbers in by_type.items():
            rates = allocate(ctx, TensorSpec((len(numbers),), dtype))
            self._rates.append((rates, numbers))
            for position, number in enumerate(numbers):
                if first_rate + number in slots:  # AdaDelta reads none
                    rate = rates.view(TensorSpec((), dtype), position * dtype.itemsize)
                    self._frame.fill(slots[first_rate + number], rate)


def _joint_graph(updates: Sequence[Update]) -> Graph:
    """Its inputs are each update's operands in turn, and then all the rates."""
    numbers = itertools.count()

    def variable(spec: TensorSpec) -> Entry:
        origin = Origin(f"input{(number := next(numbers))}", Variable.name)
        return Entry(Node(Variable("input", number), (), (origin,), [spec]))

    operands = [[variable(tensor.spec) for tensor in each.operands] for each in updates]
    nodes: list[Node] = []
    results: dict[int, Entry] = {}
    first = 0
    for update, entries in zip(updates, operands, strict=True):
        op, (weight, gradient, *states) = update.op, entries[: len(update.tensors)]
        if update.rounded:
            gradient = differentiable_cast(gradient, weight.dtype)
        inputs = [weight, gradient, *states, variable(update.rate_spec)]
        one_node_graph(op, [entry.spec for entry in inputs])  # it refuses a state that does not fit
        made = apply_all(op, inputs)
        own = {first: made[0], **{first + at: made[output] for at, output in op.mutates().items()}}
        if update.rounded:
            own[first + len(update.tensors)] = differentiable_cast(
                made[0], update.rounded.spec.dtype
            )
        nodes += adopt(own.values(), set(), (Origin(op.name, op.name),))
        results |= own
        first += len(entries)
    return Graph(nodes, [], results)
