"""Memory, and the dense and sparse tensors that programs read and write."""

from __future__ import annotations

import ctypes

import numpy as np
from numpy.typing import ArrayLike

from minigraph.base import UINT8, Array, MXNetError
from minigraph.graph.sparse import SparseValue, convert_storage
from minigraph.graph.spec import TensorSpec, format_bytes
from minigraph.planning.memory import ALIGNMENT
from minigraph.runtime.context import Context


class Storage:
    """A block of host memory. A device's back end overrides how one is read and written.

    Prepared weights learn that they are stale from `version`. It moves before each write, in case
    that fails half way, and again after it, in case another thread has read meanwhile. Memory that
    is `shared` with another library may change at any time.
    """

    __slots__ = ("address", "ctx", "host", "shared", "version")

    def __init__(self, ctx: Context, address: int, host: Array | None) -> None:
        self.ctx = ctx
        self.address = address
        self.host = host  # the bytes, if the host can address them
        self.version = 0
        self.shared = False

    @classmethod
    def on_host(cls, ctx: Context, size: int) -> Storage:
        try:
            block = np.empty(size + ALIGNMENT, UINT8)
        except (MemoryError, ValueError):
            raise MXNetError(
                f"{ctx} is out of memory: {format_bytes(size)} were asked for", "use smaller shapes"
            ) from None
        address = ctypes.addressof(ctypes.c_char.from_buffer(block.data))
        skip = -address % ALIGNMENT
        return cls(ctx, address + skip, block[skip:])

    @property
    def stream(self) -> int | None:
        """The device's queue that another library must wait for before it reads."""
        return None

    def precede(self, stream: int) -> None:
        """Make later work on another library's stream wait for the work on this memory."""

    def read(self, offset: int, spec: TensorSpec) -> Array:
        """The values on the host: a view if they are there already."""
        return np.ndarray(spec.shape, spec.dtype, self.host, offset)

    def write(self, offset: int, spec: TensorSpec, values: ArrayLike) -> None:
        self.read(offset, spec)[...] = values

    def receive(self, offset: int, source: Tensor) -> None:
        """Copy in a dense tensor from a device of the same kind."""
        self.write(offset, source.spec, source.read())


class Tensor:
    """Contiguous values, `offset` bytes into a storage."""

    __slots__ = ("address", "offset", "spec", "storage")

    def __init__(self, storage: Storage, spec: TensorSpec, offset: int = 0) -> None:
        self.storage = storage
        self.spec = spec
        self.offset = offset
        self.address = storage.address + offset

    def read(self) -> Array:
        """The values on the host. Do not write to them."""
        return self.storage.read(self.offset, self.spec)

    def write(self, values: ArrayLike) -> None:
        self.storage.version += 1
        self.storage.write(self.offset, self.spec, values)
        self.storage.version += 1

    def view(self, spec: TensorSpec, offset: int = 0) -> Tensor:
        return Tensor(self.storage, spec, self.offset + offset)

    def overlaps(self, other: Tensor) -> bool:
        return (
            self.address < other.address + other.spec.nbytes
            and other.address < self.address + self.spec.nbytes
        )


class SparseTensor(Tensor):
    """Holds a `SparseValue`, which a write replaces. Its storage only keeps the version.

    No two row_sparse tensors share their data, since a lazy update overwrites rows in place.
    """

    __slots__ = ("value",)

    def __init__(self, ctx: Context, value: SparseValue) -> None:
        spec = TensorSpec(value.shape, value.data.dtype, value.stype)
        super().__init__(Storage(ctx, 0, None), spec)
        self.value = _unshared(value)

    def read(self) -> Array:
        return self.value.to_dense()

    def write(self, values: ArrayLike) -> None:
        dense = np.broadcast_to(np.asarray(values, self.spec.dtype), self.spec.shape)
        self.replace(dense)

    def replace(self, value: Array | SparseValue) -> None:
        converted = convert_storage(value, self.spec.stype)
        assert isinstance(converted, SparseValue)
        self.value = _unshared(converted)
        self.storage.version += 1

    def view(self, spec: TensorSpec, offset: int = 0) -> Tensor:
        raise MXNetError(f"a {self.spec.stype} array has no views", "use tostype('default') first")

    def overlaps(self, other: Tensor) -> bool:
        return self is other


def _unshared(value: SparseValue) -> SparseValue:
    return value._replace(data=value.data.copy()) if value.stype == "row_sparse" else value
