"""DLPack capsules, in both directions and on both devices.

NumPy makes and consumes the capsules, and so owns their lifetimes. It knows only host memory, so a
GPU's capsule passes through it with the device field changed. Nothing reads that array's items.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.ndarray.imperative import copy_tensor
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import Context, cpu
from minigraph.runtime.tensor import Tensor

CPU, CUDA = 1, 2
_LEGACY_STREAM, _NO_WAIT = 1, -1
_READ_ONLY = 1


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also the start of an unversioned capsule."""

    _fields_ = (("data", ctypes.c_void_p), ("device", ctypes.c_int32), ("number", ctypes.c_int32))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Capsule:
    """A capsule that has not been consumed yet, and what its header says."""

    def __init__(self, capsule: Any) -> None:
        self._capsule, name = capsule, _name_of(capsule)
        if name == b"dltensor":
            self._header, self.is_read_only = (
                _Tensor.from_address(_pointer_in(capsule, name)),
                False,
            )
        elif name == b"dltensor_versioned":
            versioned = _Versioned.from_address(_pointer_in(capsule, name))
            self._header, self.is_read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY)
        else:
            raise ValueError("this is not a DLPack capsule, or it has been used already")

    @property
    def device(self) -> tuple[int, int]:
        return self._header.device, self._header.number

    @device.setter
    def device(self, device: tuple[int, int]) -> None:
        self._header.device, self._header.number = device

    def consume(self) -> Array:
        """A NumPy array that keeps the memory alive. If that is a GPU's, never read it."""
        device = self.device
        if device[0] != CUDA:
            return np.from_dlpack(self)
        self.device = CPU, 0
        try:
            return np.from_dlpack(self)
        finally:
            self.device = device  # as the producer's deleter expects to find it

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device


class _Described:
    """Lets NumPy make an array at a tensor's address, which keeps the tensor alive."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, (shape, dtype, _) = tensor, tensor.spec
        data = tensor.address, False
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": dtype.str,
            "data": data,
        }


def device_of(ctx: Context) -> tuple[int, int]:
    return (CUDA, ctx.device_id) if ctx.device_type == "gpu" else (CPU, 0)


def export(tensor: Tensor, **options: Any) -> Any:
    """A capsule of a tensor, with the options of the protocol's `__dlpack__`."""
    if tensor.spec.stype != "default":
        raise BufferError("only dense arrays can be shared through DLPack")
    ctx = tensor.storage.ctx
    if ctx.device_type != "gpu":
        tensor.storage.shared = True
        return tensor.read().__dlpack__(**options)

    stream, copy = options.pop("stream", None), options.pop("copy", None)
    wanted = tuple(options.pop("dl_device", None) or device_of(ctx))
    if wanted != device_of(ctx) and (wanted != (CPU, 0) or copy is False):
        raise BufferError(f"an array on {ctx} cannot be shared with the DLPack device {wanted}")
    if wanted == (CPU, 0):
        return export(_copied(tensor, cpu()), **options)
    if copy:
        tensor = _copied(tensor, ctx)
    if stream != _NO_WAIT:
        tensor.storage.precede(stream or _LEGACY_STREAM)
    tensor.storage.shared = True
    capsule = np.asarray(_Described(tensor)).__dlpack__(**options)
    Capsule(capsule).device = wanted
    return capsule


def _copied(tensor: Tensor, ctx: Context) -> Tensor:
    copy_tensor(tensor, copy := allocate(ctx, tensor.spec))
    return copy
