"""Members of Optimizer and Updater that optimizers written for MXNet use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.compat.paths import adds_to
from minigraph.runtime.context import Context
from minigraph.train.optimizer.base import Index, Optimizer, _catalogue
from minigraph.train.optimizer.updater import Updater
from minigraph.train.optimizer_state import placed


@adds_to(Optimizer)
class _Optimizer(Optimizer):
    opt_registry = _catalogue._classes
    aggregate_num = 0  # `update` is given one weight at a time

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self._get_wd(index) for index in indices]


@adds_to(Updater)
class _Updater(Updater):
    def sync_state_context(self, state: Any, context: Context) -> Any:
        return placed(state, context)
