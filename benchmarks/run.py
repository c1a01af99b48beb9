"""Time minigraph beside its peers and a copy or the FMA peak, and print Markdown tables.

Each contender has its own process, on the same cores. They take turns, and all but one are
suspended, so that nobody's spinning threads slow another. Results are compared before any timing.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cases import (
    PEAK_FLOPS,
    Array,
    Case,
    gpu_network_cases,
    gpu_operator_cases,
    model_cases,
    network_cases,
    operator_cases,
    other_cases,
    sequence_cases,
)

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

PEERS = ("mxnet", "torch", "onnxruntime", "openvino")
# Peers that allocate at every call should not pay for page faults, and all get huge pages.
MALLOC = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8589934592:glibc.malloc.hugetlb=1"
# On a GPU, networks aim at a multiple of PyTorch's speed, and operators at a share of a copy's.
GPU_TARGETS = {"inference": 1.3, "training": 1.1, "activations": 0.95, "pooling": 0.85}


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
    case: Case, contenders: list[Contender], rounds: int, seconds: float, gpu: bool
) -> dict[str, float]:
    """Each contender's median time over the rounds."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {each.name: f"{folder}/{each.name}.npz" for each in contenders}
        able = [each for each in contenders if each.ask(case=case, results=paths[each.name])]
        # MXNet's fusion, which it is fastest with, gets some checkpoints wrong.
        for each in able[1:] if not case.checkpoint else ():
            compare(case, each.name, paths["minigraph"], paths[each.name], gpu)
    times = [[each.ask(seconds=seconds) for each in able] for _ in range(rounds)]
    return {each.name: statistics.median(row[n] for row in times) for n, each in enumerate(able)}


def compare(case: Case, peer: str, our_path: str, their_path: str, gpu: bool) -> None:
    with np.load(our_path) as ours, np.load(their_path) as theirs:
        if case.precision == "fast" and case.gradients and not gpu:
            if not rounds_as_well(ours["arr_0"], *theirs.values()):
                raise SystemExit(f"{case.name}: minigraph's error is over twice {peer}'s")
            return
        for key in theirs:
            if not agree(case, ours[key], theirs[key], gpu):
                raise SystemExit(
                    f"{case.name}: {peer} gives another result than minigraph, in {key}"
                )


def rounds_as_well(ours: Array, strict: Array, theirs: Array) -> bool:
    """In training, BatchNorm magnifies bfloat16's error, so the peer's own error sets the limit."""
    return bool(abs(ours - strict).max() <= 2 * abs(theirs - strict).max())


def agree(case: Case, ours: Array, theirs: Array, gpu: bool) -> bool:
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if gpu and not case.is_network:
        absolute = 1e-2 if case.dtype == "float16" else 1e-5
        return np.allclose(ours.astype("f4"), theirs.astype("f4"), rtol=1e-2, atol=absolute)
    # In training, PyTorch's BatchNorm drifts more than 1e-4 from float64. TF32 keeps ten bits,
    # and bfloat16 seven.
    tolerance = 3e-2 if case.precision == "fast" else 1e-3 if case.is_network else 1e-4
    return bool(abs(ours - theirs).max() <= tolerance * abs(theirs).max())


def speedup(times: dict[str, float]) -> float | None:
    """The fastest peer's time over minigraph's, if any peer ran."""
    peers = [times[name] for name in PEERS if name in times]
    return min(peers) / times["minigraph"] if peers else None


def report(
    cases: list[Case], contenders: list[Contender], rounds: int, seconds: float, gpu: bool
) -> None:
    names = [each.name for each in contenders if each.name != "peak"]
    bound = {each.name for each in contenders}
    rates = ["GFLOP/s"] if cases[0].is_network else ["GB/s"] * ("copy" in bound)
    rates += ["of a copy's"] * ("copy" in bound) + ["of the peak"] * ("peak" in bound)
    print(f"| {' | '.join(['case (ms)', *names, 'fastest peer / minigraph', *rates])} |")
    print("|---" + "|--:" * (len(names) + 1 + len(rates)) + "|")
    rows = []
    for case in cases:
        times = measure(case, contenders, rounds, seconds, gpu)
        rows.append((case, times))
        cells = [f"{times[name] * 1e3:.3f}" if name in times else "" for name in names]
        ratio = speedup(times)
        speed = (case.flops if case.is_network else case.bytes_moved()) / times["minigraph"]
        cells += [f"{ratio:.2f}" if ratio else "", *[f"{speed / 1e9:.0f}"] * bool(rates)]
        if "copy" in times:
            cells.append(f"{times['copy'] / times['minigraph']:.0%}")
        elif "peak" in times:
            cells.append(f"{speed * times['peak'] / PEAK_FLOPS:.0%}")
        print(f"| {' | '.join([case.name, *cells])} |", flush=True)
    print("", *summarize(rows, gpu), sep="\n")


def summarize(rows: list[tuple[Case, dict[str, float]]], gpu: bool) -> Iterator[str]:
    """The geometric mean of all the rows, and then of each group in each precision."""
    if ratios := [ratio for _, times in rows if (ratio := speedup(times))]:
        yield f"Geometric mean {statistics.geometric_mean(ratios):.2f}, lowest {min(ratios):.2f}"
    for peer in PEERS if rows[0][0].group == "other" else ():
        if ratios := [times[peer] / times["minigraph"] for _, times in rows if peer in times]:
            mean = statistics.geometric_mean(ratios)
            yield f"- {mean:.2f} times {peer}, lowest {min(ratios):.2f}"
    groups: dict[tuple[str, str], list[dict[str, float]]] = {}
    for case, times in rows:
        if case.group not in ("", "other"):
            groups.setdefault((case.group, case.precision), []).append(times)
    for (group, precision), members in groups.items():
        figures = [times["copy"] / times["minigraph"] for times in members if "copy" in times]
        form, unit = ".1%", "of a copy's speed"
        if not figures:
            figures = [ratio for times in members if (ratio := speedup(times))]
            form, unit = ".2f", "times the fastest peer"
        if figures:
            title = f"{group}, {precision}" if precision else group
            mean = statistics.geometric_mean(figures)
            target = f" (target {GPU_TARGETS[group]:{form}})" if gpu else ""
            yield f"- {title}: {mean:{form}} {unit}{target}, lowest {min(figures):{form}}"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def graphics_card() -> str:
    from minigraph.cuda.device import get_device

    return get_device(0).name


def choose_suites(options: argparse.Namespace) -> Iterator[Suite]:
    tables = "operators", "networks", "fast", "sequences", "other", "models"
    by_default = not any(vars(options)[name] for name in tables)
    gpu = options.ctx == "gpu"
    if options.operators or by_default:
        if gpu:
            yield Suite(gpu_operator_cases(), ["torch", "copy"])
        else:
            yield Suite(operator_cases(), ["mxnet", "torch", "onnxruntime", "copy"])
    if options.networks or by_default:
        folder = options.networks if isinstance(options.networks, Path) else None
        if gpu:
            yield Suite(gpu_network_cases(folder), ["torch"])
        else:
            yield Suite(network_cases(folder), [*PEERS, "peak"])
    if options.fast and not gpu:
        yield Suite(network_cases(precision="fast"), ["openvino", "torch"])
    if options.other and not gpu:
        yield Suite(other_cases(), ["mxnet", "torch"])
    if options.sequences:
        yield Suite(sequence_cases(), ["torch"] if gpu else ["mxnet", "torch", "peak"])
    if options.models:
        yield Suite(model_cases(options.models), [] if gpu else ["mxnet", "peak"])


def run_suite(suite: Suite, options: argparse.Namespace) -> None:
    gpu = options.ctx == "gpu"
    hardware = graphics_card() if gpu else f"{processor()}, {options.threads} threads"
    contenders = []
    try:
        for name in ("minigraph", *suite.others):
            python = vars(options).get(name, sys.executable)
            if not shutil.which(python):
                print(f"Skipping {name}: there is no Python at {python}")
                continue
            contenders.append(Contender(name, python, options.threads, options.ctx))
            if "missing" in contenders[-1].greeting:
                print(f"Skipping {name}: {contenders[-1].greeting['missing']}")
                contenders.pop().close()
        versions = ", ".join(f"{each.name} {each.greeting['version']}" for each in contenders)
        print(f"{hardware}; {versions}\n")
        report([*suite.cases], contenders, options.rounds, options.seconds, gpu)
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
    tables.add_argument("--fast", action="store_true", help="time the networks in bfloat16")
    tables.add_argument("--other", action="store_true", help="time eager calls and other networks")
    tables.add_argument("--sequences", action="store_true", help="time a two-layer LSTM")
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
