"""One operator, run at once: a graph of one node, whose program is cached."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import MXNetError, cached
from minigraph.families.elementwise import Cast, Elementwise
from minigraph.families.map import Map
from minigraph.frontend.functions import configure
from minigraph.graph.annotate import annotate
from minigraph.graph.formula import cast_array
from minigraph.graph.graph import Graph
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Variable
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.compiled import Compiled, OperatorPlan, Plan, Recipe, Wanted, compile_once
from minigraph.ndarray.zero_size import graph_for
from minigraph.ops.binary import WithScalar
from minigraph.passes.specialise import expand
from minigraph.runtime.backend import Backend, allocate, backend_for
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions, Precision, default_precision
from minigraph.runtime.tensor import SparseTensor, Tensor

_MOST_KEPT = 2048  # in each of the caches below
# Elementwise operators on fewer elements share the plan for this shape. On more, planning takes
# little beside the kernel.
_MODEL_SHAPE = (1 << 20,)


def one_call_options(precision: Precision) -> BindOptions:
    """Nothing is kept from one call to the next, and every step runs once."""
    return BindOptions(disable=("folding", "slices", "concat"), precision=precision)


class _Prepared(NamedTuple):
    """An operator's program for some specs."""

    results: Sequence[TensorSpec]
    compiled: Compiled
    is_one_map: bool

    def can_write(self, target: Tensor, spec: TensorSpec, inputs: Sequence[Tensor]) -> bool:
        """Whether a result may go straight into `target`, which may be one of the inputs."""
        return target.spec == spec and all(
            not target.overlaps(tensor)
            or (self.is_one_map and (tensor.address, tensor.spec) == (target.address, spec))
            for tensor in inputs
        )


@functools.lru_cache(maxsize=_MOST_KEPT)
def _prepare(
    spelling: str,
    op: Op,
    specs: Sequence[TensorSpec],
    training: bool,
    backend: Backend,
    precision: Precision,
) -> _Prepared:
    """`spelling` tells apart parameters that compare equal, as 0.0 and -0.0 do."""
    if backend.stretches_maps and _is_stretchable(op, specs):
        shape, size = specs[0].shape, specs[0].size
        flat = tuple([TensorSpec(_MODEL_SHAPE, spec.dtype) for spec in specs])
        model = _prepare(spelling, op, flat, training, backend, precision)
        if model.is_one_map:
            compiled = model.compiled.stretched(size)
            return _Prepared([TensorSpec(shape, model.results[0].dtype)], compiled, True)
    graph = expand(_graph_of(op, specs), training)
    compiled = compile_once(graph, len(specs), backend, one_call_options(precision), None)
    steps = compiled.program.steps
    is_one_map = len(steps) == 1 and isinstance(steps[0].node.op, Map)
    return _Prepared([entry.spec for entry in graph.outputs], compiled, is_one_map)


def _is_stretchable(op: Op, specs: Sequence[TensorSpec]) -> bool:
    """Whether one plan serves every shape, so that a new shape need not wait for the passes."""
    shape = specs[0].shape if specs else ()
    return (
        _ignores_shapes(type(op))
        and bool(shape)
        and 0 < specs[0].size < _MODEL_SHAPE[0]
        and all(spec.shape == shape and spec.stype == "default" for spec in specs)
    )


@cached
def _ignores_shapes(kind: type[Op]) -> bool:
    rules = "infer_shape", "result_specs", "operands", "expand", "lower"
    plain = WithScalar if issubclass(kind, WithScalar) else Elementwise
    return issubclass(kind, plain) and all(getattr(kind, x) is getattr(plain, x) for x in rules)


@functools.lru_cache(maxsize=_MOST_KEPT)
def plan_for(
    spelling: str,
    op: Op,
    specs: Sequence[TensorSpec],
    wanted: Wanted,
    training: bool,
    backend: Backend,
    precision: Precision,
) -> Plan:
    """The same with gradients."""
    graph, options = _graph_of(op, specs), one_call_options(precision)
    return OperatorPlan(
        Recipe(op.name, graph, op.input_names(), wanted, training, backend, options)
    )


class Configured(NamedTuple):
    op: Op
    spelling: str
    order: Sequence[str]  # of the inputs


_PLAIN = {bool, int, float, str, type(None)}
_configurations: dict[object, Configured] = {}


def configured(operator: type[Op], names: tuple[str, ...], attrs: Mapping[str, Any]) -> Configured:
    """The operator with its attributes parsed. That takes longer than a small kernel runs, so it
    is remembered if they are plain values, which their spelling tells apart."""
    if not attrs and (found := _configurations.get((operator, names, "{}"))):
        return found
    is_plain = operator.pure and all(
        type(x) in _PLAIN or (type(x) in (tuple, list) and _PLAIN.issuperset(map(type, x)))
        for x in attrs.values()
    )
    key = (operator, names, repr(attrs)) if is_plain else None
    if found := _configurations.get(key):
        return found
    op, order = configure(operator, {name: name for name in names}, attrs)
    if None in order:
        raise MXNetError(f"the input {op.input_names()[order.index(None)]!r} is missing")
    found = Configured(op, repr(op), [name for name in order if name])
    if is_plain:
        if len(_configurations) >= _MOST_KEPT:
            _configurations.clear()
        _configurations[key] = found
    return found


def invoke(
    op: Op,
    inputs: Sequence[Tensor],
    ctx: Context,
    targets: Sequence[Tensor] = (),
    training: bool = False,
    spelling: str = "",
) -> list[Tensor]:
    """Return the outputs. They are the `targets` where those fit; the caller copies the others.

    A caller that keeps `repr(op)` can give it as `spelling`.
    """
    specs = tuple([tensor.spec for tensor in inputs])
    backend, precision = backend_for(ctx), default_precision()
    prepared = _prepare(spelling or repr(op), op, specs, training, backend, precision)
    outputs = []
    for number, spec in enumerate(prepared.results):
        fits = number < len(targets) and prepared.can_write(targets[number], spec, inputs)
        outputs.append(targets[number] if fits else allocate(ctx, spec))
    prepared.compiled.forward(prepared.compiled.prepare(ctx, inputs, outputs, None))
    return outputs


def copy_tensor(source: Tensor, target: Tensor) -> None:
    """Copy between tensors of one shape, whatever their types, storage and devices."""
    if source is target or not source.spec.size:
        return
    dtype, ctx = target.spec.dtype, target.storage.ctx
    if isinstance(source, SparseTensor) and isinstance(target, SparseTensor):
        target.replace(source.value._replace(data=cast_array(source.value.data, dtype)))
    elif not (_is_on_gpu(source) and _is_on_gpu(target)):
        with np.errstate(all="ignore"):
            target.write(cast_array(source.read(), dtype))
    elif source.storage.ctx == ctx:
        (result,) = invoke(Cast(dtype), [source], ctx, [target])
        if result is not target:
            invoke(Cast(dtype), [result], ctx, [target])
    else:
        moved = target if source.spec.dtype == dtype else allocate(ctx, source.spec)
        moved.storage.receive(moved.offset, source)
        moved.storage.version += 1
        copy_tensor(moved, target)


def copied(tensor: Tensor, ctx: Context | None = None, spec: TensorSpec | None = None) -> Tensor:
    result = allocate(ctx or tensor.storage.ctx, spec or tensor.spec)
    copy_tensor(tensor, result)
    return result


def _is_on_gpu(tensor: Tensor) -> bool:
    return tensor.spec.stype == "default" and tensor.storage.ctx.device_type == "gpu"


def _graph_of(op: Op, specs: Sequence[TensorSpec]) -> Graph:
    return graph_for(functools.partial(one_node_graph, op), specs, [op])


def one_node_graph(op: Op, specs: Sequence[TensorSpec]) -> Graph:
    named = dict(zip(op.input_names(), specs, strict=True))
    variables = {Node.named(Variable(), (), name, {}): spec for name, spec in named.items()}
    node = Node.named(op, map(Entry, variables), op.name, {})
    nodes = [*variables, node]
    shapes = infer_shapes(nodes, {name: spec.shape for name, spec in named.items()})
    dtypes = infer_types(nodes, {name: spec.dtype for name, spec in named.items()})
    return annotate(nodes, node.visible_entries, variables, shapes, dtypes)
