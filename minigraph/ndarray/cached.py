"""CachedOp: a symbol that is called like an operator, as a hybridized block's is."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from minigraph.base import MXNetError, require_type
from minigraph.frontend.names import name_some
from minigraph.graph.annotate import annotate
from minigraph.graph.graph import Graph
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import ancestors
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.calls import run_plan, sources_of
from minigraph.ndarray.compiled import Loan, Plan, Recipe
from minigraph.ndarray.ndarray import NDArray, deliver, targets_of
from minigraph.ndarray.tape import modes
from minigraph.ndarray.zero_size import graph_for
from minigraph.runtime.backend import allocate, backend_for
from minigraph.runtime.cache import program_for
from minigraph.runtime.call import Arena, Call
from minigraph.runtime.context import Context, current_context, require_one_device
from minigraph.runtime.options import BindOptions, default_precision
from minigraph.runtime.tensor import Tensor
from minigraph.runtime.trace import traced_runners

Item = TypeVar("Item")

_MOST_PROGRAMS = 256  # they hold no values
_MOST_PREPARED = 4  # shapes, on each device, whose folded and packed weights are kept


class _Recent(OrderedDict[Hashable, Any]):
    """Drops what was used longest ago. Each change is one operation, so threads need no lock."""

    def find(self, key: Hashable, make: Callable[[], Item], most: int) -> Item:
        item: Item | None = self.pop(key, None)
        self[key] = item = make() if item is None else item
        if len(self) > most:
            self.popitem(last=False)
        return item


class _Memory:
    """What the calls on one device reuse."""

    def __init__(self, ctx: Context) -> None:
        self.arena = Arena(ctx)  # for those that are not recorded
        self.idle_calls = _Recent()
        self.idle_arenas: list[Tensor] = []


class CachedOp:
    """Run a symbol as one compiled call, on arrays in the order of its `list_inputs()`.

    It follows autograd's modes, and is recorded as one step. `flags` are MXNet's, and are hints.
    `data` names the inputs that change from call to call; the first is taken as the batch.
    """

    def __init__(
        self,
        sym: Any,
        flags: Any = (),
        *,
        options: BindOptions | None = None,
        data: Collection[str] | None = None,
    ) -> None:
        if not hasattr(sym, "list_inputs"):
            raise TypeError(f"CachedOp takes a Symbol, not {type(sym).__name__}")
        require_type(options, BindOptions | None, "options", "an mx.BindOptions")
        if options and (options.poison or options.check_nan):
            raise MXNetError("poison and check_nan need an executor", "bind the symbol")
        self._symbol, self._options, self._data = sym, options, data
        self._nodes = ancestors(sym._outputs)
        self._variables = [node for node in self._nodes if node.is_variable]
        self._names = [node.name for node in self._variables]
        self._programs = _Recent()
        self._memory: dict[Context, _Memory] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy compiles its own programs."""
        return functools.partial(CachedOp, options=self._options, data=self._data), (self._symbol,)

    def __call__(self, *args: NDArray, out: Any = None, name: str | None = None) -> Any:
        ctx, targets = self._check(args), targets_of(out)
        if ctx not in self._memory:
            self._memory[ctx] = _Memory(ctx)
        specs = tuple([array._tensor.spec for array in args])
        sources, wanted = sources_of(args) if modes.recording else ((), ())
        training, backend = modes.training, backend_for(ctx)
        key = specs, wanted, training, ctx, backend, default_precision()
        if not wanted:
            return deliver("CachedOp", self._run(key, args, ctx), None, out, targets)

        def make_plan() -> Plan:
            name = f"the block that ends in {self._symbol._outputs[0].node.name!r}"
            graph, options = self._graph(specs), self._options or BindOptions()
            recipe = Recipe(name, graph, self._names, wanted, training, backend, options)
            return Plan(recipe, self._memory[ctx].idle_arenas)

        plan = self._programs.find(key, make_plan, _MOST_PROGRAMS)
        return deliver("CachedOp", *run_plan(plan, args, sources, ctx), out, targets)

    def _run(self, key: Hashable, args: Sequence[NDArray], ctx: Context) -> list[Tensor]:
        """A call that is not recorded keeps its prologue until a weight changes."""
        inputs, memory = [array._tensor for array in args], self._memory[ctx]

        def make_program() -> Any:
            graph, options = self._graph([x.spec for x in inputs]), self._options or BindOptions()
            program = program_for(graph, backend_for(ctx), options, modes.training)
            return program, traced_runners("symbolic", program), [x.spec for x in graph.outputs]

        program, runners, results = self._programs.find(key, make_program, _MOST_PROGRAMS)
        outputs = [allocate(ctx, spec) for spec in results]
        bound = {"input": inputs, "output": outputs}
        idle: list[Call] = memory.idle_calls.find((key, program), list, _MOST_PREPARED)
        loan = Loan(idle, lambda: Call(program, runners, memory.arena, bound))
        loan.item.rebind(bound)
        loan.item.forward()
        return outputs

    def _check(self, args: Sequence[NDArray]) -> Context:
        if len(args) != len(self._names):
            raise MXNetError(
                f"{len(args)} arrays were given for {len(self._names)}: {name_some(self._names)}"
            )
        ctx = None
        for name, array in zip(self._names, args, strict=True):
            if not isinstance(array, NDArray):
                require_type(array, NDArray, repr(name), "an NDArray")
            ctx = ctx or array.context
            if array.context is not ctx:
                try:
                    require_one_device(ctx, [array.context])
                except MXNetError as error:
                    raise error.at(f"input {name!r}") from None
        return ctx or current_context()

    def _graph(self, specs: Sequence[TensorSpec]) -> Graph:
        return graph_for(self._annotated, specs, (node.op for node in self._nodes))

    def _annotated(self, specs: Sequence[TensorSpec]) -> Graph:
        nodes, named = self._nodes, dict(zip(self._names, specs, strict=True))
        shapes = infer_shapes(nodes, {name: spec.shape for name, spec in named.items()})
        dtypes = infer_types(nodes, {name: spec.dtype for name, spec in named.items()})
        variables = dict(zip(self._variables, specs, strict=True))
        for node, spec in variables.items():
            if spec != named[node.name]:
                raise MXNetError(f"two different variables are named {node.name!r}", "rename one")
        graph = annotate(nodes, self._symbol._outputs, variables, shapes, dtypes)
        batch = next((name for name in self._data or () if name in named), None)
        return graph if batch is None else replace(graph, batch=self._names.index(batch))
