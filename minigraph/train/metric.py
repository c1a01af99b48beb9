"""`mx.metric`: running scores of predictions against labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

from minigraph.base import Array, require_choice, require_count
from minigraph.ndarray.ndarray import NDArray
from minigraph.train import scoring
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
    With `has_global_stats`, that value comes from `global_sum_metric` and `global_num_inst`, which
    `update` then adds to as well.
    """

    # A subclass may leave out this class's `__init__` or `reset`.
    global_sum_metric: Any = 0.0
    global_num_inst: Any = 0
    _has_global_stats = False
    _earlier: tuple[Any, int] = 0.0, 0

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = name, output_names, label_names
        self._has_global_stats = bool(kwargs.get("has_global_stats"))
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
            self._add(*self._measure(numpy.asarray(label), numpy.asarray(pred)))

    def _add(self, total: Any, count: int) -> None:
        self.sum_metric += total
        self.num_inst += count
        self.global_sum_metric += total
        self.global_num_inst += count

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _value(self, total: Any, count: int) -> float:
        return float(total / count) if count else math.nan

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0
        self.global_sum_metric, self.global_num_inst = 0.0, 0
        self._earlier = 0.0, 0

    def reset_local(self) -> None:
        kind = type(self)
        if self._uses_global_sums:
            self.sum_metric, self.num_inst = 0.0, 0
        elif kind.reset is not EvalMetric.reset or kind.get is not EvalMetric.get:
            self.reset()  # it keeps its own accounts
        else:
            self._earlier = self._earlier[0] + self.sum_metric, self._earlier[1] + self.num_inst
            self.sum_metric, self.num_inst = 0.0, 0

    @property
    def _uses_global_sums(self) -> bool:
        is_declared = self._has_global_stats or type(self).get_global is not EvalMetric.get_global
        return is_declared and bool(self.global_num_inst)

    def get(self) -> tuple[Any, Any]:
        return self.name, self._value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        if self._uses_global_sums:
            return self.name, self._value(self.global_sum_metric, self.global_num_inst)
        total, count = self._earlier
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
        super().__init__(f"{name}_{top_k}", output_names, label_names)
        require_count(top_k, "top_k")
        self.top_k = top_k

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
        super().__init__(name, output_names, label_names)
        self.eps = eps

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        return -numpy.log(scoring.chances(label, pred, -1) + self.eps).sum(), label.size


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
        super().__init__(name, output_names, label_names)
        require_choice(average, ("macro", "micro"), "average")
        self.average = average

    def _measure(self, label: Array, pred: Array) -> tuple[Any, int]:
        if pred.size != label.size and pred.ndim > 1 and pred.shape[1] > 2:
            scoring.doubt(f"F1 is for two classes, but the predictions have {pred.shape[1]}")
        wanted = scoring.classes_below(label, 2) == 1
        said = scoring.chosen_classes(label, pred, 1) == 1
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
