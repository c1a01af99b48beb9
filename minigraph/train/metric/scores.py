"""Accuracies, likelihoods and errors."""

from __future__ import annotations

import math
from typing import Any

import numpy

from minigraph.base import Array, require_choice, require_count
from minigraph.ndarray.ndarray import NDArray
from minigraph.train.metric import scoring
from minigraph.train.metric.base import EvalMetric, Names, register


class Accuracy(EvalMetric):
    """Predictions are scores along `axis`, or else classes of the labels' shape."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, axis=axis)
        self.axis = axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        chosen = scoring.chosen_classes(label, pred, self.axis)
        return int((chosen == scoring.as_classes(label)).sum()), label.size


class TopKAccuracy(EvalMetric):
    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(f"{name}_{top_k}", output_names, label_names, top_k=top_k)
        require_count(top_k, "top_k")
        self.top_k = top_k

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "name": self.name.removesuffix(f"_{self.top_k}")}

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        if pred.ndim == 1 or pred.shape[1] == 1:
            best = scoring.chosen_classes(label, pred, 1)[:, None]
        else:
            best = scoring.score_rows(label, pred, 1).argsort(1)[:, -self.top_k :]
        return int((best == scoring.as_classes(label)[:, None]).sum()), label.size


class CrossEntropy(EvalMetric):
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, eps=eps)
        self.eps = eps

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        return -numpy.log(scoring.chances(label, pred, -1) + self.eps).sum(), label.size


class NegativeLogLikelihood(CrossEntropy):
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "nll-loss",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(eps, name, output_names, label_names)


class Perplexity(EvalMetric):
    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names, ignore_label=ignore_label, axis=axis)
        self.ignore_label, self.axis = ignore_label, axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        counted = label != self.ignore_label
        chances = scoring.chances(numpy.where(counted, label, 0), pred, self.axis)[counted.ravel()]
        return -numpy.log(numpy.maximum(chances, 1e-10)).sum(), chances.size

    def _value(self, total: Any, count: int) -> float:
        return math.exp(super()._value(total, count))


class F1(EvalMetric):
    """For two classes: the mean of each batch's score ("macro"), or one over all ("micro")."""

    def __init__(
        self,
        name: str = "f1",
        output_names: Names = None,
        label_names: Names = None,
        average: str = "macro",
    ) -> None:
        super().__init__(name, output_names, label_names, average=average)
        require_choice(average, ("macro", "micro"), "average")
        self.average = average

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        wanted, said = scoring.two_classes(label, pred, "F1")
        parts = numpy.array([2.0 * (wanted & said).sum(), wanted.sum() + said.sum()])
        return (parts[0] / max(parts[1], 1), 1) if self.average == "macro" else (parts, label.size)

    def _value(self, total: Any, count: int) -> float:
        if self.average == "macro" or not count:
            return super()._value(total, count)
        return float(total[0] / max(total[1], 1))


class MAE(EvalMetric):
    """Like MSE and RMSE, this is the mean over batches of each batch's value."""

    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name or type(self).__name__.lower(), output_names, label_names)

    def _of_errors(self, errors: Array) -> Any:
        return abs(errors).mean()

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        return self._of_errors(scoring.errors(label, pred)), 1


class MSE(MAE):
    def _of_errors(self, errors: Array) -> Any:
        return (errors**2).mean()


class RMSE(MSE):
    def _of_errors(self, errors: Array) -> Any:
        return super()._of_errors(errors) ** 0.5


class Loss(EvalMetric):
    """The mean of the outputs themselves."""

    def __init__(
        self, name: str = "loss", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)

    def update(self, labels: Any, preds: Any) -> None:
        for pred in [preds] if isinstance(preds, NDArray) else preds:
            self._add(numpy.asarray(pred).sum(dtype=numpy.float64), pred.size)


class Torch(Loss):
    def __init__(
        self, name: str = "torch", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


class Caffe(Loss):
    def __init__(
        self, name: str = "caffe", output_names: Names = None, label_names: Names = None
    ) -> None:
        super().__init__(name, output_names, label_names)


register(Accuracy, "acc")
register(TopKAccuracy, "top_k_accuracy", "top_k_acc")
register(CrossEntropy, "ce", "cross-entropy")
register(NegativeLogLikelihood, "nll_loss")
for _metric in Perplexity, F1, MAE, MSE, RMSE, Loss, Torch, Caffe:
    register(_metric)
