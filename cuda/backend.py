"""The CUDA back end: calls that are prepared at bind, and queued on the device's one stream."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from minigraph.cuda import copies, general, maps, sums, tiles
from minigraph.cuda.compiler import Compiler
from minigraph.cuda.device import Device, get_device
from minigraph.cuda.graphs import Recorder, Replayed
from minigraph.cuda.launch import MOST_ITEMS, Launch, misaligned
from minigraph.cuda.libraries import Libraries
from minigraph.cuda.library import Call
from minigraph.cuda.lowering import lower_contraction
from minigraph.cuda.storage import PooledStorage
from minigraph.families.contraction import Convolve, WeightParts
from minigraph.families.copy import Copy
from minigraph.families.fused import ColumnSums
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sample import Sampling
from minigraph.families.scan import Scan
from minigraph.families.window import Window
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Req
from minigraph.passes.column_sums import fuse_column_sums, fuse_terms_of_sums
from minigraph.runtime.backend import Backend, Code, Frame, Pass, Runner, Step
from minigraph.runtime.context import Context, gpu
from minigraph.runtime.options import BindOptions
from minigraph.runtime.program import warn_once
from minigraph.runtime.tensor import Storage

# Each of these gives no launch for a step that its kernels do not take.
_Launches = Mapping[type[Op], Callable[[Any, Step], Iterable[Launch]]]
_TUNED: _Launches = {
    Map: maps.map_launches,
    Copy: copies.copy_launches,
    Scatter: copies.scatter_launches,
    Reduce: sums.sum_launches,
    ColumnSums: sums.column_sums_launches,
    Window: tiles.pool_launches,
    tiles.Depthwise: tiles.depthwise_launches,
}
_GENERAL: _Launches = {
    Map: general.map_launches,
    Copy: general.copy_launches,
    Gather: general.gather_launches,
    Scatter: general.gather_launches,
    Sampling: general.sample_launches,
    Reduce: general.reduce_launches,
    Window: general.pool_launches,
    Convolve: general.contraction_launches,
    WeightParts: general.contraction_launches,
}
_BLOCKS_PER_PROCESSOR = 32  # of a general kernel
_LEAST_GRAPH_CALLS = 3  # fewer cost the host about as little as a graph's launch does


def _is_empty(step: Step) -> bool:
    """Whether its results have no elements. The driver refuses a grid with no blocks."""
    return not any(operand.spec.size for operand in step.outputs)


def launches_for(step: Step) -> list[Launch]:
    """A step's launches of our own kernels. It has none if it runs in a library or on the host."""
    if step.is_sparse or _is_empty(step):
        return []
    op, operands = step.node.op, (*step.inputs, *step.outputs)
    is_small = all(operand.spec.size <= MOST_ITEMS for operand in operands)
    for table in (_TUNED, _GENERAL) if is_small else (_GENERAL,):
        kind = next((kind for kind in type(op).__mro__ if kind in table), None)
        if kind and (launches := [*table[kind](op, step)]):
            return launches
    return []


class CudaBackend(Backend):
    name = "cuda"
    slice_bytes = 0  # a GPU needs the whole batch to keep it busy

    def __init__(self, device: Device) -> None:
        self.device, self.ctx = device, gpu(device.number)
        self.libraries = Libraries(device)
        self.recorder = Recorder(device)

    @functools.cached_property
    def compiler(self) -> Compiler:
        """Arrays can be made and copied without one."""
        return Compiler(self.device)

    def allocate(self, ctx: Context, size: int) -> Storage:
        return PooledStorage(self.device, size)

    def lower(self, node: Node, options: BindOptions) -> Sequence[Entry] | None:
        if isinstance(node.op, Scan):
            return node.op.unrolled(node.inputs)
        return lower_contraction(node, self.libraries, options)

    def late_passes(self, options: BindOptions) -> Iterator[Pass]:
        if options._allows("sums"):
            yield fuse_terms_of_sums
            yield functools.partial(fuse_column_sums, has_epilogues=False, most_items=MOST_ITEMS)
            yield sums.sum_float16_directly

    def compile(self, steps: Sequence[Step]) -> Code:
        return _CudaCode(steps, self)

    def describe(self) -> str:
        return f"{self.device.name} ({self.device.architecture}); {self.libraries.describe()}"


class _CudaCode(Code):
    def __init__(self, steps: Sequence[Step], backend: CudaBackend) -> None:
        super().__init__(steps)
        self._backend = backend
        listed = [launches_for(step) for step in steps]
        backend.compiler.load([launch.kernel for each in listed for launch in each])  # side by side
        self._calls: list[list[Call]] = []
        for step, launches in zip(steps, listed, strict=True):
            call = backend.libraries.prepare(step)
            self._calls.append([call] if call else [_KernelCall(x, backend) for x in launches])
            if not self._calls[-1] and not _is_empty(step):
                kind = "sparse storage" if step.is_sparse else step.node.origins[0].operator
                warn_once(f"{kind} has no CUDA kernel, so it runs on the host")

    def has_kernel(self, index: int) -> bool:
        return bool(self._calls[index])

    def launcher(self, span: range) -> Runner:
        calls, device = [call for at in span for call in self._calls[at]], self._backend.device

        def issue(addresses: Sequence[int], stream: Any) -> None:
            for call in calls:
                call(addresses, stream)

        def launch(frame: Frame) -> None:
            with device:
                issue(frame.addresses[:], device.stream)

        if len(calls) < _LEAST_GRAPH_CALLS and all(type(call) is _KernelCall for call in calls):
            return launch
        steps = [self.steps[at] for at in span]
        slots = {operand.slot for step in steps for operand in (*step.inputs, *step.outputs)}
        return Replayed(self._backend.recorder, issue, slots)


class _KernelCall:
    def __init__(self, launch: Launch, backend: CudaBackend) -> None:
        self._launch, self._compiler, self._args = launch, backend.compiler, bytes(launch.args)
        self._places = [x[:2] if x and x.req is not Req.NULL else None for x in launch.operands]
        most = _BLOCKS_PER_PROCESSOR * backend.device.processors
        blocks = min(launch.blocks, most) if launch.is_general else launch.blocks
        self._sizes = (blocks, 1, 1), (launch.threads, 1, 1)
        self._aligned = self._prepare(launch.kernel)

    @functools.cached_property
    def _misaligned(self) -> Any:
        """Only a view that starts inside an array needs this, so it is compiled on first use."""
        return self._prepare(misaligned(self._launch.kernel))

    def _prepare(self, kernel: Any) -> Any:
        function = self._compiler.load([kernel])[kernel]
        if not hasattr(function, "arg_format"):
            function.prepare(f"{len(self._args)}s" + "P" * len(self._places))
        return function.prepared_async_call

    def __call__(self, addresses: Sequence[int], stream: Any) -> None:
        pointers = [addresses[place[0]] + place[1] if place else 0 for place in self._places]
        alignment = self._launch.alignment
        is_misaligned = alignment > 1 and any([pointer % alignment for pointer in pointers])
        call = self._misaligned if is_misaligned else self._aligned
        call(*self._sizes, stream, self._args, *pointers)


_backend_of = functools.cache(CudaBackend)


def load(number: int) -> CudaBackend:
    return _backend_of(get_device(number))
