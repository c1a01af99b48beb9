"""An executor's calls: one for each mode that it has run in, all in one arena."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from minigraph.base import MXNetError
from minigraph.graph.graph import Graph
from minigraph.graph.spec import TensorSpec
from minigraph.inspection.debug import checked_runner
from minigraph.passes.specialise import KEY_SPEC
from minigraph.runtime.backend import allocate, backend_for
from minigraph.runtime.cache import program_for
from minigraph.runtime.call import Arena, Call
from minigraph.runtime.context import Context, same_memory
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward
from minigraph.runtime.program import Bound, Program
from minigraph.runtime.tensor import Tensor
from minigraph.runtime.trace import traced_runners


class Binding(NamedTuple):
    """The tensors of an executor. Gradients are keyed by the number of their input."""

    ctx: Context
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    gradients: Mapping[int, Tensor]
    added: frozenset[int]  # the gradients with grad_req 'add'
    head_count: int  # later outputs are only watched
    takes_turns: bool = False  # with the executors that it shares with, one call at a time


class _PreparedWeights:
    """Memory for one copy, which calls take turns in. Each fills it again at its turn."""

    def __init__(self) -> None:
        self._tensors: dict[tuple[TensorSpec, int], Tensor] = {}
        self._holder: Call | None = None

    def lend(self, program: Program, ctx: Context) -> Bound:
        lent, counts = {}, Counter[TensorSpec]()
        for home, _ in program.homes("prepared"):
            counts[spec := program.specs[home]] += 1
            if (key := (spec, counts[spec])) not in self._tensors:
                self._tensors[key] = allocate(ctx, spec)
            lent[home.number] = self._tensors[key]
        return {"prepared": lent}

    def give_to(self, call: Call) -> None:
        if call is not self._holder:
            self._holder, call._versions = call, None


class Execution:
    """The call that `grad_req` suggests is made at once, and the others on first use."""

    def __init__(
        self, graph: Graph, binding: Binding, options: BindOptions, shared: Execution | None = None
    ) -> None:
        self.graph, self.binding, self.options = graph, binding, options
        self._backend = backend_for(binding.ctx)
        # Sharing can force a replay, and an impure operator might then give another result.
        can_share = shared and shared.graph.is_pure and graph.is_pure
        if shared and can_share and same_memory(shared.binding.ctx, binding.ctx):
            self.arena: Arena = shared.arena
        else:
            self.arena = Arena(binding.ctx)
        self._prepared: _PreparedWeights | None = None
        if binding.takes_turns:
            self._prepared = (shared and shared._prepared) or _PreparedWeights()
        # One key serves every mode, so that backward after inference replays the same draws.
        self._bound: Bound = {
            "input": binding.inputs,
            "state": binding.inputs,
            "output": binding.outputs,
            "gradient": binding.gradients,
            "key": [allocate(binding.ctx, KEY_SPEC)],
        }
        self._calls: dict[tuple[bool, bool], Call] = {}
        self._training: bool | None = None  # the mode of the last forward pass
        self._has_gradients = bool(binding.gradients)
        self.main = self._call(self._has_gradients, self._has_gradients)

    def _call(self, training: bool, with_backward: bool) -> Call:
        if (training, with_backward) not in self._calls:
            binding, options = self.binding, self.options
            specs = tuple((number, tensor.spec) for number, tensor in binding.gradients.items())
            backward = Backward(specs, binding.added, binding.head_count) if with_backward else None
            program = program_for(self.graph, self._backend, options, training, backward)
            straight = program.code.runner
            if options.poison or options.check_nan:
                straight = functools.partial(checked_runner, program, options=options)
            runners = traced_runners("symbolic", program, straight)
            lent = self._prepared.lend(program, binding.ctx) if self._prepared else {}
            call = Call(program, runners, self.arena, {**self._bound, **lent})
            call.reserve().lock.release()  # so that too little memory shows at bind
            self._calls[training, with_backward] = call
        return self._calls[training, with_backward]

    def forward(self, training: bool) -> None:
        mode = (training, training and self._has_gradients)
        call = self._calls.get(mode) or self._call(*mode)
        self._training = None  # in case a step fails
        if self._prepared:
            self._prepared.give_to(call)
        call.forward()
        self._training = training

    def backward(self, heads: Sequence[Tensor | None]) -> None:
        if self._training is None:
            raise MXNetError("backward was called before forward", "call forward first")
        if not self._has_gradients:
            return
        call = self._call(self._training, True)
        for home, slot in call.program.homes("head"):
            head = heads[home.number] if home.number < len(heads) else None
            if head is None:
                raise MXNetError(
                    f"output {home.number} ({self.graph.outputs[home.number].name!r}) is not a "
                    "loss, so backward needs its gradient",
                    "pass out_grads, or end that output in a loss or in BlockGrad",
                )
            call.frame.fill(slot, head)
        if not self._training:  # the forward pass was another call's
            call.remember_states()
        call.backward()
