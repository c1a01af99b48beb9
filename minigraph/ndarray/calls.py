"""Calls of compiled graphs, recorded on the tape."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from minigraph.base import MXNetError
from minigraph.graph.op import Op
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.compiled import Compiled, Plan, Wanted
from minigraph.ndarray.imperative import copied, invoke, plan_for
from minigraph.ndarray.tape import (
    Places,
    Record,
    Shares,
    Source,
    Value,
    gradient_spec,
    modes,
    overwritten,
    source_of,
)
from minigraph.planning.schedule import Home
from minigraph.runtime.backend import allocate, backend_for
from minigraph.runtime.context import Context
from minigraph.runtime.options import default_precision
from minigraph.runtime.program import ARENA_SLOT
from minigraph.runtime.tensor import Tensor

Sources = Sequence[Source | None]


def sources_of(values: Sequence[Value]) -> tuple[Sources, Wanted]:
    """Their histories, and the gradients that a call on them must be able to give."""
    sources = [source_of(value) for value in values]
    wanted = [
        (number, gradient_spec(source, values[number]._tensor.spec))
        for number, source in enumerate(sources)
        if source
    ]
    return sources, tuple(wanted)


def run_operator(
    op: Op, values: Sequence[Value], ctx: Context, spelling: str = ""
) -> tuple[list[Tensor], Record | None]:
    """Run it in the present mode. It is recorded if an input has a history."""
    if modes.recording:
        sources, wanted = sources_of(values)
        if wanted:
            specs = tuple([value._tensor.spec for value in values])
            settings = modes.training, backend_for(ctx), default_precision()
            plan = plan_for(spelling or repr(op), op, specs, wanted, *settings)
            return run_plan(plan, values, sources, ctx)
    tensors = [value._tensor for value in values]
    return invoke(op, tensors, ctx, (), modes.training, spelling), None


def apply_operator(op: Op, *values: Value) -> Value:
    (result,), record = run_operator(op, values, values[0]._tensor.storage.ctx)
    return Value(result, (record, 0) if record else None)


def run_plan(
    plan: Plan, values: Sequence[Value], sources: Sources, ctx: Context
) -> tuple[list[Tensor], Record]:
    outputs = [allocate(ctx, spec) for spec in plan.results]
    return outputs, Called(plan, values, outputs, sources, ctx)


def zero_tensor(ctx: Context, spec: TensorSpec) -> Tensor:
    result = allocate(ctx, spec)
    if spec.stype == "default":
        result.write(0)
    return result


class Called(Record):
    """Runs a plan's forward pass, and keeps what its backward pass will read.

    `kept` has those tensors by slot. `bound` has the arrays among them with their versions, and the
    others that `create_graph` would need.
    """

    __slots__ = ("arena", "bound", "code", "ctx", "kept", "labels", "plan")

    def __init__(
        self,
        plan: Plan,
        values: Sequence[Value],
        outputs: Sequence[Tensor],
        sources: Sources,
        ctx: Context,
    ) -> None:
        super().__init__(plan.recipe.name, sources)
        self.plan, self.ctx = plan, ctx
        self.code = None if plan.is_pure else plan.borrow()
        self.arena = plan.borrow_arena(ctx)
        self.labels = [value._label for value in values]
        compiled, inputs = self._compiled, [value._tensor for value in values]
        for number in plan.read_inputs:
            if inputs[number].storage.shared:  # no version shows what another library writes
                inputs[number] = copied(inputs[number])
        frame = compiled.prepare(ctx, inputs, outputs, self.arena.item if self.arena else None)
        tensors = frame.tensors
        self.kept = kept = {slot: tensors[slot] for slot in compiled.kept}
        for slot, number in compiled.reread:  # states, which forward is about to change
            kept[slot] = inputs[number] = copied(tensors[slot])
        if plan.is_pure:
            compiled.forward(frame)
        else:  # it may call operators of its own
            was_recording, modes.recording = modes.recording, False
            try:
                compiled.forward(frame)
            finally:
                modes.recording = was_recording
        for slot, number in compiled.states:
            kept[slot] = values[number]._tensor
        found = {"input": inputs, "output": outputs, "key": [tensors.get(compiled.key_slot)]}
        self.bound: dict[Home, tuple[Tensor, int]] = {
            home: (tensor, tensor.storage.version)
            for home in plan.needs
            if (tensor := found[home.role][home.number])
        }

    @property
    def _compiled(self) -> Compiled:
        return self.code.item if self.code else self.plan.compiled

    @property
    def is_loss(self) -> bool:
        return self.plan.is_loss

    def exact_inputs(self) -> Iterable[int]:
        return self.plan.exact_inputs[self.is_exact]

    def reads(self) -> Sequence[Tensor]:
        return list(self.kept.values())

    def release(self) -> None:
        self.sources = self.code = self.arena = None
        self.kept, self.bound = {}, {}

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        plan = self.plan
        if plan.failure:
            mend = "to keep a value out of the gradient, call detach on it, or use autograd.pause"
            raise MXNetError(plan.failure, mend)
        if modes.recording:
            return self._recorded_backward(heads, places)
        shares = {n: heads[at] for n, at in plan.passed.items() if at in heads and n in places}
        if plan.has_backward:
            shares.update(self._run_backward(heads, places))
        return shares

    def _run_backward(self, heads: Mapping[int, Value], places: Places) -> dict[int, Value]:
        compiled, ctx, kept = self._compiled, self.ctx, self.kept
        for home in compiled.exposed:
            self._unchanged(home)
        # Reading a GPU's labels would make the host wait.
        for node, home in self.plan.labels if ctx.device_type != "gpu" else ():
            try:
                node.hooks.check_label(self.bound[home][0].read(), [x.spec for x in node.inputs])
            except MXNetError as error:
                raise error.at(node) from None
        if not self.is_exact:
            compiled = self.plan.tolerant or compiled
        frame, shares = compiled.new_frame(), {}
        for slot, tensor in kept.items():
            frame.fill(slot, tensor)
        for slot, position in compiled.heads:
            frame.fill(slot, self._head(heads, position)._tensor)
        for slot, spec in compiled.backward_own:
            frame.fill(slot, allocate(ctx, spec))
        for slot, number in compiled.gradients:
            place, spec = places.get(number), self.plan.gradient_specs[number]
            frame.fill(slot, place if place and place.spec == spec else allocate(ctx, spec))
            if number in places:
                shares[number] = Value(frame.tensors[slot])
        if self.arena:  # backward overwrites the values that it finds there
            frame.fill(ARENA_SLOT, copied(self.arena.item) if modes.retaining else self.arena.item)
        elif compiled.arena_spec:
            frame.fill(ARENA_SLOT, allocate(ctx, compiled.arena_spec))
        if not modes.retaining:  # a pass that is interrupted cannot be run again
            self.sources = None
        compiled.backward(frame)
        return shares

    def _recorded_backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        """The gradient as a call of its own, so that it has a gradient in turn."""
        plan, sources = self.plan, self.sources or ()
        if plan.is_loss or not plan.is_pure:
            raise MXNetError(
                f"create_graph cannot go through {self.name}, which is or has a custom operator "
                "or a loss layer"
            )
        values = []
        for home in plan.gradient_graph(tuple(places)).inputs:
            if home.role == "head":
                values.append(self._head(heads, home.number))
                continue
            tensor = self._unchanged(home)
            made = (self, home.number) if home.role == "output" else None
            values.append(Value(tensor, sources[home.number] if home.role == "input" else made))
        sources, wanted = sources_of(values)
        results, record = run_plan(
            plan.of_gradient(tuple(places), wanted), values, sources, self.ctx
        )
        return {number: Value(results[at], (record, at)) for at, number in enumerate(places)}

    def _head(self, heads: Mapping[int, Value], position: int) -> Value:
        head = heads.get(position)
        return Value(zero_tensor(self.ctx, self.plan.results[position])) if head is None else head

    def _unchanged(self, home: Home) -> Tensor:
        tensor, version = self.bound[home]
        if tensor.storage.version == version:
            return tensor
        if home.role == "output":
            role = "output" if len(self.plan.results) == 1 else f"output {home.number}"
            raise overwritten(self.name, role, None, tensor)
        name, label = self.plan.recipe.input_names[home.number], self.labels[home.number]
        raise overwritten(self.name, f"input {name!r}", None if label == name else label, tensor)
