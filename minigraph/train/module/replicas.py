"""One executor for each context, and the share of the batch that each takes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.graph.spec import with_size
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.updates import JointUpdate
from minigraph.runtime.context import Context, as_context, cpu
from minigraph.runtime.options import BindOptions
from minigraph.symbol.binding import TakingTurns
from minigraph.symbol.executor import Executor
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params
from minigraph.train.io import DataDesc
from minigraph.train.module.arguments import as_descs, is_unlisted_label, joined_labels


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


class _Split:
    """The samples that each context takes."""

    def __init__(self, inputs: Sequence[DataDesc], loads: Sequence[float]) -> None:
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
        totals = list(itertools.accumulate(loads))
        bounds = [0, *(round(self.batch_size * total / totals[-1]) for total in totals)]
        self.slices = [slice(*span) for span in itertools.pairwise(bounds)]
        if any(span.start == span.stop for span in self.slices):
            raise MXNetError(
                f"a batch of {self.batch_size} cannot be split between {len(loads)} contexts"
            )

    def _bounds(self, size: int, number: int) -> tuple[int, int]:
        """A context's share of an axis, which may have several rows for each sample."""
        span = self.slices[number]
        if len(self.slices) > 1 and size % self.batch_size:
            raise MXNetError(
                f"an axis of {size} cannot be split as a batch of {self.batch_size} is"
            )
        return span.start * size // self.batch_size, span.stop * size // self.batch_size

    def shapes(self, inputs: Sequence[DataDesc], number: int) -> dict[str, Any]:
        shapes = {desc.name: desc.shape for desc in inputs}
        for name, shape in inputs:
            if (axis := self.axes[name]) >= 0:
                start, end = self._bounds(shape[axis], number)
                shapes[name] = with_size(shape, axis, end - start)
        return shapes

    def share(self, array: Any, axis: int, number: int) -> Any:
        if axis < 0 or len(self.slices) == 1:
            return array
        return array[(*[slice(None)] * axis, slice(*self._bounds(array.shape[axis], number)))]


class Replicas:
    """The parameters and the arena are `lender`'s, if there is one, and are not made anew.

    `pools` has the memory for the inputs and outputs of each context, if that is shared too.
    """

    def __init__(
        self,
        symbol: Symbol,
        loads: Sequence[tuple[Context, float]],
        data_shapes: list[DataDesc],
        label_shapes: list[DataDesc],
        *,
        param_names: Sequence[str],
        state_names: Sequence[str],
        requests: Mapping[str, str],
        options: BindOptions | None = None,
        lender: Replicas | None = None,
        pools: Sequence[TakingTurns] = (),
    ) -> None:
        self.symbol, self.requests, self._options, self._pools = symbol, requests, options, pools
        self.contexts, self.workload = [ctx for ctx, _ in loads], [load for _, load in loads]
        self.param_names, self.state_names = list(param_names), list(state_names)
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.output_names = symbol.list_outputs()
        self._output_axes = [DataDesc.get_batch_axis(x.attr("__layout__")) for x in symbol]
        self._kept = [name for name in param_names if not is_unlisted_label(name)]
        self._monitor: Any = None
        self.update: JointUpdate = lender.update if lender else JointUpdate()
        self._bind(data_shapes, label_shapes, lender.execs if lender else [])

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None) -> None:
        """Bind for other input shapes. If that fails, the old executors stay."""
        earlier = self.execs
        data, labels = as_descs(data_shapes, "data_shapes"), as_descs(label_shapes, "label_shapes")
        self._bind(data, labels, earlier)
        for name in self.state_names:  # a state that keeps its shape keeps its value
            for executor, after in zip(earlier, self.arrays("arg", name), strict=True):
                if executor.arg_dict[name].shape == after.shape:
                    executor.arg_dict[name].copyto(after)
        if self._monitor is not None:
            self._monitor.exes = [each for each in self._monitor.exes if each not in earlier]
            self.install_monitor(self._monitor)

    def _bind(
        self, data: list[DataDesc], labels: list[DataDesc], earlier: Sequence[Executor]
    ) -> None:
        inputs = data + [desc for desc in labels if desc.name in self.arg_names]
        split, dtypes = _Split(inputs, self.workload), {desc.name: desc.dtype for desc in inputs}
        self.execs: list[Executor] = [
            self.symbol.simple_bind(
                ctx,
                self.requests,
                dtypes,
                shared_arg_names=self._kept,
                shared_exec=earlier[number] if earlier else None,
                shared_buffer=self._pools[number] if self._pools else None,
                options=self._options,
                **split.shapes(inputs, number),
            )
            for number, ctx in enumerate(self.contexts)
        ]
        self.data_shapes, self.label_shapes, self._split = data, labels or None, split
        self.axes, self.batch_size, self.slices = split.axes, split.batch_size, split.slices

    def load(self, arrays: Mapping[str, Any]) -> None:
        for number, executor in enumerate(self.execs):
            for name, array in arrays.items():
                executor.arg_dict[name][:] = self._split.share(array, self.axes[name], number)

    def backward(self, out_grads: Any = None) -> None:
        heads = [out_grads] if isinstance(out_grads, NDArray) else out_grads or []
        pairs = list(zip(heads, self._output_axes, strict=False))
        for number, executor in enumerate(self.execs):
            executor.backward(
                [
                    None if head is None else self._split.share(head, axis, number)
                    for head, axis in pairs
                ]
            )

    def outputs(self, merge: bool) -> list[Any]:
        parts = zip(*(executor.outputs for executor in self.execs), strict=True)
        return [
            joined(list(each), axis, merge)
            for each, axis in zip(parts, self._output_axes, strict=True)
        ]

    def update_metric(
        self, metric: Any, labels: Any, pre_sliced: bool = False, names: Sequence[str] = ()
    ) -> None:
        """`names` are the labels' if none were bound."""
        descs = self.label_shapes or []
        if pre_sliced and labels:
            labels = joined_labels(labels, descs, len(self.execs))
        names = [desc.name for desc in descs] or names
        names = [*names, *(f"label{n}" for n in range(len(names), len(labels or ())))]
        named = dict(zip(names, labels or (), strict=False))
        if self._joins_by_sample():
            metric.update_dict(named, dict(zip(self.output_names, self.outputs(True), strict=True)))
            return
        axes = {desc.name: DataDesc.get_batch_axis(desc.layout) for desc in descs}
        for number, executor in enumerate(self.execs):
            own = {key: self._split.share(x, axes.get(key, 0), number) for key, x in named.items()}
            metric.update_dict(own, dict(zip(self.output_names, executor.outputs, strict=True)))

    def _joins_by_sample(self) -> bool:
        """Whether the joined outputs are in the labels' order. Rows for each step may not be."""
        return len(self.execs) == 1 or all(
            axis < 0 or output.shape[axis : axis + 1] == (span.stop - span.start,)
            for executor, span in zip(self.execs, self.slices, strict=True)
            for output, axis in zip(executor.outputs, self._output_axes, strict=True)
        )

    def read_params(self) -> tuple[Params, Params]:
        return (
            {name: self.read("arg", name) for name in self._kept},
            {name: self.read("aux", name) for name in self.aux_names},
        )

    def read(self, kind: str, name: str) -> NDArray:
        """A copy on the CPU. An auxiliary state is the mean over the contexts."""
        copies = [x.copyto(cpu()) for x in self.arrays(kind, name)[: 1 if kind == "arg" else None]]
        return nd.add_n(*copies) / len(copies) if len(copies) > 1 else copies[0]

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        if (states is None) == (value is None):
            raise ValueError("give either states or value")
        given = states or [value] * len(self.state_names)
        for name, state in zip(self.state_names, given, strict=True):
            for number, array in enumerate(self.arrays("arg", name)):
                if isinstance(state, NDArray):
                    array[:] = self._split.share(state, 0, number)
                else:
                    array[:] = state[number] if isinstance(state, list) else state

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for executor in self.execs:
            if executor not in mon.exes:
                mon.install(executor)

    def arrays(self, kind: str, name: str) -> list[NDArray]:
        """Each context's array of a kind: arg, grad or aux."""
        return [getattr(executor, f"{kind}_dict")[name] for executor in self.execs]

    def joined(self, kind: str, names: Sequence[str], merge: bool) -> list[Any]:
        return [joined(self.arrays(kind, name), self.axes.get(name, 0), merge) for name in names]


def joined(parts: list[NDArray], axis: int, merge: bool) -> Any:
    if not merge:
        return parts
    return parts[0] if axis < 0 else nd.concatenate(parts, axis, always_copy=False)
