"""What cuBLAS and cuDNN share: how one is found and opened, and the form of a call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

from minigraph.base import FLOAT16, FLOAT32, FLOAT64, DType
from minigraph.cuda.device import Device
from minigraph.cuda.foreign import CallFailed, places_of
from minigraph.cuda.layer import ROLES, Layer, Role
from minigraph.runtime.backend import Operand, Step

# Queues some work on a stream, given the addresses in a frame's slots.
Call = Callable[[Sequence[int], Any], None]

TYPE_CODES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2}  # the same in both libraries


class Unavailable(Exception):
    """Why a library cannot be used."""


class Library:
    """One device's handle. Open and use it inside `with device, device.lock`."""

    name: ClassVar[str]
    version: str

    def __init__(self, library: ctypes.CDLL, device: Device) -> None:
        self._stream: Any = None

    @staticmethod
    def file_names(device: Device) -> Sequence[str]:
        raise NotImplementedError

    @classmethod
    def open(cls, device: Device) -> Self:
        problem = "it is not installed"
        for place in (place for name in cls.file_names(device) for place in places_of(name)):
            try:
                return cls(ctypes.CDLL(place), device)
            except (OSError, AttributeError, CallFailed) as error:
                if not str(error).startswith(f"{place}: cannot open"):
                    problem = f"{place} failed: {error}"
        raise Unavailable(problem)

    def prepare(self, layer: Any, step: Step) -> Call:
        raise NotImplementedError

    def use(self, stream: Any) -> None:
        """Send later calls to `stream`, which changes only around the capture of a graph."""
        if stream is not self._stream:
            self._stream = None
            self.set_stream(stream.handle)
            self._stream = stream

    def set_stream(self, stream: int) -> None:
        raise NotImplementedError


def operands_by_role(layer: Layer, step: Step) -> Mapping[Role, Operand]:
    return dict(zip(ROLES[layer.writes], (*step.inputs, step.outputs[0]), strict=True))


def host_scalar(value: float, dtype: DType) -> Any:
    """Both libraries write alpha * result + beta * target, and read these two from the host."""
    return ctypes.byref(ctypes.c_double(value) if dtype == FLOAT64 else ctypes.c_float(value))
