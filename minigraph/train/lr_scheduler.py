"""`mx.lr_scheduler`: the learning rate as a function of the number of updates.

None keeps any state, so a resumed run gets the rates that it would have had.
"""

from __future__ import annotations

import bisect
import math
import warnings
from collections.abc import Sequence
from typing import Any

from minigraph.base import require_choice

__all__ = [
    "CosineScheduler",
    "FactorScheduler",
    "LRScheduler",
    "MultiFactorScheduler",
    "PolyScheduler",
]


class _DefaultRate(float):
    """A rate that the user did not choose, and that therefore gives way to the optimizer's."""


_DEFAULT_RATE = _DefaultRate(0.01)


class LRScheduler:
    """For `warmup_steps`, the rate rises from `warmup_begin_lr`, or is "constant" at it."""

    def __init__(
        self,
        base_lr: float = _DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        require_choice(warmup_mode, ("linear", "constant"), "warmup_mode")
        if warmup_steps < 0 or warmup_begin_lr > base_lr:
            raise ValueError("warmup_steps cannot be negative, nor warmup_begin_lr above base_lr")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = (
            warmup_steps,
            warmup_begin_lr,
            warmup_mode,
        )

    def get_warmup_lr(self, num_update: int) -> float:
        share = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * share

    def __call__(self, num_update: int) -> float:
        return (
            self.get_warmup_lr(num_update)
            if num_update < self.warmup_steps
            else self._rate(num_update)
        )

    def _rate(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class FactorScheduler(LRScheduler):
    """Multiply by `factor` after every `step` updates, down to `stop_factor_lr`."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = _DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if step < 1 or factor > 1:
            raise ValueError("step must be at least 1, and factor at most 1")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _rate(self, num_update: int) -> float:
        drops = max(math.ceil(num_update / self.step) - 1, 0)
        return max(self.base_lr * self.factor**drops, self.stop_factor_lr if drops else 0)


class MultiFactorScheduler(LRScheduler):
    """Multiply by `factor` after each of the updates in `step`."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = _DEFAULT_RATE,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if list(step) != sorted(set(step)) or min(step, default=1) < 1 or factor > 1:
            raise ValueError("step must be a rising list from 1 up, and factor at most 1")
        self.step, self.factor = step, factor

    def _rate(self, num_update: int) -> float:
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class CosineScheduler(LRScheduler):
    """Fall along half a cosine, to `final_lr` at `max_update`.

    As in MXNet, it starts from its own `base_lr`, whatever the optimizer's rate.
    """

    def __init__(
        self,
        max_update: int,
        base_lr: float = _DEFAULT_RATE,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        if max_update <= warmup_steps:
            raise ValueError("max_update must be above warmup_steps")
        self.max_update, self.final_lr, self.base_lr_orig = max_update, final_lr, base_lr

    def _left(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2

    def _rate(self, num_update: int) -> float:
        progress = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._left(progress)


class PolyScheduler(CosineScheduler):
    """Fall as (1 - progress) ** pwr, to `final_lr` at `max_update`."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = _DEFAULT_RATE,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _left(self, progress: float) -> float:
        return math.pow(1 - progress, self.power)


def settle_base_rate(scheduler: Any, rate: float, is_chosen: bool) -> None:
    """Give a scheduler its optimizer's rate, unless that is a default and it has a rate already."""
    own = getattr(scheduler, "base_lr", _DEFAULT_RATE)
    has_own = not isinstance(own, _DefaultRate)
    if has_own and not is_chosen:
        return
    if isinstance(scheduler, CosineScheduler):
        if is_chosen and rate != scheduler.base_lr_orig:
            warnings.warn(
                f"{type(scheduler).__name__} starts from its own base_lr ({scheduler.base_lr_orig})"
                f", not from learning_rate ({rate}). To fix: give the rate as base_lr.",
                stacklevel=4,
            )
    else:
        if has_own and own != rate:
            warnings.warn(
                f"learning_rate ({rate}) replaces the scheduler's base_lr ({own})", stacklevel=4
            )
        if getattr(scheduler, "warmup_final_lr", None) == own:
            scheduler.warmup_final_lr = rate
    scheduler.base_lr = rate
