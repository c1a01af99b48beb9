"""One operator, run at once: a graph of one node, whose program is cached."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import MXNetError
from minigraph.families.elementwise import Cast
from minigraph.families.map import Map
from minigraph.graph.annotate import annotate
from minigraph.graph.formula import cast_array
from minigraph.graph.graph import Graph
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Variable
from minigraph.graph.spec import TensorSpec
from minigraph.passes.constants import lift_constants
from minigraph.passes.specialise import expand, lower
from minigraph.runtime.backend import Backend, allocate, backend_for
from minigraph.runtime.cache import program_for
from minigraph.runtime.call import Arena, Call
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions, Precision, default_precision
from minigraph.runtime.tensor import SparseTensor, Tensor
from minigraph.runtime.trace import traced_runners


def one_call_options(precision: Precision) -> BindOptions:
    """Nothing is kept from one call to the next, and every step runs once."""
    return BindOptions(disable=("folding", "slices"), precision=precision)


class _Prepared:
    """An operator's program for some specs. Its floats are inputs, so it serves any values."""

    def __init__(
        self,
        op: Op,
        specs: Sequence[TensorSpec],
        backend: Backend,
        precision: Precision,
    ) -> None:
        graph = lower(expand(one_node_graph(op, specs), training=False))
        graph, values = lift_constants(graph, len(specs))
        self.results = [entry.spec for entry in graph.outputs]
        self.program = program = program_for(graph, backend, one_call_options(precision))
        self.runners = traced_runners("imperative", program)
        self.constants = [allocate(backend.ctx, TensorSpec((), value.dtype)) for value in values]
        for tensor, value in zip(self.constants, values, strict=True):
            tensor.write(value)
        # Most operators need no arena. The others must not keep theirs between calls.
        self.arena = None if program.allocation.arena_size else Arena(backend.ctx)
        self.is_one_map = len(program.steps) == 1 and isinstance(program.steps[0].node.op, Map)

    def can_write(self, target: Tensor, spec: TensorSpec, inputs: Sequence[Tensor]) -> bool:
        """Whether a result may go straight into `target`, which may be one of the inputs."""
        return target.spec == spec and all(
            not target.overlaps(tensor)
            or (self.is_one_map and (tensor.address, tensor.spec) == (target.address, spec))
            for tensor in inputs
        )


@functools.lru_cache(maxsize=2048)
def _prepare(spelling: str, *arguments: Any) -> _Prepared:
    """`spelling` tells apart parameters that compare equal, as 0.0 and -0.0 do."""
    return _Prepared(*arguments)


def invoke(
    op: Op, inputs: Sequence[Tensor], ctx: Context, targets: Sequence[Tensor] = ()
) -> list[Tensor]:
    """Return the outputs. They are the `targets` where those fit; the caller copies the others."""
    specs = tuple([tensor.spec for tensor in inputs])
    prepared = _prepare(repr(op), op, specs, backend_for(ctx), default_precision())
    outputs = [
        targets[number]
        if number < len(targets) and prepared.can_write(targets[number], spec, inputs)
        else allocate(ctx, spec)
        for number, spec in enumerate(prepared.results)
    ]
    bound = {"input": [*inputs, *prepared.constants], "output": outputs}
    Call(prepared.program, prepared.runners, prepared.arena or Arena(ctx), bound).forward()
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


def _is_on_gpu(tensor: Tensor) -> bool:
    return tensor.spec.stype == "default" and tensor.storage.ctx.device_type == "gpu"


def one_node_graph(op: Op, specs: Sequence[TensorSpec]) -> Graph:
    named = dict(zip(op.input_names(), specs, strict=True))
    variables = {Node.named(Variable(), (), name, {}): spec for name, spec in named.items()}
    node = Node.named(op, map(Entry, variables), op.name, {})
    for name, spec in named.items():
        if not spec.size:
            raise MXNetError(f"{op.name}: {name} is empty, with shape {spec.shape}")
    nodes = [*variables, node]
    shapes = infer_shapes(nodes, {name: spec.shape for name, spec in named.items()})
    dtypes = infer_types(nodes, {name: spec.dtype for name, spec in named.items()})
    return annotate(nodes, node.visible_entries, variables, shapes, dtypes)
