"""A plain copy of as many bytes as the case must move, on the same threads or device."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from cases import Case

import minigraph as mx
from minigraph.cuda.device import get_device
from peers import Prepared, minigraph_peer

VERSION = f"numpy {np.__version__}"

gpu_seconds = minigraph_peer.gpu_seconds


def prepare(case: Case, threads: int, gpu: bool) -> Prepared | None:
    if gpu:
        return _on_gpu(case.bytes_moved() // 2)
    size = case.bytes_moved() // 2 // threads
    pairs = [(np.zeros(size, np.uint8), np.ones(size, np.uint8)) for _ in range(threads)]
    pool = ThreadPoolExecutor(threads)

    def run() -> None:
        others = [pool.submit(np.copyto, *pair) for pair in pairs[1:]]
        np.copyto(*pairs[0])
        for other in others:
            other.result()

    return run, list


def _on_gpu(size: int) -> Prepared:
    device, arrays = get_device(0), [mx.nd.ones(size, mx.gpu(), "uint8") for _ in range(2)]

    def run() -> None:
        target, source = (array.__cuda_array_interface__["data"][0] for array in arrays)
        with device as driver:
            driver.memcpy_dtod_async(target, source, size, device.stream)

    return run, list
