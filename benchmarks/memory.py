"""Memory beside MXNet's at batch 32, what recomputing costs in time, and how long binding takes.

Each figure comes from a fresh process, which is this file again. Linux only.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
NETWORKS = ("resnet-50", "vgg-16", "inception-bn", "mobilenet")
BATCH = 32


def bind(mx: Any, path: str, trains: bool, batch: int, **options: Any) -> Any:
    symbol = mx.sym.load(path)
    learned = set(symbol.list_arguments()) - {"data", "softmax_label"} if trains else ()
    requests = {name: "write" if name in learned else "null" for name in symbol.list_arguments()}
    extra = {"options": mx.BindOptions(**options)} if options else {}
    return symbol.simple_bind(mx.cpu(), requests, data=(batch, 3, 224, 224), **extra)


def step(mx: Any, executor: Any, trains: bool) -> float:
    start = time.perf_counter()
    executor.forward(is_train=trains)
    if trains:
        executor.backward()
    mx.nd.waitall()
    return time.perf_counter() - start


def fill(executor: Any) -> Any:
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        array[:] = 1 if name.endswith(("gamma", "var", "label")) else 1e-3
    return executor


def peak_mib() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure_memory(mx: Any, path: str, trains: bool) -> list[float]:
    """The planned memory, and the process's peak over an idle import."""
    idle = peak_mib()
    executor = fill(bind(mx, path, trains, BATCH))
    for _ in range(2):
        step(mx, executor, trains)
    if mx.__name__ == "mxnet":
        return [int(re.findall(r"Total (\d+) MB", executor.debug_str())[0]), peak_mib() - idle]
    return [executor.memory_plan.arena_size / 2**20, peak_mib() - idle]


def measure_checkpoints(mx: Any, path: str) -> list[float]:
    """The arena with recompute="all", and its time over the default's, taking turns."""
    pair = [fill(bind(mx, path, True, BATCH, recompute=kind)) for kind in ("cheap", "all")]
    times = [[step(mx, executor, True) for executor in pair] for _ in range(4)]
    ratio = statistics.median(second / first for first, second in times[1:])
    return [pair[1].memory_plan.arena_size / 2**20, ratio]


def measure_bind(mx: Any, path: str, trains: bool) -> float:
    start = time.perf_counter()
    bind(mx, path, trains, 8)
    return time.perf_counter() - start


def ask(python: str, module: str, function: str, *args: Any, **variables: str) -> Any:
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment.update(variables, PYTHONPATH=str(ROOT), MXNET_SUBGRAPH_VERBOSE="0")
    command = [python, __file__, "--child", json.dumps([module, function, *args])]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def save_networks(folder: Path) -> None:
    """MXNet's Python has no minigraph, so each network reaches it as a file."""
    sys.path.insert(0, str(ROOT))
    from networks import load_network

    for name in NETWORKS:
        (folder / f"{name}-symbol.json").write_text(load_network(name).tojson())


def report(folder: Path, mxnet: str) -> None:
    rows: dict[str, list[tuple[float, float]]] = {}
    paths = [str(folder / f"{name}-symbol.json") for name in NETWORKS]
    for path in paths:
        for mode, trains in ("inference", False), ("training", True):
            ours = ask(sys.executable, "minigraph", "measure_memory", path, trains)
            theirs = ask(mxnet, "mxnet", "measure_memory", path, trains)
            for figure, *pair in zip(("arena", "process"), ours, theirs, strict=True):
                rows.setdefault(f"{figure}, {mode}", []).append((pair[0], pair[1]))
        arena, ratio = ask(sys.executable, "minigraph", "measure_checkpoints", path)
        rows.setdefault('arena, recompute="all"', []).append((arena, theirs[0]))
        rows.setdefault('time of "all" over the default', []).append((ratio, 1))

    print(f"| MiB, minigraph / MXNet | {' | '.join(NETWORKS)} | geometric mean |")
    print("|---" + "|--:" * (len(NETWORKS) + 1) + "|")
    for label, pairs in sorted(rows.items()):
        cells = [f"{a:.2f}" if b == 1 else f"{a:.0f} / {b:.0f}" for a, b in pairs]
        mean = statistics.geometric_mean(a / b for a, b in pairs)
        print(f"| {label} | {' | '.join(cells)} | {mean:.2f} |")
    for mode, trains in ("inference", False), ("training", True):
        with tempfile.TemporaryDirectory() as cache:
            question = sys.executable, "minigraph", "measure_bind", paths[0], trains
            cold, warm = (ask(*question, XDG_CACHE_HOME=cache) for _ in range(2))
        print(f"\nBinding {NETWORKS[0]} for {mode}: {cold:.2f} s cold, {warm:.2f} s warm")


def main() -> None:
    if sys.argv[1:2] == ["--child"]:
        module, function, *args = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](importlib.import_module(module), *args)))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", help="take each network from NAME-symbol.json in it"
    )
    parser.add_argument("--mxnet", required=True, metavar="PYTHON", help="MXNet's Python")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if not options.folder:
            save_networks(Path(scratch))
        report(options.folder or Path(scratch), options.mxnet)


if __name__ == "__main__":
    main()
