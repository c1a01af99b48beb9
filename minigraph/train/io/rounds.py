"""What the iterators over record files and LibSVM files share: keywords, parts and epochs."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from minigraph.base import Array, DType, MXNetError, suggest
from minigraph.graph.attributes import parameters, require
from minigraph.graph.spec import divide_up
from minigraph.train.io.batch import DataBatch, MXDataIter

Settings = TypeVar("Settings")


@dataclass(frozen=True, kw_only=True)
class Batching:
    data_shape: tuple[int, ...]
    batch_size: int
    round_batch: bool = True
    num_parts: int = 1
    part_index: int = 0
    prefetch_buffer: int = 4
    ctx: str = "gpu"
    dtype: DType | None = None
    data_name: str = "data"
    label_name: str = "softmax_label"

    def __post_init__(self) -> None:
        require(self.batch_size > 0, f"batch_size must be at least 1, not {self.batch_size}")
        require(
            0 <= self.part_index < self.num_parts,
            f"part_index must be from 0 to {self.num_parts - 1}, not {self.part_index}",
        )

    def share(self, total: int, unit: int = 1) -> tuple[int, int]:
        """Where this part of so many bytes or samples starts and ends."""
        step = divide_up(total, self.num_parts * unit) * unit
        return step * self.part_index, step * (self.part_index + 1)


def read_keywords(owner: object, kind: type[Settings], given: Mapping[str, Any]) -> Settings:
    """As in MXNet, a value may be given as a string, and a keyword that is unknown is let pass."""
    name, known, values = type(owner).__name__, parameters(kind), {}  # type: ignore[arg-type]
    for key, value in given.items():
        if key not in known:
            mend = suggest(key, known)
            warnings.warn(f"{name} ignores the keyword {key!r}. To fix: {mend}.", stacklevel=3)
        elif value is not None:
            try:
                values[key] = known[key].parse(value)
            except (TypeError, ValueError, OverflowError):
                wanted = known[key].description
                raise MXNetError(f"{name}: {key} must be {wanted}, not {value!r}") from None
            except MXNetError as error:
                raise error.at(f"{name}: {key}") from None
    for key, parameter in known.items():
        require(
            key in values or parameter.default is not dataclasses.MISSING, f"{name} needs {key}"
        )
    try:
        return kind(**values)
    except MXNetError as error:
        raise error.at(name) from None


class RoundRobin(MXDataIter):
    """The last batch of an epoch is filled with the first samples of the next.

    With `round_batch`, that epoch then starts after them.
    """

    def __init__(self, settings: Batching, count: int, source: str) -> None:
        super().__init__(settings.batch_size)
        part = f"part {settings.part_index} of " * (settings.num_parts > 1)
        require(count, f"{part}{source} holds no samples")
        self._count, self._rounds = count, settings.round_batch
        self._epoch = 0
        self._start_epoch(0)

    def _order(self, epoch: int) -> Array:
        return np.arange(self._count)

    def _batch(self, number: int) -> DataBatch:
        raise NotImplementedError

    def _start_epoch(self, skip: int) -> None:
        rows = self._order(self._epoch)[skip:]
        self._pad = -len(rows) % self.batch_size
        filling = self._order(self._epoch + 1).take(range(self._pad), mode="wrap")
        self._rows = np.concatenate([rows, filling]).reshape(-1, self.batch_size)
        self._taken = 0

    def __length_hint__(self) -> int:
        return len(self._rows) - self._taken

    def reset(self) -> None:
        goes_on = self._rounds and not self.__length_hint__()
        self._epoch += 1
        self._start_epoch(self._pad % self._count if goes_on else 0)

    def iter_next(self) -> bool:
        if not self.__length_hint__():
            return False
        self._taken += 1  # first, so that a caller may go on after a damaged batch
        self.current_batch = self._batch(self._taken - 1)
        self.current_batch.pad = 0 if self.__length_hint__() else self._pad
        return True
