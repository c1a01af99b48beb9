"""Each module has VERSION and `prepare(case, threads, gpu)`.

That returns None for a case that the peer cannot run. Otherwise it returns a function that runs
the case to its end, and one that gives the output and then the gradients as NumPy arrays. On a GPU
the first only queues the work, and the module's `gpu_seconds(run)` times it with CUDA events.
A module may also have `require_gpu()`, which raises if the peer is to be skipped on a GPU.
"""

from collections.abc import Callable
from typing import Any

Prepared = tuple[Callable[[], Any], Callable[[], list[Any]]]
