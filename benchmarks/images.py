"""How many 224x224 crops a second ImageRecordIter delivers, beside MXNet's on the same cores.

Each contender is a process of its own, which is this file again. They take turns at one epoch each,
from `reset` to the last batch, so that nothing is decoded off the clock. Linux only.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BATCH = 32
NORMALISE = {"mean_r": 124, "mean_g": 117, "mean_b": 104, "std_r": 58, "std_g": 57, "std_b": 57}
RECIPES = {
    "Resize, centre crop": {"resize": 256, **NORMALISE},
    "Random crop, mirror": {"rand_crop": True, "rand_mirror": True, "shuffle": True, **NORMALISE},
    "The same in uint8": {
        "rand_crop": True,
        "rand_mirror": True,
        "shuffle": True,
        "dtype": "uint8",
    },
    "ResNet's augmentation": {
        **{"random_resized_crop": True, "min_random_area": 0.08, "rand_mirror": True},
        **{"min_aspect_ratio": 3 / 4, "max_aspect_ratio": 4 / 3, "shuffle": True},
        **{"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "pca_noise": 0.1, **NORMALISE},
    },
}


def write_photographs(path: Path, count: int) -> None:
    """Noise at every scale, in JPEGs of ImageNet's usual 500x375 pixels and about 100 kB."""
    import cv2
    import numpy as np

    import minigraph as mx

    random = np.random.RandomState(0)
    with mx.recordio.MXIndexedRecordIO(path.with_suffix(".idx"), path, "w") as writer:
        for number in range(count):
            if number % BATCH == 0:
                layers = (random.randn(384 // n, 512 // n, 3) * 7 * n**0.4 for n in (1, 4, 16, 64))
                scene = (128 + sum(cv2.resize(x, (800, 600)) for x in layers)).clip(0, 255)
                scene = (scene + random.randn(600, 800, 1) * 5).clip(0, 255).astype("uint8")
            top, left = random.randint(0, 100, 2)
            height, width = (500, 375) if number % 4 == 0 else (375, 500)
            image = scene[top : top + height, left : left + width]
            writer.write_idx(number, mx.recordio.pack_img((0, number % 10, number, 0), image))


def serve(module: str, path: str, recipe: str, cores: str) -> None:
    """Time an epoch for each line of input."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    mx = importlib.import_module(module)
    batches = mx.io.ImageRecordIter(
        path_imgrec=path,
        path_imgidx=str(Path(path).with_suffix(".idx")),
        data_shape=(3, 224, 224),
        batch_size=BATCH,
        preprocess_threads=int(cores),
        verbose=False,
        **RECIPES[recipe],
    )
    for _ in batches:  # to warm up, and to leave the threads idle
        pass
    print("ready", flush=True)
    for _ in sys.stdin:
        count, start, cpu = 0, time.perf_counter(), time.process_time()
        batches.reset()
        for batch in batches:
            batch.data[0].wait_to_read()
            count += BATCH
        seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
        print(json.dumps([count / seconds, 1000 * cpu / count, cpu / seconds]), flush=True)
    os._exit(0)  # MXNet can crash when it frees an iterator


def compare(pythons: dict[str, str], path: Path, recipe: str, cores: int, rounds: int) -> None:
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": str(cores)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with contextlib.ExitStack() as stack:
        workers = {}
        for module, python in pythons.items():
            command = [python, __file__, "--serve", module, path, recipe, str(cores)]
            workers[module] = stack.enter_context(subprocess.Popen(command, **pipes))
        if not all(worker.stdout.readline() for worker in workers.values()):
            sys.exit("a contender failed to start")
        runs: dict[str, list[list[float]]] = {module: [] for module in pythons}
        for _ in range(rounds):
            for module, worker in workers.items():
                print(file=worker.stdin, flush=True)
                runs[module].append(json.loads(worker.stdout.readline()))
    for module, figures in runs.items():
        rate, cpu, busy = map(statistics.median, zip(*figures, strict=True))
        span = f"{min(figures)[0]:.0f} to {max(figures)[0]:.0f}"
        print(f"| {recipe} | {cores} | {module} | {rate:.0f} | {span} | {cpu:.2f} | {busy:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mxnet", help="a Python that has MXNet")
    parser.add_argument("--rec", type=Path, help="a .rec file of your own, beside its .idx")
    parser.add_argument("--images", type=int, default=256, help="how many to make otherwise")
    parser.add_argument("--cores", type=int, nargs="+", default={1, len(os.sched_getaffinity(0))})
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    pythons = {"minigraph": sys.executable, **({"mxnet": options.mxnet} if options.mxnet else {})}
    with tempfile.TemporaryDirectory() as folder:
        path = options.rec or Path(folder, "images.rec")
        if not options.rec:
            write_photographs(path, options.images)
        print(f"{path.stat().st_size / 1e6:.0f} MB of records; medians of {options.rounds}\n")
        print("| Recipe | Cores | Iterator | Crops a second | Range | CPU ms a crop | Cores busy |")
        print("|---|--:|---|--:|--:|--:|--:|")
        for recipe, cores in itertools.product(RECIPES, sorted(options.cores)):
            compare(pythons, path, recipe, cores, options.rounds)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["--serve"] else main()
