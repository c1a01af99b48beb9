"""Sorting and selection. Equal values keep their order, and NaN is largest."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from minigraph.base import FLOAT32, INT64, Array, DType, is_storage_only
from minigraph.families.copy import inverse, permute
from minigraph.families.host import NumPyOp
from minigraph.families.map import cast
from minigraph.families.select import Select, rank
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import normalise_axis, with_size
from minigraph.ops.rules import as_indices, holds_indices

_BRIEF_SORT_SIZE = 1 << 20  # NumPy sorts this many values in about a tenth of a second
# A kernel inserts each new candidate into a sorted list, which is slow if that list is long.
_MOST_SELECTED = 64


def _interruptibly(function: Callable[[Array], Any], data: Array) -> Any:
    """Return `function(data)`, but let Ctrl-C end the wait for it.

    NumPy sees no signal while it sorts, so a long sort gets a thread. If that is abandoned it runs
    to its end, on a copy of the data, since the original may be overwritten meanwhile.
    """
    if data.size <= _BRIEF_SORT_SIZE:
        return function(data)
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function(data.copy()))
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)  # an executor's thread would delay exit
    thread.start()
    while thread.is_alive():
        thread.join(0.1)  # an endless wait can miss a signal that another thread received
    return outcome.result()


@register("topk")
@dataclass(frozen=True)
class TopK(NumPyOp):
    """The k largest or smallest along an axis, or of the flattened data; all if k < 1.

    It gives their values, their indices in the type `dtype`, both, or a mask of the data's shape.
    An index that `dtype` cannot hold is an error.
    """

    keeps_outputs = False

    axis: int | None = -1
    k: int = 1
    ret_typ: Literal["indices", "value", "both", "mask"] = "indices"
    is_ascend: bool = False
    dtype: DType = FLOAT32

    def output_names(self) -> Sequence[str]:
        if self.ret_typ == "both":
            return ("output0", "output1")
        return ("output0",) if self.ret_typ == "value" else ("output",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if inputs[0] is None:
            return [], []
        shape = (math.prod(inputs[0]),) if self.axis is None else inputs[0]
        size = shape[normalise_axis(self.axis or 0, len(shape))]
        require(self.k <= size or not size, f"k is {self.k}, but there are only {size} values")
        kept = with_size(shape, self.axis or 0, self.k if self.k > 0 else size)
        return [], [inputs[0] if self.ret_typ == "mask" else kept] * len(outputs)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype] if self.ret_typ == "indices" else [inputs[0], self.dtype]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        """Indices that may not fit their type are checked in a step of their own, if read."""
        (data,) = inputs
        size = data.spec.size if self.axis is None else data.shape[self.axis]
        if self.ret_typ in ("value", "mask") or holds_indices(self.dtype, size):
            return None
        *values, positions = apply_all(replace(self, dtype=INT64), inputs)
        return [*values, as_indices(positions, size, self.dtype, "give dtype='int64'")]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        (data,) = inputs
        if not 0 < self.k <= _MOST_SELECTED or self.ret_typ == "mask" or not data.spec.size:
            return None
        if self.axis is None:
            data = reshape(data, (data.spec.size,))
        axes = list(range(len(data.shape)))
        axes.append(axes.pop(self.axis or 0))
        rows = permute(cast(data, FLOAT32) if is_storage_only(data.dtype) else data, axes)
        values, positions = (
            permute(each, inverse(axes))
            for each in apply_all(Select(self.k, self.is_ascend), [rows])
        )
        both = [cast(values, data.dtype), cast(positions, self.dtype)]
        return {"indices": both[1:], "value": both[:1], "both": both}[self.ret_typ]

    def _ranked(self, data: Array) -> tuple[Array, Array, int]:
        """The data, flattened if need be, the chosen positions, and their axis."""
        rows, axis = (data.reshape(-1), 0) if self.axis is None else (data, self.axis)
        require(self.k <= rows.shape[axis], "it cannot choose elements from an input that has none")
        count = self.k if self.k > 0 else rows.shape[axis]
        order = rank(np.moveaxis(rows, axis, -1), count, self.is_ascend)
        return rows, np.moveaxis(order, -1, axis), axis

    def _placed(self, values: Any, data: Array) -> Array:
        rows, order, axis = self._ranked(data)
        result = np.zeros_like(rows)
        np.put_along_axis(result, order, values, axis)
        return result.reshape(data.shape)

    def forward(self, data: Array) -> Any:
        return _interruptibly(self._chosen, data)

    def _chosen(self, data: Array) -> Any:
        if self.ret_typ == "mask":
            return self._placed(1, data)
        rows, order, axis = self._ranked(data)
        values = np.take_along_axis(rows, order, axis)
        return {"indices": order, "value": values, "both": (values, order)}[self.ret_typ]

    def backward(self, *arrays: Array) -> Any:
        head, data = arrays[0], arrays[len(self.output_names())]
        return _interruptibly(lambda data: self._placed(head, data), data)

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        if self.ret_typ in ("indices", "mask"):
            return [None]
        return super().gradient(inputs, outputs, [heads[0]] * len(heads))  # indices need no head


@register("sort")
@dataclass(frozen=True)
class Sort(Op):
    """Sort along an axis, or the flattened data."""

    axis: int | None = -1
    is_ascend: bool = True

    def whole(self) -> TopK:
        return TopK(self.axis, 0, "value", self.is_ascend)

    def output_names(self) -> Sequence[str]:
        return self.whole().output_names()

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return self.whole().infer_shape(inputs, outputs)

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return self.whole().infer_type(inputs, outputs)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [apply(self.whole(), *inputs)]


@register("argsort")
@dataclass(frozen=True)
class ArgSort(Sort):
    """The indices that would sort along an axis, or the flattened data."""

    dtype: DType = FLOAT32

    def whole(self) -> TopK:
        return TopK(self.axis, 0, "indices", self.is_ascend, self.dtype)
