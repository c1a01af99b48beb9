"""Dense layers, batched products and 1x1 convolutions, in all three directions, by cuBLAS."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from minigraph.base import FLOAT64
from minigraph.cuda.device import Device
from minigraph.cuda.foreign import Calls, output_of
from minigraph.cuda.layer import Layer, Role
from minigraph.cuda.library import TYPE_CODES, Call, Library, host_scalar, operands_by_role
from minigraph.graph.op import Req
from minigraph.runtime.backend import Step

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for an H100
_NO_REDUCED_PRECISION_SUMS = 16
_DEFAULT_ALGORITHM = -1
_COMPUTE_FLOAT32, _COMPUTE_FLOAT64, _COMPUTE_TF32 = 68, 70, 77

# cuBLAS is column-major, so it sees each of our matrices transposed. By what is written: whether
# it must transpose each factor again, and the two factors in its order.
_PRODUCTS: Mapping[Role, tuple[tuple[int, int], Role, Role]] = {
    "output": ((1, 0), "weight", "data"),
    "data": ((0, 0), "weight", "output"),
    "weight": ((0, 1), "data", "output"),
}


@dataclass(frozen=True, kw_only=True)
class Product(Layer):
    """A layer whose every output reads the one pixel at its own place."""

    name = "cuBLAS"
    accumulates = True

    tf32: bool


class Cublas(Library):
    name = Product.name

    def __init__(self, library: ctypes.CDLL, device: Device) -> None:
        super().__init__(library, device)
        self._calls = calls = Calls(
            library,
            "cublas",
            Create_v2="p",
            GetVersion_v2="pp",
            SetMathMode="pi",
            SetStream_v2="pp",
            SetWorkspace_v2="ppz",
            GemmStridedBatchedEx="piiiiip" + "piiq" * 2 + "p" + "piiq" + "iii",
        )
        self._handle = output_of(calls.Create_v2)
        calls.SetMathMode(self._handle, _NO_REDUCED_PRECISION_SUMS)
        number = output_of(calls.GetVersion_v2, self._handle, kind=ctypes.c_int)
        self.version = f"{number // 10000}.{number // 100 % 100}.{number % 100}"
        self._workspace, _ = device.take(_WORKSPACE_BYTES)

    @staticmethod
    def file_names(device: Device) -> Sequence[str]:
        runs_cuda_13 = device.capability >= (7, 5) and device.driver.get_driver_version() >= 13000
        return ["libcublas.so.13"] * runs_cuda_13 + ["libcublas.so.12"]

    def set_stream(self, stream: int) -> None:
        self._calls.SetStream_v2(self._handle, stream)
        # A new stream forgets the workspace, and a graph would then allocate at every launch.
        self._calls.SetWorkspace_v2(self._handle, self._workspace, _WORKSPACE_BYTES)

    def prepare(self, layer: Product, step: Step) -> Call:
        """The groups are cuBLAS's batch."""
        groups, dtype, operands = layer.groups, layer.dtype, operands_by_role(layer, step)
        rows = math.prod(layer.specs["output"].shape[:-1])
        channels, filters = layer.channels // groups, layer.filters // groups
        # A matrix's type, the distance between its rows, and the distance to the next group's.
        layouts = {
            "data": (TYPE_CODES[dtype], layer.channels, channels),
            "weight": (TYPE_CODES[dtype], channels, filters * channels),
            "output": (TYPE_CODES[dtype], layer.filters, filters),
        }
        sizes = {
            "output": (filters, rows, channels),
            "data": (channels, rows, filters),
            "weight": (channels, filters, rows),
        }[layer.writes]
        transposes, *factors = _PRODUCTS[layer.writes]
        matrices = [(operands[role], layouts[role]) for role in (*factors, layer.writes)]
        alpha, beta = host_scalar(1, dtype), host_scalar(step.outputs[0].req is Req.ADD, dtype)
        compute = _COMPUTE_TF32 if layer.tf32 else _COMPUTE_FLOAT32
        last = groups, _COMPUTE_FLOAT64 if dtype == FLOAT64 else compute, _DEFAULT_ALGORITHM

        def call(addresses: Sequence[int], stream: Any) -> None:
            a, b, c = ((addresses[x.slot] + x.offset, *layout) for x, layout in matrices)
            self.use(stream)
            self._calls.GemmStridedBatchedEx(
                self._handle, *transposes, *sizes, alpha, *a, *b, beta, *c, *last
            )

        return call
