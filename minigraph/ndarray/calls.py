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
    return Value(result, record and (record, 0))


def run_plan(
    plan: Plan, values: Sequence[Value], sources: Sources, ctx: Context
) -> tuple[list[Tensor], Record]:
    outputs = [allocate(ctx, spec) for spec in plan.results]
    return outputs, Called(plan, values, outputs, sources, ctx)


def zeros(ctx: Context, spec: TensorSpec) -> Tensor:
    result = allocate(ctx, spec)
    if spec.stype == "default":
        result.write(0)
    return result


class Called(Record):
    """Runs a plan's forward pass, and keeps what its backward pass will read."""

    __slots__ = ("arena", "bound", "code", "ctx", "kept", "labels", "plan", "versions")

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
        frame = compiled.prepare(ctx, inputs, outputs, self.arena and self.arena.item)
        tensors = frame.tensors
        self.kept = kept = {slot: tensors[slot] for slot in compiled.kept}
        # Forward itself changes its states, and no version shows what another library writes.
        for slot, _ in compiled.exposed:
            if kept[slot].storage.shared or slot in compiled.program.reread:
                kept[slot] = copied(kept[slot])
        before = [tensor.storage.version for tensor in inputs]
        if plan.is_pure:
            compiled.forward(frame)
        else:  # it may call operators of its own
            modes.recording = False
            try:
                compiled.forward(frame)
            finally:
                modes.recording = True
        self.versions = [kept[slot].storage.version for slot, _ in compiled.exposed]
        for slot, number in compiled.states:
            kept[slot] = inputs[number]
        self.bound: dict[Home, tuple[Tensor, int]] = {}  # for `create_graph`, with their versions
        for home in plan.needs:
            if home.role == "input":
                self.bound[home] = inputs[home.number], before[home.number]
            elif home.role == "output":
                self.bound[home] = outputs[home.number], outputs[home.number].storage.version
        if (key := tensors.get(compiled.program.key_slot)) is not None:
            self.bound[Home("key", 0)] = key, key.storage.version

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
        for (slot, home), version in zip(compiled.exposed, self.versions, strict=True):
            if kept[slot].storage.version != version:
                raise self._overwritten(home, kept[slot])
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
            tensor, version = self.bound[home]
            if tensor.storage.version != version:
                raise self._overwritten(home, tensor)
            made = (self, home.number) if home.role == "output" else None
            values.append(Value(tensor, sources[home.number] if home.role == "input" else made))
        sources, wanted = sources_of(values)
        results, record = run_plan(
            plan.of_gradient(tuple(places), wanted), values, sources, self.ctx
        )
        return {number: Value(results[at], (record, at)) for at, number in enumerate(places)}

    def _head(self, heads: Mapping[int, Value], position: int) -> Value:
        head = heads.get(position)
        return Value(zeros(self.ctx, self.plan.results[position])) if head is None else head

    def _overwritten(self, home: Home, tensor: Tensor) -> MXNetError:
        if home.role == "output":
            role = "output" if len(self.plan.results) == 1 else f"output {home.number}"
            return overwritten(self.name, role, None, tensor)
        name, label = self.plan.recipe.input_names[home.number], self.labels[home.number]
        return overwritten(self.name, f"input {name!r}", None if label == name else label, tensor)
