"""`mx.metric`: running scores of predictions against labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from minigraph.base import Array, require_choice, require_count
from minigraph.ndarray.ndarray import NDArray
from minigraph.train.catalogue import Catalogue

__all__ = [
    "F1",
    "MAE",
    "MSE",
    "RMSE",
    "Accuracy",
    "CompositeEvalMetric",
    "CrossEntropy",
    "CustomMetric",
    "EvalMetric",
    "Loss",
    "Perplexity",
    "TopKAccuracy",
    "check_label_shapes",
    "create",
    "np",
    "register",
]

Names = Sequence[str] | None
_catalogue: Catalogue[EvalMetric] = Catalogue("metric")
register = _catalogue.register


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """From a name, a function of (label, prediction), a list of such, or a metric."""
    if isinstance(metric, list | tuple):
        return CompositeEvalMetric([create(each, *args, **kwargs) for each in metric])
    if callable(metric) and not isinstance(metric, type):
        return CustomMetric(metric, *args, **kwargs)
    return _catalogue.create(metric, *args, **kwargs)


def check_label_shapes(
    labels: Any, preds: Any, wrap: bool = False, shape: bool = False
) -> tuple[Any, Any]:
    if wrap:
        labels, preds = ([each] if isinstance(each, NDArray) else each for each in (labels, preds))
    sizes = [each.shape if shape else len(each) for each in (labels, preds)]
    if sizes[0] != sizes[1]:
        raise ValueError(f"the labels ({sizes[0]}) do not go with the predictions ({sizes[1]})")
    return labels, preds


class EvalMetric:
    """Override `update` to add to `sum_metric` and `num_inst`.

    `reset_local`, which Speedometer calls, starts those again; the global value carries on.
    """

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = name, output_names, label_names
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def update_dict(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> None:
        labels = [label[name] for name in (label if self.label_names is None else self.label_names)]
        self.update(labels, [pred[name] for name in self.output_names or pred])

    def update(self, labels: Any, preds: Any) -> None:
        for label, pred in zip(*check_label_shapes(labels, preds, wrap=True), strict=True):
            total, count = self._measure(numpy.asarray(label), numpy.asarray(pred))
            self.sum_metric += total
            self.num_inst += count

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _value(self, total: Any, count: int) -> float:
        return float(total / count) if count else math.nan

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0
        self._earlier: tuple[Any, int] = 0.0, 0

    def reset_local(self) -> None:
        if type(self).reset is not EvalMetric.reset or type(self).get is not EvalMetric.get:
            self.reset()  # it keeps its own accounts
            return
        self._earlier = self._earlier[0] + self.sum_metric, self._earlier[1] + self.num_inst
        self.sum_metric, self.num_inst = 0.0, 0

    def get(self) -> tuple[Any, Any]:
        return self.name, self._value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        total, count = getattr(self, "_earlier", (0.0, 0))
        if not count:
            return self.get()
        return self.name, self._value(total + self.sum_metric, count + self.num_inst)

    def get_name_value(self) -> list[tuple[str, Any]]:
        return list(_pairs(*self.get()))

    def get_global_name_value(self) -> list[tuple[str, Any]]:
        return list(_pairs(*self.get_global()))


def _pairs(name: Any, value: Any) -> Iterator[tuple[str, Any]]:
    return zip(
        *(each if isinstance(each, list) else [each] for each in (name, value)), strict=False
    )


def _classes(label: Array, count: int) -> Array:
    """The labels as flat indices."""
    wrong = label[~((label >= 0) & (label < count))]
    if wrong.size:
        raise ValueError(f"label {wrong[0]:g} is outside the classes, which are 0 to {count - 1}")
    return label.astype(numpy.int64).ravel()


def _chances(label: Array, pred: Array) -> Array:
    """The probability that each row of `pred` gives to its label."""
    rows = pred.reshape(-1, pred.shape[-1])
    check_label_shapes(label.ravel(), rows)
    return rows[numpy.arange(len(rows)), _classes(label, rows.shape[1])].astype(numpy.float64)


class CompositeEvalMetric(EvalMetric):
    def __init__(
        self,
        metrics: Sequence[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        super().__init__(name, output_names, label_names)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def update_dict(self, label: Mapping[str, NDArray], pred: Mapping[str, NDArray]) -> None:
        label, pred = (
            {name: arrays[name] for name in names or arrays}
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        )
        for metric in self.metrics:
            metric.update_dict(label, pred)

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def get(self) -> tuple[Any, Any]:
        return _columns([pair for metric in self.metrics for pair in metric.get_name_value()])

    def get_global(self) -> tuple[Any, Any]:
        return _columns(
            [pair for metric in self.metrics for pair in metric.get_global_name_value()]
        )


def _columns(pairs: Sequence[tuple[str, Any]]) -> tuple[list[str], list[Any]]:
    return [name for name, _ in pairs], [value for _, value in pairs]


class Accuracy(EvalMetric):
    """Predictions are scores along `axis`, or else classes of the labels' shape."""

    def __init__(
        self,
        axis: int = 1,
        name: str = "accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.axis = axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        chosen = pred if pred.shape == label.shape or pred.ndim == 1 else pred.argmax(self.axis)
        label, chosen = check_label_shapes(label.ravel(), chosen.ravel())
        return int((chosen.astype(numpy.int64) == label.astype(numpy.int64)).sum()), label.size


class TopKAccuracy(EvalMetric):
    def __init__(
        self,
        top_k: int = 1,
        name: str = "top_k_accuracy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(f"{name}_{top_k}", output_names, label_names)
        require_count(top_k, "top_k")
        self.top_k = top_k

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        label, pred = check_label_shapes(label.reshape(-1, 1).astype(numpy.int64), pred)
        best = pred[:, None] if pred.ndim == 1 else pred.argsort(1)[:, -self.top_k :]
        return int((best == label).sum()), label.size


class CrossEntropy(EvalMetric):
    def __init__(
        self,
        eps: float = 1e-12,
        name: str = "cross-entropy",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.eps = eps

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        return -numpy.log(_chances(label, pred) + self.eps).sum(), label.size


class Perplexity(EvalMetric):
    def __init__(
        self,
        ignore_label: int | None,
        axis: int = -1,
        name: str = "perplexity",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        super().__init__(name, output_names, label_names)
        self.ignore_label, self.axis = ignore_label, axis

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        counted = label != self.ignore_label
        chances = _chances(numpy.where(counted, label, 0), numpy.moveaxis(pred, self.axis, -1))[
            counted.ravel()
        ]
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
        super().__init__(name, output_names, label_names)
        require_choice(average, ("macro", "micro"), "average")
        self.average = average

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        wanted, said = check_label_shapes(_classes(label, 2) == 1, pred.argmax(1) == 1)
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
        label, pred = (each.reshape(-1, 1) if each.ndim == 1 else each for each in (label, pred))
        return self._of_errors(label.astype(numpy.float64) - pred), 1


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
            self.sum_metric += numpy.asarray(pred).sum(dtype=numpy.float64)
            self.num_inst += pred.size


class CustomMetric(EvalMetric):
    """`feval(label, prediction)`, on NumPy arrays, gives a batch's value, or (sum, count)."""

    def __init__(
        self,
        feval: Callable[[Array, Array], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", "custom")
        super().__init__(
            name or (f"custom({own})" if "<" in own else own), output_names, label_names
        )
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def update(self, labels: Any, preds: Any) -> None:
        super().update(labels, preds[: len(labels)] if self._allow_extra_outputs else preds)

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        result = self._feval(label, pred)
        return result if isinstance(result, tuple) else (result, 1)


def np(
    numpy_feval: Callable[[Array, Array], Any],
    name: str | None = None,
    allow_extra_outputs: bool = False,
) -> CustomMetric:
    return CustomMetric(numpy_feval, name, allow_extra_outputs)


register(Accuracy, "acc")
register(TopKAccuracy, "top_k_accuracy", "top_k_acc")
register(CrossEntropy, "ce", "cross-entropy")
register(CompositeEvalMetric, "composite")
for _metric in Perplexity, F1, MAE, MSE, RMSE, Loss, CustomMetric:
    register(_metric)
