"""The native back end: which steps have C kernels, and the table of launches that runs them."""

from __future__ import annotations

import ctypes
import functools
import itertools
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from minigraph.base import MXNetError
from minigraph.families.contraction import Contraction
from minigraph.families.copy import Copy
from minigraph.families.fused import ColumnSums, FusedContraction
from minigraph.families.gather import Gather, Scatter
from minigraph.families.map import Map
from minigraph.families.reduce import Reduce
from minigraph.families.sample import Sampling
from minigraph.families.scan import Scan
from minigraph.families.select import Select
from minigraph.families.window import Window
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op, Req
from minigraph.graph.spec import divide_up
from minigraph.native.arguments import MapArgs, Place, TableRow
from minigraph.native.bands import RowBands, Separable, row_band_launches, separable_band_launches
from minigraph.native.compiler import Compiler
from minigraph.native.constants import CHUNK_BITS
from minigraph.native.convolution import (
    Depthwise,
    Direct,
    depthwise_launches,
    direct_launches,
)
from minigraph.native.launch import Launch, c_array, runtime_function
from minigraph.native.lowering import lower_contraction
from minigraph.native.maps import (
    copy_launches,
    gather_launches,
    map_launches,
    reduce_launches,
    sample_launches,
    select_launches,
)
from minigraph.native.pairs import PairWeights, pair_launches
from minigraph.native.passes.bands import band_rows, join_separable
from minigraph.native.passes.concat import write_into_joins
from minigraph.native.passes.epilogues import attach_epilogues
from minigraph.native.passes.rounding import round_early
from minigraph.native.passes.transforms import keep_transforms
from minigraph.native.processor import Processor, cache_sizes, count_threads
from minigraph.native.rows import column_sums_launches
from minigraph.native.scans import PackedScan, pack_scan, scan_launches
from minigraph.native.weight_gradient import Parts, weight_launches
from minigraph.native.windows import window_launches
from minigraph.native.winograd import (
    TransformWeights,
    Winograd,
    transform_launches,
    winograd_launches,
)
from minigraph.passes.column_sums import fuse_column_sums
from minigraph.runtime.backend import NUMPY, Backend, Code, Frame, Operand, Pass, Runner, Step
from minigraph.runtime.options import BindOptions

# A long launch runs in portions, and Ctrl-C is seen between them. This much work for each thread
# takes from a few milliseconds to a few tenths of a second.
_PORTION_FLOPS = 1 << 32
# Only contractions run near the peak. A sine, or one tap of a window, can take this much longer.
_OTHER_FLOP_COST = 128
_FLOPS_PER_BYTE = 8  # the arithmetic that takes as long as writing a byte to memory
_MOST_CHUNKS = (1 << CHUNK_BITS) - 1  # in a portion
_NOWHERE = Place(slot=-1)

_Launches = Mapping[type[Op], Callable[[Any, Step], Iterator[Launch]]]
_LAUNCHES: _Launches = {
    Map: map_launches,
    Copy: copy_launches,
    Gather: gather_launches,
    Scatter: gather_launches,
    Sampling: sample_launches,
    Reduce: reduce_launches,
    ColumnSums: column_sums_launches,
    Direct: direct_launches,
    Winograd: winograd_launches,
    Depthwise: depthwise_launches,
    Parts: weight_launches,
    PackedScan: scan_launches,
    TransformWeights: transform_launches,
    Select: select_launches,
    PairWeights: pair_launches,
    RowBands: row_band_launches,
    Separable: separable_band_launches,
}


def _chunks_per_portion(step: Step, launch: Launch, threads: int) -> int:
    if launch.chunks <= threads:
        return launch.chunks
    op = step.node.op
    work = launch.flops or op.flops([operand.spec for operand in step.inputs], step.node.specs)
    work *= 1 if isinstance(op, Contraction | Scan | Separable) else _OTHER_FLOP_COST
    work += _FLOPS_PER_BYTE * step.outputs[0].spec.nbytes
    each = max(launch.chunks * _PORTION_FLOPS // work, 1) * threads
    return min(each, launch.chunks, _MOST_CHUNKS)


def _place(operand: Operand | None) -> Any:
    if operand is None or operand.req is Req.NULL:
        return _NOWHERE
    return Place(slot=operand.slot, offset=operand.offset)


class NativeBackend(Backend):
    name = "native"
    stretches_maps = True

    def __init__(self) -> None:
        self.compiler = Compiler()
        names = "run_launches", "most_vectors", "vector_bytes", "has_bfloat16"
        run, *facts = self.compiler.load([runtime_function(name) for name in names]).values()
        pointer, number = ctypes.c_void_p, ctypes.c_int64
        self.run_launches = ctypes.CFUNCTYPE(number, pointer, number, number, pointer, number)(run)
        most_vectors, vector_bytes, pairs = (ctypes.CFUNCTYPE(number)(fact)() for fact in facts)
        first, second, last = cache_sizes()
        self.processor = Processor(most_vectors, vector_bytes, first, second, last, bool(pairs))
        windows = functools.partial(window_launches, processor=self.processor)
        self._launches: _Launches = {**_LAUNCHES, Window: windows}
        # The last cache must hold a few tensors of a slice at once, and a layer's weights too.
        self.slice_bytes = min(self.processor.last_cache // 4, self.slice_bytes)

    def lower(self, node: Node, options: BindOptions) -> Sequence[Entry] | None:
        if type(node.op) is Scan:
            return pack_scan(node.op, node.inputs, self.processor)
        if isinstance(node.op, FusedContraction | Parts):
            return None
        return super().lower(node, options) or lower_contraction(node, self.processor, options)

    def early_passes(self, options: BindOptions) -> Iterator[Pass]:
        if self.processor.has_bfloat16 and options.precision == "fast":
            yield round_early
        if options._allows("folding"):
            yield functools.partial(keep_transforms, processor=self.processor)

    def late_passes(self, options: BindOptions) -> Iterator[Pass]:
        if options._allows("sums"):
            yield functools.partial(fuse_column_sums, has_epilogues=True)
        if options.inplace and options._allows("epilogues"):
            yield attach_epilogues
        if options.inplace and options._allows("concat"):
            yield write_into_joins
        if options._allows("bands"):
            yield functools.partial(join_separable, processor=self.processor)
            yield functools.partial(band_rows, processor=self.processor)

    def compile(self, steps: Sequence[Step]) -> Code:
        return _NativeCode(steps, self)

    def count_threads(self) -> int:
        return count_threads()

    def launches_for(self, step: Step) -> list[Launch]:
        """A step's launches. It has none if it runs in NumPy."""
        op = step.node.op
        kind = next((kind for kind in type(op).__mro__ if kind in self._launches), None)
        if kind is None or step.is_sparse:
            return []
        return [launch for launch in self._launches[kind](op, step) if launch.chunks]


class _NativeCode(Code):
    def __init__(self, steps: Sequence[Step], backend: NativeBackend) -> None:
        super().__init__(steps)
        self._run = backend.run_launches
        each_step = [backend.launches_for(step) for step in steps]
        listed = [(step, x) for step, each in zip(steps, each_step, strict=True) for x in each]
        kernels = [launch.kernel for _, launch in listed]
        kernels += [callee.kernel for _, launch in listed for callee in launch.callees]
        addresses, threads = backend.compiler.load(kernels), count_threads()
        rows = []
        self._kept: list[object] = []  # what the table points to
        for step, launch in listed:
            for holder, field, kernel in launch.callees:
                setattr(holder, field, addresses[kernel])
            places = c_array(Place, [*map(_place, launch.operands)])
            self._kept += [launch, places]
            row = TableRow(
                kernel=addresses[launch.kernel],
                args=ctypes.addressof(launch.args),
                places=ctypes.addressof(places),
                operand_count=len(places),
                chunks=launch.chunks,
                chunks_per_portion=_chunks_per_portion(step, launch, threads),
                scratch_bytes=launch.scratch_bytes,
            )
            rows.append(row)
        self._table = c_array(TableRow, rows)
        # The numbers of rows and of chunks that come before each step.
        self._rows = [0, *itertools.accumulate(map(len, each_step))]
        self._chunks = [0, *itertools.accumulate(sum(x.chunks for x in each) for each in each_step)]

    def has_kernel(self, index: int) -> bool:
        return self._rows[index + 1] > self._rows[index]

    def launcher(self, span: range) -> Runner:
        first = ctypes.addressof(self._table) + self._rows[span.start] * ctypes.sizeof(TableRow)
        return self._launching(first, self._chunks[span.stop] - self._chunks[span.start])

    def stretched(self, size: int) -> Runner:
        row = TableRow.from_buffer_copy(self._table)
        args = MapArgs.from_buffer_copy(MapArgs.from_address(row.args))
        args.size, row.args = size, ctypes.addressof(args)
        row.chunks = row.chunks_per_portion = divide_up(size, args.chunk_size)
        return self._launching(ctypes.addressof(row), row.chunks, (row, args))

    def _launching(self, first: int, total: int, kept: object = None) -> Runner:
        def launch(frame: Frame, kept: object = kept) -> None:
            done = 0
            while done < total:  # C returns now and then, so that Ctrl-C is seen
                done = self._run(first, done, total, frame.addresses, frame.threads)
                if done < 0:
                    raise MXNetError("there is no memory left for a kernel's scratch space")

        return launch


@functools.cache
def load() -> Backend:
    """The native back end, or NumPy's, with one warning, if C cannot be compiled here."""
    if platform.system() == "Windows":
        problem = "the native kernels need POSIX threads and signals, which Windows does not have"
        fix = "run under WSL"
    else:
        try:
            return NativeBackend()
        except (MXNetError, OSError) as error:
            problem, fix = str(error), "install gcc or clang"
    warnings.warn(
        f"minigraph is running on NumPy, which is slower: {problem}. To fix: {fix}, or set "
        "MINIGRAPH_CPU=numpy to choose this.",
        RuntimeWarning,
        stacklevel=2,
    )
    return NUMPY
