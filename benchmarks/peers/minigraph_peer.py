import os
from collections.abc import Callable

from cases import Case

import minigraph
from minigraph.cuda.device import get_device
from peers import Prepared
from peers.other_work import prepare_other
from peers.symbolic import prepare_symbolic

VERSION = minigraph.__version__


def prepare(case: Case, threads: int, gpu: bool) -> Prepared:
    if case.precision:
        os.environ["MINIGRAPH_PRECISION"] = case.precision  # which is read at bind
    if case.group == "other":
        return prepare_other(minigraph, case)
    return prepare_symbolic(minigraph, case, gpu)


def gpu_seconds(run: Callable[[], object]) -> float:
    device = get_device(0)
    with device as driver:
        start, end = driver.Event(), driver.Event()
        start.record(device.stream)
        run()
        end.record(device.stream).synchronize()
        seconds: float = end.time_since(start) / 1e3
        del start, end  # while their context is current
    return seconds
