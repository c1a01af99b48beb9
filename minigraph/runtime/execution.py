"""A graph bound to tensors: its programs, and what forward leaves for backward."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minigraph.base import UINT8, MXNetError
from minigraph.graph.graph import Graph
from minigraph.graph.spec import TensorSpec
from minigraph.passes.specialise import KEY_SPEC
from minigraph.planning.schedule import Home
from minigraph.runtime import keys
from minigraph.runtime.backend import Runner, allocate, backend_for
from minigraph.runtime.context import Context
from minigraph.runtime.debug import checked_runner
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward
from minigraph.runtime.program import ARENA_SLOT, Program
from minigraph.runtime.tensor import Storage, Tensor


class Binding(NamedTuple):
    """The tensors of an executor. Gradients are keyed by the number of their input."""

    ctx: Context
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    gradients: Mapping[int, Tensor]
    added: frozenset[int]  # the gradients with grad_req 'add'
    head_count: int  # later outputs are only watched


class Instance:
    """A program with its frame filled in."""

    def __init__(
        self, program: Program, binding: Binding, key: Tensor, options: BindOptions
    ) -> None:
        self.program = program
        self.frame = program.new_frame(binding.ctx)
        self.draws = Home("key", 0) in program.slots
        bound: dict[str, Sequence[Tensor] | Mapping[int, Tensor]] = {
            "input": binding.inputs,
            "output": binding.outputs,
            "gradient": binding.gradients,
            "key": [key],
        }
        for home, slot in program.slots.items():
            if home.role in bound:
                self.frame.fill(slot, bound[home.role][home.number])
        self.head_slots = {home.number: slot for home, slot in program.homes("head")}

        def straight(span: range) -> Runner:
            if options.poison or options.check_nan:
                return checked_runner(program, span, options)
            return program.code.runner(span)

        phases = program.schedule
        self.forward = program.runner(range(phases.forward.start, phases.updates.stop), straight)
        self.replay = program.runner(phases.forward, straight)
        self.backward = straight(phases.backward)

        written = [*binding.outputs, *(binding.inputs[number] for number in phases.updated)]
        self.written = [tensor.storage for tensor in written]
        inputs = {slot: self.frame.tensors[slot].storage for _, slot in program.homes("input")}
        self._watched: list[Storage] = []
        self._preparations: list[tuple[Runner, slice]] = []
        for span in phases.preparations:
            slots = {operand.slot for at in span for operand in program.steps[at].inputs}
            first = len(self._watched)
            self._watched += [inputs[slot] for slot in slots if slot in inputs]
            self._preparations.append((straight(span), slice(first, len(self._watched))))
        self._versions: list[int] | None = None
        self.has_prologue = bool(phases.prologue)
        # Only then can one backward pass spoil what the next one needs.
        self.saves_values = any(
            block.first < phases.backward.start <= block.last for block in program.allocation.blocks
        )

    def prepare(self) -> None:
        """Run those parts of the prologue whose inputs may have changed."""
        versions = [-1 if storage.shared else storage.version for storage in self._watched]
        if versions != self._versions or -1 in versions:
            for run, own in self._preparations:
                if (
                    self._versions is None
                    or versions[own] != self._versions[own]
                    or -1 in versions[own]
                ):
                    run(self.frame)
            self._versions = versions


class Execution:
    """Runs a bound graph. Programs are built on first use, and share one arena."""

    def __init__(self, graph: Graph, binding: Binding, options: BindOptions) -> None:
        self.graph, self.binding, self.options = graph, binding, options
        self._backend = backend_for(binding.ctx)
        self._key = allocate(binding.ctx, KEY_SPEC)
        self._arena = allocate(binding.ctx, TensorSpec((0,), UINT8))
        self._instances: dict[tuple[bool, bool], Instance] = {}
        self._training: bool | None = None  # the mode of the last forward pass
        self._saved: Instance | None = None  # whose saved values the arena holds
        self._has_gradients = bool(binding.gradients)
        self.main = self.instance(self._has_gradients, self._has_gradients)

    def instance(self, training: bool, with_backward: bool) -> Instance:
        if (training, with_backward) not in self._instances:
            binding = self.binding
            specs = {number: tensor.spec for number, tensor in binding.gradients.items()}
            backward = Backward(specs, binding.added, binding.head_count) if with_backward else None
            program = Program(self.graph, self._backend, self.options, training, backward)
            instance = Instance(program, binding, self._key, self.options)
            if program.arena_spec.nbytes > self._arena.spec.nbytes:
                self._arena, self._saved = allocate(binding.ctx, program.arena_spec), None
            self._instances[training, with_backward] = instance
            for each in self._instances.values():
                each.frame.fill(ARENA_SLOT, self._arena)
        return self._instances[training, with_backward]

    def forward(self, training: bool) -> None:
        mode = (training, training and self._has_gradients)
        instance = self._instances.get(mode) or self.instance(*mode)
        self._training = self._saved = None  # in case a step fails
        if instance.has_prologue:
            instance.prepare()
        if instance.draws:
            self._key.write(keys.next_key())
        for storage in instance.written:
            storage.version += 1
        instance.forward(instance.frame)
        self._training, self._saved = training, instance

    def backward(self, heads: Sequence[Tensor | None]) -> None:
        if self._training is None:
            raise MXNetError("backward was called before forward", "call forward first")
        if not self._has_gradients:
            return
        instance = self.instance(self._training, True)
        for number, slot in instance.head_slots.items():
            head = heads[number] if number < len(heads) else None
            if head is None:
                raise MXNetError(
                    f"output {number} ({self.graph.outputs[number].name!r}) is not a loss, so "
                    "backward needs its gradient",
                    "pass out_grads, or end that output in a loss or in BlockGrad",
                )
            instance.frame.fill(slot, head)
        saved, self._saved = self._saved, None
        if saved is not instance:
            for storage in instance.written:
                storage.version += 1
            instance.replay(instance.frame)
        for tensor in self.binding.gradients.values():
            tensor.storage.version += 1
        instance.backward(instance.frame)
        if not instance.saves_values:
            self._saved = instance
