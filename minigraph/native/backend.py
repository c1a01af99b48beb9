"""The native back end: which steps have C kernels, and the table of launches that runs them."""

from __future__ import annotations

import array
import ctypes
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigraph.base import MXNetError
from minigraph.codegen.loader import Kernel
from minigraph.families.copy import Copy
from minigraph.families.fused import ColumnSums
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.window import Window
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Req
from minigraph.native.compiler import Compiler
from minigraph.native.convolution import (
    Depthwise,
    Direct,
    Winograd,
    depthwise_launches,
    direct_launches,
    winograd_launches,
)
from minigraph.native.launch import Launch, runtime_function
from minigraph.native.lowering import lower_contraction
from minigraph.native.maps import copy_launches, gather_launches, map_launches, reduce_launches
from minigraph.native.passes.concat import write_into_joins
from minigraph.native.passes.epilogues import attach_epilogues
from minigraph.native.processor import Processor, cache_sizes, count_threads
from minigraph.native.rows import column_sums_launches
from minigraph.native.weight_gradient import Parts, weight_launches
from minigraph.native.windows import window_launches
from minigraph.passes.column_sums import fuse_column_sums
from minigraph.runtime.backend import NUMPY, Backend, Code, Frame, Pass, Runner, Step
from minigraph.runtime.options import BindOptions

_PORTION_FLOPS = 1 << 32  # for each thread: about a twentieth of a second
_FEW_CHUNKS, _MOST_CHUNKS = 2, 1 << 26  # the second as in runtime.c

_LAUNCHES: dict[type[Op], Callable[[Any, Step], Iterator[Launch]]] = {
    Map: map_launches,
    Copy: copy_launches,
    Gather: gather_launches,
    Scatter: gather_launches,
    Reduce: reduce_launches,
    ColumnSums: column_sums_launches,
    Window: window_launches,
    Direct: direct_launches,
    Winograd: winograd_launches,
    Depthwise: depthwise_launches,
    Parts: weight_launches,
}


def _launches(step: Step) -> Iterator[Launch]:
    kinds = (kind for kind in type(step.node.op).__mro__ if kind in _LAUNCHES)
    if (kind := next(kinds, None)) and not step.is_sparse:
        yield from _LAUNCHES[kind](step.node.op, step)


def _portions(step: Step, chunks: int) -> list[tuple[int, int]]:
    """The first chunk and the count of each part of a long launch. Ctrl-C is seen between two."""
    each = chunks
    if chunks > _FEW_CHUNKS:
        specs = [operand.spec for operand in step.inputs]
        work = step.node.op.flops(specs, step.node.specs) + 8 * step.outputs[0].spec.nbytes
        each = min(max(chunks * _PORTION_FLOPS // work, 1) * count_threads(), _MOST_CHUNKS)
    return [(first, min(each, chunks - first)) for first in range(0, chunks, each or 1)]


class NativeBackend(Backend):
    name = "native"

    def __init__(self) -> None:
        self.compiler = Compiler()
        names = "run_launches", "vector_registers", "vector_bytes"
        run, *facts = self.compiler.load([runtime_function(name) for name in names]).values()
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        self.run_launches = ctypes.CFUNCTYPE(number, pointer, number, number, pointer, number)(run)
        registers, vector_bytes = (ctypes.CFUNCTYPE(number)(fact)() for fact in facts)
        self.processor = Processor(registers, vector_bytes, *cache_sizes())
        # A few values of a slice, and the weights that stream past, share the last cache.
        self.slice_bytes = min(self.processor.last_cache // 4, self.slice_bytes)

    def lower(self, node: Node, options: BindOptions) -> Sequence[Entry] | None:
        return super().lower(node, options) or lower_contraction(node, self.processor, options)

    def late_passes(self, options: BindOptions) -> Iterator[Pass]:
        if options._allows("sums"):
            yield functools.partial(fuse_column_sums, has_epilogues=True)
        if options.inplace and options._allows("epilogues"):
            yield attach_epilogues
        if options.inplace and options._allows("concat"):
            yield write_into_joins

    def compile(self, steps: Sequence[Step]) -> Code:
        return _NativeCode(steps, self)

    def count_threads(self) -> int:
        return count_threads()


class _NativeCode(Code):
    def __init__(self, steps: Sequence[Step], backend: NativeBackend) -> None:
        super().__init__(steps)
        self._run = backend.run_launches
        each_step = [[*_launches(step)] for step in steps]
        launches = [launch for each in each_step for launch in each]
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
        args, self._starts, rows = self._fields.buffer_info()[0], [0], 0
        for step, each in zip(steps, each_step, strict=True):
            for launch in each:
                operands = args + 8 * len(launch.args)
                for first, count in _portions(step, launch.chunks):
                    self._table.extend([addresses[launch.kernel], args, first, count])
                    self._table.extend([launch.scratch_bytes, len(launch.operands), operands])
                    rows += 1
                args = operands + 16 * len(launch.operands)
            self._starts.append(rows)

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
