"""A module with a symbol for each kind of batch, such as each length of sentence."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import INT32, MXNetError, NotOffered
from minigraph.formats.files import PathLike, write_files
from minigraph.frontend.names import name_some
from minigraph.name import NameManager
from minigraph.ndarray.stored import serialise
from minigraph.runtime.options import BindOptions
from minigraph.symbol.binding import TakingTurns
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params, checkpoint_files, load_params, symbol_path
from minigraph.train.io import DataBatch, DataDesc
from minigraph.train.module.arguments import is_unlisted_label
from minigraph.train.module.base import DEFAULT_INITIALIZER, DEFAULT_OPTIMIZER_PARAMS, BaseModule
from minigraph.train.module.module import Module, states_path

__all__ = ["BucketingModule"]

Generator = Callable[[Any], tuple[Symbol, Any, Any]]


def _of_current(name: str) -> Any:
    return property(lambda self: getattr(self._curr_module, name))


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives the symbol, data names and label names for a batch's `bucket_key`.

    Each bucket is bound when it is first met. All share one arena, and one set of parameters,
    gradients and optimizer states, so the default bucket must have every parameter. Inputs and
    outputs share memory too, and so last only until the next batch.
    """

    _last_run: Module | None

    def __init__(
        self,
        sym_gen: Generator,
        default_bucket_key: Hashable = None,
        logger: Any = logging,
        context: Any = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
        *,
        options: BindOptions | None = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ValueError("a BucketingModule needs a default_bucket_key, usually the longest")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._context, self._fixed_param_names = context, fixed_param_names
        self._settings = dict(logger=logger, context=context, work_load_list=work_load_list)
        self._settings.update(state_names=state_names, group2ctxs=group2ctxs, options=options)
        self._settings.update(compression_params=compression_params)
        self._loaded: Mapping[Any, Symbol] = {}  # these take the place of sym_gen's symbols
        self._monitor: Any = None
        self._restart(self._new_module(default_bucket_key))

    data_names, label_names = _of_current("data_names"), _of_current("label_names")
    data_shapes, label_shapes = _of_current("data_shapes"), _of_current("label_shapes")
    output_names, output_shapes = _of_current("output_names"), _of_current("output_shapes")
    symbol = _of_current("symbol")

    @staticmethod
    def load(
        prefix: PathLike,
        epoch: int,
        sym_gen: Any = None,
        default_bucket_key: Hashable = None,
        *,
        load_optimizer_states: bool = False,
        **kwargs: Any,
    ) -> BucketingModule:
        """From `save_checkpoint`'s files. `sym_gen` gives the names, and any further buckets."""
        listed = nd.load(_buckets_path(prefix))
        if not isinstance(listed, list) or any((x.ndim, x.dtype) != (1, INT32) for x in listed):
            raise MXNetError(f"{_buckets_path(prefix)}: it is not a list of bucket keys")
        keys = [int(key) for each in listed for key in each.asnumpy()]
        symbols = {key: sym.load(_symbol_path(prefix, key)) for key in keys}
        module = BucketingModule.load_dict(
            symbols, sym_gen, default_bucket_key, *load_params(prefix, epoch), **kwargs
        )
        module._default._states_file = states_path(prefix, epoch) if load_optimizer_states else None
        return module

    @staticmethod
    def load_dict(
        sym_dict: Mapping[Any, Symbol] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Hashable = None,
        arg_params: Params | None = None,
        aux_params: Params | None = None,
        **kwargs: Any,
    ) -> BucketingModule:
        """Like `load`, from symbols by key and from parameters by name."""
        if sym_gen is None or arg_params is None:
            raise ValueError("loading a BucketingModule needs sym_gen, and its parameters")
        module = BucketingModule(sym_gen, default_bucket_key, **kwargs)
        module._loaded = dict(sym_dict or {})
        module._restart(default := module._new_module(default_bucket_key))
        default._values = arg_params, aux_params or {}
        default.params_initialized = module.params_initialized = True
        return module

    def save_checkpoint(
        self,
        prefix: PathLike,
        epoch: int,
        remove_amp_cast: bool = False,
        *,
        save_optimizer_states: bool = False,
    ) -> None:
        """Write the parameters, `PREFIX-KEY-symbol.json` for each bucket, and `PREFIX.buckets`.

        The last lists the keys that are integers. If any file cannot be written, none is.
        """
        files = checkpoint_files(prefix, epoch, None, *self.get_params())
        symbols = {**self._loaded, **{key: each.symbol for key, each in self._buckets.items()}}
        for key, symbol in symbols.items():
            files[_symbol_path(prefix, key)] = [symbol.tojson(remove_amp_cast).encode()]
        keys = [key for key in symbols if isinstance(key, Integral)]
        files[_buckets_path(prefix)] = serialise([nd.array(keys, dtype=INT32)] if keys else [])
        if save_optimizer_states:
            self._require("optimizer_initialized")
            files[states_path(prefix, epoch)] = [self._default._updater.get_states()]
        write_files(files)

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
        """Bind the default bucket, whose shapes these are."""
        if self._stays_bound(force_rebind):
            return
        if shared_module is not None:
            raise NotOffered("shared_module for a BucketingModule")
        default = self._default
        default._pools = [TakingTurns() for _ in default._context]
        default.bind(
            data_shapes, label_shapes, for_training, inputs_need_grad, True, None, grad_req
        )
        self._restart(default)
        self._grad_req = grad_req if isinstance(grad_req, str) else default._exec_group.requests
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def switch_bucket(
        self, bucket_key: Hashable, data_shapes: Any, label_shapes: Any = None
    ) -> None:
        """Make a bucket the current one. The shapes are used only if it is new."""
        self._curr_module = self._bucket(bucket_key, data_shapes, label_shapes)
        self._curr_bucket_key = bucket_key

    def init_params(
        self,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        self._default.init_params(
            initializer, arg_params, aux_params, allow_missing, force_init, allow_extra
        )
        self.params_initialized = True

    def get_params(self) -> tuple[Params, Params]:
        return self._default.get_params()

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = DEFAULT_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        if self._keeps_optimizer(force_init):
            return
        default = self._default
        default.init_optimizer(kvstore, optimizer, optimizer_params, force_init)
        for module in self._buckets.values():
            module.borrow_optimizer(default)
        self.optimizer_initialized, self._resumed, default._resumed = True, default._resumed, False

    def save_optimizer_states(self, fname: PathLike) -> None:
        self._default.save_optimizer_states(fname)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._require("optimizer_initialized")
        self._default._updater._load_states(fname)
        self._resumed = True

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: Any = None) -> None:
        """Bind the batch's bucket if it is new. The current bucket stays as it is."""
        self._bucket(*self._described(data_batch))

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        self.switch_bucket(*self._described(data_batch))
        self._last_run = self._curr_module
        self._curr_module.forward(data_batch, is_train=is_train)

    def backward(self, out_grads: Any = None) -> None:
        if self._last_run not in (None, self._curr_module):
            raise MXNetError("the last batch was another bucket's", "call forward again")
        self._curr_module.backward(out_grads)

    def update(self) -> None:
        self._curr_module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._curr_module.get_states(merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        self._curr_module.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._curr_module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._buckets.values():
            module.install_monitor(mon)
        self._monitor = mon

    def _restart(self, default: Module) -> None:
        """Forget all the other buckets."""
        self._default = self._curr_module = default
        self._curr_bucket_key = self._default_bucket_key
        self._buckets = {self._curr_bucket_key: default}
        self._last_run = None

    def _new_module(self, key: Hashable) -> Module:
        with NameManager():  # so that layers without names get the same ones in every bucket
            made = self._sym_gen(key)
        if not isinstance(made, list | tuple) or len(made) != 3:
            raise TypeError(f"sym_gen must return (symbol, data_names, label_names), not {made!r}")
        symbol, fixed = self._loaded.get(key, made[0]), self._fixed_param_names
        if fixed and key != self._default_bucket_key:
            fixed = list(set(fixed).intersection(symbol.list_arguments()))
        return Module(symbol, made[1], made[2], fixed_param_names=fixed, **self._settings)

    def _bucket(self, key: Hashable, data_shapes: Any, label_shapes: Any) -> Module:
        self._require("binded")
        if key in self._buckets:
            return self._buckets[key]
        module, default = self._new_module(key), self._default
        order = {name: at for at, name in enumerate(default._param_names + default._aux_names)}
        names = module._param_names + module._aux_names
        if extra := [name for name in names if name not in order and not is_unlisted_label(name)]:
            raise MXNetError(
                f"bucket {key!r} has {name_some(extra)}, which the default bucket lacks",
                "make default_bucket_key a bucket that has every parameter",
            )
        # Ranks may be in different buckets, and must still sum their gradients in one order.
        module._param_names.sort(key=lambda name: order.get(name, len(order)))
        module._pools, module._monitor = default._pools, self._monitor
        purpose = self.for_training, self.inputs_need_grad
        try:
            module.bind(data_shapes, label_shapes, *purpose, False, default, self._grad_req)
        except MXNetError as error:
            raise error.at(f"bucket {key!r}") from None
        self._buckets[key] = module
        return module

    def _described(self, batch: DataBatch) -> tuple[Hashable, Any, Any]:
        """A batch's key and shapes. Where it does not describe its arrays, the default's do."""
        self._require("binded", "params_initialized")
        key = getattr(batch, "bucket_key", None)
        key = self._default_bucket_key if key is None else key
        if key in self._buckets:
            return key, None, None

        def shapes(kind: str) -> Any:
            pairs = getattr(self._default, f"{kind}_shapes") or (), getattr(batch, kind, ()) or ()
            return getattr(batch, f"provide_{kind}", None) or [
                DataDesc(desc.name, array.shape, desc.dtype, desc.layout)
                for desc, array in zip(*pairs, strict=False)
            ]

        return key, shapes("data"), shapes("label")


def _symbol_path(prefix: PathLike, key: Hashable) -> str:
    return symbol_path(f"{os.fspath(prefix)}-{key}")


def _buckets_path(prefix: PathLike) -> str:
    return f"{os.fspath(prefix)}.buckets"
