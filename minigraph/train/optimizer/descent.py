"""Stochastic gradient descent and its variants."""

from __future__ import annotations

import warnings
from typing import Any

from minigraph.ndarray.ndarray import NDArray
from minigraph.ops import update_variants as rules
from minigraph.train.optimizer.base import Index, Optimizer, register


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
class ccSGD(SGD):
    """An old name for SGD."""


@register
class Signum(Optimizer):
    """It steps by the sign of the momentum. `wd_lh` decays the weight apart from its gradient."""

    def __init__(
        self,
        learning_rate: float | None = None,
        momentum: float = 0.9,
        wd_lh: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.momentum, self.wd_lh = momentum, wd_lh

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 1)[0] if self.momentum else None

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        if state is None:
            self._run(
                rules.SignUpdate, index, weight, grad, (), wd=self._get_wd(index) + self.wd_lh
            )
        else:
            attrs = self._own("momentum", "wd_lh")
            self._run(rules.SignumUpdate, index, weight, grad, [state], **attrs)


@register
class SGLD(Optimizer):
    """Langevin dynamics: half a step of SGD, and normal noise whose variance is the rate."""

    _is_random = True

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run(rules.LangevinUpdate, index, weight, grad, ())


@register
class DCASGD(Optimizer):
    """SGD that corrects a late gradient, by `lamda`, for how far the weight has moved since."""

    def __init__(self, momentum: float = 0.0, lamda: float = 0.04, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self.lamda = momentum, lamda

    def create_state(self, index: Index, weight: NDArray) -> Any:
        velocity, previous = self._new_states(weight, 2)
        return velocity, weight.copyto(previous)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        attrs = self._own("momentum", "lamda")
        self._run(rules.DelayCompensatedUpdate, index, weight, grad, state, **attrs)


@register
class Test(Optimizer):
    """It adds the gradient to the weight, which makes a key-value store easy to check."""

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._update_count(index)
        self._apply("sgd_update", index, [weight, grad], [-1], wd=0, clip_gradient=-1)
