"""Recurrent networks, sequences of different lengths, and attention."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import INT32, INT64, accumulator_type
from minigraph.graph.op import Op
from minigraph.onnx.table import NEEDS_FIXED_SIZES, Result, refuse_if, rule
from minigraph.onnx.tensors import (
    END,
    Size,
    Tensor,
    arange,
    concat,
    node,
    nodes,
    number,
    stack,
    where,
)
from minigraph.ops.joining import Concat
from minigraph.ops.rnn import RNN

# For each kind of cell: ONNX's node, and MXNet's gates in ONNX's order.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}
Weights = Mapping[str, Tensor]  # of one layer in one direction


@rule("_rnn_param_concat")
def _join(op: Concat, out: Result, *parts: Tensor) -> Tensor:
    return concat(parts, op.dim)


@rule("RNN")
def _rnn(op: RNN, out: Result, data: Tensor, packed: Tensor, *states: Tensor) -> list[Tensor]:
    refuse_if(not packed.shape[0], NEEDS_FIXED_SIZES)
    lengths = None
    if op.use_sequence_length:
        states, lengths = states[:-1], states[-1].cast(INT64).clip(0, data.sizes[0])
    is_plain = op.projection_size is None and op.lstm_state_clip_min is None
    refuse_if(not is_plain and not data.shape[0], NEEDS_FIXED_SIZES)
    x, lasts, count = data.widened(), [], op.directions
    for layer, sides in enumerate(_unpacked(op, packed)):
        firsts = [each.widened().slice(0, layer * count, (layer + 1) * count) for each in states]
        if is_plain:
            x, *last = _layer(op, x, sides, firsts, lengths)
        else:
            x, *last = _unrolled(op, x, sides, firsts, lengths, data.shape[0])
        x = x.squeeze(1) if count == 1 else x.transpose(0, 2, 1, 3).reshape(0, 0, -1)
        lasts.append(last)
    return [x, *(concat(each, 0) for each in zip(*lasts, strict=True))][: op.count_outputs()]


def _unpacked(op: RNN, packed: Tensor) -> Sequence[Sequence[Weights]]:
    """By layer and direction. The vector's length tells the data's, which may seem to be free."""
    one, two = (sum(map(math.prod, op.parameter_shapes(n).values())) for n in (1, 2))
    layers = [[dict[str, Tensor]() for _ in range(op.directions)] for _ in range(op.num_layers)]
    start = 0
    for (layer, side, name), shape in op.parameter_shapes(
        1 + (packed.shape[0] - one) // (two - one)
    ).items():
        part = packed.slice(0, start, start := start + math.prod(shape))
        layers[layer][side][name] = part.reshape(*shape).widened()
    return layers


def _layer(
    op: RNN, x: Tensor, sides: Sequence[Weights], firsts: Sequence[Tensor], lengths: Tensor | None
) -> list[Tensor]:
    """The outputs, as (steps, directions, batch, size), and the last states."""
    (kind, gates), size = _CELLS[op.mode], op.state_size

    def arranged(*names: str) -> Tensor:
        cuts = [(name, gate * size, (gate + 1) * size) for name in names for gate in gates]
        return stack([concat([side[n].slice(0, a, b) for n, a, b in cuts], 0) for side in sides], 0)

    attrs: dict[str, Any] = {"direction": "bidirectional" if op.bidirectional else "forward"}
    if op.mode == "gru":
        attrs["linear_before_reset"] = 1
    elif kind == "RNN":
        attrs["activations"] = [op.mode.removeprefix("rnn_").title()] * op.directions
    weights = arranged("i2h_weight"), arranged("h2h_weight"), arranged("i2h_bias", "h2h_bias")
    inputs = [x, *weights, None if lengths is None else lengths.cast(INT32), *firsts]
    y, *lasts = nodes(kind, inputs, [x.dtype] * (1 + len(firsts)), hidden_size=size, **attrs)
    if lengths is not None:  # ONNX does not say what an empty sequence leaves of a state
        lasts = [where(lengths.unsqueeze(1) > 0, *pair) for pair in zip(lasts, firsts, strict=True)]
    return [y, *lasts]


def _unrolled(
    op: RNN,
    x: Tensor,
    sides: Sequence[Weights],
    firsts: Sequence[Tensor],
    lengths: Tensor | None,
    steps: int,
) -> list[Tensor]:
    """The same for an LSTM that projects or clips its states, as ONNX's own cannot."""
    results = []
    for side, weights in enumerate(sides):
        (state, cell), outputs = (each.gather(side) for each in firsts), {}
        sums = node("MatMul", x, weights["i2h_weight"].transpose(1, 0))
        sums = sums + (weights["i2h_bias"] + weights["h2h_bias"])
        for step in range(steps)[:: -1 if side else 1]:
            gates = node("Gemm", state, weights["h2h_weight"], sums.gather(step), transB=1)
            enter, keep, new, leave = nodes("Split", [gates], [x.dtype] * 4, axis=1)
            held = node("Sigmoid", keep) * cell + node("Sigmoid", enter) * node("Tanh", new)
            if op.lstm_state_clip_min is not None:
                if op.lstm_state_clip_nan:
                    held = where(held.equals(held), held, op.lstm_state_clip_min)
                held = held.clip(op.lstm_state_clip_min, op.lstm_state_clip_max)
            output = node("Sigmoid", leave) * node("Tanh", held)
            if op.projection_size:
                output = node("Gemm", output, weights["h2r_weight"], transB=1)
            if lengths is None:
                state, cell, outputs[step] = output, held, output
            else:
                inside = lengths.unsqueeze(1) > step
                state, cell = where(inside, output, state), where(inside, held, cell)
                outputs[step] = where(inside, output, 0)
        results.append((stack([outputs[step] for step in range(steps)], 0), state, cell))
    return [
        stack(each, axis) for each, axis in zip(zip(*results, strict=True), (1, 0, 0), strict=True)
    ]


def _steps_and_lengths(op: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Each along its own axis of the data."""
    ends = lengths.cast(INT64).clip(0, x.sizes[op.axis]).unsqueeze(*range(1, x.rank - 1 + op.axis))
    return arange(x.sizes[op.axis], x.rank - 1 - op.axis), ends


def _at_steps(op: Any, x: Tensor, steps: Tensor, count: Size) -> Tensor:
    sizes = [*x.sizes]
    sizes[op.axis] = count
    return node("GatherElements", x, steps.expand(*sizes), axis=op.axis)


@rule("SequenceMask")
def _mask(op: Any, out: Result, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x
    steps, ends = _steps_and_lengths(op, x, lengths)
    return where(steps < ends, x.cast(accumulator_type(x.dtype)), op.value)


@rule("SequenceLast")
def _last(op: Any, out: Result, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x.gather(-1, op.axis)
    ends = _steps_and_lengths(op, x, lengths)[1]
    return _at_steps(op, x, (ends - 1).clip(0, None), 1).squeeze(op.axis)


@rule("SequenceReverse")
def _reverse(op: Any, out: Result, x: Tensor, lengths: Tensor | None = None) -> Tensor:
    if lengths is None:
        return x.slice(op.axis, -1, -END, -1)
    steps, ends = _steps_and_lengths(op, x, lengths)
    return _at_steps(op, x, where(steps < ends, ends - 1 - steps, steps), x.sizes[op.axis])


@rule("_contrib_div_sqrt_dim")
def _div_sqrt_dim(op: Op, out: Result, x: Tensor) -> Tensor:
    return x / node("Sqrt", number(x.sizes[-1], x.dtype))


def _part(op: Any, x: Tensor, position: int, parts: int) -> Tensor:
    """The queries, the keys or the values, as (batch * heads, length, width)."""
    width = x.sizes[2] // (op.heads * parts)
    return x.reshape(0, -1, parts, width).gather(position, 2).transpose(1, 0, 2)


@rule("_contrib_interleaved_matmul_selfatt_qk _contrib_interleaved_matmul_encdec_qk")
def _scores(op: Any, out: Result, *inputs: Tensor) -> Tensor:
    queries, keys = _part(op, inputs[0], 0, op.query_parts), _part(op, inputs[-1], -2, op.parts)
    width = number(inputs[-1].sizes[2] // (op.heads * op.parts), out.dtype)
    return node("MatMul", queries / node("Sqrt", width), keys.transpose(0, 2, 1))


@rule("_contrib_interleaved_matmul_selfatt_valatt _contrib_interleaved_matmul_encdec_valatt")
def _averages(op: Any, out: Result, x: Tensor, attention: Tensor) -> Tensor:
    sums = node("MatMul", attention, _part(op, x, -1, op.parts))
    return sums.transpose(1, 0, 2).reshape(0, x.sizes[1], -1)
