"""Module: a symbol, its executors, its parameters and its optimizer."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_type, suggest
from minigraph.context import Context, cpu
from minigraph.formats.files import PathLike, write_files
from minigraph.frontend.names import name_some
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.options import BindOptions
from minigraph.symbol.symbol import Symbol
from minigraph.train import initializer as initializers
from minigraph.train import kvstore as kvstores
from minigraph.train import optimizer as optimizers
from minigraph.train.checkpoint import Params, checkpoint_files, load_checkpoint, params_path
from minigraph.train.initializer import InitDesc
from minigraph.train.io import DataBatch, DataDesc
from minigraph.train.module.arguments import as_descs, as_names, check_groups, joined_labels
from minigraph.train.module.base import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule
from minigraph.train.module.replicas import Replicas, share_work


class Module(BaseModule):
    """Every argument that is not data, a label or a state is a parameter.

    With several contexts, each takes a share of the batch, in proportion to `work_load_list`.
    """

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
        self._arg_params: Params = {}
        self._aux_params: Params = {}
        self._states_file: PathLike | None = None
        self._monitor: Any = None
        self._lacking: list[str] = []  # the labels that the last batch did not bring

    @staticmethod
    def load(
        prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> Module:
        """A Module from a checkpoint. Its parameters are set when it is bound."""
        symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._arg_params, module._aux_params, module.params_initialized = (
            arg_params,
            aux_params,
            True,
        )
        module._states_file = _states_path(prefix, epoch) if load_optimizer_states else None
        return module

    def save_checkpoint(
        self,
        prefix: PathLike,
        epoch: int,
        save_optimizer_states: bool = False,
        remove_amp_cast: bool = True,
    ) -> None:
        """Write all the files or, if any cannot be written, none."""
        files = checkpoint_files(prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast)
        if save_optimizer_states:
            self._require("optimizer_initialized")
            files[_states_path(prefix, epoch)] = [self._updater.get_states()]
        write_files(files)
        self.logger.info('Saved checkpoint to "%s"', params_path(prefix, epoch))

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
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("binded")
        return self._label_shapes or None

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require("binded")
        return list(
            zip(self.output_names, (x.shape for x in self._exec_group.outputs(True)), strict=True)
        )

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Shapes are (name, shape) pairs or DataDescs. `shared_module` lends its parameters."""
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        if self.binded and self.params_initialized:
            self.get_params()
        if not isinstance(grad_req, str | Mapping):
            grad_req = dict(zip(self._arguments, grad_req, strict=True))
        learned = [name for name in self._param_names if name not in self._fixed_param_names]
        wanted = (learned + self._data_names * inputs_need_grad) * for_training
        self._requests = {
            name: grad_req if isinstance(grad_req, str) else grad_req.get(name, "write")
            for name in wanted
        }
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        if shared_module is not None:
            shared_module._require("binded", "params_initialized")
        self._bind(data_shapes, label_shapes, shared_module._exec_group if shared_module else None)
        self.binded = True
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self.set_params(self._arg_params, self._aux_params, allow_extra=True)

    def reshape(
        self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None
    ) -> None:
        """Bind for other input shapes, with the same parameters. `forward` does so when need be."""
        self._require("binded")
        earlier = self._exec_group
        self._bind(data_shapes, label_shapes, earlier)
        for name in self._state_names:  # a state that keeps its shape keeps its value
            pairs = zip(
                earlier.arrays("arg", name), self._exec_group.arrays("arg", name), strict=True
            )
            for before, after in pairs:
                if before.shape == after.shape:
                    before.copyto(after)

    def _bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None,
        earlier: Replicas | None,
    ) -> None:
        data, labels = as_descs(data_shapes, "data_shapes"), as_descs(label_shapes, "label_shapes")
        if sorted(desc.name for desc in data) != sorted(self._data_names):
            raise ValueError(
                f"the data is named {[desc.name for desc in data]}, "
                f"but data_names is {self._data_names}"
            )
        inputs = data + [desc for desc in labels if desc.name in self._arguments]
        strangers = [desc.name for desc in labels if desc.name not in self._label_names]
        if strangers and self.for_training and self._label_names:
            raise ValueError(
                f"a label is named {strangers[0]!r}, but label_names is {self._label_names}"
            )
        kept = [name for name in self._param_names if not _is_unlisted_label(name)]
        group = Replicas(
            self._symbol, self._loads, inputs, self._requests, self._options, earlier, kept
        )
        self._exec_group, self._data_shapes, self._label_shapes = group, data, labels
        if self._monitor is not None:
            self._monitor.exes = [
                exe for exe in self._monitor.exes if not earlier or exe not in earlier.execs
            ]
            self.install_monitor(self._monitor)

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Mapping[str, Any] | None = None,
        aux_params: Mapping[str, Any] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Take the given values, and the initializer's for the rest.

        Values for other names are ignored. Where that would hide a misspelt name, as nothing else
        sets the missing parameters, it takes `allow_extra` to do so without a warning.
        """
        if self.params_initialized and not force_init:
            if arg_params or aux_params:
                warnings.warn(
                    "the parameters are set already, and force_init is False", stacklevel=2
                )
            return
        self._require("binded")
        if initializer is not None:
            initializer = initializers.create(initializer)
        plan = [
            (name, self._exec_group.arrays(kind, name), values)
            for kind, names, values in (
                ("arg", self._param_names, arg_params),
                ("aux", self._aux_names, aux_params),
            )
            for name in names
            if not _is_unlisted_label(name)
        ]
        missing = [name for name, _, values in plan if values is not None and name not in values]
        if missing and not allow_missing:
            raise MXNetError(
                f"there are no values for {name_some(missing)}",
                "give them, or pass allow_missing=True",
            )
        known = {*self._arguments, *self._aux_names}
        extra = [name for name in (*(arg_params or ()), *(aux_params or ())) if name not in known]
        if extra and missing and initializer is None and not allow_extra:
            warnings.warn(
                f"the network has no {name_some(extra)}, and there are no values for "
                f"{name_some(missing)}. To fix: check the names, or pass allow_extra=True.",
                stacklevel=3,
            )
        for name, arrays, values in plan:
            if not values or name not in values:
                continue
            require_type(values[name], NDArray | np.ndarray, repr(name), "an array")
            if values[name].shape != arrays[0].shape:
                raise MXNetError(
                    f"{name!r} has shape {values[name].shape}, "
                    f"but the network needs {arrays[0].shape}"
                )
        attrs = self._symbol.attr_dict()
        for name, arrays, values in plan:
            if values and name in values:
                arrays[0][:] = values[name]
            elif initializer is not None:
                initializer(InitDesc(name, attrs.get(name), initializer), arrays[0])
            _spread(arrays)
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        """Copies on the CPU. Auxiliary states are the mean over the contexts."""
        self._require("params_initialized")
        if self.binded:
            group, count = self._exec_group, len(self._context)
            names = [name for name in self._param_names if not _is_unlisted_label(name)]
            self._arg_params = {name: group.arrays("arg", name)[0].copyto(cpu()) for name in names}
            states = {
                name: [x.copyto(cpu()) for x in group.arrays("aux", name)]
                for name in self._aux_names
            }
            self._aux_params = {
                name: nd.add_n(*each) / count if count > 1 else each[0]
                for name, each in states.items()
            }
        return self._arg_params, self._aux_params

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """An optimizer that is given by name divides gradients by the whole job's batch size."""
        self._require("binded", "params_initialized")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        store = (
            kvstore
            if isinstance(kvstore, kvstores.KVStore)
            else kvstores.create(kvstore or "local")
        )
        rescale, names = (
            1 / (self._exec_group.batch_size * store.num_workers),
            dict(enumerate(self._param_names)),
        )
        require_type(optimizer, str | optimizers.Optimizer, "optimizer", "a name or an Optimizer")
        if isinstance(optimizer, str):
            settings = {"rescale_grad": rescale, **dict(optimizer_params)}
            optimizer = optimizers.create(
                optimizer, sym=self._symbol, param_idx2name=names, **settings
            )
        else:
            if optimizer.rescale_grad != rescale:
                warnings.warn(
                    f"rescale_grad is {optimizer.rescale_grad}, not 1 / batch size ({rescale})",
                    stacklevel=2,
                )
            if optimizer_params and optimizer_params is not DEFAULT_OPTIMIZER_PARAMS:
                warnings.warn(
                    "optimizer_params is ignored, as the optimizer is made already", stacklevel=2
                )
        optimizer._adopt(self._symbol, self._param_names)
        self._kvstore, self._optimizer, self._updater = (
            store,
            optimizer,
            optimizers.get_updater(optimizer),
        )
        if store.num_workers > 1:
            arrays = [self._exec_group.arrays("arg", name) for name in self._param_names]
            arrays += [self._exec_group.arrays("aux", name) for name in self._aux_names]
            store._broadcast([each[0] for each in arrays])
            for each in arrays:
                _spread(each)
        self.optimizer_initialized = True
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)
            self._states_file = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        shared_module._require("optimizer_initialized")
        self._kvstore, self._optimizer = shared_module._kvstore, shared_module._optimizer
        self._updater, self.optimizer_initialized = shared_module._updater, True
        self._optimizer._adopt(self._symbol, self._param_names)

    def save_optimizer_states(self, fname: PathLike) -> None:
        self._require("optimizer_initialized")
        write_files({fname: [self._updater.get_states()]})

    def load_optimizer_states(self, fname: PathLike) -> None:
        """This also sets minigraph's and NumPy's random generators to where they were."""
        self._require("optimizer_initialized")
        try:
            self._updater.set_states(Path(fname).read_bytes())
        except MXNetError as error:
            raise error.at(fname) from None
        self._resumed = True

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Run on a batch of any size. By default it trains, if it was bound for training."""
        self._require("binded", "params_initialized")
        if isinstance(data_batch, np.ndarray) or not hasattr(data_batch, "data"):
            require_type(data_batch, DataBatch, "a batch", "an mx.io.DataBatch")
        data, labels = data_batch.data, getattr(data_batch, "label", None) or []
        if len(data) != len(self._data_shapes):
            raise ValueError(f"the batch has {len(data)} arrays of data, for {self._data_names}")
        # A module that was bound without labels takes no notice of a batch's.
        descs = self._label_shapes or self._unbound_labels(labels, is_train)
        given = [
            list(zip(self._data_shapes, data, strict=True)),
            list(zip(descs, labels, strict=False)),
        ]
        if any(desc.shape != array.shape for each in given for desc, array in each):
            self.reshape(
                *(
                    [DataDesc(desc.name, x.shape, desc.dtype, desc.layout) for desc, x in each]
                    for each in given
                )
            )
        group = self._exec_group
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
        self._exec_group.backward(
            [out_grads] if isinstance(out_grads, NDArray) else out_grads or []
        )

    def update(self) -> None:
        """Sum the gradients over contexts and ranks, and take one step."""
        self._require("binded", "params_initialized", "optimizer_initialized")
        group, totals = self._exec_group, {}
        for name in self._param_names:
            if self._requests.get(name, "null") != "null" and not _is_unlisted_label(name):
                parts = [
                    part.as_in_context(self._context[0]) for part in group.arrays("grad", name)
                ]
                # A gradient that accumulates must not have the other ranks' added into it.
                fresh = len(parts) > 1 or (
                    self._requests[name] == "add" and self._kvstore.num_workers > 1
                )
                totals[name] = nd.add_n(*parts) if fresh else parts[0]
        self._kvstore._sum(list(totals.values()))
        indices = {name: index for index, name in self._optimizer.idx2name.items()}
        weights = {name: group.arrays("arg", name) for name in totals}
        updates = [
            (indices.get(name, name), totals[name], each[0]) for name, each in weights.items()
        ]
        self._updater._update_all(group.update, updates)
        for (index, total, weight), each in zip(updates, weights.values(), strict=True):
            for other in each[1:]:
                self._optimizer._copy_changes(index, total, weight, other)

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
        if (states is None) == (value is None):
            raise ValueError("give either states or value")
        for name, state in zip(
            self._state_names, states or [value] * len(self._state_names), strict=True
        ):
            for number, array in enumerate(self._exec_group.arrays("arg", name)):
                if isinstance(state, NDArray):
                    array[:] = self._exec_group.share(state, 0, number)
                else:
                    array[:] = state[number] if isinstance(state, list) else state

    def update_metric(
        self, eval_metric: Any, labels: Sequence[Any] | None, pre_sliced: bool = False
    ) -> None:
        """With `pre_sliced`, `labels` has a list of labels for each context."""
        if not hasattr(eval_metric, "update_dict"):
            raise TypeError("eval_metric must be a metric. To fix: make one with mx.metric.create.")
        if pre_sliced and labels:
            labels = joined_labels(labels, self._label_shapes, len(self._context))
        names = [desc.name for desc in self._label_shapes] or self._label_names
        names = names + [f"label{n}" for n in range(len(names), len(labels or ()))]
        outputs = dict(zip(self.output_names, self.get_outputs(), strict=True))
        eval_metric.update_dict(dict(zip(names, labels or (), strict=False)), outputs)

    def install_monitor(self, mon: Any) -> None:
        self._require("binded")
        self._monitor = mon
        for executor in self._exec_group.execs:
            if executor not in mon.exes:
                mon.install(executor)

    def _require(self, *conditions: str) -> None:
        mends = {
            "binded": "call bind first",
            "params_initialized": "call init_params or set_params first",
            "optimizer_initialized": "call init_optimizer first",
            "for_training": "bind with for_training=True",
            "inputs_need_grad": "bind with inputs_need_grad=True",
        }
        for condition in conditions:
            if not getattr(self, condition):
                raise MXNetError("the module is not ready for this", mends[condition])


def _is_unlisted_label(name: str) -> bool:
    """A loss's label that was left out of label_names is no parameter to save, load or share."""
    return name.endswith("_label")


def _spread(arrays: Sequence[NDArray]) -> None:
    for other in arrays[1:]:
        arrays[0].copyto(other)


def _states_path(prefix: PathLike, epoch: int) -> str:
    return params_path(prefix, epoch).removesuffix(".params") + ".states"
