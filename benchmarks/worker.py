"""One contender, in a process of its own. It answers one line of JSON with another."""

from __future__ import annotations

import importlib
import json
import os
import sys
import time
from typing import Any

import numpy as np
from cases import Case


def time_calls(run: Any, seconds: float) -> float:
    """The median time of a call, after a third as long again to warm up."""
    deadline = time.perf_counter() + seconds / 3
    while time.perf_counter() < deadline:
        run()
    times: list[float] = []
    while sum(times) < seconds or len(times) < 3:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def time_on_gpu(run: Any, gpu_seconds: Any, seconds: float) -> float:
    """The mean time of calls that are queued back to back, so that launching overlaps running."""
    count = min(int(seconds / max(gpu_seconds(run), 1e-6)) + 1, 200)
    return float(gpu_seconds(lambda: [run() for _ in range(count)])) / count


def main(name: str, threads: int, gpu: bool) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    try:
        peer = importlib.import_module(f"peers.{name}_peer")
        if gpu and hasattr(peer, "require_gpu"):
            peer.require_gpu()
    except Exception as error:  # MXNet fails in its own ways beside a current NumPy
        print(json.dumps({"missing": f"{type(error).__name__}: {error}"}), file=answers)
        return
    print(json.dumps({"version": peer.VERSION}), file=answers)
    prepared = None
    for line in sys.stdin:
        request = json.loads(line)
        if "case" in request:
            del prepared
            prepared = peer.prepare(Case(*request["case"]), threads, gpu)
            if prepared:
                prepared[0]()
                np.savez(request["results"], *prepared[1]())
            answer: Any = prepared is not None
        elif gpu:
            assert prepared
            answer = time_on_gpu(prepared[0], peer.gpu_seconds, request["seconds"])
        else:
            assert prepared
            answer = time_calls(prepared[0], request["seconds"])
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "gpu")
