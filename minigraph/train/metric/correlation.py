"""Correlations between labels and predictions. None is a mean over samples, so each keeps sums
from which it can be worked out for any run of batches."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minigraph.base import Array, require_choice
from minigraph.train.metric import scoring
from minigraph.train.metric.base import EvalMetric, Names, register


@dataclass(frozen=True)
class _Tally:
    """How often each class was the label and was predicted, and how often the two agreed."""

    wanted: Counter[int]
    said: Counter[int]
    right: int

    @classmethod
    def of(cls, wanted: Array, said: Array) -> Self:
        return cls(Counter(wanted.tolist()), Counter(said.tolist()), int((wanted == said).sum()))

    def __add__(self, other: _Tally) -> _Tally:
        return _Tally(self.wanted + other.wanted, self.said + other.said, self.right + other.right)

    def __radd__(self, zero: float) -> Self:
        return self

    def correlation(self, undefined: float) -> float:
        count, sides = self.wanted.total(), (self.wanted, self.said)
        spread = math.prod(count**2 - sum(n * n for n in side.values()) for side in sides)
        chance = sum(n * self.said[label] for label, n in self.wanted.items())
        return (self.right * count - chance) / math.sqrt(spread) if spread else undefined


@dataclass(frozen=True)
class _Moments:
    """Of labels and predictions. Products are taken about the means, so that nothing cancels."""

    count: int
    means: Array
    products: Array

    def __add__(self, other: _Moments) -> _Moments:
        count, shift = self.count + other.count, other.means - self.means
        between = np.outer(shift, shift) * (self.count * other.count / count)
        means = self.means + shift * (other.count / count)
        return _Moments(count, means, self.products + other.products + between)

    def __radd__(self, zero: float) -> Self:
        return self

    def correlation(self, undefined: float) -> float:
        spread = math.sqrt(self.products[0, 0] * self.products[1, 1])
        return float(self.products[0, 1] / spread) if spread else undefined


class _Correlation(EvalMetric):
    _undefined = math.nan  # where the labels or the predictions are all the same

    def __init__(self, name: str, output_names: Names, label_names: Names, average: str) -> None:
        super().__init__(name, output_names, label_names, average=average)
        require_choice(average, ("macro", "micro"), "average")
        self.average = average

    def _sums(self, label: Array, pred: Array) -> _Tally | _Moments:
        raise NotImplementedError

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        sums = self._sums(label, pred)
        return sums.correlation(self._undefined) if self.average == "macro" else sums, 1

    def _value(self, total: Any, count: int) -> float:
        if self.average == "macro" or not count:
            return super()._value(total, count)
        return float(total.correlation(self._undefined))


@register
class MCC(_Correlation):
    """Matthews's correlation, for two classes. `average` is as for F1."""

    _undefined = 0.0

    def __init__(
        self,
        name: str = "mcc",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _sums(self, label: Array, pred: Array) -> _Tally:
        return _Tally.of(*scoring.two_classes(label, pred, "MCC"))


@register
class PCC(_Correlation):
    """Matthews's correlation for any number of classes, over all the batches together."""

    def __init__(
        self,
        name: str = "pcc",
        output_names: Names = None,
        label_names: Names = None,
        has_global_stats: bool = True,
    ) -> None:
        super().__init__(name, output_names, label_names, "micro")
        self._kwargs = {}

    def _sums(self, label: Array, pred: Array) -> _Tally:
        return _Tally.of(scoring.as_classes(label), scoring.chosen_classes(label, pred, 1))


class PearsonCorrelation(_Correlation):
    """`average` is as for F1."""

    def __init__(
        self,
        name: str = "pearsonr",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average)

    def _sums(self, label: Array, pred: Array) -> _Moments:
        scoring.check_pairs(label.shape, pred.shape)
        values = np.stack([label.ravel(), pred.ravel()], dtype=np.float64)
        centred = values - values.mean(1, keepdims=True)
        return _Moments(label.size, values.mean(1), np.einsum("in,jn->ij", centred, centred))


register(PearsonCorrelation, "pearsonr")
