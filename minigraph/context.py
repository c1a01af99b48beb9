"""Devices."""

import os

from minigraph.runtime.context import Context, cpu, cpu_pinned, current_context, gpu, is_gpu_as_cpu

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


def num_gpus() -> int:
    """How many GPUs there are; 0 without PyCUDA or a driver, and 1 if the CPU stands in."""
    if is_gpu_as_cpu():
        return 1
    from minigraph.cuda.device import count_devices

    return count_devices()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """A GPU's free and total memory, in bytes. Memory that arrays gave back counts as free."""
    if is_gpu_as_cpu():
        total = "SC_PHYS_PAGES"
        free = "SC_AVPHYS_PAGES" if "SC_AVPHYS_PAGES" in os.sysconf_names else total
        page = os.sysconf("SC_PAGE_SIZE")
        return os.sysconf(free) * page, os.sysconf(total) * page
    from minigraph.cuda.device import get_device

    return get_device(device_id).memory_info()
