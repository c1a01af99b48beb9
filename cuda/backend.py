"""The CUDA back end: launches that are prepared at bind, and queued on the device's stream."""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigraph.cuda import launches
from minigraph.cuda.compiler import Compiler
from minigraph.cuda.device import Device, DeviceStorage, get_device
from minigraph.cuda.launches import THREADS, TILE, Launch
from minigraph.families.contraction import Convolve, ConvolveData, ConvolveWeight, WeightParts
from minigraph.families.copy import Copy
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce, sum_to
from minigraph.families.window import Pool, Unpool
from minigraph.graph.build import apply
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Req
from minigraph.graph.spec import divide_up
from minigraph.runtime.backend import Backend, Code, Frame, Runner, Step
from minigraph.runtime.context import Context
from minigraph.runtime.options import BindOptions
from minigraph.runtime.program import warn_once
from minigraph.runtime.tensor import Storage

_LAUNCHES: dict[type[Op], Callable[[Any, Step], Iterator[Launch]]] = {
    Map: launches.map_launches,
    Copy: launches.copy_launches,
    Gather: launches.gather_launches,
    Scatter: launches.gather_launches,
    Reduce: launches.reduce_launches,
    Pool: launches.window_launches,
    Unpool: launches.window_launches,
    Convolve: launches.contraction_launches,
    WeightParts: launches.contraction_launches,
}
_BLOCKS_PER_PROCESSOR = 32
# These do not depend on the device, so that the order of summation does not.
_LEAST_WEIGHT_BLOCKS = 256
_LEAST_WEIGHT_PIXELS = 1024


def launches_for(step: Step) -> list[Launch]:
    op = step.node.op
    return [] if step.is_sparse or type(op) not in _LAUNCHES else [*_LAUNCHES[type(op)](op, step)]


class CudaBackend(Backend):
    name = "cuda"
    slice_bytes = 0  # a GPU needs the whole batch to keep it busy

    def __init__(self, device: Device) -> None:
        self.device = device

    @functools.cached_property
    def compiler(self) -> Compiler:
        """Arrays can be made and copied without one."""
        return Compiler(self.device)

    def allocate(self, ctx: Context, size: int) -> Storage:
        return DeviceStorage(ctx, self.device, size)

    def lower(self, node: Node, options: BindOptions) -> Sequence[Entry] | None:
        op = node.op
        if isinstance(op, ConvolveWeight):
            shape, dtype, _ = node.specs[0]
            tiles = divide_up(shape[0], TILE) * divide_up(math.prod(shape[1:]), TILE)
            pixels = math.prod(node.inputs[1].shape[:-1])
            each = max(
                divide_up(pixels, divide_up(_LEAST_WEIGHT_BLOCKS, tiles)), _LEAST_WEIGHT_PIXELS
            )
            parts = apply(WeightParts(op.sweep, op.groups, pixels=each), *node.inputs)
            return [sum_to(parts, shape, dtype)]
        return op.as_convolution(node.inputs) if isinstance(op, ConvolveData) else None

    def compile(self, steps: Sequence[Step]) -> Code:
        return _CudaCode(steps, self)


class _CudaCode(Code):
    def __init__(self, steps: Sequence[Step], backend: CudaBackend) -> None:
        super().__init__(steps)
        self._device = backend.device
        listed = [launches_for(step) for step in steps]
        functions = backend.compiler.load([launch.kernel for each in listed for launch in each])
        self._calls = [[self._prepare(x, functions[x.kernel]) for x in each] for each in listed]
        for step, each in zip(steps, listed, strict=True):
            if not each:
                kind = "sparse storage" if step.is_sparse else step.node.origins[0].operator
                warn_once(f"{kind} has no CUDA kernel, so it runs on the host")

    def _prepare(self, launch: Launch, function: Any) -> tuple[Any, ...]:
        args = struct.pack(f"{len(launch.args)}q", *launch.args)
        if not hasattr(function, "arg_format"):
            function.prepare(f"{len(args)}s" + "P" * len(launch.operands))
        places = [x[:2] if x and x.req is not Req.NULL else None for x in launch.operands]
        grid = (min(launch.blocks, _BLOCKS_PER_PROCESSOR * self._device.processors), 1, 1)
        return function.prepared_async_call, grid, args, places

    def has_kernel(self, index: int) -> bool:
        return bool(self._calls[index])

    def launcher(self, span: range) -> Runner:
        calls, device = [call for index in span for call in self._calls[index]], self._device
        block = (THREADS, 1, 1)

        def launch(frame: Frame) -> None:
            addresses = frame.addresses
            with device:
                for call, grid, args, places in calls:
                    pointers = [addresses[place[0]] + place[1] if place else 0 for place in places]
                    call(grid, block, device.stream, args, *pointers)

        return launch


_backend_of = functools.cache(CudaBackend)


def load(number: int) -> Backend:
    return _backend_of(get_device(number))
