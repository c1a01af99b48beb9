"""The tape: what each array was made from, so that gradients can be taken back through it.

There is no list of calls. An array points to the record that made it, and a record to those that
made its inputs, so a tape lives as long as its last array. Records hold tensors and never arrays,
which keeps the tape free of cycles.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from minigraph.base import MXNetError
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.runtime.tensor import Tensor


class _Modes(threading.local):
    recording = False
    training = False
    retaining = False  # whether the backward pass that is running must leave the tape usable


modes = _Modes()
_numbers = itertools.count()


class Record:
    """One step on a tape. Its `sources` are None once backward has freed it."""

    __slots__ = ("is_exact", "name", "number", "sources")

    def __init__(self, name: str, sources: Sequence[Source | None]) -> None:
        self.name, self.number = name, next(_numbers)
        self.sources: Sequence[Source | None] | None = sources
        self.is_exact = False  # whether backward has found a reader that needs it exact

    @property
    def is_loss(self) -> bool:
        """Whether it starts a gradient of its own."""
        return False

    def exact_inputs(self) -> Iterable[int]:
        """The inputs that cannot bear Winograd's error, by the rule of passes/tolerance.py."""
        return range(len(self.sources or ())) if self.is_exact else ()

    def reads(self) -> Sequence[Tensor]:
        """The tensors that `backward` needs."""
        return ()

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        """From the gradients of some outputs, those of the inputs, each by its position.

        `places` lists the inputs that need one, with a tensor that it may be written to, or None.
        """
        raise NotImplementedError

    def release(self) -> None:
        self.sources = None


Source = tuple[Record, int]  # a record, and the position of one of its outputs


class Value:
    """A tensor and its history: the part of an NDArray that the tape knows."""

    __slots__ = ("_base", "_label", "_source", "_tensor")

    def __init__(self, tensor: Tensor, source: Source | None = None) -> None:
        self._tensor = tensor
        self._source = source
        # For a view that was taken while recording: the whole array, and its source at that time.
        self._base: tuple[Value, Source | None] | None = None
        self._label: str | None = None  # what an error calls it


class Part(NamedTuple):
    """A gradient that is zero but for consecutive elements, which are added where they belong."""

    values: Value
    start: int
    whole: TensorSpec


Places = Mapping[int, Tensor | None]
Shares = Mapping[int, Value | Part]


class Leaf(Record):
    """Where a variable's history starts, and where its gradient goes."""

    __slots__ = ("grad", "is_fresh", "request")

    def __init__(self, grad: Value, request: str) -> None:
        super().__init__("a variable", ())
        self.grad, self.request, self.is_fresh = grad, request, False


class Viewed(Record):
    """A reshape, or consecutive elements of the input."""

    __slots__ = ("start", "whole")

    def __init__(self, source: Source, whole: TensorSpec, start: int) -> None:
        super().__init__("a view", (source,))
        self.whole, self.start = whole, start

    def backward(self, heads: Mapping[int, Value], places: Places) -> Shares:
        if heads[0]._tensor.spec.size < self.whole.size:
            return {0: Part(heads[0], self.start, self.whole)}
        return {0: view(heads[0], self.whole.shape)}


def source_of(value: Value) -> Source | None:
    """None for a constant. What a freed record made is one too, as in MXNet."""
    source = history_of(value)
    if source is None or source[0].sources is None:
        return None
    return None if type(source[0]) is Leaf and source[0].request == "null" else source


def history_of(value: Value) -> Source | None:
    """A write to an array gives it a new history, and its views must follow."""
    if value._base and value._base[0]._source is not value._base[1]:
        link_view(value, value._base[0])
    return value._source


def link_view(part: Value, of: Value) -> None:
    """Record that `part` is a view. A view of a view refers to the whole array."""
    base = of._base[0] if of._base else of
    source, spec = source_of(base), base._tensor.spec
    part._base = base, base._source
    part._source = source and (Viewed(source, spec, start_in(base, part)), 0)


def start_in(base: Value, part: Value) -> int:
    return (part._tensor.offset - base._tensor.offset) // base._tensor.spec.dtype.itemsize


def view(value: Value, shape: Shape, start: int = 0) -> Value:
    dtype = value._tensor.spec.dtype
    result = Value(value._tensor.view(TensorSpec(shape, dtype), start * dtype.itemsize))
    if modes.recording:
        link_view(result, value)
    return result


def leaf_of(value: Value) -> Leaf | None:
    record = value._source[0] if value._source else None
    return record if isinstance(record, Leaf) else None


def gradient_spec(source: Source, spec: TensorSpec) -> TensorSpec:
    """A gradient is stored as its value is, unless a variable's gradient array says otherwise."""
    if type(source[0]) is Leaf and (stype := source[0].grad._tensor.spec.stype) != spec.stype:
        return spec._replace(stype=stype)
    return spec


def overwritten(reader: str, role: str, label: str | None, tensor: Tensor) -> MXNetError:
    named = f" ({label!r}, {tensor.spec})" if label else f" ({tensor.spec})"
    return MXNetError(
        f"the gradient of {reader} needs its {role}{named}, which has been overwritten since",
        "call backward before that write, or write to a copy",
    )
