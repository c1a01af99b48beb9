"""A chain of modules, which trains as one."""

from __future__ import annotations

import copy
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from minigraph.base import MXNetError, NotOffered, require_type
from minigraph.frontend.names import name_some
from minigraph.train.checkpoint import Params
from minigraph.train.io import DataBatch, DataDesc
from minigraph.train.module.arguments import as_descs
from minigraph.train.module.base import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule


class _Role(NamedTuple):
    take_labels: bool
    auto_wiring: bool


class SequentialModule(BaseModule):
    """Each module's outputs are the next one's data."""

    META_TAKE_LABELS, META_AUTO_WIRING = _Role._fields

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._roles: list[_Role] = []

    def add(self, module: BaseModule, take_labels: bool = False, auto_wiring: bool = False) -> Self:
        """With `auto_wiring`, its data is matched to the outputs before it by order, not name."""
        require_type(module, BaseModule, "module", "a module")
        self._modules.append(module)
        self._roles.append(_Role(take_labels, auto_wiring))
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def data_names(self) -> Any:
        return self._modules[0].data_names if self._modules else []

    @property
    def output_names(self) -> Any:
        return self._modules[-1].output_names if self._modules else []

    @property
    def data_shapes(self) -> Any:
        self._require("binded")
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Any:
        self._require("binded")
        return next((module.label_shapes for module in self._label_takers()), None)

    @property
    def output_shapes(self) -> Any:
        self._require("binded")
        return self._modules[-1].output_shapes

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BaseModule | None = None,
        grad_req: Any = "write",
    ) -> None:
        if self._stays_bound(force_rebind):
            return
        if shared_module is not None:
            raise NotOffered("shared_module for a SequentialModule")
        if not self._modules:
            raise MXNetError("a SequentialModule with no modules cannot be bound", "call add first")
        descs = as_descs(data_shapes, "data_shapes")
        for number, (module, role) in enumerate(zip(self._modules, self._roles, strict=True)):
            if role.auto_wiring:
                if len(descs) != len(module.data_names):
                    raise ValueError(
                        f"module {number} takes {module.data_names}, "
                        f"but is given {[desc.name for desc in descs]}"
                    )
                pairs = zip(module.data_names, descs, strict=True)
                descs = [DataDesc(name, x.shape, x.dtype, x.layout) for name, x in pairs]
            module.bind(
                data_shapes=descs,
                label_shapes=label_shapes if role.take_labels else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and number > 0),
                force_rebind=force_rebind,
                grad_req=grad_req,
            )
            descs = as_descs(module.output_shapes, "output_shapes")
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        if self.params_initialized and not force_init:
            return
        self._require("binded")
        for module in self._modules:
            module.init_params(
                initializer, arg_params, aux_params, allow_missing, force_init, allow_extra
            )
        names = Counter(
            name for each in self._modules for kind in each.get_params() for name in kind
        )
        if twice := [name for name, count in names.items() if count > 1]:
            raise MXNetError(f"two modules both have {name_some(twice)}", "rename one's layers")
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        self._require("binded", "params_initialized")
        arg_params: Params = {}
        aux_params: Params = {}
        for arguments, states in (module.get_params() for module in self._modules):
            arg_params.update(arguments)
            aux_params.update(states)
        return arg_params, aux_params

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        if self._keeps_optimizer(force_init):
            return
        for module in self._modules:
            module.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        self.optimizer_initialized = True

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        self._require("binded", "params_initialized")
        for module in self._modules[:-1]:
            module.forward(data_batch, is_train=is_train)
            data_batch = copy.copy(data_batch)
            data_batch.data, data_batch.provide_data = module.get_outputs(), module.output_shapes
        self._modules[-1].forward(data_batch, is_train=is_train)

    def backward(self, out_grads: Any = None) -> None:
        self._require("binded", "params_initialized")
        for module in self._modules[:0:-1]:
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads=out_grads)

    def update(self) -> None:
        self._require("binded", "params_initialized", "optimizer_initialized")
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        self._require("binded", "params_initialized")
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        self._require("binded", "inputs_need_grad")
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for module in self._label_takers():
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._require("binded")
        for module in self._modules:
            module.install_monitor(mon)

    def _label_takers(self) -> list[Any]:
        return [x for x, role in zip(self._modules, self._roles, strict=True) if role.take_labels]
