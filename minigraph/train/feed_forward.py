"""`mx.model.FeedForward`, MXNet's oldest interface, as a thin layer over Module."""

from __future__ import annotations

import inspect
import logging
from typing import Any

import numpy as np

from minigraph.formats.files import PathLike
from minigraph.graph.names import is_label
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import load_checkpoint, save_checkpoint
from minigraph.train.io import NDArrayIter, ResizeIter
from minigraph.train.module import Module
from minigraph.train.module.base import DEFAULT_INITIALIZER


class FeedForward:
    """Further keywords go to the optimizer. Data is an iterator, or an array of samples."""

    def __init__(
        self,
        symbol: Symbol,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol, self.ctx, self.arg_params, self.aux_params = (
            symbol,
            ctx,
            arg_params,
            aux_params,
        )
        if allow_extra_params:  # they would do no harm, but `save` would write them
            known = {*symbol.list_arguments(), *symbol.list_auxiliary_states()}
            self.arg_params, self.aux_params = (
                each and {name: value for name, value in each.items() if name in known}
                for each in (arg_params, aux_params)
            )
        self.num_epoch, self.begin_epoch, self.epoch_size = num_epoch, begin_epoch, epoch_size
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.numpy_batch_size = numpy_batch_size
        self._predictor: Module | None = None
        self._predictor_for: object = None

    @staticmethod
    def load(prefix: PathLike, epoch: int, ctx: Any = None, **kwargs: Any) -> FeedForward:
        symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
        return FeedForward(
            symbol, ctx, arg_params=arg_params, aux_params=aux_params, begin_epoch=epoch, **kwargs
        )

    @staticmethod
    def create(
        symbol: Symbol,
        X: Any,
        y: Any = None,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = DEFAULT_INITIALIZER,
        **kwargs: Any,
    ) -> FeedForward:
        """Make a model and fit it. Each further keyword is `fit`'s or else the constructor's."""
        taken = kwargs.keys() & inspect.signature(FeedForward.fit).parameters.keys()
        for_fit = {key: kwargs.pop(key) for key in taken}
        model = FeedForward(symbol, ctx, num_epoch, epoch_size, optimizer, initializer, **kwargs)
        model.fit(X, y, **for_fit)
        return model

    def save(
        self, prefix: PathLike, epoch: int | None = None, remove_amp_cast: bool = True
    ) -> None:
        number = self.num_epoch if epoch is None else epoch
        if number is None:
            raise ValueError("save needs an epoch")
        states = self.aux_params or {}
        save_checkpoint(prefix, number, self.symbol, self.arg_params, states, remove_amp_cast)

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        """The outputs as NumPy arrays, and with `return_data` the data and labels too."""
        batches = self._iterator(X, None, training=False)
        columns: list[list[Any]] = [[], [], []]
        for outputs, _, batch in self._prepared(batches).iter_predict(batches, num_batch, reset):
            inputs = [
                [x[: len(x) - (batch.pad or 0)] for x in each or ()]
                for each in (batch.data, batch.label)
                if return_data
            ]
            for column, arrays in zip(columns, [outputs, *inputs], strict=False):
                column.append([array.asnumpy() for array in arrays])
        joined = [
            [np.concatenate(parts) for parts in zip(*column, strict=True)] for column in columns
        ]
        results = tuple(each[0] if len(each) == 1 else each for each in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        scores = self._prepared(X).score(X, eval_metric, num_batch, batch_end_callback, reset=reset)
        return scores[0][1] if len(scores) == 1 else [value for _, value in scores]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        monitor: Any = None,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
    ) -> None:
        batches = self._iterator(X, y, training=True)
        if self.epoch_size:
            batches = ResizeIter(batches, self.epoch_size, reset_internal=False)
        if isinstance(eval_data, tuple | list):
            eval_data = self._iterator(eval_data[0], eval_data[1], training=False)
        names = [
            [desc[0] for desc in each] for each in (batches.provide_data, batches.provide_label)
        ]
        module = Module(
            self.symbol, names[0], names[1], logger or logging, self.ctx, work_load_list
        )
        module.fit(
            *(batches, eval_data, eval_metric, epoch_end_callback, batch_end_callback, kvstore),
            *(self.optimizer, self.kwargs, eval_end_callback, eval_batch_end_callback),
            *(self.initializer, self.arg_params, self.aux_params),
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def _iterator(self, X: Any, y: Any, training: bool) -> Any:
        if not isinstance(X, np.ndarray | NDArray):
            return X
        if y is None and training:
            raise ValueError("training on an array needs its labels, y")
        labels = [name for name in self.symbol.list_arguments() if is_label(name)]
        size, last = min(len(X), self.numpy_batch_size), "roll_over" if training else "pad"
        y = np.zeros(len(X)) if y is None else np.asarray(y)
        return NDArrayIter(
            X, y, size, training, last, label_name=labels[0] if labels else "softmax_label"
        )

    def _prepared(self, batches: Any) -> Module:
        """The module that predicts, which is bound again only if the parameters have changed."""
        names = [desc[0] for desc in batches.provide_data]
        arrays = [*(self.arg_params or {}).values(), *(self.aux_params or {}).values()]
        state = names, [(array._tensor.storage, array._tensor.storage.version) for array in arrays]
        if self._predictor is None or state != self._predictor_for:
            first = self.ctx[0] if isinstance(self.ctx, list | tuple) else self.ctx
            labels = [name for name in self.symbol.list_arguments() if is_label(name)]
            module = Module(self.symbol, names, labels, context=first)
            module.bind(batches.provide_data, for_training=False)
            module.set_params(self.arg_params or {}, self.aux_params or {})
            self._predictor, self._predictor_for = module, state
        return self._predictor
