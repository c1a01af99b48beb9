"""An optimizer's step: for all the dense weights as one program, or for some rows of one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minigraph.base import Array, DType
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.build import CastStorage, apply, apply_all
from minigraph.graph.formula import cast_array, working_type
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.node import Entry, Node, Origin
from minigraph.graph.op import Op, Variable
from minigraph.graph.sparse import SparseValue, put_rows, take_rows
from minigraph.graph.spec import TensorSpec, divide_up
from minigraph.ndarray.imperative import invoke, one_call_options, one_node_graph
from minigraph.runtime.backend import allocate, backend_for
from minigraph.runtime.cache import program_for
from minigraph.runtime.call import Arena, Call
from minigraph.runtime.context import Context, cpu
from minigraph.runtime.tensor import SparseTensor, Tensor
from minigraph.runtime.trace import traced_runners


class Update(NamedTuple):
    """`op` takes the tensors and then the rates. It gives the next weight, and mutates states."""

    op: Op
    tensors: Sequence[Tensor]  # the weight, its gradient, and its states
    rates: Sequence[float]  # the learning rate, and any other numbers that change at each step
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
        self._call: Call | None = None
        self._tensors: list[Tensor] = []

    def run(self, updates: Sequence[Update]) -> None:
        """The weights and gradients are dense, and all the tensors are on one device."""
        ctx = updates[0].tensors[0].storage.ctx
        kinds = [(each.op, [tensor.spec for tensor in each.operands]) for each in updates]
        if (key := (backend_for(ctx), kinds)) != self._key:
            self._key = None
            self._build(updates, ctx)
            self._key = key
        for rates, numbers in self._rates:
            rates.write(np.array([x for number in numbers for x in updates[number].rates]))
        tensors = [tensor for each in updates for tensor in each.operands]
        if self._call is None or tensors != self._tensors:
            self._tensors, bound = tensors, {"input": tensors + self._each_rate}
            self._call = Call(self._program, self._runners, self._arena, bound)
        self._call.forward()

    def _build(self, updates: Sequence[Update], ctx: Context) -> None:
        program = program_for(_joint_graph(updates), backend_for(ctx), one_call_options("strict"))
        self._program, self._runners = program, traced_runners("imperative", program)
        self._arena, self._call = Arena(ctx), None

        # The rates of each type lie in one tensor, so that they take one copy to a GPU.
        by_type: dict[DType, list[int]] = {}
        for number, each in enumerate(updates):
            by_type.setdefault(each.rate_spec.dtype, []).append(number)
        self._rates: list[tuple[Tensor, list[int]]] = []
        views: list[list[Tensor]] = [[] for _ in updates]
        for dtype, numbers in by_type.items():
            owners = [number for number in numbers for _ in updates[number].rates]
            rates = allocate(ctx, TensorSpec((len(owners),), dtype))
            self._rates.append((rates, numbers))
            for position, number in enumerate(owners):
                views[number].append(rates.view(TensorSpec((), dtype), position * dtype.itemsize))
        self._each_rate = [view for own in views for view in own]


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
        inputs = [weight, gradient, *states, *(variable(update.rate_spec) for _ in update.rates)]
        one_node_graph(op, [entry.spec for entry in inputs])  # it refuses a state that does not fit
        made = apply_all(op, inputs)
        own = {first: made[0]}
        for at, output in op.mutates().items():
            stype = inputs[at].spec.stype
            is_dense = stype == "default"
            own[first + at] = made[output] if is_dense else apply(CastStorage(stype), made[output])
        if update.rounded:
            own[first + len(update.tensors)] = differentiable_cast(
                made[0], update.rounded.spec.dtype
            )
        nodes += adopt(own.values(), set(), (Origin(op.name, op.name),))
        results |= own
        first += len(entries)
    return Graph(nodes, [], results)


def update_rows(op: Op, tensors: Sequence[Tensor]) -> None:
    """Run a lazy update in place, on the host. Only the rows that the gradient stores are read."""
    _check_specs(op, tuple(tensor.spec for tensor in tensors))
    gradient = tensors[1]
    assert isinstance(gradient, SparseTensor)
    rows, values = gradient.value.indices, [_on_host(tensor) for tensor in tensors]
    if not len(rows):
        return
    compact = [_gathered(tensor, x, rows) for tensor, x in zip(tensors, values, strict=True)]
    compact[0] = invoke(op, compact, cpu(), compact[:1])[0]
    for position in 0, *op.mutates():
        data = compact[position].read()[: len(rows)]
        _store_rows(tensors[position], values[position], rows, data)


def _gathered(tensor: Tensor, values: Array | SparseValue, rows: Array) -> Tensor:
    """Some rows as a dense tensor on the host. Zeros follow, so that few sizes need a program."""
    shape, unit = tensor.spec.shape, 1 << max(len(rows).bit_length() - 3, 0)
    shape = shape and (divide_up(len(rows), unit) * unit, *shape[1:])
    result = allocate(cpu(), TensorSpec(shape, tensor.spec.dtype))
    if not shape:
        result.write(tensor.read())
        return result
    taken, rest = np.split(result.read(), [len(rows)])
    rest.fill(0)
    if not isinstance(values, SparseValue):
        values.take(rows, 0, taken, "clip")
    else:
        taken[...] = values.data if values.indices is rows else take_rows(values, rows)
    return result


def copy_rows(source: Tensor, target: Tensor, rows: Array) -> None:
    """Copy some rows between tensors of one shape, whatever their types and devices."""
    with np.errstate(all="ignore"):
        data = cast_array(take_rows(_on_host(source), rows), target.spec.dtype)
    _store_rows(target, _on_host(target), rows, data)


_check_specs = functools.lru_cache(maxsize=256)(one_node_graph)


def _on_host(tensor: Tensor) -> Array | SparseValue:
    return tensor.value if isinstance(tensor, SparseTensor) else tensor.read()


def _store_rows(tensor: Tensor, values: Array | SparseValue, rows: Array, data: Array) -> None:
    """`values` is what `_on_host` gave. For a GPU's tensor that is a copy, which must go back."""
    values = put_rows(values, rows, data)
    if isinstance(values, SparseValue):
        assert isinstance(tensor, SparseTensor)
        tensor.value = values
    elif tensor.storage.host is None:
        tensor.write(values)
    tensor.storage.version += 1
