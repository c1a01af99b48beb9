"""What every optimizer has: rates, their factors, counts, and a way to run its rule."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, SupportsFloat, cast

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import Array, require_type
from minigraph.graph.attributes import make_op
from minigraph.graph.formula import working_type
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup
from minigraph.ndarray.imperative import copy_tensor, invoke
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.ndarray.sparse import RowSparseNDArray
from minigraph.ndarray.updates import Update, copy_rows, update_rows
from minigraph.runtime.context import require_one_device
from minigraph.symbol.symbol import Symbol
from minigraph.train.catalogue import Catalogue
from minigraph.train.lr_scheduler import LRScheduler, settle_base_rate

_catalogue: Catalogue[Optimizer] = Catalogue("optimizer", not_offered=["groupadagrad"])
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
    _decayed: tuple[str, ...] = "_weight", "_gamma"
    # Attributes that change as it runs, and so are always saved with the states.
    _progress: tuple[str, ...] = ()
    # Whether its rule draws random numbers, which differ between the ranks of a job.
    _is_random = False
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
        undecayed = {name: 0.0 for name in names if not name.endswith(self._decayed)}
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
        return all(
            getattr(method, "__module__", "").startswith(f"{__package__}.") for method in methods
        )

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

    def _update_count(self, index: Index | list[Index] | tuple[Index, ...]) -> None:
        for each in index if isinstance(index, list | tuple) else [index]:
            count = self._index_update_count.get(each, self.begin_num_update) + 1
            self._index_update_count[each], self.num_update = count, max(count, self.num_update)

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
        operator: str | type[Op],
        index: Index,
        weight: NDArray,
        grad: NDArray,
        states: Sequence[NDArray],
        **attrs: Any,
    ) -> None:
        """Count an update, and run one of the update operators in place."""
        self._update_count(index)
        self._apply(operator, index, [weight, grad, *states], self._rates(index), **attrs)

    def _rates(self, index: Index) -> Sequence[float]:
        """The last inputs of its operator, for the update that has just been counted."""
        return [self._get_lr(index)]

    def _correction(self, index: Index, decay: float) -> float:
        """What undoes the bias of a running mean that started from zero."""
        return 1 / (1 - decay ** self._index_update_count[index])

    def _own(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def _apply(
        self,
        operator: str | type[Op],
        index: Index,
        arrays: Sequence[NDArray],
        rates: Sequence[float],
        **attrs: Any,
    ) -> None:
        weight, grad, *states = arrays
        attrs = {
            "wd": self._get_wd(index),
            "rescale_grad": self.rescale_grad,
            "clip_gradient": self.clip_gradient or -1,
            **attrs,
        }
        if states and states[0].dtype == np.float16:  # from an older file, or from a subclass
            widened = self._widened([state.asnumpy() for state in states])
            for state, values in zip(states, widened, strict=True):
                state._tensor = from_host(values, state.context).tostype(state.stype)._tensor
        tensors, ctx = [array._tensor for array in arrays], weight.context
        settings = {key: float(value) for key, value in attrs.items()}
        op = _update_operator(cast(Hashable, operator), **settings)
        if self._postponed is not None:
            self._postponed.append(Update(op, tensors, [float(rate) for rate in rates]))
            return
        dtype = working_type(np.dtype(weight.dtype))
        tensors += [nd.full((), rate, ctx, dtype)._tensor for rate in rates]
        if self._is_lazy(index, weight, grad):
            update_rows(op, tensors)
            return
        require_one_device(ctx, [array.context for array in arrays])
        tensors[1] = (grad if grad.stype == "default" else grad.tostype("default"))._tensor
        copy_tensor(invoke(op, tensors, ctx, tensors[:1])[0], tensors[0])


@functools.lru_cache(maxsize=256)
def _update_operator(operator: str | type[Op], **attrs: float) -> Op:
    """Parsing the same attributes for every weight would take longer than a GPU's whole update."""
    return make_op(lookup(operator) if isinstance(operator, str) else operator, attrs)
