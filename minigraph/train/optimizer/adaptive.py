"""Optimizers that scale each element's step by the history of its gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import Array
from minigraph.ndarray.ndarray import NDArray
from minigraph.ops import update_variants as rules
from minigraph.train.optimizer.base import Index, Optimizer, register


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

    def _rates(self, index: Index) -> Sequence[float]:
        count = self._index_update_count[index]
        return [self._get_lr(index) * math.sqrt(1 - self.beta2**count) / (1 - self.beta1**count)]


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


@register
class Adamax(Optimizer):
    """Adam with the largest recent gradient as its divisor. The default rate is 0.002."""

    _default_rate = 0.002

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run(rules.AdamaxUpdate, index, weight, grad, state, **self._own("beta1", "beta2"))

    def _rates(self, index: Index) -> Sequence[float]:
        return [self._get_lr(index) * self._correction(index, self.beta1)]


@register
class Nadam(Optimizer):
    """Adam with Nesterov's momentum. The default rate is 0.001."""

    _default_rate = 0.001
    _progress = ("m_schedule",)

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        schedule_decay: float = 0.004,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.schedule_decay = schedule_decay
        self.m_schedule = 1.0  # as in MXNet, the product of the momenta of all weights' updates

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        attrs = self._own("beta1", "beta2", "epsilon")
        self._run(rules.NadamUpdate, index, weight, grad, state, **attrs)

    def _rates(self, index: Index) -> Sequence[float]:
        count = self._index_update_count[index]
        now, later = (
            self.beta1 * (1 - 0.96 ** (step * self.schedule_decay) / 2)
            for step in (count, count + 1)
        )
        self.m_schedule *= now
        first, ahead = later / (1 - self.m_schedule * later), (1 - now) / (1 - self.m_schedule)
        return self._get_lr(index), first, self._correction(index, self.beta2), ahead


@register
class FTML(Optimizer):
    """Follow the moving leader."""

    def __init__(
        self, beta1: float = 0.6, beta2: float = 0.999, epsilon: float = 1e-8, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 3)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        attrs = self._own("beta1", "beta2", "epsilon")
        self._run(rules.FtmlUpdate, index, weight, grad, state, **attrs)

    def _rates(self, index: Index) -> Sequence[float]:
        corrections = (self._correction(index, beta) for beta in (self.beta1, self.beta2))
        return self._get_lr(index), *corrections


@register
class Ftrl(Optimizer):
    """Follow the regularised leader, with the L1 penalty `lamda1`. The default rate is 0.1.

    A row_sparse weight changes only in the rows that a row_sparse gradient stores.
    """

    _default_rate = 0.1

    def __init__(
        self,
        lamda1: float = 0.01,
        learning_rate: float | None = None,
        beta: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.lamda1, self.beta = lamda1, beta

    def _is_lazy(self, index: Index, weight: NDArray, grad: NDArray) -> bool:
        return weight.stype == grad.stype == "row_sparse"

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        self._run(rules.FtrlUpdate, index, weight, grad, state, **self._own("lamda1", "beta"))
