"""Finding nvcc, and turning kernels into PyCUDA functions."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.codegen.loader import Kernel, Loader
from minigraph.cuda.device import Device

KERNELS = Path(__file__).with_name("kernels")

# Without contraction, the math header gives the bits that it gives on the CPU.
FLAGS = ("--cubin", "-std=c++17", "--fmad=false", "-Wno-deprecated-gpu-targets")
# nvcc reads these itself, so they are part of what a cached kernel was built with.
_NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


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
        settings = [os.environ.get(name) for name in _NVCC_VARIABLES]
        super().__init__([find_nvcc(), *FLAGS, f"-arch={device.architecture}"], KERNELS, settings)
        self._device = device
        self._modules: dict[Path, Any] = {}

    def commands(self, flags: Sequence[str]) -> Sequence[Sequence[str]]:
        return [[*self.command, *flags]]

    def source(self, unit: Sequence[Kernel]) -> str:
        """After cuda_fp16.h, scalar.h converts float16 in hardware. Reading that header takes a
        quarter of a small kernel's compile time, so it is left out where it is not needed."""
        text = super().source(unit)
        has_float16 = any("f16" in each for each in (text, *unit[0].flags))
        return "#include <cuda_fp16.h>\n" * has_float16 + text

    def compile(self, unit: Sequence[Kernel]) -> bytes:
        try:
            return super().compile(unit)
        except MXNetError as error:
            if "unsupported gpu architecture" not in str(error).lower():
                raise
            raise MXNetError(
                f"the CUDA toolkit of {self.command[0]} does not know this GPU's architecture, "
                f"{self._device.architecture}",
                "put the nvcc of a toolkit that does first on PATH: CUDA 12 for sm_50 to sm_72, "
                "or the newest for a new card",
            ) from None

    def open(self, binary: Path, symbols: Sequence[str]) -> Sequence[Any]:
        with self._device as driver:
            if binary not in self._modules:
                self._device.kept.append(module := driver.module_from_buffer(binary.read_bytes()))
                self._modules[binary] = module
            return [self._modules[binary].get_function(symbol) for symbol in symbols]
