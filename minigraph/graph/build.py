"""Typed nodes, as gradients and definitions build them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.base import Array, MXNetError
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Dispatch, Op, Primitive
from minigraph.graph.sparse import SparseValue, convert_storage
from minigraph.graph.spec import Shape, Slices, StorageType, TensorSpec


def apply_all(op: Op, inputs: Sequence[Entry], results: Sequence[TensorSpec] = ()) -> list[Entry]:
    """Apply `op` to typed entries, and return all its outputs, whose specs may be known already."""
    specs = [entry.spec for entry in inputs]
    results = results or op.result_specs(specs)
    stype, dispatch = op.infer_storage_type([spec.stype for spec in specs])
    if dispatch is Dispatch.FALLBACK:
        inputs = [densify(entry) for entry in inputs]
    if stype != "default":
        results = [spec._replace(stype=stype) for spec in results]
    return Node(op, inputs, specs=results).entries


def apply(op: Op, *inputs: Entry) -> Entry:
    """Apply `op` to typed entries, and return its first output."""
    return apply_all(op, inputs)[0]


def reshape(entry: Entry, shape: Shape) -> Entry:
    """The same memory under another shape."""
    if entry.shape == shape:
        return entry
    owner = entry.owner
    return owner if owner.shape == shape else apply(View(shape), owner)


def densify(entry: Entry) -> Entry:
    return entry if entry.spec.stype == "default" else apply(DenseFallback("default"), entry)


@dataclass(frozen=True)
class View(Primitive):
    """A reshape. It costs no step and no memory."""

    is_view = True
    error_effect = "passes"

    shape: Shape

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        result = TensorSpec(self.shape, inputs[0].dtype)
        if result.size != inputs[0].size:
            raise MXNetError(f"shape {inputs[0].shape} cannot be viewed as {self.shape}")
        return [result]

    def sliced(self, inputs: Sequence[Entry], split: Sequence[bool], slicing: Slices) -> Op | None:
        return View(slicing.shape(self.shape))

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [reshape(heads[0], inputs[0].shape)]


@dataclass(frozen=True)
class CastStorage(Op):
    """Convert to the storage type `stype`: default (dense), row_sparse or csr."""

    stype: StorageType

    def infer_storage_type(self, inputs: Sequence[StorageType]) -> tuple[StorageType, Dispatch]:
        dense = inputs[0] == self.stype == "default"
        return self.stype, Dispatch.COMPUTE if dense else Dispatch.COMPUTE_EX

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        if self.stype == "csr" and len(inputs[0].shape) != 2:
            raise MXNetError(f"csr storage needs two dimensions, not shape {inputs[0].shape}")
        return [TensorSpec(inputs[0].shape, inputs[0].dtype)]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return inputs if inputs[0].spec.stype == self.stype else None

    def compute_ex(self, inputs: Sequence[Array | SparseValue]) -> Sequence[Array | SparseValue]:
        return [convert_storage(inputs[0], self.stype)]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return heads


class DenseFallback(CastStorage):
    """A conversion that the user did not ask for, and is warned of."""
