"""Finding or making the arrays of an executor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minigraph.base import MXNetError, as_dtype, require_choice, require_type, suggest
from minigraph.frontend.names import name_some, refuse_misspellings
from minigraph.graph.annotate import annotate
from minigraph.graph.attributes import as_partial_shape
from minigraph.graph.graph import Graph
from minigraph.graph.infer import (
    infer_gradient_specs,
    infer_shapes,
    infer_storage_types,
    infer_types,
)
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import TensorSpec, as_storage_type, is_known
from minigraph.ndarray.creation import zeros
from minigraph.ndarray.ndarray import NDArray, wrap
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import Context, as_context, require_one_device, same_memory
from minigraph.symbol.inference import Inventory, names_of

Arrays = Sequence[NDArray | None] | Mapping[str, NDArray | None]
Requests = str | Sequence[str] | Mapping[str, str]

_REQUESTS = ("null", "write", "add")


def sole_context(ctx: Context, group2ctx: Mapping[str, Context] | None) -> Context:
    ctx = as_context(ctx)
    if not all(same_memory(ctx, other) for other in (group2ctx or {}).values()):
        raise MXNetError("an executor runs on one device", "leave out group2ctx")
    return ctx


class TakingTurns(dict[str, NDArray]):
    """A `shared_buffer` for executors of which one is in use at a time. It holds outputs too.

    With `shared_exec`, such executors also take turns in the memory of their prepared weights.
    """


class BoundArrays(NamedTuple):
    """A symbol's variables with their arrays, which have been checked against each other."""

    inventory: Inventory
    ctx: Context
    arguments: dict[str, NDArray]
    gradients: Mapping[str, NDArray]
    requests: Mapping[str, str]
    states: dict[str, NDArray]
    output_pool: TakingTurns | None = None

    def output(self, number: int, spec: TensorSpec) -> NDArray:
        if self.output_pool is not None:
            return _pooled(self.output_pool, f"output {number}", self.ctx, spec)
        tensor = allocate(self.ctx, spec)
        if spec.stype == "default":
            tensor.write(0)
        return wrap(tensor)

    def graph(self, outputs: Sequence[Entry]) -> Graph:
        """The typed graph of some of the symbol's entries."""
        nodes, arrays = self.inventory.nodes, {**self.arguments, **self.states}
        specs = {name: array._tensor.spec for name, array in arrays.items()}
        shapes = infer_shapes(nodes, {name: spec.shape for name, spec in specs.items()})
        dtypes = infer_types(nodes, {name: spec.dtype for name, spec in specs.items()})
        listed = (*self.inventory.arguments, *self.inventory.states)
        return annotate(nodes, outputs, {node: specs[node.name] for node in listed}, shapes, dtypes)


def bind(
    inventory: Inventory,
    ctx: Context,
    args: Arrays,
    args_grad: Arrays | None,
    grad_req: Requests,
    aux_states: Arrays | None,
) -> BoundArrays:
    _check_names(inventory)
    names = names_of(inventory.arguments)
    arguments = _required("args", args, names)
    states = _required(
        "aux_states", {} if aux_states is None else aux_states, names_of(inventory.states)
    )
    gradients = _optional("args_grad", {} if args_grad is None else args_grad, names)
    requests = _requests(grad_req, names)
    arrays = {**arguments, **states}
    for name, array in [*arrays.items(), *gradients.items()]:
        try:
            require_one_device(ctx, [array.context])
        except MXNetError as error:
            raise error.at(f"argument {name!r}") from None
        if not array.size:
            raise MXNetError(
                f"argument {name!r} is empty, with shape {array.shape}", "give at least one sample"
            )
    requests = {name: requests[name] if name in gradients else "null" for name in names}
    _check_gradients(arrays, {name: gradients[name] for name in names if requests[name] != "null"})
    return BoundArrays(inventory, ctx, arguments, gradients, requests, states)


def infer_specs(
    inventory: Inventory,
    shapes: Mapping[str, Any],
    dtypes: Mapping[str, Any],
    stypes: Mapping[str, str],
) -> dict[str, TensorSpec]:
    """Each variable's spec, by name."""
    _check_names(inventory)
    nodes, names = inventory.nodes, names_of(inventory.variables)
    for label, given in ("the shapes", shapes), ("type_dict", dtypes), ("stype_dict", stypes):
        refuse_misspellings(label, given, names)
    parsed = {name: as_partial_shape(shape) for name, shape in shapes.items()}
    found = infer_shapes(nodes, {name: shape for name, shape in parsed.items() if shape})
    if undecided := [node for node in inventory.variables if not is_known(found.get(Entry(node)))]:
        raise _undecided(undecided, found, [name for name in shapes if name not in names], names)
    types = infer_types(nodes, {name: as_dtype(t) for name, t in dtypes.items()}, complete=True)
    storage = infer_storage_types(nodes, {name: as_storage_type(s) for name, s in stypes.items()})
    entries = map(Entry, inventory.variables)
    return {entry.name: TensorSpec(found[entry], types[entry], storage[entry]) for entry in entries}


def _undecided(
    nodes: Sequence[Node],
    found: Mapping[Entry, Any],
    strangers: Sequence[str],
    names: Sequence[str],
) -> MXNetError:
    if strangers:
        return MXNetError(f"there is no argument {strangers[0]!r}", suggest(strangers[0], names))
    first = nodes[0]
    partial = (
        f" ({first.name!r} is {found[Entry(first)]}, where 0 is unknown)"
        if Entry(first) in found
        else ""
    )
    return MXNetError(
        f"cannot decide the shape of {name_some(names_of(nodes))}{partial}",
        f"give the whole shape of {first.name!r}",
    )


class Sharing(NamedTuple):
    """Where `simple_bind` may find arrays instead of making them."""

    names: Sequence[str]
    lent: Mapping[str, Mapping[str, NDArray | None]]  # another executor's, by role
    buffer: dict[str, NDArray] | None

    def provide(self, role: str, name: str, ctx: Context, spec: TensorSpec) -> NDArray:
        if self.lent and (role == "aux" or name in self.names):
            array = self.lent[role].get(name)
            if array is not None:
                return array
        return _pooled(self.buffer, f"grad of {name}" if role == "grad" else name, ctx, spec)


def _pooled(buffer: dict[str, NDArray] | None, key: str, ctx: Context, spec: TensorSpec) -> NDArray:
    pool = buffer if buffer is not None and spec.stype == "default" else {}
    old = pool.get(key)
    if old is not None and old.dtype == spec.dtype and old.size >= spec.size:
        return old._view(spec.shape)
    pool[key] = zeros(spec.shape, ctx, spec.dtype, spec.stype)
    return pool[key]


def simple_bind(
    inventory: Inventory,
    ctx: Context,
    specs: Mapping[str, TensorSpec],
    grad_req: Requests,
    sharing: Sharing,
) -> BoundArrays:
    requests = _requests(grad_req, names_of(inventory.arguments))

    def arrays(role: str, names: Sequence[str]) -> dict[str, NDArray]:
        own = infer_gradient_specs(inventory.nodes, specs) if role == "grad" else specs
        return {name: sharing.provide(role, name, ctx, own[name]) for name in names}

    arguments, states = arrays("arg", list(requests)), arrays("aux", names_of(inventory.states))
    gradients = arrays("grad", [name for name, request in requests.items() if request != "null"])
    pool = sharing.buffer if isinstance(sharing.buffer, TakingTurns) else None
    return bind(inventory, ctx, arguments, gradients, requests, states)._replace(output_pool=pool)


def _check_names(inventory: Inventory) -> None:
    for name, count in Counter(names_of(inventory.variables)).items():
        if count > 1:
            raise MXNetError(
                f"{count} different variables are named {name!r}",
                "rename them or, to share one, make it once and use it twice",
            )


def _optional(label: str, arrays: Arrays, names: Sequence[str]) -> dict[str, NDArray]:
    if not isinstance(arrays, Mapping):
        require_type(arrays, Sequence, label, "a list or a dict of NDArrays")
        if len(arrays) != len(names):
            raise ValueError(
                f"{label} has {len(arrays)} arrays, for {len(names)}: {name_some(names)}"
            )
        arrays = dict(zip(names, arrays, strict=True))
    refuse_misspellings(label, arrays, names)
    found = {name: array for name in names if (array := arrays.get(name)) is not None}
    for name, array in found.items():
        require_type(array, NDArray, f"{label}: {name!r}", "an NDArray")
    return found


def _required(label: str, arrays: Arrays, names: Sequence[str]) -> dict[str, NDArray]:
    found = _optional(label, arrays, names)
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"{label} has no array for {name_some(missing)}")
    return found


def _requests(grad_req: Requests, names: Sequence[str]) -> dict[str, str]:
    require_type(grad_req, Sequence | Mapping, "grad_req", "a string, a list or a dict")
    if isinstance(grad_req, str):
        requests = dict.fromkeys(names, grad_req)
    elif isinstance(grad_req, Mapping):
        refuse_misspellings("grad_req", grad_req, names)
        requests = {name: grad_req.get(name, "null") for name in names}
    elif len(grad_req) == len(names):
        requests = dict(zip(names, grad_req, strict=True))
    else:
        raise ValueError(f"grad_req has {len(grad_req)} items, for {len(names)} arguments")
    for request in requests.values():
        require_choice(request, _REQUESTS, "grad_req")
    return requests


def _check_gradients(arrays: Mapping[str, NDArray], gradients: Mapping[str, NDArray]) -> None:
    by_storage: dict[int, list[str]] = {}
    for name, array in arrays.items():
        by_storage.setdefault(id(array._tensor.storage), []).append(name)
    for name, gradient in gradients.items():
        spec, tensor = arrays[name]._tensor.spec, gradient._tensor
        if tensor.spec[:2] != spec[:2]:
            raise MXNetError(f"argument {name!r} is {spec}, but its gradient is {tensor.spec}")
        for other in by_storage.get(id(tensor.storage), ()):
            if tensor.overlaps(arrays[other]._tensor):
                raise MXNetError(
                    f"the gradient of {name!r} shares memory with argument {other!r}",
                    "give it an array of its own",
                )
