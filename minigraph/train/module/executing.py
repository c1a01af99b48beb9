"""The half of Module that binds a symbol and runs batches through it."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import MXNetError, require_type, suggest
from minigraph.context import Context
from minigraph.frontend.names import name_some
from minigraph.runtime.options import BindOptions
from minigraph.symbol.binding import TakingTurns
from minigraph.symbol.symbol import Symbol
from minigraph.train.io import DataBatch, DataDesc
from minigraph.train.module.arguments import (
    as_descs,
    as_names,
    check_groups,
    requests_for,
)
from minigraph.train.module.base import BaseModule
from minigraph.train.module.replicas import Replicas, share_work


class ExecutingModule(BaseModule):
    """It knows its parameters only by name. `Module` gives them values, and updates them."""

    _pools: Sequence[TakingTurns] = ()  # a BucketingModule gives all its modules the same ones

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        *,
        options: BindOptions | None = None,
    ) -> None:
        super().__init__(logger)
        if compression_params:
            warnings.warn("compression_params is ignored: gradients are sent whole", stacklevel=2)
        require_type(symbol, Symbol, "symbol", "a Symbol")
        self._loads = share_work(context, work_load_list)
        self._context = [ctx for ctx, _ in self._loads]
        check_groups(group2ctxs, self._context)
        self._symbol, self._options = symbol, options
        self._data_names = as_names(data_names, "data_names")
        self._label_names = as_names(label_names, "label_names")
        self._state_names = as_names(state_names, "state_names")
        self._fixed_param_names = as_names(fixed_param_names, "fixed_param_names")
        arguments = symbol.list_arguments()
        for name in self._data_names + self._state_names + self._fixed_param_names:
            if name not in arguments:
                raise ValueError(
                    f"the symbol has no argument {name!r}. To fix: {suggest(name, arguments)}."
                )
        inputs = self._data_names + self._label_names + self._state_names
        self._arguments, self._aux_names = arguments, symbol.list_auxiliary_states()
        self._param_names = [name for name in arguments if name not in inputs]
        self._monitor: Any = None
        self._lacking: list[str] = []  # the labels that the last batch did not bring

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return list(self._symbol.list_outputs())

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require("binded")
        return self._exec_group.data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("binded")
        return self._exec_group.label_shapes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require("binded")
        return list(
            zip(self.output_names, (x.shape for x in self._exec_group.outputs(True)), strict=True)
        )

    def reshape(
        self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None
    ) -> None:
        """Bind for other input shapes, with the same parameters. `forward` does so when need be."""
        self._require("binded")
        self._exec_group.reshape(*self._described(data_shapes, label_shapes))

    def _bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None,
        grad_req: Any,
        lender: Replicas | None,
    ) -> None:
        learned = [name for name in self._param_names if name not in self._fixed_param_names]
        wanted = (learned + self._data_names * self.inputs_need_grad) * self.for_training
        self._exec_group = Replicas(
            self._symbol,
            self._loads,
            *self._described(data_shapes, label_shapes),
            param_names=self._param_names,
            state_names=self._state_names,
            requests=requests_for(wanted, grad_req, self._arguments),
            options=self._options,
            lender=lender,
            pools=self._pools,
        )
        if self._monitor is not None:
            self._exec_group.install_monitor(self._monitor)

    def _described(
        self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None
    ) -> tuple[list[DataDesc], list[DataDesc]]:
        data, labels = as_descs(data_shapes, "data_shapes"), as_descs(label_shapes, "label_shapes")
        if sorted(desc.name for desc in data) != sorted(self._data_names):
            raise ValueError(
                f"the data is named {[desc.name for desc in data]}, "
                f"but data_names is {self._data_names}"
            )
        strangers = [desc.name for desc in labels if desc.name not in self._label_names]
        if strangers and self.for_training and self._label_names:
            raise ValueError(
                f"a label is named {strangers[0]!r}, but label_names is {self._label_names}"
            )
        return data, labels

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Run on a batch of any size. By default it trains, if it was bound for training."""
        self._require("binded", "params_initialized")
        if isinstance(data_batch, np.ndarray) or not hasattr(data_batch, "data"):
            require_type(data_batch, DataBatch, "a batch", "an mx.io.DataBatch")
        data, labels = data_batch.data, getattr(data_batch, "label", None) or []
        group = self._exec_group
        if len(data) != len(group.data_shapes):
            raise ValueError(f"the batch has {len(data)} arrays of data, for {self._data_names}")
        # A module that was bound without labels takes no notice of a batch's.
        descs = group.label_shapes or self._unbound_labels(labels, is_train)
        given = [
            list(zip(group.data_shapes, data, strict=True)),
            list(zip(descs, labels, strict=False)),
        ]
        if any(desc.shape != array.shape for each in given for desc, array in each):
            self.reshape(
                *(
                    [DataDesc(desc.name, x.shape, desc.dtype, desc.layout) for desc, x in each]
                    for each in given
                )
            )
        arrays = {
            desc.name: array for each in given for desc, array in each if desc.name in group.axes
        }
        training = self.for_training if is_train is None else is_train
        if training and self._context[0].device_type == "gpu":  # elsewhere, backward checks them
            group.execs[0]._check_labels(arrays)
        self._lacking = [x for x in self._label_names if x not in arrays and x in self._arguments]
        group.load(arrays)
        for executor in group.execs:
            executor.forward(training)

    def _unbound_labels(self, labels: Sequence[Any], is_train: bool | None) -> list[DataDesc]:
        """Training needs labels though the last binding had none. The shape () forces another."""
        trains = self.for_training and is_train is not False
        names = [name for name in self._label_names if name in self._arguments] if trains else []
        return [DataDesc(name, (), label.dtype) for name, label in zip(names, labels, strict=False)]

    def backward(self, out_grads: Any = None) -> None:
        self._require("binded", "params_initialized", "for_training")
        if self._lacking:
            raise MXNetError(
                f"the last batch had no {name_some(self._lacking)}, so there is nothing to learn",
                "give the batch its labels",
            )
        self._exec_group.backward(out_grads)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("binded", "params_initialized")
        return self._exec_group.outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("binded", "inputs_need_grad")
        return self._exec_group.joined("grad", self._data_names, merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("binded")
        return self._exec_group.joined("arg", self._state_names, merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Give every state one `value`, or each an array, or a list with one for each context."""
        self._require("binded")
        self._exec_group.set_states(states, value)

    def update_metric(
        self, eval_metric: Any, labels: Sequence[Any] | None, pre_sliced: bool = False
    ) -> None:
        """With `pre_sliced`, `labels` has a list of labels for each context."""
        if not hasattr(eval_metric, "update_dict"):
            raise TypeError("eval_metric must be a metric. To fix: make one with mx.metric.create.")
        self._require("binded", "params_initialized")
        self._exec_group.update_metric(eval_metric, labels, pre_sliced, self._label_names)

    def install_monitor(self, mon: Any) -> None:
        self._require("binded")
        self._monitor = mon
        self._exec_group.install_monitor(mon)
