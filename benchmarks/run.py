"""Time minigraph beside its peers and a copy or the FMA peak, and print Markdown tables.

Each contender has its own process, on the same cores. They take turns, and all but one are
suspended, so that nobody's spinning threads slow another. Results are compared before any timing.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cases import PEAK_FLOPS, Case, model_cases, network_cases, operator_cases

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

PEERS = ("mxnet", "torch", "onnxruntime")
# Peers that allocate at every call should not pay for page faults, and all get huge pages.
MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8589934592:glibc.malloc.hugetlb=1"


class Suite(NamedTuple):
    """The cases of one table, and who runs them beside minigraph."""

    cases: Iterable[Case]
    others: list[str]


class Contender:
    def __init__(self, name: str, python: str, threads: int, ctx: str) -> None:
        self.name = name
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        environment.update(OMP_NUM_THREADS=str(threads), MINIGRAPH_NUM_THREADS=str(threads))
        environment.update(GLIBC_TUNABLES=MALLOC, MXNET_SUBGRAPH_VERBOSE="0")
        environment["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(HERE.parent), os.environ.get("PYTHONPATH")])
        )
        command = [python, str(HERE / "worker.py"), name, str(threads), ctx]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, text=True, env=environment
        )
        self.greeting: dict[str, str] = self._answer()

    def ask(self, **request: Any) -> Any:
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            raise SystemExit(f"{self.name} failed")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def measure(
    case: Case, contenders: list[Contender], rounds: int, seconds: float
) -> dict[str, float]:
    """Each contender's median time over the rounds."""
    # In training, PyTorch's BatchNorm drifts more than 1e-4 from float64.
    tolerance = 1e-3 if case.is_network else 1e-4
    with tempfile.TemporaryDirectory() as folder:
        paths = {each.name: f"{folder}/{each.name}.npz" for each in contenders}
        able = [each for each in contenders if each.ask(case=case, results=paths[each.name])]
        # MXNet's fusion, which it is fastest with, gets some checkpoints wrong.
        for each in able[1:] if not case.checkpoint else ():
            compare(f"{case.name}: {each.name}", paths["minigraph"], paths[each.name], tolerance)
    times = [[each.ask(seconds=seconds) for each in able] for _ in range(rounds)]
    return {each.name: statistics.median(row[n] for row in times) for n, each in enumerate(able)}


def compare(label: str, our_path: str, their_path: str, tolerance: float) -> None:
    with np.load(our_path) as ours, np.load(their_path) as theirs:
        for key in theirs:
            mine, other = ours[key], theirs[key]
            if (
                mine.shape != other.shape
                or not abs(mine - other).max() <= tolerance * abs(other).max()
            ):
                raise SystemExit(f"{label} gives another result than minigraph, in {key}")


def report(cases: list[Case], contenders: list[Contender], rounds: int, seconds: float) -> None:
    names = [each.name for each in contenders if each.name != "peak"]
    rate = "GFLOP/s | of the peak" if cases and cases[0].is_network else "GB/s | of a copy's"
    print(f"| case (ms) | {' | '.join(names)} | fastest peer / minigraph | {rate} |")
    print("|---" + "|--:" * (len(names) + 3) + "|")
    ratios = []
    for case in cases:
        times = measure(case, contenders, rounds, seconds)
        cells = [f"{times[name] * 1e3:.3f}" if name in times else "" for name in names]
        peers = [times[name] for name in PEERS if name in times]
        ratios += [min(peers) / times["minigraph"]] if peers else []
        ratio = f"{ratios[-1]:.2f}" if peers else ""
        speed = share = ""
        if "copy" in times:
            speed = f"{case.bytes_moved() / times['minigraph'] / 1e9:.0f}"
            share = f"{times['copy'] / times['minigraph']:.0%}"
        if "peak" in times:
            speed = f"{case.flops / times['minigraph'] / 1e9:.0f}"
            share = f"{case.flops / times['minigraph'] * times['peak'] / PEAK_FLOPS:.0%}"
        print(f"| {' | '.join([case.name, *cells, ratio, speed, share])} |", flush=True)
    if ratios:
        print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def graphics_card() -> str:
    from minigraph.cuda.device import get_device

    return get_device(0).name


def choose_suites(options: argparse.Namespace) -> Iterator[Suite]:
    by_default = not (options.operators or options.networks or options.models)
    peers = ["torch"] if options.ctx == "gpu" else [*PEERS]
    if options.operators or by_default:
        yield Suite(operator_cases(), [*peers, "copy"])
    if options.networks or by_default:
        folder = options.networks if isinstance(options.networks, Path) else None
        yield Suite(network_cases(folder), [*peers, "peak"])
    if options.models:
        yield Suite(model_cases(options.models), ["mxnet", "peak"])


def run_suite(suite: Suite, options: argparse.Namespace) -> None:
    hardware = (
        graphics_card() if options.ctx == "gpu" else f"{processor()}, {options.threads} threads"
    )
    contenders = []
    try:
        for name in ("minigraph", *suite.others):
            python = vars(options).get(name, sys.executable)
            contenders.append(Contender(name, python, options.threads, options.ctx))
            if "missing" in contenders[-1].greeting:
                print(f"Skipping {name}: {contenders[-1].greeting['missing']}")
                contenders.pop().close()
        versions = ", ".join(f"{each.name} {each.greeting['version']}" for each in contenders)
        print(f"{hardware}; {versions}\n")
        report([*suite.cases], contenders, options.rounds, options.seconds)
    finally:
        for each in contenders:
            each.close()


def parse_options(arguments: list[str]) -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__)
    tables = parser.add_argument_group("tables", "The default is the operators and the networks.")
    tables.add_argument("--operators", action="store_true", help="time activations and pooling")
    tables.add_argument(
        "--networks",
        type=Path,
        nargs="?",
        const=True,
        metavar="FOLDER",
        help="time the networks of networks.py, or those in the folder as NAME-symbol.json",
    )
    tables.add_argument("--models", type=Path, metavar="FOLDER", help="time the checkpoints in it")
    parser.add_argument("--only", default="", help="time the cases whose names contain this")
    parser.add_argument("--ctx", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--threads", type=int, default=cores)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.1, help="the length of one turn")
    for name in PEERS:
        parser.add_argument(
            f"--{name}", default=sys.executable, metavar="PYTHON", help="its Python"
        )
    return parser.parse_args(arguments)


def main() -> None:
    options = parse_options(sys.argv[1:])
    suites = [
        suite._replace(cases=cases)
        for suite in choose_suites(options)
        if (cases := [case for case in suite.cases if options.only in case.name])
    ]
    if not suites:
        raise SystemExit(f"No case has {options.only!r} in its name")
    for suite in suites:
        run_suite(suite, options)
        print()


if __name__ == "__main__":
    main()
