"""Connectionist temporal classification: the likelihood of a label over all its alignments.

The softmax, and the choice of the classes that a label uses, are the engine's own kernels. Only
the sum over alignments, which goes step by step, runs on the host.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from minigraph.base import FLOAT64, INT64, Array
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.gather import take
from minigraph.families.host import NumPyOp
from minigraph.families.map import elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import TensorSpec, is_known, merge_shapes
from minigraph.ops.rules import FloatOp, call, widened


@dataclass(frozen=True)
class _Targets(NumPyOp):
    """For each label, the blank and then its classes, padded with blanks; and its length.

    `ending` says what ends a label: its given length, its first `padding`, or nothing, as the
    padding may stand anywhere.
    """

    classes: int
    blank: int
    padding: int
    ending: Literal["length", "padding", "nothing"]

    def output_names(self) -> Sequence[str]:
        return "targets", "lengths"

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        batch, width = inputs[0].shape
        return [TensorSpec((batch, width + 1), INT64), TensorSpec((batch,), INT64)]

    def forward(self, label: Array, lengths: Any = None) -> Any:
        used, width = label != self.padding, label.shape[1]
        if self.ending == "length":
            used = np.arange(width) < _checked(lengths, width, "a label's length")[:, None]
        elif self.ending == "padding":
            used = np.logical_and.accumulate(used, axis=1)
        lengths, targets = used.sum(1), np.full((len(label), width + 1), self.blank)
        classes = _checked(label[used], self.classes - 1, "a class in a label")
        targets[:, 1:][np.arange(width) < lengths[:, None]] = classes
        return targets, lengths


def _checked(numbers: Array, highest: int, subject: str) -> Array:
    wrong = numbers[(numbers < 0) | (numbers > highest)]
    require(not wrong.size, f"{subject} is {wrong[:1].sum()}, and must be from 0 to {highest}")
    return numbers


class _Lattice:
    """The states of an alignment: a blank, the label's first class, a blank, and so on.

    After its last frame, each sequence waits in its last blank, so that all end together.
    """

    def __init__(self, scores: Array, targets: Array, lengths: Array, frames: Array) -> None:
        steps, _, columns = scores.shape
        self.ends = 2 * lengths
        self.is_frame = np.arange(steps)[:, None] < _checked(frames, steps, "a sequence's length")
        states = np.arange(2 * columns - 1)
        waiting = np.where(states == self.ends[:, None], 0, -np.inf)
        self.scores = scores.take(np.where(states % 2, states // 2 + 1, 0), axis=2)
        self.scores[~self.is_frame] = waiting[np.nonzero(~self.is_frame)[1]]
        # The blank between two classes may be skipped, unless they are the same.
        differs = targets[:, 2:] != targets[:, 1:-1]
        self.skips = np.zeros(targets.shape, bool)
        self.skips[:, 1:-1] = differs & (targets[:, 2:] != targets[:, :1])
        repeats = (~differs & (np.arange(2, columns) <= lengths[:, None])).sum(1)
        self.fits = lengths + repeats <= frames

    def forwards(self) -> Array:
        """The log likelihood of reaching each state in each frame, and after the last."""
        return _sweep(self.scores, self.skips, np.zeros_like(self.ends))

    def backwards(self) -> Array:
        """The log likelihood of going on from each state in each frame to the end."""
        starts = self.scores.shape[2] - 1 - self.ends
        return _sweep(self.scores[::-1, :, ::-1], self.skips[:, ::-1], starts)[-2::-1, :, ::-1]

    def total(self, reach: Array) -> Array:
        """The log likelihood of each label."""
        return np.take_along_axis(reach[-1], self.ends[:, None], 1)[:, 0]


def _sweep(scores: Array, skips: Array, starts: Array) -> Array:
    """The paths into each state, before its own score, for each frame and for one more."""
    reach = np.empty((len(scores) + 1, *scores.shape[1:]))
    left = np.where(np.arange(scores.shape[2]) == starts[:, None], 0, -np.inf)
    for step, into in enumerate(reach):
        into[:, 0] = left[:, 0]
        np.logaddexp(left[:, 2::2], left[:, 1::2], out=into[:, 2::2])
        # Where a blank may be skipped, all that can enter it can enter the next class too.
        arriving = np.where(skips, into[:, ::2], left[:, ::2])
        np.logaddexp(left[:, 1::2], arriving[:, :-1], out=into[:, 1::2])
        if step < len(scores):
            left = into + scores[step]
    return reach


@dataclass(frozen=True)
class _Alignments(NumPyOp):
    """The loss, from the log probabilities of each sample's targets in each frame.

    The second output is only for backward. It is float64, as its errors would become relative ones.
    """

    arguments: ClassVar[tuple[str, ...]] = ("scores", "targets", "lengths", "frames")

    def output_names(self) -> Sequence[str]:
        return "loss", "reach"

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        (steps, batch, columns), dtype, _ = inputs[0]
        return [
            TensorSpec((batch,), dtype),
            TensorSpec((steps + 1, batch, 2 * columns - 1), FLOAT64),
        ]

    def forward(self, *inputs: Array) -> Any:
        lattice = _Lattice(*inputs)
        reach = lattice.forwards()
        return np.where(lattice.fits, 0 - lattice.total(reach), 0), reach

    def backward(self, grad: Array, _: Array, *kept: Array) -> Any:
        lattice, reach = _Lattice(*kept[:-2]), kept[-1]
        total = lattice.total(reach)
        logs = lattice.backwards()
        for term in reach[:-1], lattice.scores, -total[:, None]:
            logs += term
        shares = np.exp(logs, dtype=grad.dtype) * -grad[:, None]
        shares[~(lattice.is_frame & lattice.fits & (total != -np.inf))] = 0
        blanks = shares[..., ::2].sum(2, keepdims=True)
        return np.concatenate([blanks, shares[..., 1::2]], 2), None, None, None


def _loss(data: Entry, reader: _Targets, labels: Sequence[Entry], frames: Entry | None) -> Entry:
    """Each sample's loss, from data of shape (steps, batch, classes)."""
    steps, batch, classes = data.shape
    targets, lengths = apply_all(reader, [differentiable_cast(x, INT64) for x in labels])
    sample = elementwise(expr.index, dtype=INT64, shape=(batch, 1))
    positions = elementwise(lambda target, at: at * float(classes) + target, targets, sample)
    logs = reshape(call("log_softmax", widened(data)), (steps, batch * classes))
    frames = differentiable_cast(frames, INT64) if frames else full((batch,), INT64, float(steps))
    loss = apply(_Alignments(), take(logs, positions, 1), targets, lengths, frames)
    return differentiable_cast(loss, data.dtype)


@register("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss")
@dataclass(frozen=True)
class CTCLoss(FloatOp):
    """Each sample's CTC loss, from scores (steps, batch, classes) and labels (batch, length).

    The scores are taken before softmax. The blank is the first class or the last, and labels are
    then padded with 0 or with -1. A label that cannot fit in its frames has a loss of 0.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "label", "data_lengths", "label_lengths")

    use_data_lengths: bool = False
    use_label_lengths: bool = False
    blank_label: Literal["first", "last"] = "first"

    def input_names(self) -> Sequence[str]:
        used = True, True, self.use_data_lengths, self.use_label_lengths
        return [name for name, is_used in zip(self.arguments, used, strict=True) if is_used]

    def output_names(self) -> Sequence[str]:
        return ("output0",)

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data, label = (x or (0,) * rank for x, rank in zip(inputs, (3, 2), strict=False))
        require(len(data) == 3, f"data must be (steps, batch, classes), not {data}")
        require(len(label) == 2, f"label must be (batch, length), not {label}")
        batch = data[1] or label[0]
        return [(0, batch, 0), (batch, 0), (batch,), (batch,)], [(batch,)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        (data,), outputs = super().infer_type(inputs[:1], outputs)
        return [data, *(other or data for other in inputs[1:])], outputs

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data, label, *lengths = inputs
        classes, frames = data.shape[2], lengths.pop(0) if self.use_data_lengths else None
        if frames:  # so that even NaN in the padding has no effect
            data = call("SequenceMask", data, frames, use_sequence_length=True)
        blank, padding = (0, 0) if self.blank_label == "first" else (classes - 1, -1)
        reader = _Targets(classes, blank, padding, "length" if lengths else "padding")
        return [_loss(data, reader, [label, *lengths], frames)]


@dataclass(frozen=True)
class _WithLoss(Op):
    """Its first input. The gradient is that of the sum of its second."""

    is_loss = True

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return inputs[:1]

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        return inputs[:1]

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        return [None, full(inputs[1].shape, inputs[1].dtype, 1)]


@register("WarpCTC")
@dataclass(frozen=True)
class WarpCTC(FloatOp):
    """Softmax, whose gradient is that of the CTC loss with `label`.

    The data is (input_length * batch, classes), step by step. The label has `label_length` numbers
    for each sample. Class 0 is the blank, and is skipped wherever it stands in a label.
    """

    arguments: ClassVar[tuple[str, ...]] = ("data", "label")
    is_loss = True

    label_length: int
    input_length: int

    def __post_init__(self) -> None:
        require(
            min(self.label_length, self.input_length) > 0,
            "label_length and input_length must be positive",
        )

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape, label = merge_shapes(inputs[0], outputs[0]), inputs[1]
        if shape is None:
            return [], []
        require(
            len(shape) == 2 and shape[0] % self.input_length == 0,
            f"data must be ({self.input_length} * batch, classes), not {shape}",
        )
        size = shape[0] // self.input_length * self.label_length
        fits = label and is_known(label) and size in (0, math.prod(label))
        return [shape, label if fits else (size,)], [shape]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        (data,), outputs = super().infer_type(inputs[:1], outputs)
        return [data, inputs[1] or data], outputs

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (data, label), (rows, classes) = inputs, inputs[0].shape
        batch = rows // self.input_length
        scores = reshape(data, (self.input_length, batch, classes))
        labels = [reshape(label, (batch, self.label_length))]
        loss = _loss(scores, _Targets(classes, 0, 0, "nothing"), labels, None)
        return [apply(_WithLoss(), call("softmax", data), loss)]
