"""Recurrent networks of several layers, with all their weights in one vector."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import INT64
from minigraph.families.contraction import Convolve
from minigraph.families.copy import Copy, Region, copy_out
from minigraph.families.elementwise import differentiable_cast
from minigraph.families.map import elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, apply_all, reshape
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, TensorSpec, merge_shapes, with_size
from minigraph.ops.joining import Concat, concatenate, part_of
from minigraph.ops.recurrence import GATES, Cell, Recurrence
from minigraph.ops.rules import FloatOp, call, widened

_MAX_LAYERS = 1 << 12


@register("RNN")
@dataclass(frozen=True, kw_only=True)
class RNN(FloatOp):
    """Layers of plain, LSTM or GRU cells, over data of shape (steps, batch, features).

    `parameters` holds the weights of each layer and direction (input, recurrent, projection), and
    then their biases (input, recurrent). An LSTM's gates are in the order input, forget, cell,
    output, and a GRU's are reset, update, new. The states are (layers * directions, batch, size).

    `p` is the rate of dropout between layers. With `use_sequence_length`, each sample ends at its
    own length: its later outputs are 0, and its last states are those of its last step.
    """

    arguments: ClassVar[tuple[str, ...]] = (
        *("data", "parameters", "state", "state_cell", "sequence_length"),
    )

    state_size: int
    num_layers: int
    bidirectional: bool = False
    mode: Cell
    p: float = 0.0
    state_outputs: bool = False
    projection_size: int | None = None
    lstm_state_clip_min: float | None = None
    lstm_state_clip_max: float | None = None
    lstm_state_clip_nan: bool = False
    use_sequence_length: bool = False

    def __post_init__(self) -> None:
        low, high, projection = (
            self.lstm_state_clip_min,
            self.lstm_state_clip_max,
            self.projection_size,
        )
        require(self.state_size > 0, f"state_size must be positive, not {self.state_size}")
        require(0 < self.num_layers <= _MAX_LAYERS, f"num_layers must be from 1 to {_MAX_LAYERS}")
        require(0 <= self.p <= 1, f"p must be from 0 to 1, not {self.p}")
        require(
            projection is None or projection > 0,
            f"projection_size must be positive, not {projection}",
        )
        require(
            self.mode == "lstm" or (projection, low, high) == (None, None, None),
            f"only an LSTM can project or clip its states, and the mode is {self.mode}",
        )
        require(
            low is high is None or (low is not None and high is not None and low <= high),
            f"lstm_state_clip_min and lstm_state_clip_max must be a range, not {low} and {high}",
        )

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        """That of one direction."""
        return self.projection_size or self.state_size

    def input_names(self) -> Sequence[str]:
        states = self.arguments[: 4 if self.mode == "lstm" else 3]
        return (*states, "sequence_length") if self.use_sequence_length else states

    def output_names(self) -> Sequence[str]:
        count = (3 if self.mode == "lstm" else 2) if self.state_outputs else 1
        return ("output", "state_output", "statecell_output")[:count]

    def parameter_shapes(self, features: int) -> dict[tuple[int, int, str], Shape]:
        """The parts of `parameters` in their order, by (layer, direction, name)."""
        rows, size = GATES[self.mode] * self.state_size, self.output_size
        cells = [*itertools.product(range(self.num_layers), range(self.directions))]
        shapes: dict[tuple[int, int, str], Shape] = {}
        for layer, side in cells:
            shapes[layer, side, "i2h_weight"] = rows, size * self.directions if layer else features
            shapes[layer, side, "h2h_weight"] = rows, size
            if self.projection_size:
                shapes[layer, side, "h2r_weight"] = size, self.state_size
        return shapes | {(*cell, x): (rows,) for cell in cells for x in ("i2h_bias", "h2h_bias")}

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        data = inputs[0] if inputs[0] is not None else (0, 0, 0)
        require(len(data) == 3, f"the data must be (steps, batch, features), not of shape {data}")
        steps, batch, features = data
        state_count = len(inputs) - 2 - self.use_sequence_length
        others = [x for x in (*outputs, *inputs[2 : 2 + state_count]) if x and len(x) == 3]
        batch = batch or max((shape[1] for shape in others), default=0)
        steps = steps or (outputs[0] or (0,))[0]
        size = sum(map(math.prod, self.parameter_shapes(features).values())) if features else 0
        cells = self.num_layers * self.directions
        states = [(cells, batch, self.output_size), (cells, batch, self.state_size)][:state_count]
        wanted = [(steps, batch, features), (size,), *states, (batch,)][: len(inputs)]
        return wanted, [(steps, batch, self.directions * self.output_size), *states][: len(outputs)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        """The lengths may have any type."""
        count = len(inputs) - self.use_sequence_length
        floats, outputs = super().infer_type(inputs[:count], outputs)
        return [*floats, *(dtype or floats[0] for dtype in inputs[count:])], outputs

    def flops(self, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> int:
        shapes = self.parameter_shapes(inputs[0].shape[2]).values()
        return math.prod(inputs[0].shape[:2]) * sum(len(x) * math.prod(x) for x in shapes)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        data = widened(inputs[0])
        firsts = [widened(entry) for entry in inputs[2 : len(inputs) - self.use_sequence_length]]
        shapes = self.parameter_shapes(data.shape[2])
        parameters = dict(zip(shapes, _unpack(inputs[1], [*shapes.values()]), strict=True))
        lengths = inputs[-1] if self.use_sequence_length else None
        data, lasts = _masked(data, lengths), list[list[Entry]]()
        for layer in range(self.num_layers):
            if layer:
                data = call("Dropout", data, p=self.p)
            outputs = []
            for side in range(self.directions):
                given = {
                    key[2]: widened(x) for key, x in parameters.items() if key[:2] == (layer, side)
                }
                for name, entry in zip(("state", "cell"), firsts, strict=False):
                    own = part_of(entry, 0, slice(len(lasts), len(lasts) + 1))
                    given[name] = reshape(own, entry.shape[1:])
                states, *rest = self._run(data, given, lengths, reverse=side == 1)
                outputs.append(states)
                lasts.append([reshape(entry, (1, *entry.shape)) for entry in rest[: len(firsts)]])
            data = _masked(concatenate(outputs, 2), lengths)
        results = [data, *(concatenate(each, 0) for each in zip(*lasts, strict=True))]
        return [differentiable_cast(x, inputs[0].dtype) for x in results[: len(mode.results)]]

    def _run(
        self, data: Entry, given: Mapping[str, Entry], lengths: Entry | None, reverse: bool
    ) -> list[Entry]:
        """One layer in one direction. One contraction gives the data's share for all the steps."""
        steps, batch, features = data.shape
        if not steps:
            nothing = full((0, batch, self.output_size), data.dtype, 0)
            return [nothing, *(given[name] for name in ("state", "cell") if name in given)]
        bias = given["i2h_bias"]
        if self.mode != "gru":
            bias = call("elemwise_add", bias, given["h2h_bias"])
        rows = reshape(data, (steps * batch, features))
        sums = apply(Convolve(()), rows, given["i2h_weight"], bias)
        operands = {"sums": reshape(sums, (steps, batch, sums.shape[1]))}
        operands |= {"weights": given["h2h_weight"], "state": given["state"]}
        if self.mode == "gru":
            operands["bias"] = given["h2h_bias"]
        if self.mode == "lstm":
            operands["cell"] = given["cell"]
        if self.projection_size:
            operands["projection"] = given["h2r_weight"]
        if lengths is not None:
            operands["valid"] = _valid(lengths, data, self.output_size)
            operands["valid_cell"] = _valid(lengths, data, self.state_size)
        low, high = self.lstm_state_clip_min, self.lstm_state_clip_max
        clip = None if low is None or high is None else (low, high)
        op = Recurrence(self.mode, reverse, tuple(operands), clip, self.lstm_state_clip_nan)
        return apply_all(op, [*operands.values()])


def _unpack(vector: Entry, shapes: Sequence[Shape]) -> list[Entry]:
    """Cut a vector into tensors. If it was just joined from them, neither copy is made."""
    sizes = [math.prod(shape) for shape in shapes]
    starts = [*itertools.accumulate(sizes, initial=0)][:-1]
    parts = [Region((size,), (1,), start) for size, start in zip(sizes, starts, strict=True)]
    node = vector.owner.node
    if (
        type(node.op) is Copy
        and [*node.op.pieces]
        == [(number, Region.whole(part.shape), part) for number, part in enumerate(parts)]
        and [entry.spec.size for entry in node.inputs] == sizes
    ):
        return [*map(reshape, node.inputs, shapes)]
    return [reshape(copy_out(vector, x), shape) for x, shape in zip(parts, shapes, strict=True)]


def _valid(lengths: Entry, sequence: Entry, size: int) -> Entry:
    """1 at the steps that lie within each sample's length, and 0 at the others."""
    steps, batch, _ = sequence.shape
    times = elementwise(expr.index, dtype=INT64, shape=(steps, 1, 1))
    ends = reshape(differentiable_cast(lengths, INT64), (batch, 1))
    return elementwise(
        lambda time, end: time < end, times, ends, dtype=sequence.dtype, shape=(steps, batch, size)
    )


def _masked(sequence: Entry, lengths: Entry | None) -> Entry:
    """Zero the padding, whatever it holds."""
    if lengths is None:
        return sequence
    zeros = full(sequence.shape, sequence.dtype, 0)
    return call("where", _valid(lengths, sequence, sequence.shape[2]), sequence, zeros)


@register("_rnn_param_concat")
class RNNParamConcat(Concat):
    """Concat, in which the inputs of unknown size share equally what the others leave over."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        inputs, joined = super().infer_shape(inputs, outputs)
        whole = merge_shapes(joined[0], outputs[0])
        sizes = [shape[self.dim] for shape in inputs if shape]
        if whole and whole[self.dim] and 0 in sizes:
            share = max(whole[self.dim] - sum(sizes), 0) // sizes.count(0)
            inputs = [with_size(whole, self.dim, size or share) for size in sizes]
        return super().infer_shape(inputs, outputs)
