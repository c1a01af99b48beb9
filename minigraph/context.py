"""Devices."""

from minigraph.runtime.context import Context, cpu, cpu_pinned, current_context, gpu

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]


def num_gpus() -> int:
    """How many GPUs can be used."""
    return 0
