"""`mx.callback`: things for `fit` to call after a batch or an epoch. They log at level INFO."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from minigraph.base import require_count
from minigraph.formats.files import PathLike
from minigraph.train.checkpoint import BatchEndParam, params_path, save_checkpoint
from minigraph.train.module import BucketingModule

__all__ = [
    "LogValidationMetricsCallback",
    "ProgressBar",
    "Speedometer",
    "do_checkpoint",
    "log_train_metric",
    "module_checkpoint",
]


def do_checkpoint(prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """Save the symbol and parameters after every `period` epochs."""

    def save(epoch: int, *checkpoint: Any) -> None:
        if (epoch + 1) % max(int(period), 1) == 0:
            save_checkpoint(prefix, epoch + 1, *checkpoint)
            logging.info('Saved checkpoint to "%s"', params_path(prefix, epoch + 1))

    return save


def module_checkpoint(
    mod: Any, prefix: PathLike, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    """Save a Module, and if asked its optimizer's state, after every `period` epochs."""

    def save(epoch: int, *checkpoint: Any) -> None:
        if (epoch + 1) % max(int(period), 1):
            return
        if save_optimizer_states and isinstance(mod, BucketingModule):  # its third is another
            mod.save_checkpoint(prefix, epoch + 1, save_optimizer_states=True)
        else:
            mod.save_checkpoint(prefix, epoch + 1, save_optimizer_states)

    return save


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    require_count(period, "period")

    def log(param: BatchEndParam) -> None:
        if param.nbatch % period == 0 and param.eval_metric is not None:
            for name, value in param.eval_metric.get_name_value():
                logging.info(
                    "Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value
                )
            if auto_reset:
                param.eval_metric.reset_local()

    return log


class Speedometer:
    """Log the speed and the metrics every `frequent` batches."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        require_count(frequent, "frequent")
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._since = math.inf, 0.0  # a batch's number, and the time when it ended

    def __call__(self, param: BatchEndParam) -> None:
        (first, start), now = self._since, time.perf_counter()
        if param.nbatch > first and param.nbatch % self.frequent:
            return
        self._since = param.nbatch, now
        if param.nbatch > first:  # or else an epoch has begun
            speed = (param.nbatch - first) * self.batch_size / max(now - start, 1e-9)
            scores = param.eval_metric.get_name_value() if param.eval_metric is not None else []
            span = f"{first if self.auto_reset else 0}-{param.nbatch}"
            text = "".join(f"\t{name}={value:f}" for name, value in scores)
            logging.info(
                "Epoch[%d] Batch [%s]\tSpeed: %.2f samples/sec%s", param.epoch, span, speed, text
            )
            if scores and self.auto_reset:
                param.eval_metric.reset_local()


class LogValidationMetricsCallback:
    """Log the metrics at the end of an evaluation."""

    def __call__(self, param: BatchEndParam) -> None:
        for name, value in param.eval_metric.get_name_value() if param.eval_metric else ():
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)


class ProgressBar:
    """Log a bar after each of `total` batches."""

    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        share = param.nbatch / self.total
        bar = ("=" * round(self.bar_len * share)).ljust(self.bar_len, "-")
        logging.info("[%s] %d%%", bar, math.ceil(100 * share))
