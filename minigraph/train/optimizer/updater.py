"""Applying an optimizer to many weights, and saving what it has learnt."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.formats.files import PathLike
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.updates import JointUpdate, Update
from minigraph.train import optimizer_state
from minigraph.train.optimizer.base import Index, Optimizer


class Updater:
    """Applies an optimizer, and keeps each weight's state."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Index, Any] = {}
        self._loaded: dict[Index, Any] = {}  # on the CPU, until its weight's device is known

    def __call__(self, index: Any, grad: Any, weight: Any) -> None:
        """Update one weight, or each of a list."""
        if isinstance(index, list | tuple):
            for update in list(zip(index, grad, weight, strict=True)):
                self(*update)
            return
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
            {
                key: x
                for key, x in self._settings().items()
                if dump_optimizer or key in own._progress
            },
        )
        return optimizer_state.dumps(saved)

    def set_states(self, states: bytes) -> None:
        own = self.optimizer
        saved = optimizer_state.restore(states, type(own).__name__, own.idx2name)
        own.num_update, own._index_update_count = saved.num_update, dict(saved.counts)
        self.states, self._loaded = {}, dict(saved.states)
        for key in self._settings().keys() & saved.settings.keys():
            setattr(own, key, saved.settings[key])

    def _load_states(self, path: PathLike) -> None:
        try:
            self.set_states(Path(path).read_bytes())
        except MXNetError as error:
            raise error.at(path) from None

    def _settings(self) -> dict[str, Any]:
        """The optimizer's factors and progress, and its public attributes that are plain values."""
        return {
            key: value
            for key, value in vars(self.optimizer).items()
            if key in ("lr_mult", "wd_mult", *self.optimizer._progress)
            or (
                isinstance(value, optimizer_state.Plain) and key[0] != "_" and key != "lr_scheduler"
            )
        }


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)
