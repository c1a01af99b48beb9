"""`mx.util`, and some small things of `mx.base` and `mx.nd`."""

from __future__ import annotations

import os

import numpy as np

from minigraph.base import DTYPES_BY_CODE
from minigraph.context import gpu_memory_info, num_gpus

__all__ = [
    "get_gpu_count",
    "get_gpu_memory",
    "getenv",
    "is_np_array",
    "is_np_shape",
    "makedirs",
    "setenv",
]

get_gpu_count = num_gpus
integer_types = int, np.int32, np.int64
py_str = bytes.decode
TYPES_BY_CODE = {-1: None, **{code: dtype.type for code, dtype in DTYPES_BY_CODE.items()}}
CODES_BY_TYPE = {kind: code for code, kind in TYPES_BY_CODE.items()}


def get_gpu_memory(gpu_dev_id: int) -> tuple[int, int]:
    return gpu_memory_info(gpu_dev_id)


def is_np_array() -> bool:
    """Always False: MXNet's NumPy mode is not offered."""
    return False


is_np_shape = is_np_array


def getenv(name: str) -> str | None:
    return os.environ.get(name)


def setenv(name: str, value: str | None) -> None:
    """None unsets it."""
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


def makedirs(d: str) -> None:
    os.makedirs(os.path.expanduser(d), exist_ok=True)
