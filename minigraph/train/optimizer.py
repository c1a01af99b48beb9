"""`mx.optimizer`: MXNet 1.9's update rules, each run as one operator."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, SupportsFloat

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import require_type
from minigraph.graph.attributes import make_op
from minigraph.graph.formula import working_type
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.updates import JointUpdate, Update
from minigraph.symbol.symbol import Symbol
from minigraph.train import optimizer_state
from minigraph.train.catalogue import Catalogue
from minigraph.train.lr_scheduler import LRScheduler

__all__ = [
    "NAG",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Optimizer",
    "RMSProp",
    "Updater",
    "create",
    "get_updater",
    "register",
]

_catalogue: Catalogue[Optimizer] = Catalogue("optimizer")
register, create = _catalogue.register, _catalogue.create

Index = int | str


class Optimizer:
    """Override `create_state` and `update`.

    Only parameters named ..._weight or ..._gamma decay, unless `wd_mult` says otherwise.
    """

    register, create_optimizer = staticmethod(register), staticmethod(create)
    # While this is a list, `_run` adds its updates to it, for the caller to run together.
    _postponed: list[Update] | None = None

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: LRScheduler | None = None,
        sym: Symbol | None = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
    ) -> None:
        require_type(learning_rate, SupportsFloat | None, "learning_rate", "a number")
        require_type(wd, SupportsFloat, "wd", "a number")
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler, self.multi_precision = lr_scheduler, multi_precision
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.idx2name = dict(param_idx2name or {})
        self._attrs = sym.attr_dict() if sym is not None else {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise ValueError("the learning rate cannot be set, as a scheduler decides it")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: Mapping[Any, float]) -> None:
        """Factors for the rate, by parameter name or index. They come before the symbol's own."""
        self.lr_mult = {**self._declared("__lr_mult__"), **args_lr_mult}

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        undecayed = [
            name for name in self.idx2name.values() if not name.endswith(("_weight", "_gamma"))
        ]
        self.wd_mult = {
            **dict.fromkeys(undecayed, 0.0),
            **self._declared("__wd_mult__"),
            **args_wd_mult,
        }

    def create_state(self, index: Index, weight: NDArray) -> Any:
        """What `update` keeps for one weight: None, an array, or a tuple of such."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.astype(np.float32)
        return master, self.create_state(index, master)

    def update_multi_precision(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        if not self._has_master(weight):
            self.update(index, weight, grad, state)
        elif self._postponed is None:
            self.update(index, state[0], grad.astype(np.float32), state[1])
            nd.cast(state[0], weight.dtype, out=weight)
        else:
            self.update(index, state[0], grad, state[1])
            self._postponed[-1] = self._postponed[-1]._replace(rounded=weight._tensor)

    @property
    def _is_built_in(self) -> bool:
        """A user's own method may read a weight straight after it has asked for its update."""
        methods = self.update, self.update_multi_precision
        return all(getattr(method, "__module__", None) == __name__ for method in methods)

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def _declared(self, key: str) -> dict[Any, float]:
        return {name: float(attrs[key]) for name, attrs in self._attrs.items() if key in attrs}

    def _update_count(self, index: Index) -> None:
        count = self._index_update_count.get(index, self.begin_num_update) + 1
        self._index_update_count[index], self.num_update = count, max(count, self.num_update)

    def _factor(self, factors: Mapping[Any, float], index: Index) -> float:
        return factors.get(index, factors.get(self.idx2name.get(index), 1.0))

    def _get_lr(self, index: Index) -> float:
        return self.learning_rate * self._factor(self.lr_mult, index)

    def _get_wd(self, index: Index) -> float:
        return self.wd * self._factor(self.wd_mult, index)

    def _run(
        self,
        operator: str,
        index: Index,
        weight: NDArray,
        grad: NDArray,
        states: Sequence[NDArray],
        **attrs: Any,
    ) -> None:
        """Count an update, and run one of the update operators in place."""
        self._update_count(index)
        step_size = self._step_size(index)
        attrs.update(
            wd=self._get_wd(index),
            rescale_grad=self.rescale_grad,
            clip_gradient=self.clip_gradient or -1,
        )
        if self._postponed is None:
            rate = nd.full((), step_size, weight.context, working_type(np.dtype(weight.dtype)))
            NDArray._call(operator, weight, grad, *states, rate, out=weight, **attrs)
        else:
            tensors = [array._tensor for array in (weight, grad, *states)]
            op = _update_operator(operator, **{key: float(value) for key, value in attrs.items()})
            self._postponed.append(Update(op, tensors, float(step_size)))

    def _step_size(self, index: Index) -> float:
        return self._get_lr(index)


@functools.lru_cache(maxsize=256)
def _update_operator(name: str, **attrs: float) -> Op:
    """Parsing the same attributes for every weight would take longer than a GPU's whole update."""
    return make_op(lookup(name), attrs)


def _zeros_like(weight: NDArray, count: int) -> tuple[NDArray, ...]:
    return tuple(nd.zeros(weight.shape, weight.context, weight.dtype) for _ in range(count))


@register
class SGD(Optimizer):
    _with_momentum = "sgd_mom_update"

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = momentum

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros_like(weight, 1)[0] if self.momentum else None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._descend("", index, weight, grad, state)

    def update_multi_precision(
        self, index: Index, weight: NDArray, grad: NDArray, state: Any
    ) -> None:
        if self._has_master(weight) and type(self).update is SGD.update:
            self._descend("mp_", index, weight, grad, state[1], state[0])
        else:
            super().update_multi_precision(index, weight, grad, state)

    def _descend(
        self,
        prefix: str,
        index: Index,
        weight: NDArray,
        grad: NDArray,
        velocity: Any,
        *master: NDArray,
    ) -> None:
        if velocity is None:
            self._run(f"{prefix}sgd_update", index, weight, grad, master)
        else:
            self._run(
                prefix + self._with_momentum,
                index,
                weight,
                grad,
                (velocity, *master),
                momentum=self.momentum,
            )


@register
class NAG(SGD):
    _with_momentum = "nag_mom_update"


@register
class Adam(Optimizer):
    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros_like(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run(
            "adam_update",
            index,
            weight,
            grad,
            state,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
        )

    def _step_size(self, index: Index) -> float:
        count = self._index_update_count[index]
        return self._get_lr(index) * math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)


@register
class RMSProp(Optimizer):
    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon = gamma1, gamma2, epsilon
        self.centered, self.clip_weights = centered, clip_weights

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros_like(weight, 3 if self.centered else 1)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        attrs = {
            "gamma1": self.gamma1,
            "epsilon": self.epsilon,
            "clip_weights": self.clip_weights or -1,
        }
        if self.centered:
            self._run("rmspropalex_update", index, weight, grad, state, gamma2=self.gamma2, **attrs)
        else:
            self._run("rmsprop_update", index, weight, grad, state, **attrs)


@register
class AdaGrad(Optimizer):
    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.float_stable_eps = eps

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros_like(weight, 1)[0]

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run("_adagrad_update", index, weight, grad, [state], epsilon=self.float_stable_eps)


@register
class AdaDelta(Optimizer):
    def __init__(self, rho: float = 0.90, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros_like(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run(
            "_adadelta_update", index, weight, grad, state, rho=self.rho, epsilon=self.epsilon
        )


class Updater:
    """Applies an optimizer, and keeps each weight's state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._loaded: dict[Index, Any] = {}  # on the CPU, until its weight's device is known

    def __call__(self, index: Index, grad: NDArray, weight: NDArray) -> None:
        if index in self._loaded:
            self.states[index] = optimizer_state.placed(self._loaded.pop(index), weight.context)
        elif index not in self.states:
            self.states[index] = self.optimizer.create_state_multi_precision(index, weight)
        self.optimizer.update_multi_precision(index, weight, grad, self.states[index])

    def _update_all(
        self, joint: JointUpdate, updates: Sequence[tuple[Index, NDArray, NDArray]]
    ) -> None:
        """Call this updater with each (index, grad, weight), as one program where that can be."""
        optimizer = self.optimizer
        postponed: list[Update] = []
        can_wait = optimizer._is_built_in
        try:
            for index, grad, weight in updates:
                is_dense = weight.stype == grad.stype == "default"
                optimizer._postponed = postponed if can_wait and is_dense else None
                self(index, grad, weight)
        finally:
            optimizer._postponed = None
        if postponed:
            joint.run(postponed)

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """The states, the counts of updates, and the random generators' states."""
        own = self.optimizer
        states = {**self.states, **self._loaded}
        saved = optimizer_state.Saved(
            type(own).__name__, own.num_update, own._index_update_count, own.idx2name, states
        )
        return optimizer_state.dumps(saved)

    def set_states(self, states: bytes) -> None:
        own = self.optimizer
        saved = optimizer_state.restore(states, type(own).__name__, own.idx2name)
        own.num_update, own._index_update_count = saved.num_update, dict(saved.counts)
        self.states, self._loaded = {}, dict(saved.states)


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
