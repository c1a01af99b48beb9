"""The facts that decide the sizes of tiles and chunks: the registers, caches and cores."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from minigraph.base import DType, MXNetError
from minigraph.graph.spec import divide_up

# The bytes in each level, for systems that do not report them.
_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10, 3: 16 << 20}
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class Processor(NamedTuple):
    """Sizes are in bytes. The first two caches are each core's own."""

    most_vectors: int  # across a register tile, or in a group that pooling works on together
    vector_bytes: int
    first_cache: int
    second_cache: int
    last_cache: int
    has_bfloat16: bool = False  # whether it multiplies pairs of those, and sums in float32

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def tile_vectors(self, columns: int, dtype: DType) -> int:
        """The vectors across each register tile, when the fewest tiles share `columns` evenly."""
        needed = divide_up(columns, self.lanes(dtype))
        return divide_up(needed, divide_up(needed, self.most_vectors))


def cache_sizes() -> list[int]:
    sizes = dict(_USUAL_CACHES)
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = (
                (folder / n).read_text().strip() for n in ("type", "level", "size")
            )
            if kind != "Instruction" and int(level) in sizes:
                sizes[int(level)] = max(int(size.removesuffix("K")), 16) << 10
        except (OSError, ValueError):
            continue
    return list(sizes.values())


def count_threads() -> int:
    if text := os.environ.get("MINIGRAPH_NUM_THREADS"):
        if not text.strip().isdecimal() or int(text) < 1:
            raise MXNetError(f"MINIGRAPH_NUM_THREADS must be a positive integer, not {text!r}")
        return int(text)
    return _default_threads()


@functools.cache
def _default_threads() -> int:
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_cpu_quotas()])


def _cpu_quotas() -> Iterator[int]:
    """How many cores' worth of time this process's cgroup, and each one above it, may use.

    A container or a service may be given less time than the cores that it sees.
    """
    try:
        lines = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
    except OSError:
        lines = ["0::/"]
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if not controllers:  # version 2
            root, files = _CGROUP_ROOT, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _CGROUP_ROOT / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may have its own cgroup mounted as the root, so the deeper ones can be absent.
        own = PurePosixPath(name.lstrip("/"))
        for group in (own, *own.parents):
            try:
                text = " ".join((root / group / file).read_text() for file in files)
                quota, period = map(int, text.split())
            except (OSError, ValueError):  # version 2 writes "max" for no limit
                continue
            if quota > 0:  # and version 1 writes -1
                yield divide_up(quota, period)
