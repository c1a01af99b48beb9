"""Values of an ONNX graph, with the arithmetic in which the rules are written.

They are entries of the engine's own nodes, so only what an output needs ever reaches the file.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minigraph.base import INT64, Array, DType, is_floating
from minigraph.graph.formula import BOOL, cast_array, working_type
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Op
from minigraph.graph.spec import Shape

END = (1 << 63) - 1  # a slice's bound beyond any axis


@dataclass(frozen=True)
class Operation(Op):
    """An ONNX node. The kind "" stands for an optional input that is left out."""

    kind: str
    attrs: Mapping[str, Any]
    count: int = 1

    def count_outputs(self) -> int:
        return self.count


@dataclass(frozen=True)
class Constant(Op):
    value: Array


def _operator(
    kind: str, reflected: bool = False, dtype: DType | None = None
) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        pair = (self, as_tensor(other, self.dtype))[:: -1 if reflected else 1]
        return node(kind, *pair, dtype=dtype)

    return method


@dataclass(frozen=True, eq=False)
class Tensor:
    """The inputs of a rule have a `shape`, in which 0 is a free size. Others may have ()."""

    entry: Entry
    dtype: DType
    shape: Shape = ()

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to us
    __add__, __radd__ = _operator("Add"), _operator("Add", True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", True)
    __floordiv__, __rfloordiv__ = __truediv__, __rtruediv__  # for sizes, which are not negative
    __mod__, __pow__ = _operator("Mod"), _operator("Pow")
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __gt__ = _operator("Less", dtype=BOOL), _operator("Less", True, BOOL)
    __le__, __ge__ = _operator("LessOrEqual", dtype=BOOL), _operator("LessOrEqual", True, BOOL)
    equals = _operator("Equal", dtype=BOOL)

    def __neg__(self) -> Tensor:
        return node("Neg", self)

    def __invert__(self) -> Tensor:
        return node("Not", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value until the model runs")

    @property
    def value(self) -> Array | None:
        """Its elements, if it is a constant."""
        op = self.entry.node.op
        return op.value if isinstance(op, Constant) else None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def sizes(self) -> list[Size]:
        """Its shape, in which a free size is read from the tensor when the model runs."""
        return [size or self.size(axis) for axis, size in enumerate(self.shape)]

    def size(self, axis: int) -> Tensor:
        return node("Shape", self, dtype=INT64).gather(axis)

    def shaped(self, shape: Shape) -> Tensor:
        return replace(self, shape=shape)

    def cast(self, dtype: DType) -> Tensor:
        if dtype == self.dtype:
            return self
        if is_floating(self.dtype) and dtype.kind in "iu" and dtype.itemsize == 1:
            return self.cast(INT64).cast(dtype)  # so that a value out of range wraps round
        return node("Cast", self, dtype=dtype, to=dtype).shaped(self.shape)

    def widened(self) -> Tensor:
        """In the floating-point type that arithmetic on it is done in."""
        return self.cast(working_type(self.dtype))

    def reshape(self, *sizes: Size) -> Tensor:
        """As in ONNX, 0 keeps a size, and -1 is whatever is left."""
        return node("Reshape", self, vector(sizes))

    def expand(self, *sizes: Size) -> Tensor:
        return node("Expand", self, vector(sizes))

    def unsqueeze(self, *axes: int) -> Tensor:
        return node("Unsqueeze", self, vector(axes)) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return node("Squeeze", self, vector(axes)) if axes else self

    def transpose(self, *axes: int) -> Tensor:
        return self if [*axes] == sorted(axes) else node("Transpose", self, perm=axes)

    def slice(self, axis: int, start: Size, end: Size = END, step: int = 1) -> Tensor:
        return node("Slice", self, *(vector([each]) for each in (start, end, axis, step)))

    def gather(self, positions: Any, axis: int = 0) -> Tensor:
        return node("Gather", self, as_tensor(positions, INT64), axis=axis)

    def reduce(self, kind: str, axes: Sequence[int], keepdims: bool = True) -> Tensor:
        """`kind` is Sum, Mean, Max, Min or Prod."""
        if not axes:
            return self
        if kind == "Sum":
            return node("ReduceSum", self, vector(axes), keepdims=keepdims)
        return node(f"Reduce{kind}", self, axes=tuple(axes), keepdims=keepdims)

    def clip(self, low: Any, high: Any) -> Tensor:
        return node("Clip", self, low, high)


Size = int | Tensor  # a tensor here is int64, and has no axes


def _sliced(data: Array, *bounds: Array) -> Array:
    start, end, axis, step = (int(each[0]) for each in bounds)
    return data[(slice(None),) * (axis % data.ndim) + (slice(start, end, step),)]


# Weights are rearranged at once, since many runtimes want a layer's weights to be constants.
_FOLDED: dict[str, Callable[..., Any]] = {
    "Reshape": lambda x, sizes: x.reshape([n or x.shape[axis] for axis, n in enumerate(sizes)]),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Transpose": lambda x, perm: x.transpose(perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Slice": _sliced,
}


def constant(value: Any, dtype: DType) -> Tensor:
    array = cast_array(value, dtype)
    return Tensor(Entry(Node(Constant(array))), dtype, array.shape)


def as_tensor(value: Any, dtype: DType) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value, dtype)


def nodes(kind: str, inputs: Sequence[Any], dtypes: Sequence[DType], **attrs: Any) -> list[Tensor]:
    """An ONNX node with an output for each of `dtypes`. A number gets the first input's type."""
    entries = [
        Entry(Node(Operation("", {}))) if each is None else as_tensor(each, inputs[0].dtype).entry
        for each in inputs
    ]
    made = Node(Operation(kind, attrs, len(dtypes)), entries)
    return [Tensor(entry, dtype) for entry, dtype in zip(made.entries, dtypes, strict=True)]


def node(kind: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Tensor:
    """An ONNX node with one output, by default of its first input's type."""
    dtype = dtype or inputs[0].dtype
    if kind in _FOLDED and all(each.value is not None for each in inputs):
        return constant(_FOLDED[kind](*(each.value for each in inputs), **attrs), dtype)
    return nodes(kind, inputs, [dtype], **attrs)[0]


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else node("Concat", *parts, axis=axis)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def vector(sizes: Sequence[Size]) -> Tensor:
    if any(isinstance(size, Tensor) for size in sizes):
        return stack([as_tensor(size, INT64) for size in sizes], 0)
    return constant(sizes, INT64)


def where(condition: Tensor, chosen: Any, otherwise: Any) -> Tensor:
    """One of the two may be a number."""
    dtype = (chosen if isinstance(chosen, Tensor) else otherwise).dtype
    sides = as_tensor(chosen, dtype), as_tensor(otherwise, dtype)
    return node("Where", condition, *sides, dtype=dtype)


def arange(count: Size, trailing: int = 0) -> Tensor:
    """0 to count - 1, followed by some axes of size 1."""
    return node("Range", constant(0, INT64), count, 1).unsqueeze(*range(1, 1 + trailing))


def at_most(size: Size, limit: int) -> Size:
    return min(size, limit) if isinstance(size, int) else node("Min", size, limit)


def number(size: Size, dtype: DType) -> Tensor:
    """A size, for use in floating-point arithmetic."""
    return as_tensor(size, dtype).cast(dtype)
