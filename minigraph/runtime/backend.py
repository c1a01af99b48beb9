"""What a back end does: turn steps into something that runs. The base class is the NumPy one."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from minigraph.base import Array, MXNetError, suggest
from minigraph.families.contraction import Contraction
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Output, Req
from minigraph.graph.sparse import SparseValue, align
from minigraph.graph.spec import TensorSpec
from minigraph.runtime.context import Context, cpu
from minigraph.runtime.options import BindOptions
from minigraph.runtime.tensor import SparseTensor, Storage, Tensor


class Operand(NamedTuple):
    """A tensor, `offset` bytes into whatever fills `slot` at the time of the call."""

    slot: int
    offset: int
    spec: TensorSpec
    req: Req = Req.WRITE


class Step(NamedTuple):
    node: Node
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]

    @property
    def is_sparse(self) -> bool:
        return any(operand.spec.stype != "default" for operand in (*self.inputs, *self.outputs))


class Frame:
    """The tensors that fill a program's slots. Programs are shared, but a frame is not."""

    __slots__ = ("addresses", "tensors", "threads")

    def __init__(self, size: int, threads: int) -> None:
        self.tensors: dict[int, Tensor] = {}
        self.addresses = (ctypes.c_size_t * size)()
        self.threads = threads

    def fill(self, slot: int, tensor: Tensor) -> None:
        self.tensors[slot] = tensor
        self.addresses[slot] = tensor.address

    def tensor(self, operand: Operand) -> Tensor:
        tensor = self.tensors[operand.slot]
        if isinstance(tensor, SparseTensor):
            return tensor
        return tensor.view(operand.spec, operand.offset)


Runner = Callable[[Frame], None]
Pass = Callable[[Graph], Graph]


class Code:
    """Compiled steps. A back end overrides these for the steps that it has kernels for."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = steps

    def has_kernel(self, index: int) -> bool:
        return False

    def launcher(self, span: range) -> Runner:
        """Run consecutive steps that all have kernels."""
        raise NotImplementedError

    def stretched(self, size: int) -> Runner:
        """For one map whose operands have one shape or no axes: the same on `size` elements."""
        raise NotImplementedError

    def runner(self, span: range) -> Runner:
        """Run any consecutive steps; those without a kernel run in NumPy."""
        parts: list[Runner] = []
        for has_kernel, group in itertools.groupby(span, self.has_kernel):
            indices = list(group)
            if has_kernel:
                parts.append(self.launcher(range(indices[0], indices[-1] + 1)))
            else:
                parts += [functools.partial(run_on_host, self.steps[index]) for index in indices]

        def run_all(frame: Frame) -> None:
            for part in parts:
                part(frame)

        return parts[0] if len(parts) == 1 else run_all


class Backend:
    name = "numpy"
    ctx = cpu()
    slice_bytes = 8 << 20  # the largest value of a slice of a batch; 0 for no slices
    stretches_maps = False  # whether its code has `stretched`

    def allocate(self, ctx: Context, size: int) -> Storage:
        return Storage.on_host(ctx, size)

    def lower(self, node: Node, options: BindOptions) -> Sequence[Entry] | None:
        """Rewrite a node into the form that this back end's kernels take."""
        return node.op.widened(node.inputs) if isinstance(node.op, Contraction) else None

    def early_passes(self, options: BindOptions) -> Iterable[Pass]:
        """The passes that follow the choice of kernels."""
        return ()

    def late_passes(self, options: BindOptions) -> Iterable[Pass]:
        """The passes that follow fusion, and make nodes that only this back end has kernels for."""
        return ()

    def compile(self, steps: Sequence[Step]) -> Code:
        return Code(steps)

    def count_threads(self) -> int:
        return 1

    def describe(self) -> str:
        return self.name


NUMPY = Backend()

# The front door adds the others, so that the runtime imports none of them.
LOADERS: dict[str, Callable[[Context], Backend]] = {"numpy": lambda ctx: NUMPY}
# Back ends that queue their work add a function here that waits for it.
WAITERS: list[Callable[[], None]] = []


def synchronize() -> None:
    for wait in WAITERS:
        wait()


def backend_for(ctx: Context) -> Backend:
    if ctx.device_type == "gpu":
        return LOADERS["cuda"](ctx)
    name = os.environ.get("MINIGRAPH_CPU") or "native"
    if name not in ("native", "numpy"):
        raise MXNetError(f"MINIGRAPH_CPU cannot be {name!r}", suggest(name, ("native", "numpy")))
    return LOADERS[name](ctx)


def allocate(ctx: Context, spec: TensorSpec) -> Tensor:
    """A dense tensor with arbitrary contents, or a sparse one of zeros."""
    if spec.stype != "default":
        return SparseTensor(ctx, SparseValue.zeros(spec.stype, spec.shape, spec.dtype))
    if ctx.device_type == "gpu":
        return Tensor(backend_for(ctx).allocate(ctx, spec.nbytes), spec)
    return Tensor(Storage.on_host(ctx, spec.nbytes), spec)


def run_on_host(step: Step, frame: Frame) -> None:
    """Run a step's FCompute or FComputeEx."""
    sources = [frame.tensor(operand) for operand in step.inputs]
    try:
        with np.errstate(all="ignore"):  # NaN and infinities are values like any other
            (_compute_ex if step.is_sparse else _compute)(step, frame, sources)
    except MXNetError as error:
        raise error.at(step.node) from None
    except Exception as error:
        error.add_note(f"in {step.node}")
        raise


def _compute(step: Step, frame: Frame, sources: Sequence[Tensor]) -> None:
    outputs = [_output(frame, operand) for operand in step.outputs]
    step.node.op.compute([_read_only(tensor) for tensor in sources], outputs)
    for operand, output in zip(step.outputs, outputs, strict=True):
        _write_back(frame, operand, output)


def _compute_ex(step: Step, frame: Frame, sources: Sequence[Tensor]) -> None:
    values = [t.value if isinstance(t, SparseTensor) else _read_only(t) for t in sources]
    for operand, result in zip(step.outputs, step.node.op.compute_ex(values), strict=True):
        if isinstance(result, SparseValue):
            target = frame.tensor(operand)
            assert isinstance(target, SparseTensor)
            if operand.req is Req.ADD:
                old, new = align([target.value, result])
                result = new._replace(data=old.data + new.data)
            target.replace(result)
        else:
            output = _output(frame, operand)
            output.store(result)
            _write_back(frame, operand, output)


def _read_only(tensor: Tensor) -> Array:
    array = tensor.read()
    array.flags.writeable = False
    return array


def _output(frame: Frame, operand: Operand) -> Output:
    if operand.req is Req.NULL:
        return Output(np.empty(operand.spec.shape, operand.spec.dtype), Req.NULL)
    return Output(frame.tensor(operand).read(), operand.req)


def _write_back(frame: Frame, operand: Operand, output: Output) -> None:
    if operand.req is not Req.NULL and frame.tensors[operand.slot].storage.host is None:
        frame.tensor(operand).write(output.array)
