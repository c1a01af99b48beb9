"""`mx.mon`: statistics of the values inside a network while it trains."""

from __future__ import annotations

import logging
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from minigraph.base import require_count
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.executor import Executor

__all__ = ["Monitor"]


class Monitor:
    """Every `interval` batches, apply `stat_func` to the values whose names match `pattern`.

    They are the nodes' outputs, the arguments and states, and the gradients, as NAME_grad. The
    default statistic is the root mean square.
    """

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[NDArray], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        require_count(interval, "interval")
        self.interval, self.sort, self.monitor_all = interval, sort, monitor_all
        self.stat_func = stat_func or (lambda x: x.norm() / math.sqrt(x.size))
        self.step, self.activated = 0, False
        self.exes: list[Executor] = []
        self._pattern = re.compile(pattern)
        self._found: list[tuple[int, str, str]] = []

    def install(self, exe: Executor) -> None:
        exe.set_monitor_callback(self._record, self.monitor_all)
        self.exes.append(exe)

    def tic(self) -> None:
        """Call before a batch."""
        if self.step % self.interval == 0:
            self._found, self.activated = [], True
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """Call after a batch. Returns (batch, name, statistics) for each value."""
        for exe in self.exes:
            gradients = {f"{name}_grad": x for name, x in exe.grad_dict.items() if x is not None}
            for name, array in {**exe.arg_dict, **exe.aux_dict, **gradients}.items():
                self._record(name, array)
        found, self._found, self.activated = self._found, [], False
        return sorted(found, key=lambda row: row[1]) if self.sort else found

    def toc_print(self) -> None:
        for row in self.toc():
            logging.info("Batch: %7d %-30s %s", *row)

    def _record(self, name: str, array: NDArray) -> None:
        if self.activated and self._pattern.match(name):
            stats = self.stat_func(array)
            listed = stats if isinstance(stats, list) else [stats]
            self._found.append(
                (self.step, name, "".join(f"{np.asarray(x).squeeze()!s}\t" for x in listed))
            )
