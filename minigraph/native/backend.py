"""The native back end: which steps have C kernels, and the table of launches that runs them."""

from __future__ import annotations

import array
import ctypes
import functools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.codegen.loader import Kernel
from minigraph.families.copy import Copy
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.window import Pool, Unpool
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Req
from minigraph.native.compiler import Compiler
from minigraph.native.convolution import (
    Depthwise,
    DepthwiseWeightParts,
    PackedConvolve,
    PackWeights,
    Registers,
    TiledWeightParts,
    convolve_launches,
    depthwise_launches,
    lower_contraction,
    weight_launches,
)
from minigraph.native.launch import Launch, runtime_function
from minigraph.native.maps import copy_launches, gather_launches, map_launches, reduce_launches
from minigraph.native.windows import window_launches
from minigraph.runtime.backend import NUMPY, Backend, Code, Frame, Runner, Step

_LAUNCHES: dict[type[Op], Callable[[Any, Step], Iterator[Launch]]] = {
    Map: map_launches,
    Copy: copy_launches,
    PackWeights: copy_launches,
    Gather: gather_launches,
    Scatter: gather_launches,
    Reduce: reduce_launches,
    Pool: window_launches,
    Unpool: window_launches,
    Depthwise: depthwise_launches,
    DepthwiseWeightParts: depthwise_launches,
    PackedConvolve: convolve_launches,
    TiledWeightParts: weight_launches,
}


class NativeBackend(Backend):
    name = "native"

    def __init__(self) -> None:
        self.compiler = Compiler()
        names = "run_launches", "vector_registers", "vector_bytes"
        run, *facts = self.compiler.load([runtime_function(name) for name in names]).values()
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        self.run_launches = ctypes.CFUNCTYPE(number, pointer, number, number, pointer, number)(run)
        self.registers = Registers(*(ctypes.CFUNCTYPE(number)(fact)() for fact in facts))

    def lower(self, node: Node) -> Sequence[Entry] | None:
        return lower_contraction(node, self.registers)

    def compile(self, steps: Sequence[Step]) -> Code:
        return _NativeCode(steps, self)

    def count_threads(self) -> int:
        if text := os.environ.get("MINIGRAPH_NUM_THREADS"):
            if not text.strip().isdecimal() or int(text) < 1:
                raise MXNetError(f"MINIGRAPH_NUM_THREADS must be a positive integer, not {text!r}")
            return int(text)
        return _default_threads()


class _NativeCode(Code):
    def __init__(self, steps: Sequence[Step], backend: NativeBackend) -> None:
        super().__init__(steps)
        self._run = backend.run_launches
        launches: list[Launch] = []
        self._starts = [0]
        for step in steps:
            if type(step.node.op) in _LAUNCHES and not step.is_sparse:
                launches += _LAUNCHES[type(step.node.op)](step.node.op, step)
            self._starts.append(len(launches))

        kernels = [x for each in launches for x in (each.kernel, *each.args) if type(x) is Kernel]
        addresses = backend.compiler.load(kernels)
        # The table points into `_fields`, which has each launch's arguments and then its operands.
        self._fields, self._table = array.array("q"), array.array("q")
        for launch in launches:
            self._fields.extend([addresses[x] if isinstance(x, Kernel) else x for x in launch.args])
            for operand in launch.operands:
                self._fields.extend(
                    operand[:2] if operand and operand.req is not Req.NULL else (-1, 0)
                )
        args = self._fields.buffer_info()[0]
        for launch in launches:
            operands = args + 8 * len(launch.args)
            self._table.extend([addresses[launch.kernel], args, launch.chunks])
            self._table.extend([launch.scratch_bytes, len(launch.operands), operands])
            args = operands + 16 * len(launch.operands)

    def has_kernel(self, index: int) -> bool:
        return self._starts[index + 1] > self._starts[index]

    def launcher(self, span: range) -> Runner:
        table = self._table.buffer_info()[0]
        first, end = self._starts[span.start], self._starts[span.stop]

        def launch(frame: Frame) -> None:
            at = first
            while at < end:  # C returns now and then, so that Ctrl-C is seen
                at = self._run(table, at, end, frame.addresses, frame.threads)
                if at < 0:
                    raise MXNetError("there is no memory left for a kernel's scratch space")

        return launch


@functools.cache
def load() -> Backend:
    """The native back end, or NumPy's, with one warning, if C cannot be compiled here."""
    try:
        return NativeBackend()
    except (MXNetError, OSError) as error:
        warnings.warn(
            f"minigraph is running on NumPy, which is slower: {error}. To fix: install gcc or "
            "clang, or set MINIGRAPH_CPU=numpy to choose this.",
            RuntimeWarning,
            stacklevel=2,
        )
        return NUMPY


@functools.cache
def _default_threads() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:  # a container may be given less time than the cores that it sees
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return cores or 1
    return min(cores or 1, math.ceil(quota / period))
