"""Devices."""

from minigraph.runtime.context import Context, cpu, cpu_pinned, current_context, gpu

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "gpu_memory_info", "num_gpus"]


def num_gpus() -> int:
    """How many GPUs there are; 0 without PyCUDA or a driver."""
    from minigraph.cuda.device import count_devices

    return count_devices()


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """A GPU's free and total memory, in bytes. Memory that arrays gave back counts as free."""
    from minigraph.cuda.device import get_device

    return get_device(device_id).memory_info()
