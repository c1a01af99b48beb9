"""How the metrics pair labels with predictions.

A pairing that can be computed, but can hardly be what was meant, gets a warning and not an error:
`fit` measures accuracy by default, and that must not stop the training of a regression.
"""

from __future__ import annotations

import math
import warnings

import numpy as np

from minigraph.base import Array
from minigraph.graph.spec import Shape


def doubt(message: str) -> None:
    """Python shows a warning once for each text, so a message must not quote the values."""
    warnings.warn(f"this metric is probably meaningless: {message}", stacklevel=2)


def as_classes(label: Array) -> Array:
    """The labels as flat integers."""
    if _has_fractions(label):
        doubt("the labels must be classes, but some are not whole numbers")
    return label.astype(np.int64).ravel()


def classes_below(label: Array, count: int) -> Array:
    wrong = label[~((label >= 0) & (label < count))]
    if wrong.size:
        raise ValueError(f"label {wrong[0]:g} is outside the classes, which are 0 to {count - 1}")
    return as_classes(label)


def chosen_classes(label: Array, pred: Array, axis: int) -> Array:
    """The class that is predicted for each label. Predictions are scores, or else classes."""
    if pred.ndim > 1 and pred.size != label.size:
        pred = pred.argmax(axis)
    elif _has_fractions(pred):
        doubt(
            "there is one prediction for each label, so it is taken as a class, but some are not "
            "whole numbers. To fix: give a score for each class, or round the probabilities."
        )
    check_pairs(label.shape, pred.shape)
    return pred.astype(np.int64).ravel()


def two_classes(label: Array, pred: Array, metric: str) -> tuple[Array, Array]:
    """Where the label is class 1, and where the prediction is."""
    if pred.size != label.size and pred.ndim > 1 and pred.shape[1] > 2:
        doubt(f"{metric} is for two classes, but the predictions have {pred.shape[1]}")
    return classes_below(label, 2) == 1, chosen_classes(label, pred, 1) == 1


def score_rows(label: Array, pred: Array, axis: int) -> Array:
    """A row of scores for each label."""
    scores = np.moveaxis(pred, axis, -1)
    check_pairs(label.shape, scores.shape[:-1])
    return scores.reshape(-1, scores.shape[-1])


def chances(label: Array, pred: Array, axis: int) -> Array:
    """The probability that is predicted for each label."""
    rows = score_rows(label, pred, axis)
    found = rows[np.arange(len(rows)), classes_below(label, rows.shape[1])].astype(np.float64)
    if rows.shape[1] == 1:
        doubt("the predictions have one column, and must have a probability for each class")
    elif (found < 0).any() or (found > 1).any():
        doubt("the predictions must be probabilities, but some are outside [0, 1]")
    return found


def errors(label: Array, pred: Array) -> Array:
    """Labels less predictions. As in the regression outputs, only their sizes need to agree."""
    if label.size == pred.size:
        check_pairs(label.shape, pred.shape)
        return label.astype(np.float64).ravel() - pred.ravel()
    wide_label, wide_pred = (x.reshape(-1, 1) if x.ndim == 1 else x for x in (label, pred))
    differences: Array = wide_label.astype(np.float64) - wide_pred
    doubt(f"labels of shape {label.shape} are broadcast against predictions of {pred.shape}")
    return differences


def check_pairs(labels: Shape, predictions: Shape) -> None:
    """The two are paired in their flat order, which is wrong if one has its axes swapped."""
    if math.prod(labels) != math.prod(predictions):
        raise ValueError(f"the labels {labels} do not go with the predictions {predictions}")
    first, second = ([size for size in shape if size > 1] for shape in (labels, predictions))
    if len(first) == len(second) and first != second:
        doubt(f"the labels are laid out as {labels}, but the predictions as {predictions}")


def _has_fractions(values: Array) -> bool:
    return values.dtype.kind == "f" and bool((np.trunc(values) != values).any())
