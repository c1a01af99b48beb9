"""One executor for each context, and the share of the batch that each takes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.graph.spec import with_size
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.updates import JointUpdate
from minigraph.runtime.context import Context, as_context, cpu
from minigraph.runtime.options import BindOptions
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol
from minigraph.train.io import DataDesc


def share_work(context: Any, loads: Sequence[float] | None) -> list[tuple[Context, float]]:
    """One context or several, each with the weight of its share of a batch."""
    listed = context if isinstance(context, list | tuple) else [context or cpu()]
    loads = loads or [1] * len(listed)
    if not listed or len(loads) != len(listed) or min(loads) <= 0:
        raise ValueError(
            "a module needs at least one context, and a positive work load for each, "
            f"not {listed} and {loads}"
        )
    return list(zip(map(as_context, listed), loads, strict=True))


class Replicas:
    """Arrays named in `kept` are taken from `earlier`, if it has them, and not made anew."""

    def __init__(
        self,
        symbol: Symbol,
        loads: Sequence[tuple[Context, float]],
        inputs: Sequence[DataDesc],
        requests: Mapping[str, str],
        options: BindOptions | None,
        earlier: Replicas | None,
        kept: Collection[str],
    ) -> None:
        self.axes = {desc.name: DataDesc.get_batch_axis(desc.layout) for desc in inputs}
        for name, shape in inputs:
            if len(shape) <= self.axes[name]:
                raise MXNetError(f"{name!r} has shape {shape}, with no batch axis")
            if self.axes[name] >= 0 and not shape[self.axes[name]]:
                raise MXNetError(
                    f"the batch is empty: {name!r} has shape {shape}", "give at least one sample"
                )
        first = next((desc for desc in inputs if self.axes[desc.name] >= 0), None)
        self.batch_size = first.shape[self.axes[first.name]] if first else 1
        totals = list(itertools.accumulate(load for _, load in loads))
        bounds = [0, *(round(self.batch_size * total / totals[-1]) for total in totals)]
        self._spans = list(itertools.pairwise(bounds))
        if any(start == end for start, end in self._spans):
            raise MXNetError(
                f"a batch of {self.batch_size} cannot be split between {len(loads)} contexts"
            )
        self._output_axes = [
            DataDesc.get_batch_axis(output.attr("__layout__")) for output in symbol
        ]

        self.update: JointUpdate = earlier.update if earlier else JointUpdate()
        dtypes = {desc.name: desc.dtype for desc in inputs}
        self.execs: list[Executor] = []
        for number, (ctx, _) in enumerate(loads):
            shapes: dict[str, Any] = {desc.name: self._share_shape(desc, number) for desc in inputs}
            shared = earlier.execs[number] if earlier else None
            self.execs.append(
                symbol.simple_bind(
                    ctx,
                    requests,
                    dtypes,
                    shared_arg_names=list(kept),
                    shared_exec=shared,
                    options=options,
                    **shapes,
                )
            )

    def _bounds(self, size: int, number: int) -> tuple[int, int]:
        """A context's share of an axis, which may have several rows for each sample."""
        start, end = self._spans[number]
        if len(self._spans) > 1 and size % self.batch_size:
            raise MXNetError(
                f"an axis of {size} cannot be split as a batch of {self.batch_size} is"
            )
        return start * size // self.batch_size, end * size // self.batch_size

    def _share_shape(self, desc: DataDesc, number: int) -> tuple[int, ...]:
        if (axis := self.axes[desc.name]) < 0:
            return desc.shape
        start, end = self._bounds(desc.shape[axis], number)
        return with_size(desc.shape, axis, end - start)

    def share(self, array: Any, axis: int, number: int) -> Any:
        if axis < 0 or len(self._spans) == 1:
            return array
        return array[(*[slice(None)] * axis, slice(*self._bounds(array.shape[axis], number)))]

    def load(self, arrays: Mapping[str, Any]) -> None:
        for number, executor in enumerate(self.execs):
            for name, array in arrays.items():
                executor.arg_dict[name][:] = self.share(array, self.axes[name], number)

    def backward(self, heads: Sequence[NDArray | None]) -> None:
        pairs = list(zip(heads, self._output_axes, strict=False))
        for number, executor in enumerate(self.execs):
            executor.backward(
                [None if head is None else self.share(head, axis, number) for head, axis in pairs]
            )

    def outputs(self, merge: bool) -> list[Any]:
        parts = zip(*(executor.outputs for executor in self.execs), strict=True)
        return [
            _joined(list(each), axis, merge)
            for each, axis in zip(parts, self._output_axes, strict=True)
        ]

    def arrays(self, kind: str, name: str) -> list[NDArray]:
        """Each context's array of a kind: arg, grad or aux."""
        return [getattr(executor, f"{kind}_dict")[name] for executor in self.execs]

    def joined(self, kind: str, names: Sequence[str], merge: bool) -> list[Any]:
        return [_joined(self.arrays(kind, name), self.axes.get(name, 0), merge) for name in names]


def _joined(parts: list[NDArray], axis: int, merge: bool) -> Any:
    if not merge:
        return parts
    return parts[0] if axis < 0 else nd.concatenate(parts, axis, always_copy=False)
