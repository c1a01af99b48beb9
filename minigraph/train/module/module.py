"""Module: the parameters of a bound symbol, its optimizer, and its checkpoints."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_type
from minigraph.formats.files import PathLike, write_files
from minigraph.frontend.names import name_some
from minigraph.ndarray.ndarray import NDArray
from minigraph.train import initializer as initializers
from minigraph.train import kvstore as kvstores
from minigraph.train import optimizer as optimizers
from minigraph.train.checkpoint import Params, checkpoint_files, load_checkpoint, params_path
from minigraph.train.initializer import InitDesc
from minigraph.train.module.arguments import is_unlisted_label
from minigraph.train.module.base import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS
from minigraph.train.module.executing import ExecutingModule


class Module(ExecutingModule):
    """Every argument that is not data, a label or a state is a parameter.

    With several contexts, each takes a share of the batch, in proportion to `work_load_list`.
    """

    # The parameters and auxiliary states as they were last read or loaded, for the next binding.
    _values: tuple[Params, Params] = {}, {}
    _states_file: PathLike | None = None

    @staticmethod
    def load(
        prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any
    ) -> Module:
        """A Module from a checkpoint. Its parameters are set when it is bound."""
        symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
        module = Module(symbol, **kwargs)
        module._values, module.params_initialized = (arg_params, aux_params), True
        module._states_file = states_path(prefix, epoch) if load_optimizer_states else None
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
            files[states_path(prefix, epoch)] = [self._updater.get_states()]
        write_files(files)
        self.logger.info('Saved checkpoint to "%s"', params_path(prefix, epoch))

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
        if self._stays_bound(force_rebind):
            return
        if self.binded and self.params_initialized:
            self.get_params()
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        if shared_module is not None:
            shared_module._require("binded", "params_initialized")
        lender = shared_module._exec_group if shared_module else None
        self._bind(data_shapes, label_shapes, grad_req, lender)
        self.binded = True
        if shared_module is not None:
            self.params_initialized = True
            if shared_module.optimizer_initialized:
                self.borrow_optimizer(shared_module)
        elif self.params_initialized:
            self.set_params(*self._values, allow_extra=True)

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
            if not is_unlisted_label(name)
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
            self._values = self._exec_group.read_params()
        return self._values

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """An optimizer that is given by name divides gradients by the whole job's batch size."""
        if self._keeps_optimizer(force_init):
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
        self._updater._load_states(fname)
        self._resumed = True

    def update(self) -> None:
        """Sum the gradients over contexts and ranks, and take one step."""
        self._require("binded", "params_initialized", "optimizer_initialized")
        group, totals = self._exec_group, {}
        for name in self._param_names:
            if group.requests.get(name, "null") != "null" and not is_unlisted_label(name):
                parts = [
                    part.as_in_context(self._context[0]) for part in group.arrays("grad", name)
                ]
                # A gradient that accumulates must not have the other ranks' added into it.
                fresh = len(parts) > 1 or (
                    group.requests[name] == "add" and self._kvstore.num_workers > 1
                )
                totals[name] = nd.add_n(*parts) if fresh else parts[0]
        self._kvstore._sum(list(totals.values()))
        indices = {name: index for index, name in self._optimizer.idx2name.items()}
        weights = {name: group.arrays("arg", name) for name in totals}
        updates = [
            (indices.get(name, name), totals[name], each[0]) for name, each in weights.items()
        ]
        self._updater._update_all(group.update, updates)
        if self._optimizer._is_random:
            self._kvstore._broadcast([weight for _, _, weight in updates])
        for (index, total, weight), each in zip(updates, weights.values(), strict=True):
            for other in each[1:]:
                self._optimizer._copy_changes(index, total, weight, other)


def _spread(arrays: Sequence[NDArray]) -> None:
    for other in arrays[1:]:
        arrays[0].copyto(other)


def states_path(prefix: PathLike, epoch: int) -> str:
    return params_path(prefix, epoch).removesuffix(".params") + ".states"
