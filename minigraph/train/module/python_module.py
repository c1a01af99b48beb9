"""Modules that are written in Python, for a SequentialModule."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import require_choice
from minigraph.ndarray.ndarray import NDArray
from minigraph.train.io import DataBatch
from minigraph.train.module.arguments import as_names, joined_labels
from minigraph.train.module.base import BaseModule


class PythonModule(BaseModule):
    """A module with no parameters. A subclass defines `_compute_output_shapes`, `forward`,
    `backward`, `get_outputs` and `get_input_grads`."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names = as_names(data_names, "data_names")
        self._label_names = as_names(label_names, "label_names")
        self._output_names = as_names(output_names, "output_names")
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    data_names = property(lambda self: self._data_names)
    output_names = property(lambda self: self._output_names)
    data_shapes = property(lambda self: self._data_shapes)
    label_shapes = property(lambda self: self._label_shapes)
    output_shapes = property(lambda self: self._output_shapes)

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
        require_choice(grad_req, ["write"], "a PythonModule's grad_req")
        for shapes, names in (data_shapes, self._data_names), (label_shapes, self._label_names):
            if shapes is not None and (given := [each[0] for each in shapes]) != names:
                raise ValueError(f"the module takes {names}, but is given {given}")
        self.for_training, self.inputs_need_grad = for_training, inputs_need_grad
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes = self._compute_output_shapes()
        self.binded = True

    def _compute_output_shapes(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define _compute_output_shapes")

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        return {}, {}

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self.optimizer_initialized = True

    def update(self) -> None:
        """There is nothing to learn."""

    def install_monitor(self, mon: Any) -> None:
        """There is no executor to watch."""

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        if self._label_shapes is not None:
            whole = joined_labels(labels, (), len(labels)) if pre_sliced else labels
            eval_metric.update(whole, self.get_outputs())


class PythonLossModule(PythonModule):
    """Its output is its data, and its gradient is `grad_func(scores, labels)`."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        if len(self._data_names) != 1 or len(self._label_names) != 1:
            raise ValueError("a PythonLossModule takes one array of data, and one of labels")
        self._grad_func = grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Any:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: Any = None) -> None:
        self._require("binded", "for_training")
        if out_grads is not None:
            raise ValueError("a loss starts its own gradient, and takes no out_grads")
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise NotImplementedError("give a grad_func, or define _backward_impl")
        self._scores_grad = nd.array(self._grad_func(self._scores, self._labels))

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]
