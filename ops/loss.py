"""Output layers, which start the gradient of a loss."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from minigraph.base import FLOAT32, Array, DType, MXNetError
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise, full
from minigraph.families.reduce import reduce
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, where
from minigraph.graph.formula import working_type
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Primitive, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec, is_known, merge_shapes
from minigraph.ops.coordinates import offsets
from minigraph.ops.rules import FloatOp, call, widened
from minigraph.ops.softmax import Softmax

Normalization = Literal["null", "batch", "valid"]


@dataclass(frozen=True)
class LabelledLoss(FloatOp, Primitive):
    is_loss = True
    arguments: ClassVar[tuple[str, ...]] = ("data", "label")

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        """A label may have any type, and by default has the data's."""
        (data,), outputs = super().infer_type(inputs[:1], outputs)
        return [data, inputs[1] or data], outputs


def share_among(scale: float, counted: Entry) -> Entry:
    """`scale` over the sum of `counted`, or over 1 if that is 0, as a tensor with no axes."""
    total = reshape(reduce("sum", counted, range(len(counted.shape))), ())
    return elementwise(lambda count: scale / expr.maximum(count, 1), total)


def _require_classes(label: Array, classes: int, other_mend: str = "") -> None:
    numbers = np.trunc(label)
    if (wrong := label[~((numbers >= 0) & (numbers < classes))]).size:
        raise MXNetError(
            f"label {wrong[0]:g} is outside the classes, which are 0 to {classes - 1}",
            f"number the classes from 0{other_mend}",
        )


@register("SoftmaxOutput", "Softmax")
@dataclass(frozen=True)
class SoftmaxOutput(LabelledLoss):
    """Softmax, whose gradient is that of the cross-entropy with `label`.

    The classes are each whole sample, axis 1 (`multi_output`) or the last axis (`preserve_shape`).
    A label of the data's shape holds probabilities, and its gradient is not normalised.
    """

    grad_scale: float = 1.0
    ignore_label: float = -1.0
    multi_output: bool = False
    use_ignore: bool = False
    preserve_shape: bool = False
    normalization: Normalization = "null"
    out_grad: bool = False
    smooth_alpha: float = 0.0

    flops = Softmax.flops

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape, label = merge_shapes(inputs[0], outputs[0]), inputs[1]
        if shape is None:
            return [], []
        require(len(shape) > 1, f"data {shape} needs a batch axis and a class axis")
        rows, _, places = self._around_classes(shape)
        usual = (rows, places) if self.multi_output else shape[: -1 if self.preserve_shape else 1]
        if label is None:
            return [shape, usual], [shape]
        if len(label) == len(shape) and label[1:] == shape[1:]:  # probabilities
            return [merge_shapes(shape, label)] * 2, [shape]
        if label and not self.preserve_shape and not (shape[0] and label[0]):
            batch = shape[0] or label[0]
            shape, label = (batch, *shape[1:]), (batch, *label[1:])
        # Any shape with one label for each row and place will do.
        fits = (
            not is_known(shape)
            or math.prod(label) == math.prod(shape) // self._around_classes(shape)[1]
        )
        return [shape, label if fits else usual], [shape]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        data = inputs[0]
        return [
            reshape(
                apply(Softmax(axis=1), reshape(data, self._around_classes(data.shape))), data.shape
            )
        ]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        (data, label), three_axes = inputs, self._around_classes(inputs[0].shape)
        result, head = reshape(outputs[0], three_axes), reshape(heads[0], three_axes)
        if label.shape == data.shape:
            share = elementwise(
                lambda y, wanted, grad: self._weighted((y - wanted) * self.grad_scale, grad),
                *(result, reshape(label, three_axes), head),
            )
        else:
            rows, classes, places = three_axes
            label = reshape(label, (rows, 1, places))
            number = elementwise(expr.index, dtype=FLOAT32, shape=(1, classes, 1))
            share = elementwise(
                lambda y, label, number, scale, grad: self._weighted(
                    self._error(y, expr.trunc(label), number, classes) * scale, grad
                ),
                *(result, label, number, self._scale(label, working_type(data.dtype)), head),
            )
        return [reshape(share, data.shape), None]

    def check_label(self, label: Array, inputs: Sequence[TensorSpec]) -> None:
        if inputs[1].shape != inputs[0].shape:
            counted = label[np.trunc(label) != self.ignore_label] if self.use_ignore else label
            classes = self._around_classes(inputs[0].shape)[1]
            _require_classes(counted, classes, ", or set use_ignore and ignore_label")

    def _around_classes(self, shape: Shape) -> Shape:
        """The data as (rows, classes, places)."""
        if self.multi_output:
            return shape[0], shape[1], math.prod(shape[2:])
        at = -1 if self.preserve_shape else 1
        return math.prod(shape[:at]), math.prod(shape[at:]), 1

    def _error(self, y: Expr, label: Expr, number: Expr, classes: int) -> Expr:
        alpha = 0.0 if self.multi_output else self.smooth_alpha
        error = y - where(label == number, 1 - alpha, alpha / max(classes - 1, 1))
        return where(label == self.ignore_label, 0, error) if self.use_ignore else error

    def _weighted(self, share: Expr, grad: Expr) -> Expr:
        return share * grad if self.out_grad else share

    def _scale(self, label: Entry, dtype: DType) -> Entry:
        if self.normalization == "valid":
            valid = elementwise(lambda x: expr.trunc(x) != self.ignore_label, label, dtype=dtype)
            return share_among(self.grad_scale, valid)
        rows, _, places = label.shape
        count = places * (rows if self.normalization == "batch" else 1)
        return full((), dtype, self.grad_scale / count)


@register("SVMOutput")
@dataclass(frozen=True)
class SVMOutput(LabelledLoss):
    """The data itself, with the gradient of each class's squared hinge loss against the rest.

    The classes lie along the last axis. With `use_linear`, the hinge loss is not squared.
    """

    margin: float = 1.0
    regularization_coefficient: float = 1.0
    use_linear: bool = False

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return SoftmaxOutput(preserve_shape=True).infer_shape([inputs[0], None], outputs)

    def check_label(self, label: Array, inputs: Sequence[TensorSpec]) -> None:
        _require_classes(label, inputs[0].shape[-1])

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return inputs[:1]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        def slope(score: Expr, label: Expr, number: Expr) -> Expr:
            side = where(expr.trunc(label) == number, 1, -1)
            shortfall = expr.maximum(self.margin - side * score, 0)
            push = expr.sign(shortfall) if self.use_linear else 2 * shortfall
            return -self.regularization_coefficient * side * push

        (scores,), label = outputs, inputs[1]
        number = elementwise(expr.index, dtype=FLOAT32, shape=scores.shape[-1:])
        return [elementwise(slope, scores, reshape(label, (*label.shape, 1)), number), None]


@register("softmax_cross_entropy")
class SoftmaxCrossEntropy(LabelledLoss):
    """The sum over a matrix's rows of -log(softmax(row)[label]), as a vector of length 1."""

    is_loss = False
    flops = Softmax.flops

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data = inputs[0]
        require(data is None or len(data) == 2, f"data {data} must have two axes")
        return [None, data and data[:1]], [(1,)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, label = inputs
        classes = offsets(label, data.shape[1:], from_end=False)
        logs = call("pick", call("log_softmax", widened(data)), classes)
        return [differentiable_cast(call("sum", call("negative", logs)), data.dtype)]


@register("LinearRegressionOutput")
@dataclass(frozen=True)
class LinearRegressionOutput(LabelledLoss):
    """The data itself, with the gradient of half the squared error, averaged within each sample."""

    grad_scale: float = 1.0

    def predict(self, x: Expr) -> Expr:
        return x

    def slope(self, error: Expr) -> Expr:
        return error

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape, label = merge_shapes(inputs[0], outputs[0]), inputs[1]
        if shape is None:
            return [], []
        if (
            label
            and is_known(label)
            and (math.prod(label) == math.prod(shape) or not is_known(shape))
        ):
            return [shape and (label[0], *shape[1:])], [shape]
        return [shape, shape[:1] if shape[1:] == (1,) and len(label or "") < 2 else shape], [shape]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return [elementwise(self.predict, inputs[0])]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        (result,), scale = outputs, self.grad_scale / math.prod(outputs[0].shape[1:])
        label = reshape(inputs[1], result.shape)
        return [elementwise(lambda y, label: self.slope(y - label) * scale, result, label), None]


@register("LogisticRegressionOutput")
class LogisticRegressionOutput(LinearRegressionOutput):
    """The sigmoid, with the gradient of the binary cross-entropy, averaged within each sample."""

    def predict(self, x: Expr) -> Expr:
        return expr.sigmoid(x)


@register("MAERegressionOutput")
class MAERegressionOutput(LinearRegressionOutput):
    """The data itself, with the gradient of the absolute error, averaged within each sample."""

    def slope(self, error: Expr) -> Expr:
        return expr.sign(error)


@register("MakeLoss")
@dataclass(frozen=True)
class MakeLoss(FloatOp):
    """The data itself, as a loss: its gradient is `grad_scale`.

    `batch` divides that by the batch size, and `valid` by the count of values over `valid_thresh`.
    """

    is_loss = True

    grad_scale: float = 1.0
    valid_thresh: float = 0.0
    normalization: Normalization = "null"

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return inputs

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        shape, dtype, _ = inputs[0].spec
        if self.normalization != "valid":
            count = math.prod(shape[:1]) if self.normalization == "batch" else 1
            return [full(shape, dtype, self.grad_scale / count)]
        valid = elementwise(lambda x: x > self.valid_thresh, inputs[0], dtype=working_type(dtype))
        return [
            elementwise(lambda x: x, share_among(self.grad_scale, valid), dtype=dtype, shape=shape)
        ]


@register("make_loss")
class PlainLoss(MakeLoss):
    """The data itself, as a loss: the same as MakeLoss."""

    def output_names(self) -> Sequence[str]:
        return ("loss",)
