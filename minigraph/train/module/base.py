"""The loops over data, for any kind of module."""

from __future__ import annotations

import contextlib
import itertools
import logging
import operator
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_type
from minigraph.formats.files import PathLike, write_files
from minigraph.ndarray.ndarray import NDArray
from minigraph.train import metric as metrics
from minigraph.train.checkpoint import BatchEndParam, read_params, serialise_params
from minigraph.train.initializer import Uniform
from minigraph.train.io import DataBatch, DataIter

DEFAULT_INITIALIZER = Uniform(0.01)
DEFAULT_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)


class BaseModule:
    """A subclass defines `bind`, `init_params`, `get_params`, `init_optimizer`, `forward`,
    `backward`, `update`, `get_outputs` and `update_metric`, as `Module` does."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None
        self._resumed = False  # from a saved state, which includes the random generators'

    @property
    def symbol(self) -> Any:
        return self._symbol

    def _undefined(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define this method")

    bind = init_params = get_params = init_optimizer = install_monitor = _undefined
    forward = backward = update = get_outputs = get_input_grads = update_metric = _undefined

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

    def _stays_bound(self, force_rebind: bool) -> bool:
        if stays := self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
        return stays

    def _keeps_optimizer(self, force_init: bool) -> bool:
        self._require("binded", "params_initialized")
        if keeps := self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
        return keeps

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """Called before each batch is run. A Module has all its rows, so it fetches none."""

    def forward_backward(self, data_batch: DataBatch) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: PathLike) -> None:
        write_files({fname: serialise_params(*self.get_params())})

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*read_params(fname))

    def _inferring(
        self, eval_data: Any, num_batch: int | None, reset: bool, sparse_row_id_fn: Any
    ) -> Iterator[tuple[int, Any]]:
        """Run forward on each batch, and then yield it."""
        _require_iterator(eval_data, "eval_data", "reset" if reset else "__iter__")
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.prepare(batch, **_given(sparse_row_id_fn=sparse_row_id_fn))
            self.forward(batch, is_train=False)
            yield number, batch

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[NDArray], int, DataBatch]]:
        """Yield (outputs without their padding, the batch's number, the batch)."""
        for number, batch in self._inferring(eval_data, num_batch, reset, sparse_row_id_fn):
            yield [out[: len(out) - (batch.pad or 0)] for out in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator's batches, or the first output for one array."""
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(DataBatch([nd.array(eval_data)]), is_train=False)
            return self.get_outputs()[0].copy()
        rows = _given(sparse_row_id_fn=sparse_row_id_fn)
        batches = [
            [out.copy() for out in each]
            for each, _, _ in self.iter_predict(eval_data, num_batch, reset, **rows)
        ]
        if not merge_batches or not batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, Any]]:
        """The (name, value) of each metric. As in MXNet, a last batch's padding counts too."""
        metric, count = metrics.create(eval_metric), 0
        metric.reset()
        for number, eval_batch in self._inferring(eval_data, num_batch, reset, sparse_row_id_fn):
            self.update_metric(metric, eval_batch.label)
            _call_each(batch_end_callback, BatchEndParam(epoch, number, metric, locals()))
            count += 1
        _call_each(score_end_callback, BatchEndParam(epoch, count, metric, locals()))
        return metric.get_global_name_value()

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Bind, initialize, and train from `begin_epoch` up to `num_epoch`.

        Progress is a bar on a terminal, and lines of log at level INFO everywhere.
        """
        if num_epoch is None:
            raise ValueError("fit needs num_epoch")
        _require_iterator(train_data, "train_data", "provide_data")
        metric = metrics.create(eval_metric)
        if eval_data is not None:  # now, and not after an epoch of work
            _require_iterator(eval_data, "eval_data", "reset")
            validation_metric = metrics.create(validation_metric or eval_metric)
        self.bind(
            data_shapes=train_data.provide_data,
            label_shapes=train_data.provide_label,
            for_training=True,
            force_rebind=force_rebind,
        )
        if monitor is not None:
            self.install_monitor(monitor)
        self.init_params(
            initializer=initializer,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
        )
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        if getattr(self, "_resumed", False):  # shuffle as the run that was saved went on to
            self._resumed = False
            train_data.reset()
        for epoch in range(begin_epoch, num_epoch):
            start = time.perf_counter()
            self._train_epoch(
                epoch, train_data, metric, batch_end_callback, monitor, sparse_row_id_fn
            )
            for name, value in metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
            params = self.get_params()
            self.set_params(*params)  # so that every device has the mean of the auxiliary states
            _call_each(epoch_end_callback, epoch, self.symbol, *params)
            train_data.reset()
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                rows = _given(sparse_row_id_fn=sparse_row_id_fn)
                for name, value in self.score(
                    eval_data, validation_metric, None, *callbacks, epoch=epoch, **rows
                ):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)

    def _train_epoch(
        self,
        epoch: int,
        train_data: Any,
        eval_metric: Any,
        callbacks: Any,
        monitor: Any,
        sparse_row_id_fn: Any,
    ) -> None:
        eval_metric.reset()
        nbatch = -1
        with _progress(epoch, train_data) as bar:
            for nbatch, data_batch in enumerate(train_data):
                if monitor is not None:
                    monitor.tic()
                self.prepare(data_batch, **_given(sparse_row_id_fn=sparse_row_id_fn))
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                if monitor is not None:
                    monitor.toc_print()
                if bar is not None:
                    bar.set_postfix(dict(eval_metric.get_global_name_value()), refresh=False)
                    bar.update()
                _call_each(callbacks, BatchEndParam(epoch, nbatch, eval_metric, locals()))
        if nbatch < 0:
            raise ValueError(
                "train_data gave no batch. To fix: reset it, or use a smaller batch_size."
            )


@contextlib.contextmanager
def _progress(epoch: int, batches: Any) -> Iterator[Any]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    total = operator.length_hint(batches) or None
    with logging_redirect_tqdm(), tqdm(total=total, desc=f"Epoch {epoch}", unit="batch") as bar:
        yield bar


def _given(**keywords: Any) -> dict[str, Any]:
    """Those that are not None. A subclass's method need not take a keyword that is not in use."""
    return {key: value for key, value in keywords.items() if value is not None}


def _require_iterator(value: Any, subject: str, member: str) -> None:
    if not hasattr(value, member):
        require_type(value, DataIter, subject, "an iterator of batches, such as mx.io.NDArrayIter")


def _call_each(callbacks: Any, *args: Any) -> None:
    for callback in callbacks if isinstance(callbacks, list | tuple) else filter(None, [callbacks]):
        callback(*args)
