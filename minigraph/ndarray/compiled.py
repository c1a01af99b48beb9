"""Graphs that are called on new tensors each time.

An eager operator is a graph of one node, and a hybridized block a graph of many. The engine takes
the gradient of both, so the tape has no rules of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, NamedTuple, TypeVar

from minigraph.base import MXNetError
from minigraph.families.contraction import Contraction
from minigraph.families.map import full
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry
from minigraph.graph.op import Variable
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.higher_order import GradientGraph, gradient_graph
from minigraph.passes.constants import lift_constants
from minigraph.passes.gradient import differentiate
from minigraph.passes.simplify import merge_duplicates
from minigraph.passes.specialise import expand, lower
from minigraph.passes.tolerance import find_exact, mark_tolerant
from minigraph.planning.schedule import Home
from minigraph.runtime import keys
from minigraph.runtime.backend import Backend, Frame, allocate
from minigraph.runtime.cache import program_for
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.runtime.pipeline import Backward
from minigraph.runtime.program import ARENA_SLOT, Program
from minigraph.runtime.tensor import Tensor
from minigraph.runtime.trace import Kind, traced, traced_runners

Item = TypeVar("Item")
Numbers = tuple[int, ...]
Wanted = tuple[tuple[int, TensorSpec], ...]  # the gradients, by the number of their input


class Loan(Generic[Item]):
    """An idle item, or else a new one. It goes back to the list when the loan is dropped."""

    __slots__ = ("_idle", "item")

    def __init__(self, idle: list[Item], make: Callable[[], Item]) -> None:
        try:
            self.item = idle.pop()
        except IndexError:
            self.item = make()
        self._idle = idle

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self._idle.append(self.item)


class Compiled:
    """A program, with lists of its slots that make a frame quick to fill. It holds no values."""

    def __init__(self, program: Program, kind: Kind, constants: Mapping[int, Tensor]) -> None:
        """`constants` are the last inputs, which callers do not give."""
        self.program, self._constants = program, [*constants.values()]
        self.runners = traced_runners(kind, program)
        self.arena_spec = program.arena_spec if program.allocation.offsets else None
        self._size = len(program.slots) + 1
        steps, span = program.steps, program.schedule.backward
        read = {x.slot for at in span for x in steps[at].inputs}
        made = {x.slot for at in span for x in steps[at].outputs}

        def numbered(role: str) -> list[tuple[int, int]]:
            return [(slot, home.number) for home, slot in program.homes(role)]

        self.inputs, self.outputs = numbered("input"), numbered("output")
        self.heads, self.gradients = numbered("head"), numbered("gradient")
        self.states, self.key_slot = numbered("state"), program.key_slot
        self.reread = [(slot, number) for slot, number in self.inputs if slot in program.reread]
        own = [*program.homes("key"), *program.homes("saved"), *program.homes("sparse")]
        self._forward_own = [(slot, program.specs[x]) for x, slot in own if slot not in made]
        self.backward_own = [(slot, program.specs[x]) for x, slot in own if slot in made]
        # What backward reads of forward's tensors, and those of them that users can write to.
        filled = [*self.inputs, *self.outputs, *self._forward_own]
        homes = {slot: (home, program.specs[home]) for home, slot in program.slots.items()}
        self.kept = {slot: homes[slot] for slot, _ in filled if slot in read}
        given = [each for each in program.homes("input") if each[0].number not in constants]
        exposed = [*given, *program.homes("output")]
        self.exposed = [home for home, slot in exposed if slot in read]

    def stretched(self, size: int) -> Compiled:
        """The same for another number of elements: see `Code.stretched`."""
        run, other = self.program.code.stretched(size), object.__new__(Compiled)
        vars(other).update(vars(self))
        forward = traced("imperative", self.program, lambda _: run, range(1))
        other.runners = self.runners._replace(forward=forward)
        return other

    def new_frame(self) -> Frame:
        return Frame(self._size, self.program.backend.count_threads())

    def prepare(
        self,
        ctx: Context,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        arena: Tensor | None,
    ) -> Frame:
        """A frame for the forward pass."""
        frame = self.new_frame()
        tensors, addresses = frame.tensors, frame.addresses
        if self._constants:
            inputs = [*inputs, *self._constants]
        for slot, number in self.inputs:
            tensors[slot] = tensor = inputs[number]
            addresses[slot] = tensor.address
        for slot, number in self.outputs:
            tensors[slot] = tensor = outputs[number]
            addresses[slot] = tensor.address
        for slot, spec in self._forward_own:
            frame.fill(slot, allocate(ctx, spec))
        if self.key_slot > 0:
            tensors[self.key_slot].write(keys.next_key())
        if self.arena_spec:
            frame.fill(ARENA_SLOT, arena or allocate(ctx, self.arena_spec))
        return frame

    def forward(self, frame: Frame) -> None:
        self._run(self.runners.forward, frame, self.program.written)

    def backward(self, frame: Frame) -> None:
        self._run(self.runners.backward, frame, self.program.written_backward)

    def _run(self, run: Callable[[Frame], None], frame: Frame, written: Sequence[int]) -> None:
        tensors = frame.tensors
        for slot in written:
            tensors[slot].storage.version += 1
        run(frame)
        for slot in written:
            tensors[slot].storage.version += 1


def compile_once(
    graph: Graph, count: int, backend: Backend, options: BindOptions, backward: Backward | None
) -> Compiled:
    """For an expanded graph of `count` inputs. Its floats become inputs too, so that one program
    serves any values of them."""
    graph = lower(graph)
    graph, values = lift_constants(merge_duplicates(graph) if backward else graph, count)
    constants = [allocate(backend.ctx, TensorSpec((), value.dtype)) for value in values]
    for tensor, value in zip(constants, values, strict=True):
        tensor.write(value)
    program = program_for(graph, backend, options, backward is not None, backward)
    return Compiled(program, "imperative", dict(enumerate(constants, count)))


class Recipe(NamedTuple):
    """All that a `Plan` is made from."""

    name: str
    graph: Graph
    input_names: Sequence[str]
    wanted: Wanted
    training: bool
    backend: Backend
    options: BindOptions


class Plan:
    """A graph with some of its gradients, for calls that are recorded.

    A call keeps its whole arena until backward, which then runs as an executor's does.
    """

    def __init__(self, recipe: Recipe, idle_arenas: list[Tensor] | None) -> None:
        self.recipe, self.idle_arenas = recipe, idle_arenas
        self.results = [entry.spec for entry in recipe.graph.outputs]
        self.gradient_specs = dict(recipe.wanted)
        self.failure: str | None = None  # why it has no gradient, which matters only to backward
        self.passed: dict[int, int] = {}  # the inputs whose gradient is just an output's
        # What the gradient would be worked out from, as a call of its own.
        self._used = [Home("input", number) for number in range(len(recipe.input_names))]
        self._used += [Home("key", 0), *(Home("output", n) for n in range(len(self.results)))]
        self.is_pure = recipe.graph.is_pure
        self._gradient_graphs: dict[Numbers, GradientGraph] = {}
        self._gradient_plans: dict[tuple[Numbers, Wanted], Plan] = {}
        try:
            self.compiled = self._compile(recipe.wanted)
        except MXNetError as error:
            self.compiled, self.failure = self._compile(()), str(error).split(". To fix")[0]
        steps = self.compiled.program.schedule
        self.needs = list(dict.fromkeys([*self._used, *self.compiled.exposed]))
        inputs = [home.number for home in self.needs if home.role == "input"]
        self.read_inputs = [number for number in inputs if number not in steps.updated]
        self.is_loss = any(node.op.is_loss for node in self._expanded.nodes)
        self.labels = [
            (node, home)
            for node in recipe.graph.nodes
            for slot, entry in zip(node.op.input_names(), node.inputs, strict=False)
            if node.op.is_loss and slot == "label" and isinstance(op := entry.node.op, Variable)
            if (home := Home("input", op.index)) in self.needs
        ]
        self.has_backward = bool(steps.backward)
        # An impure operator may keep a state from forward to backward, so calls cannot share one.
        self._idle = [self.compiled]

    @functools.cached_property
    def exact_inputs(self) -> tuple[list[int], list[int]]:
        """The inputs that cannot bear Winograd's error: if the outputs can, and if they cannot."""
        graph = self._expanded

        def find(roots: Sequence[Entry]) -> list[int]:
            exact = find_exact(graph, roots)
            return [n for n, x in graph.inputs().items() if n is not None and x.node in exact]

        return find([*graph.updates.values()]), find(graph.roots)

    @functools.cached_property
    def tolerant(self) -> Compiled | None:
        """Another backward pass, for when the outputs turn out to bear that error."""
        return None

    def borrow(self) -> Loan[Compiled]:
        return Loan(self._idle, lambda: self._compile(() if self.failure else self.recipe.wanted))

    def borrow_arena(self, ctx: Context) -> Loan[Tensor] | None:
        spec = self.compiled.arena_spec
        if spec is None or self.idle_arenas is None:
            return None
        loan = Loan(self.idle_arenas, functools.partial(allocate, ctx, spec))
        if loan.item.spec.size < spec.size:
            loan.item = allocate(ctx, spec)
        return loan

    def gradient_graph(self, numbers: Numbers) -> GradientGraph:
        """A graph whose outputs are the gradients of these inputs."""
        if numbers not in self._gradient_graphs:
            wanted = {number: spec for number, spec in self.recipe.wanted if number in numbers}
            graph = differentiate(self._expanded, wanted, len(self.results))
            self._gradient_graphs[numbers] = gradient_graph(graph)
        return self._gradient_graphs[numbers]

    def of_gradient(self, numbers: Numbers, wanted: Wanted) -> Plan:
        """The plan of that graph."""
        if (numbers, wanted) not in self._gradient_plans:
            old, (graph, homes) = self.recipe, self.gradient_graph(numbers)
            names = [old.input_names[x.number] if x.role == "input" else x.role for x in homes]
            name = f"{old.name}'s gradient"
            recipe = old._replace(name=name, graph=graph, input_names=names, wanted=wanted)
            plan = OperatorPlan(recipe) if type(self) is OperatorPlan else Plan(recipe, [])
            if plan.failure:
                plan.failure = f"create_graph cannot go through {plan.failure} of a higher order"
            self._gradient_plans[numbers, wanted] = plan
        return self._gradient_plans[numbers, wanted]

    def _compile(self, wanted: Wanted) -> Compiled:
        recipe = self.recipe
        self._expanded = graph = expand(recipe.graph, recipe.training)
        backward = Backward(wanted, frozenset(), len(self.results))
        program = program_for(graph, recipe.backend, recipe.options, recipe.training, backward)
        return Compiled(program, "symbolic", {})


class OperatorPlan(Plan):
    """The same for one operator. A tape has many of these, so each keeps only what it must."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe, None)

    @functools.cached_property
    def tolerant(self) -> Compiled | None:
        """Forward cannot know what will read a convolution, but backward does."""
        graph = self._expanded
        if not any(isinstance(x.op, Contraction) and x.op.sweep for x in graph.nodes):
            return None
        recipe = self.recipe._replace(graph=mark_tolerant(graph, roots=()))
        other = OperatorPlan(recipe).compiled
        return other if self.is_pure and other.kept == self.compiled.kept else None

    def _compile(self, wanted: Wanted) -> Compiled:
        recipe = self.recipe
        self._expanded = graph = expand(recipe.graph, recipe.training)
        graph = differentiate(graph, dict(wanted), len(self.results))
        self._used = [home for home in gradient_graph(graph).inputs if home.role != "head"]
        computed = {}
        for number, entry in graph.gradients.items():
            op = entry.node.op
            if isinstance(op, Variable) and op.role == "head":
                self.passed[number] = op.index
            elif op != full(entry.shape, entry.dtype, 0).node.op:
                computed[number] = entry
        graph = replace(graph, gradients=computed).moved(graph.nodes, lambda entry: entry)
        specs = tuple((number, spec) for number, spec in wanted if number in computed)
        backward = Backward(specs, frozenset(), len(self.results), True) if specs else None
        count = len(recipe.input_names)
        return compile_once(graph, count, recipe.backend, recipe.options, backward)
