"""How a metric keeps its accounts, and metrics that are made of others or of a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy

from minigraph.base import Array
from minigraph.ndarray.ndarray import NDArray
from minigraph.train.catalogue import Catalogue

Names = Sequence[str] | None
_catalogue: Catalogue[EvalMetric] = Catalogue("metric")
register, alias = _catalogue.register, _catalogue.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    """From a name, a function of (label, prediction), a config, a list of such, or a metric."""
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
    _kwargs: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self, name: Any, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = name, output_names, label_names
        self._has_global_stats = bool(kwargs.pop("has_global_stats", False))
        self._kwargs = kwargs
        self.sum_metric: Any = 0.0
        self.num_inst: Any = 0
        self.reset()

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"

    def get_config(self) -> dict[str, Any]:
        """What `create` needs to make the same metric, with the keywords given to this class."""
        names = {key: getattr(self, key) for key in ("name", "output_names", "label_names")}
        return {**self._kwargs, "metric": type(self).__name__, **names}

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

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "metrics": [each.get_config() for each in self.metrics]}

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

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("a CustomMetric has no config, since it holds a function")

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


register(CompositeEvalMetric, "composite")
register(CustomMetric)
