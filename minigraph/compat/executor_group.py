"""`mxnet.module.executor_group`, and MXNet's names for the parts of a Module's `_exec_group`."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.compat.executor_manager import _load_data, _load_general, _load_label
from minigraph.compat.paths import adds_to
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import Context
from minigraph.symbol.symbol import Symbol
from minigraph.train.io import DataDesc
from minigraph.train.module.arguments import as_descs, check_groups, requests_for
from minigraph.train.module.replicas import Replicas, joined, share_work

__all__ = ["DataParallelExecutorGroup", "_load_data", "_load_general", "_load_label"]


class DataParallelExecutorGroup(Replicas):
    """For modules that bind their own executors."""

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Sequence[float] | None,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: Replicas | None = None,
        logger: Any = logging,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        check_groups(group2ctxs, contexts)
        self.logger, data = logger, as_descs(data_shapes, "data_shapes")
        wanted = [name for name in param_names if name not in (fixed_param_names or ())]
        wanted += [desc.name for desc in data if inputs_need_grad]
        super().__init__(
            symbol,
            share_work(contexts, workload),
            data,
            as_descs(label_shapes, "label_shapes"),
            param_names=param_names,
            state_names=state_names or (),
            requests=requests_for(wanted * for_training, grad_req, symbol.list_arguments()),
            lender=shared_group,
        )


def _merge_multi_context(outputs: Sequence[Any], major_axis: Sequence[int]) -> list[NDArray]:
    return [joined(parts, axis, True) for parts, axis in zip(outputs, major_axis, strict=False)]


@adds_to(Replicas)
class _Group(Replicas):
    """Each of the `_arrays` has a list for each name, with an item for each context."""

    param_arrays = property(lambda self: self._blocks("arg", self.param_names))
    state_arrays = property(lambda self: self._blocks("arg", self.state_names))
    aux_arrays = property(lambda self: self._blocks("aux", self.aux_names))
    data_arrays = property(lambda self: self._sliced(self.data_shapes))
    label_arrays = property(lambda self: self.label_shapes and self._sliced(self.label_shapes))
    data_names = property(lambda self: [desc.name for desc in self.data_shapes])
    label_names = property(lambda self: self.label_shapes and [x.name for x in self.label_shapes])
    data_layouts = property(lambda self: _axes(self.data_shapes))
    label_layouts = property(lambda self: self.label_shapes and _axes(self.label_shapes))
    output_layouts = property(lambda self: self._output_axes)
    for_training = property(lambda self: bool(self.requests))
    inputs_need_grad = property(lambda self: any(x in self.requests for x in self.data_names))
    grad_req = property(lambda self: dict.fromkeys(self.arg_names, "null") | self.requests)
    _total_exec_bytes = property(lambda self: sum(x.memory_plan.arena_size for x in self.execs))

    @property
    def grad_arrays(self) -> Any:
        return self._blocks("grad", self.param_names) if self.for_training else None

    @property
    def input_grad_arrays(self) -> Any:
        return self._blocks("grad", self.data_names) if self.inputs_need_grad else None

    def set_params(self, arg_params: Any, aux_params: Any, allow_extra: bool = False) -> None:
        for executor in self.execs:
            executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: Mapping[str, Any], aux_params: Mapping[str, Any]) -> None:
        """Copy the values into the arrays that are given."""
        for values, targets in zip(self.read_params(), (arg_params, aux_params), strict=True):
            for name, value in values.items():
                value.copyto(targets[name])

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        given = [
            *zip(self.data_shapes, data_batch.data, strict=True),
            *zip(self.label_shapes or (), data_batch.label or (), strict=False),
        ]
        self.load({desc.name: array for desc, array in given if desc.name in self.axes})
        for executor in self.execs:
            executor.forward(self.for_training if is_train is None else is_train)

    def get_outputs(
        self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None
    ) -> list[Any]:
        return self.outputs(merge_multi_context)[begin:end]

    def get_output_shapes(self) -> list[tuple[str, Any]]:
        return list(zip(self.output_names, (x.shape for x in self.outputs(True)), strict=True))

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self.joined("grad", self.data_names, merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self.joined("arg", self.state_names, merge_multi_context)

    def _blocks(self, kind: str, names: Sequence[str]) -> list[list[NDArray]]:
        return [self.arrays(kind, name) for name in names]

    def _sliced(self, descs: Sequence[DataDesc]) -> list[list[tuple[slice, NDArray]]]:
        blocks = self._blocks("arg", [desc.name for desc in descs if desc.name in self.axes])
        return [list(zip(self.slices, block, strict=True)) for block in blocks]


def _axes(descs: Sequence[DataDesc]) -> list[int]:
    return [DataDesc.get_batch_axis(desc.layout) for desc in descs]
