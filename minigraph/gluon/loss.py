"""`mx.gluon.loss`: blocks that compare predictions with labels, and give each sample's loss.

`weight` scales a loss. So does `sample_weight`, which is broadcast to the loss before its mean.
"""

from __future__ import annotations

import math
from typing import Any

from minigraph.base import numeric_types, require_choice, require_type
from minigraph.gluon.block import HybridBlock
from minigraph.ndarray.ndarray import NDArray

__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]

_TINY = 1e-12  # keeps a logarithm or a quotient finite


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    if weight is not None:
        require_type(weight, numeric_types, "weight", "a number")
        loss = loss * weight
    return loss


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return x.reshape(y.shape) if isinstance(x, NDArray) else F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    """The base of all losses. A subclass writes `hybrid_forward`."""

    def __init__(self, weight: float | None, batch_axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_axis={self._batch_axis}, w={self._weight})"

    def _sample_means(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        weighted = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(weighted, axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    """The mean of a function of each prediction and its label."""

    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        loss = self._compare(F, pred, _reshape_like(F, label, pred))
        return self._sample_means(F, loss, sample_weight)


class L1Loss(_Elementwise):
    """The mean of |pred - label|."""

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class L2Loss(_Elementwise):
    """Half the mean of (pred - label)^2."""

    def __init__(self, weight: float | None = 1.0, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(weight, batch_axis, **kwargs)

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred) / 2


class HuberLoss(_Elementwise):
    """Quadratic in errors up to `rho`, and linear beyond."""

    def __init__(
        self, rho: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        error = F.abs(label - pred)
        return F.where(error > self._rho, error - self._rho / 2, F.square(error) / (2 * self._rho))


class HingeLoss(_Elementwise):
    """The mean of max(0, margin - pred * label), for labels of -1 and 1."""

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    """The mean of max(0, margin - pred * label)^2, for labels of -1 and 1."""

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._compare(F, pred, label))


class LogisticLoss(_Elementwise):
    """The mean of log(1 + exp(-pred * label)). Labels are -1 and 1, or if "binary" 0 and 1."""

    def __init__(
        self,
        weight: float | None = None,
        batch_axis: int = 0,
        label_format: str = "signed",
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        require_choice(label_format, ("signed", "binary"), "label_format")
        self._label_format = label_format

    def _compare(self, F: Any, pred: Any, label: Any) -> Any:
        label = (label + 1) / 2 if self._label_format == "signed" else label
        return label * _softplus(F, -pred) + (1 - label) * _softplus(F, pred)


class SigmoidBinaryCrossEntropyLoss(Loss):
    """Cross-entropy for labels from 0 to 1. `from_sigmoid` says that `pred` holds probabilities.

    `pos_weight` scales the term of the positive labels.
    """

    def __init__(
        self,
        from_sigmoid: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + _TINY), -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        loss = _apply_weighting(F, label * if_true, None, pos_weight) + (1 - label) * if_false
        return self._sample_means(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """Cross-entropy between the softmax along `axis` and the labels.

    A label is the number of a class, or without `sparse_label` a distribution. `from_logits` says
    that `pred` holds log-probabilities already.
    """

    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        pred = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(pred, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(pred * _reshape_like(F, label, pred), axis=self._axis, keepdims=True)
        return self._sample_means(F, -likelihood, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss


class KLDivLoss(Loss):
    """The sum of label * (log(label) - pred). Without `from_logits`, log_softmax comes first."""

    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: float | None = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        pred = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = label * (F.log(label + _TINY) - pred)
        weighted = _apply_weighting(F, terms, self._weight, sample_weight)
        return F.sum(weighted, axis=self._batch_axis, exclude=True)


class CTCLoss(Loss):
    """Connectionist temporal classification. The last class is the blank, and -1 pads a label."""

    def __init__(
        self,
        layout: str = "NTC",
        label_layout: str = "NT",
        weight: float | None = None,
        **kwargs: Any,
    ) -> None:
        require_choice(layout, ("NTC", "TNC"), "layout")
        require_choice(label_layout, ("NT", "TN"), "label_layout")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._batch_axis else label,
            *(lengths for lengths in (pred_lengths, label_lengths) if lengths is not None),
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class TripletLoss(Loss):
    """max(0, margin + the squared distance to `positive` - the squared distance to `negative`)."""

    def __init__(
        self, margin: float = 1, weight: float | None = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight)


class PoissonNLLLoss(Loss):
    """The negative log-likelihood of counts. As in MXNet, it is one mean over the whole batch.

    `pred` is the rate, or with `from_logits` its logarithm. `compute_full` adds Stirling's
    approximation of log(target!).
    """

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        rate, log_rate = (F.exp(pred), pred) if self._from_logits else (pred, F.log(pred + epsilon))
        loss = rate - target * log_rate
        if self._compute_full:
            n = F.maximum(target, 1)  # a count of 0 must not reach the logarithm
            loss = loss + (target > 1) * (n * F.log(n) - n + F.log(2 * math.pi * n) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """1 - cosine where the label is 1, and max(0, cosine - margin) where it is -1, as a column."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        input1, label = _reshape_like(F, input1, input2), label.reshape((-1, 1))
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine = (F.sum(input1 * input2, axis=-1) / lengths).reshape((-1, 1))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Smoothed deep metric learning: each row of `x1` should be nearest to the same row of `x2`.

    It is the divergence of the softmax of the negative squared distances from a distribution that
    shares `smoothing_parameter` among the other rows.
    """

    def __init__(
        self,
        smoothing_parameter: float = 0.3,
        weight: float | None = 1.0,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self.kl_loss, self.smoothing_parameter = KLDivLoss(), smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        differences = F.broadcast_sub(F.expand_dims(x1, 1), F.expand_dims(x2, 0))
        scores = F.log_softmax(-F.sum(F.square(differences), axis=2), axis=1)
        same = F.diag(F.ones_like(F.sum(x1, axis=1)))
        others = F.broadcast_div(1 - same, F.sum(1 - same, axis=1, keepdims=True))
        wanted = same + self.smoothing_parameter * (others - same)
        return _apply_weighting(F, self.kl_loss(scores, wanted), self._weight)
