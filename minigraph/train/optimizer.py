"""`mx.optimizer`: MXNet 1.9's update rules, each run as one operator."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, SupportsFloat

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array, require_type
from minigraph.graph.attributes import make_op
from minigraph.graph.formula import working_type
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.ndarray.sparse import RowSparseNDArray
from minigraph.ndarray.updates import JointUpdate, Update, copy_rows, update_rows
from minigraph.symbol.symbol import Symbol
from minigraph.train import optimizer_state
from minigraph.train.catalogue import Catalogue
from minigraph.train.lr_scheduler import LRScheduler, settle_base_rate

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
register = _catalogue.register

Index = int | str


def create(name: str | Optimizer, *args: Any, **kwargs: Any) -> Optimizer:
    """The optimizer that is registered under a name, with these settings."""
    return _catalogue.create(name, *args, **kwargs)


class Optimizer:
    """Override `create_state` and `update`.

    Only parameters named ..._weight or ..._gamma decay, unless `wd_mult` says otherwise.
    """

    register, create_optimizer = staticmethod(register), staticmethod(create)
    # While this is a list, `_run` adds its updates to it, for the caller to run together.
    _postponed: list[Update] | None = None
    _default_rate = 0.01
    # The defaults below are the class's, since an optimizer from an older pickle has none.
    param_dict: Mapping[Any, Any] = MappingProxyType({})
    # The parameters of the modules that use it, with their variables' attributes.
    _adopted: Mapping[str, Mapping[str, str]] = MappingProxyType({})
    # For lr_mult and wd_mult, the factors that follow from names and attributes alone.
    _implied: Mapping[str, Mapping[Any, float]] = MappingProxyType({})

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
        param_dict: Mapping[Any, Any] | None = None,
    ) -> None:
        require_type(learning_rate, SupportsFloat | None, "learning_rate", "a number")
        require_type(wd, SupportsFloat, "wd", "a number")
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = self._default_rate if learning_rate is None else learning_rate
        self.lr_scheduler, self.multi_precision = lr_scheduler, multi_precision
        if lr_scheduler is not None:
            settle_base_rate(lr_scheduler, self.lr, is_chosen=learning_rate is not None)
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.idx2name = dict(param_idx2name or {})
        self.param_dict = param_dict or {}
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
        self.lr_mult = self._factors("lr_mult", {}, args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Any, float]) -> None:
        names = *self.idx2name.values(), *self._adopted
        undecayed = {name: 0.0 for name in names if not name.endswith(("_weight", "_gamma"))}
        self.wd_mult = self._factors("wd_mult", undecayed, args_wd_mult)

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
            self._copy_changes(index, grad, state[0], weight)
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

    def _factors(
        self, kind: str, defaults: Mapping[Any, float], given: Mapping[Any, float]
    ) -> dict[Any, float]:
        key, variables = f"__{kind}__", (*self._adopted.items(), *self._attrs.items())
        declared = {name: float(attrs[key]) for name, attrs in variables if key in attrs}
        implied = {**defaults, **declared}
        used = {name: factor for name, factor in implied.items() if name not in given}
        self._implied = {**self._implied, kind: used}
        return {**implied, **given}

    def _adopt(self, sym: Symbol, names: Iterable[str]) -> None:
        """Learn a module's parameters and their factors. Factors that the user set stay."""
        attrs = sym.attr_dict()
        own = {name: attrs.get(name, {}) for name in names}
        self._adopted = {**self._adopted, **own}
        self.idx2name = self.idx2name or dict(enumerate(own))
        for kind in "lr_mult", "wd_mult":
            implied = self._implied.get(kind, {})
            given = {key: x for key, x in getattr(self, kind).items() if implied.get(key) != x}
            getattr(self, f"set_{kind}")(given)

    def _update_count(self, index: Index) -> None:
        count = self._index_update_count.get(index, self.begin_num_update) + 1
        self._index_update_count[index], self.num_update = count, max(count, self.num_update)

    def _factor(self, kind: str, index: Index) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        factors: Mapping[Any, float] = getattr(self, kind)
        return factors.get(index, factors.get(self.idx2name.get(index), 1.0))

    def _get_lr(self, index: Index) -> float:
        return self.learning_rate * self._factor("lr_mult", index)

    def _get_wd(self, index: Index) -> float:
        return self.wd * self._factor("wd_mult", index)

    def _skips_absent_rows(self, index: Index) -> bool:
        return False

    def _is_lazy(self, index: Index, weight: NDArray, grad: NDArray) -> bool:
        """Whether the built-in rule changes only the rows that the gradient stores."""
        return (
            grad.stype == "row_sparse" and weight.stype != "csr" and self._skips_absent_rows(index)
        )

    def _copy_changes(self, index: Index, grad: NDArray, weight: NDArray, other: NDArray) -> None:
        """Bring another copy of a weight up to date, after an update by `grad`."""
        if self._is_built_in and self._is_lazy(index, weight, grad):
            assert isinstance(grad, RowSparseNDArray)
            copy_rows(weight._tensor, other._tensor, grad._tensor.value.indices)
        elif weight.dtype != other.dtype:
            nd.cast(weight, other.dtype, out=other)
        else:
            weight.copyto(other)

    def _new_states(self, weight: NDArray, count: int) -> tuple[NDArray, ...]:
        """A user's own rule may count on states of the weight's type."""
        dtype = np.float32 if weight.dtype == np.float16 and self._is_built_in else weight.dtype
        return tuple(nd.zeros(weight.shape, weight.context, dtype) for _ in range(count))

    def _widened(self, states: Sequence[Array]) -> Sequence[Array]:
        """float16 states as float32. A sum that has overflowed would stop its weight for good."""
        largest = float(np.finfo(np.float16).max)
        return [state.astype(np.float32).clip(-largest, largest) for state in states]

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
        if states and states[0].dtype == np.float16:  # from an older file, or from a subclass
            widened = self._widened([state.asnumpy() for state in states])
            for state, values in zip(states, widened, strict=True):
                state._tensor = from_host(values, state.context).tostype(state.stype)._tensor
        tensors = [array._tensor for array in (weight, grad, *states)]
        op = _update_operator(operator, **{key: float(value) for key, value in attrs.items()})
        if self._postponed is not None:
            self._postponed.append(Update(op, tensors, float(step_size)))
            return
        rate = nd.full((), step_size, weight.context, working_type(np.dtype(weight.dtype)))
        if self._is_lazy(index, weight, grad):
            update_rows(op, [*tensors, rate._tensor])
        else:
            dense = grad if grad.stype == "default" else grad.tostype("default")
            NDArray._call(operator, weight, dense, *states, rate, out=weight, **attrs)

    def _step_size(self, index: Index) -> float:
        return self._get_lr(index)


@functools.lru_cache(maxsize=256)
def _update_operator(name: str, **attrs: float) -> Op:
    """Parsing the same attributes for every weight would take longer than a GPU's whole update."""
    return make_op(lookup(name), attrs)


@register
class SGD(Optimizer):
    """With `lazy_update`, a row_sparse gradient changes only the rows that it stores."""

    _with_momentum = "sgd_mom_update"
    lazy_update = True

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lazy_update = momentum, lazy_update

    def _skips_absent_rows(self, index: Index) -> bool:
        return self.lazy_update

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 1)[0] if self.momentum else None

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

    def __init__(
        self, momentum: float = 0.0, lazy_update: bool | None = None, **kwargs: Any
    ) -> None:
        if lazy_update and momentum:
            warnings.warn("NAG with momentum takes no notice of lazy_update", stacklevel=2)
        super().__init__(momentum, lazy_update is None or lazy_update, **kwargs)

    def _skips_absent_rows(self, index: Index) -> bool:
        return self.lazy_update and not self.momentum  # without momentum, it is SGD


@register
class Adam(Optimizer):
    """The default rate is 0.001. `lazy_update` is as for SGD."""

    _default_rate = 0.001
    lazy_update = True

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lazy_update = lazy_update

    def _skips_absent_rows(self, index: Index) -> bool:
        return self.lazy_update

    def _widened(self, states: Sequence[Array]) -> Sequence[Array]:
        """Where the squares have underflowed, the next step would be divided by epsilon alone."""
        mean, var = super()._widened(states)
        return mean, np.where(var == 0, mean * mean, var)

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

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
    """The default rate is 0.001. `gamma2` is a momentum, which only the centred form has."""

    _default_rate = 0.001

    def __init__(
        self,
        learning_rate: float | None = None,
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
        return self._new_states(weight, 3 if self.centered else 1)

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

    def _skips_absent_rows(self, index: Index) -> bool:
        return not self._get_wd(index)  # without decay, a gradient of zero changes nothing

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 1)[0]

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run("_adagrad_update", index, weight, grad, [state], epsilon=self.float_stable_eps)


@register
class AdaDelta(Optimizer):
    def __init__(self, rho: float = 0.90, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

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
        """The states, the counts of updates, and the random generators' states.

        `dump_optimizer` adds the optimizer's settings, which `set_states` then restores.
        """
        own = self.optimizer
        if dump_optimizer and own.lr_scheduler is not None:
            warnings.warn("the scheduler is not saved, so give it again to resume", stacklevel=2)
        states = {**self.states, **self._loaded}
        saved = optimizer_state.Saved(
            type(own).__name__,
            own.num_update,
            own._index_update_count,
            own.idx2name,
            states,
            self._settings() if dump_optimizer else {},
        )
        return optimizer_state.dumps(saved)

    def set_states(self, states: bytes) -> None:
        own = self.optimizer
        saved = optimizer_state.restore(states, type(own).__name__, own.idx2name)
        own.num_update, own._index_update_count = saved.num_update, dict(saved.counts)
        self.states, self._loaded = {}, dict(saved.states)
        for key in self._settings().keys() & saved.settings.keys():
            setattr(own, key, saved.settings[key])

    def _settings(self) -> dict[str, Any]:
        """The optimizer's factors, and those of its public attributes that are plain values."""
        return {
            key: value
            for key, value in vars(self.optimizer).items()
            if key in ("lr_mult", "wd_mult")
            or (
                isinstance(value, optimizer_state.Plain) and key[0] != "_" and key != "lr_scheduler"
            )
        }


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
