"""Copies, picked elements and assignments, as the tape records them."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from minigraph.base import INT64, UINT8, Array, MXNetError, is_floating
from minigraph.families.copy import Region
from minigraph.graph.registry import lookup
from minigraph.graph.spec import TensorSpec
from minigraph.ndarray.calls import apply_operator, zero_tensor
from minigraph.ndarray.imperative import copied
from minigraph.ndarray.indexing import Key, basic_part, flat_positions
from minigraph.ndarray.tape import (
    Places,
    Record,
    Shares,
    Source,
    Value,
    gradient_spec,
    leaf_of,
    modes,
    source_of,
    start_in,
    view,
)
from minigraph.runtime.backend import allocate
from minigraph.runtime.context import Context, same_memory
from minigraph.runtime.tensor import Tensor


class _Copied(Record):
    """A copy, perhaps to another type, storage or device. The gradient is copied the other way."""

    __slots__ = ("ctx", "spec")

    def __init__(self, source: Source, original: Tensor) -> None:
        super().__init__("a copy", (source,))
        self.ctx, self.spec = original.storage.ctx, gradient_spec(source, original.spec)

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        flows = is_floating(self.spec.dtype) and is_floating(heads[0]._tensor.spec.dtype)
        return {0: fitted(heads[0], self.ctx, self.spec)} if flows else {}


class _Assigned(Record):
    """Its first input, with the second in place of the elements at some flat positions."""

    __slots__ = ("positions",)

    def __init__(self, old: Source | None, new: Source | None, positions: Array) -> None:
        super().__init__("an assignment", (old, new))
        self.positions = positions

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        head, shares = heads[0], {}
        spec, ctx = head._tensor.spec, head._tensor.storage.ctx
        if 0 in places:
            is_kept = np.ones(spec.shape, UINT8)
            is_kept.reshape(-1)[self.positions] = 0
            operands = _constant(is_kept, ctx), head, Value(zero_tensor(ctx, spec))
            shares[0] = apply_operator(lookup("where")(), *operands)
        if 1 in places:
            shares[1] = take_flat(head, self.positions)
        return shares


def _constant(values: Array, ctx: Context) -> Value:
    tensor = allocate(ctx, TensorSpec(values.shape, values.dtype))
    tensor.write(values)
    return Value(tensor)


def source_of_copy(value: Value) -> Source | None:
    source = source_of(value) if modes.recording else None
    return source and (_Copied(source, value._tensor), 0)


def copy(value: Value, ctx: Context | None = None, spec: TensorSpec | None = None) -> Value:
    return Value(copied(value._tensor, ctx, spec), source_of_copy(value))


def fitted(value: Value, ctx: Context, spec: TensorSpec) -> Value:
    """The value itself if it has this spec and device, and otherwise a copy that has."""
    tensor = value._tensor
    is_fit = tensor.spec == spec and same_memory(tensor.storage.ctx, ctx)
    return value if is_fit else copy(value, ctx, spec)


def take_flat(value: Value, positions: Array) -> Value:
    """The elements at these flat positions, in the shape that the positions have."""
    tensor = value._tensor
    dense = fitted(value, tensor.storage.ctx, tensor.spec._replace(stype="default"))
    indices = _constant(positions.astype(INT64, copy=False), tensor.storage.ctx)
    return apply_operator(lookup("take")(), view(dense, (tensor.spec.size,)), indices)


def note_write(target: Value, source: Source | None) -> None:
    """Give an array the history of what is about to be written over all of it."""
    if target._base:
        size = target._tensor.spec.size
        flat = view(Value(target._tensor, source), (size,))
        _note_part(target, np.arange(size), flat._source)
    elif not _stays_variable(target, source):
        target._source = source


def note_assignment(target: Value, key: Key, value: object) -> None:
    """The same for `target[key] = value`."""
    shape = target._tensor.spec.shape
    new = value if isinstance(value, Value) and source_of(value) else None
    is_whole = basic_part(shape, key) == Region.whole(shape)
    if is_whole and (new is None or new._tensor.spec.shape == shape):
        note_write(target, None if new is None else source_of_copy(new))
    elif new is not None or source_of(target):
        positions, source = flat_positions(shape, key), None
        # Each position takes one element of the value: the last, if it is named twice.
        distinct, last = np.unique(positions.reshape(-1)[::-1], return_index=True)
        if new is not None and distinct.size:
            spec, origins = new._tensor.spec, np.empty_like(positions)
            origins[...] = np.arange(spec.size).reshape(spec.shape if spec.size > 1 else ())
            source = source_of_copy(take_flat(new, origins.reshape(-1)[::-1][last]))
        _note_part(target, distinct, source)


def _note_part(target: Value, positions: Array, source: Source | None) -> None:
    """The same for the elements at distinct flat `positions`. The source has their shape."""
    base = target._base[0] if target._base else target
    old = source_of(base)
    if (old or source) and not _stays_variable(base, source):
        base._source = _Assigned(old, source, positions + start_in(base, target)), 0


def _stays_variable(target: Value, source: Source | None) -> bool:
    """A variable may be given new values, but it cannot also have a history."""
    leaf = leaf_of(target)
    if leaf and source and leaf.request != "null":
        label = f"the variable {target._label!r}" if target._label else "an array with a gradient"
        raise MXNetError(
            f"{label} cannot be overwritten with a recorded value",
            "write x = x + y in place of x += y, or do the write under autograd.pause",
        )
    return bool(leaf and not source)
