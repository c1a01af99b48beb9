"""Trainer: an optimizer's step for a set of parameters, over all contexts and ranks."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph import autograd
from minigraph import ndarray as nd
from minigraph.base import MXNetError, require_type
from minigraph.context import Context, cpu
from minigraph.formats.files import PathLike, write_files
from minigraph.gluon.parameter import Parameter, ParameterDict
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.updates import JointUpdate
from minigraph.train import kvstore as kv
from minigraph.train import optimizer as optimizers

__all__ = ["Trainer"]


class StaleGradientError(MXNetError, UserWarning):
    """MXNet raises a UserWarning, and scripts catch that."""


class Trainer:
    """Applies an optimizer, given by name or ready made, to a dict or a list of parameters.

    Gradients are summed over the contexts, and with the kvstore "dist_sync" over the ranks of an
    MPI job. With `update_on_kvstore=False`, `step` also leaves the sums in the gradients. With
    `kvstore=None`, each context's copy is trained on its own.
    """

    def __init__(
        self,
        params: ParameterDict | Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | optimizers.Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | kv.KVStore | None = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if isinstance(params, ParameterDict | Mapping):
            params = [params[name] for name in sorted(params)]
        require_type(params, list | tuple, "params", "a dict or a list of Parameters")
        for param in params:
            require_type(param, Parameter, "each of params", "a Parameter")
        self._params = list(dict.fromkeys(params))  # a shared one takes only one step
        self._param2idx = {param.name: index for index, param in enumerate(self._params)}
        self._contexts = self._params[0].list_ctx() if self._params else []
        for param in self._params:
            self._check_contexts(param, param.list_ctx())
        self._optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale, self._update_on_kvstore = self._optimizer.rescale_grad, update_on_kvstore
        if kvstore is not None and not isinstance(kvstore, kv.KVStore):
            kvstore = kv.create(kvstore)
        self._kvstore: Any = kvstore
        if compression_params and self._kvstore:
            self._kvstore.set_gradient_compression(compression_params)
        # Where gradients are summed, the first context takes the step and the others copy it.
        count = 1 if self._kvstore else max(len(self._contexts), 1)
        if count > 1 and any(param._stype != "default" for param in self._params):
            raise MXNetError("a sparse parameter on several contexts needs a kvstore")
        self._updaters = [optimizers.Updater(self._optimizer) for _ in range(count)]
        self._joint_updates = [JointUpdate() for _ in range(count)]
        self._params_to_init = list(self._params)
        self._totals: dict[Parameter, NDArray] = {}  # this step's sums over the replicas
        self._keeps_sums = False

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    @property
    def optimizer(self) -> optimizers.Optimizer:
        return self._optimizer

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Sum the gradients, divide them by `batch_size`, and update every parameter.

        A gradient that `backward` has not written since the last step is an error. With
        `ignore_stale_grad`, it is left out.
        """
        self._optimizer.rescale_grad = self._scale / batch_size
        if not ignore_stale_grad:
            self._refuse_stale()  # before anything has changed
        self._reduce_grads(keep=self._update_on_kvstore is False)
        self._update(ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """The first half of `step`. Call it to change the summed gradients before `update`."""
        self._reduce_grads(keep=True)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The second half of `step`."""
        self._optimizer.rescale_grad = self._scale / batch_size
        self._update(ignore_stale_grad)

    def save_states(self, fname: PathLike) -> None:
        """Save the optimizer's states, counts and settings, but not its scheduler."""
        with warnings.catch_warnings():  # a script makes its scheduler again with its Trainer
            warnings.filterwarnings("ignore", "the scheduler is not saved")
            write_files({fname: [self._updaters[0].get_states(dump_optimizer=True)]})

    def load_states(self, fname: PathLike) -> None:
        for updater in self._updaters:
            updater._load_states(fname)

    @property
    def _has_replicas(self) -> bool:
        return bool(self._kvstore) and len(self._contexts) * self._kvstore.num_workers > 1

    def _check_contexts(self, param: Parameter, contexts: list[Context]) -> None:
        if contexts != self._contexts:
            raise MXNetError(
                f"{param.name!r} is on {contexts}, but its Trainer is on {self._contexts}",
                "put all its parameters on the same contexts before you make the Trainer",
            )

    def _trained(self) -> list[tuple[int, Parameter]]:
        trained = [(n, x) for n, x in enumerate(self._params) if x._grad_req != "null" and x._data]
        for _, param in trained:
            self._check_contexts(param, param._ctx_list)
        return trained

    def _refuse_stale(self) -> None:
        for param in self._params:
            for array in param._copies() if param._grad_req != "null" else ():
                if not array._fresh_grad:
                    raise StaleGradientError(
                        f"backward has not written the gradient of {param.name!r} on "
                        f"{array.context} since the last step",
                        "check that the loss depends on it, or pass ignore_stale_grad=True",
                    )

    def _reduce_grads(self, keep: bool) -> None:
        """Subclasses replace `_allreduce_grads`, which therefore takes no argument."""
        self._keeps_sums = keep
        with autograd.pause():
            self._init_params()
            self._allreduce_grads()

    def _init_params(self) -> None:
        """Start all replicas from the first one's values, as soon as a parameter has any."""
        if self._has_replicas and (ready := [x for x in self._params_to_init if x._data]):
            self._params_to_init = [x for x in self._params_to_init if not x._data]
            self._kvstore._broadcast([_weights(param)[0] for param in ready])
            for param in ready:
                _spread(_weights(param))

    def _allreduce_grads(self) -> None:
        """Sum each gradient that is fresh on any replica. Its stale parts count as zero."""
        self._totals = {}
        if not self._has_replicas or not (params := [param for _, param in self._trained()]):
            return
        counts = nd.array([any(x._fresh_grad for x in p._copies()) for p in params], cpu())
        self._kvstore._sum([counts], "counting fresh gradients")
        totals = {}
        for param, count in zip(params, counts.asnumpy(), strict=True):
            grads = param.list_grad()
            pairs = zip(param._copies(), grads, strict=True)
            parts = [grad for array, grad in pairs if array._fresh_grad or not count]
            totals[param] = kv._total(parts or [_zeros_like(grads[0])], self._contexts[0])
            if count:
                self._totals[param] = totals[param]
        self._kvstore._sum(list(totals.values()))
        if self._keeps_sums:
            for param, total in totals.items():
                _spread([total, *param.list_grad()])
            self._totals = {param: param.list_grad()[0] for param in self._totals}

    def _update(self, ignore_stale_grad: bool = False) -> None:
        if not ignore_stale_grad:
            self._refuse_stale()
        optimizer, trained, totals = self._optimizer, self._trained(), self._totals
        counts = optimizer._index_update_count
        with autograd.pause():
            for number, updater in enumerate(self._updaters):
                updates = [
                    (index, totals.get(x, x.list_grad()[number]), _weights(x)[number])
                    for index, x in trained
                    if x in totals or x._copies()[number]._fresh_grad
                ]
                optimizer._index_update_count = dict(counts)  # a step counts once for all contexts
                updater._update_all(self._joint_updates[number], updates)
            if self._has_replicas:
                if optimizer._is_random:
                    self._kvstore._broadcast([weight for _, _, weight in updates])
                for index, grad, weight in updates:
                    for other in _weights(self._params[index])[1:]:
                        optimizer._copy_changes(index, grad, weight, other)
        self._totals = {}
        for _, param in trained:
            for array in param._copies():
                array._fresh_grad = False


def _weights(param: Parameter) -> list[NDArray]:
    return param._copies() if param._whole is None else [param._whole]


def _spread(arrays: Sequence[NDArray]) -> None:
    for other in arrays[1:]:
        arrays[0].copyto(other)


def _zeros_like(array: NDArray) -> NDArray:
    return nd.zeros(array.shape, array.context, array.dtype, array.stype)
