"""Finding nvcc, and turning kernels into PyCUDA functions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.codegen.loader import Loader
from minigraph.cuda.device import Device

KERNELS = Path(__file__).with_name("kernels")

# Without contraction, the math header gives the bits that it gives on the CPU.
FLAGS = ("--cubin", "-std=c++17", "--fmad=false", "-Wno-deprecated-gpu-targets")


def find_nvcc() -> str:
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    for name in ("nvcc", *(os.path.join(home, "bin", "nvcc") for home in homes if home)):
        if path := shutil.which(name):
            return path
    raise MXNetError(
        "CUDA kernels are compiled on first use, and nvcc was not found",
        "install the CUDA toolkit, and put nvcc on PATH or set CUDA_HOME",
    )


class Compiler(Loader):
    suffix = ".cu"

    def __init__(self, device: Device) -> None:
        super().__init__([find_nvcc(), *FLAGS, f"-arch={device.architecture}"], KERNELS)
        self._device = device
        self._modules: dict[Path, Any] = {}

    def commands(self, flags: Sequence[str]) -> Sequence[Sequence[str]]:
        return [[*self.command, *flags]]

    def open(self, binary: Path, symbols: Sequence[str]) -> Sequence[Any]:
        with self._device as driver:
            if binary not in self._modules:
                self._device.modules.append(
                    module := driver.module_from_buffer(binary.read_bytes())
                )
                self._modules[binary] = module
            return [self._modules[binary].get_function(symbol) for symbol in symbols]
