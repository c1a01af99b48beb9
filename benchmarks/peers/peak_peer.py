"""The FMA peak: `PEAK_FLOPS` operations that touch no memory, on the same threads."""

from __future__ import annotations

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import PEAK_FLOPS, Case

from minigraph.codegen.loader import Kernel
from minigraph.native.compiler import Compiler
from peers import Prepared

VERSION = "FMA"


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if gpu or not case.is_network:
        return None
    kernel = Kernel(Path(__file__).with_name("peak.c").read_text(), "peak", ("-ffp-contract=fast",))
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_int64, ctypes.c_float)
    peak, pool = signature(Compiler().load([kernel])[kernel]), ThreadPoolExecutor(threads)
    return lambda: [*pool.map(peak, [PEAK_FLOPS // threads] * threads, [0.5] * threads)], list
