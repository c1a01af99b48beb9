"""A plain copy of as many bytes as the case must move, on the same threads."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import Case

from peers import Prepared

VERSION = f"numpy {np.__version__}"


def prepare(case: Case, threads: int) -> Prepared:
    size = case.bytes_moved() // 2 // threads
    pairs = [(np.zeros(size, np.uint8), np.ones(size, np.uint8)) for _ in range(threads)]
    pool = ThreadPoolExecutor(threads)

    def run() -> None:
        others = [pool.submit(np.copyto, *pair) for pair in pairs[1:]]
        np.copyto(*pairs[0])
        for other in others:
            other.result()

    return run, list
