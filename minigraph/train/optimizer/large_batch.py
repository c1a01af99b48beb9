"""Optimizers for very large batches, which give each layer a rate of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import require_choice, require_count
from minigraph.ndarray.ndarray import NDArray
from minigraph.ops import update_variants as rules
from minigraph.train.optimizer.base import Index, Optimizer, register

# The power of the share of the warm-up that has passed. With "lars", norms decide instead.
_WARMUPS = {"linear": 1.0, "power2": 2.0, "sqrt": 0.5, "lars": None}


@register
class LARS(Optimizer):
    """SGD whose rate is scaled by `eta` * |weight| / (|gradient| + wd * |weight| + `eps`).

    Names that end in bias, gamma or beta are not scaled, and only ..._weight decays. With
    `momentum_correction`, the momentum follows a change of the rate. `lazy_update` is as for SGD.
    """

    _decayed = ("_weight",)
    _progress = ("_last_rates",)

    def __init__(
        self,
        momentum: float = 0.0,
        lazy_update: bool = True,
        eta: float = 0.001,
        eps: float = 0,
        momentum_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if eta <= 0:
            raise ValueError(f"eta must be positive, not {eta}")
        self.momentum, self.momentum_correction = momentum, momentum_correction
        self.lazy_update, self.eta, self.eps = lazy_update, eta, eps
        self._last_rates: dict[Index, float] = {}

    def _skips_absent_rows(self, index: Index) -> bool:
        return self.lazy_update

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 1)[0]

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        is_scaled = not str(self.idx2name.get(index, index)).endswith(("bias", "gamma", "beta"))
        if not self._is_lazy(index, weight, grad):
            attrs = {"eta": self.eta * is_scaled, "eps": self.eps}
            self._run(rules.LarsUpdate, index, weight, grad, [state], **attrs)
            return
        self._update_count(index)  # a lazy update runs on the host, and sees only some rows
        rate, momentum = self._rates(index)
        size, slope = _norm(weight), _norm(grad) * abs(self.rescale_grad)
        if is_scaled and size and slope:
            rate *= self.eta * size / (slope + self._get_wd(index) * size + self.eps)
        self._apply("sgd_mom_update", index, [weight, grad, state], [rate], momentum=momentum)

    def _rates(self, index: Index) -> Sequence[float]:
        rate = self.learning_rate
        last, self._last_rates[index] = self._last_rates.get(index), rate
        change = rate / last if self.momentum_correction and last else 1
        return self._get_lr(index), self.momentum * change


def _norm(array: NDArray) -> float:
    stored = array if array.stype == "default" else array.data
    return float(np.sqrt(np.square(stored.asnumpy(), dtype=np.float64).sum()))


@register
class LBSGD(Optimizer):
    """SGD that takes a step for every `batch_scale` gradients, with their mean.

    Over the warm-up, the rate rises to `batch_scale` times its own. With the strategy "lars", the
    norms of the weight and its gradient scale it instead.
    """

    def __init__(
        self,
        momentum: float = 0.0,
        multi_precision: bool = False,
        warmup_strategy: str = "linear",
        warmup_epochs: int = 5,
        batch_scale: int = 1,
        updates_per_epoch: int = 32,
        begin_epoch: int = 0,
        num_epochs: int = 60,
        **kwargs: Any,
    ) -> None:
        super().__init__(multi_precision=multi_precision, **kwargs)
        require_choice(warmup_strategy, _WARMUPS, "warmup_strategy")
        require_count(batch_scale, "batch_scale")
        self.momentum, self.batch_scale, self.num_epochs = momentum, batch_scale, num_epochs
        self.warmup_strategy, self.warmup_epochs = warmup_strategy, warmup_epochs
        self.updates_per_epoch = updates_per_epoch
        self.init_updates = begin_epoch * updates_per_epoch

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        rate = self._get_lr(index)  # as in MXNet, the scheduler is asked before the count moves
        self._update_count(index)
        count = self._index_update_count[index] - self.begin_num_update + self.init_updates
        self._apply(
            rules.LargeBatchUpdate,
            index,
            [weight, grad, *state],
            [rate * self._warmup(count), count % self.batch_scale == 0],
            rescale_grad=1,
            scale=self.rescale_grad,
            is_adaptive=self.warmup_strategy == "lars",
            **self._own("momentum", "batch_scale"),
        )

    def _warmup(self, count: int) -> float:
        power, steps = _WARMUPS[self.warmup_strategy], self.warmup_epochs * self.updates_per_epoch
        if power is None:
            return 1
        return 1 + (self.batch_scale - 1) * (math.pow(count / steps, power) if count < steps else 1)


@register
class LAMB(Optimizer):
    """Adam whose step has the length rate * |weight|. The bounds limit that norm.

    The default rate is 0.001.
    """

    _default_rate = 0.001

    def __init__(
        self,
        learning_rate: float | None = None,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-6,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        bias_correction: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.lower_bound, self.upper_bound = lower_bound, upper_bound
        self.bias_correction = bias_correction

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return self._new_states(weight, 2)

    def update(self, index: Index, weight: NDArray, grad: NDArray, state: Any) -> None:
        attrs = self._own("beta1", "beta2", "epsilon")
        attrs.update(lower_bound=self.lower_bound or 0, upper_bound=self.upper_bound or math.inf)
        self._run(rules.LambUpdate, index, weight, grad, state, **attrs)

    def _rates(self, index: Index) -> Sequence[float]:
        betas = (self.beta1, self.beta2) if self.bias_correction else (0, 0)
        return self._get_lr(index), *(self._correction(index, beta) for beta in betas)
