"""Time a step of training with Gluon: eager, hybridized, and as a symbol under Module.

A step is forward, backward and the update. Each way has its own process, and they take turns as in
run.py. Their losses after the first update are compared before any timing.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from typing import NamedTuple

from cases import Case
from run import Contender, compare, processor


class Way(NamedTuple):
    library: str
    mode: str

    def __str__(self) -> str:
        return f"{self.library} {self.mode}"


MODULE, HYBRIDIZED, EAGER = (Way("minigraph", mode) for mode in ("module", "hybridized", "eager"))
RATIOS = {
    "Module / hybridized": (MODULE, HYBRIDIZED),
    "MXNet / minigraph, hybridized": (HYBRIDIZED._replace(library="mxnet"), HYBRIDIZED),
    "MXNet / minigraph, eager": (EAGER._replace(library="mxnet"), EAGER),
}
WAYS = [MODULE, HYBRIDIZED, EAGER, Way("mxnet", "hybridized"), Way("mxnet", "eager")]


def _case(network: str, shape: list[int], classes: int) -> Case:
    name = f"{network} {'x'.join(map(str, shape))}"
    return Case(name, network, {"data": shape}, [shape[0], classes], [], is_network=True)


CASES = [
    _case("resnet18_v1", [8, 3, 224, 224], 1000),
    _case("resnet18_v2", [8, 3, 224, 224], 1000),
    _case("resnet18_v1", [32, 3, 32, 32], 10),
    _case("mlp", [64, 784], 10),
]


def measure(
    case: Case, contenders: dict[Way, Contender], rounds: int, seconds: float
) -> dict[Way, float]:
    """Each way's median time over the rounds."""
    with tempfile.TemporaryDirectory() as folder:
        for way, each in contenders.items():
            each.ask(case=case._replace(group=way.mode), results=f"{folder}/{way}.npz")
            compare(case, str(way), f"{folder}/{MODULE}.npz", f"{folder}/{way}.npz", gpu=False)
    times = [{way: x.ask(seconds=seconds) for way, x in contenders.items()} for _ in range(rounds)]
    return {way: statistics.median(row[way] for row in times) for way in contenders}


def report(contenders: dict[Way, Contender], options: argparse.Namespace) -> None:
    versions = {f"{way.library} {each.greeting['version']}" for way, each in contenders.items()}
    print(f"{processor()}, {options.threads} threads; {', '.join(sorted(versions))}\n")
    ratios = {title: pair for title, pair in RATIOS.items() if pair[0] in contenders}
    print(f"| case (ms) | {' | '.join([*map(str, contenders), *ratios])} |")
    print("|---" + "|--:" * (len(contenders) + len(ratios)) + "|")
    for case in (case for case in CASES if options.only in case.name):
        times = measure(case, contenders, options.rounds, options.seconds)
        cells = [f"{time * 1e3:.2f}" for time in times.values()]
        cells += [f"{times[theirs] / times[ours]:.2f}" for theirs, ours in ratios.values()]
        print(f"| {' | '.join([case.name, *cells])} |", flush=True)


def main() -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="time the cases whose names contain this")
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of one turn")
    parser.add_argument("--mxnet", default=sys.executable, metavar="PYTHON", help="its Python")
    options = parser.parse_args()
    if not any(options.only in case.name for case in CASES):
        raise SystemExit(f"No case has {options.only!r} in its name")
    contenders: dict[Way, Contender] = {}
    try:
        for way in WAYS:
            python = vars(options).get(way.library, sys.executable)
            if not shutil.which(python):
                print(f"Skipping {way}: there is no Python at {python}")
                continue
            contenders[way] = Contender(f"{way.library}_gluon", python, options.threads, "cpu")
            if "missing" in contenders[way].greeting:
                print(f"Skipping {way}: {contenders[way].greeting['missing']}")
                contenders.pop(way).close()
        report(contenders, options)
    finally:
        for each in contenders.values():
            each.close()


if __name__ == "__main__":
    main()
