"""The sequential part of one recurrent layer in one direction, and its gradient, as scans."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from minigraph.families.contraction import ConvolveData, ConvolveWeight
from minigraph.families.copy import permute
from minigraph.families.map import elementwise, full
from minigraph.families.reduce import sum_to
from minigraph.families.scan import Layer, Reader, Rows, scan
from minigraph.graph import expr
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, sigmoid, tanh, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Op
from minigraph.graph.spec import Shape, TensorSpec
from minigraph.ops.joining import concatenate, part_of

Cell = Literal["gru", "lstm", "rnn_relu", "rnn_tanh"]
GATES: Mapping[str, int] = {"rnn_relu": 1, "rnn_tanh": 1, "lstm": 4, "gru": 3}

_Parts = dict[str, Sequence[Operand]]
_PREVIOUS = Rows("states", -1, "state")


@dataclass(frozen=True)
class Recurrence(Op):
    """Its inputs are named by `keys`, from among these:

        sums        (steps, batch, gates * units), the data's share of each gate
        weights     the state's share is state @ weights.T
        state       the first state
        cell        an LSTM's first cell state
        bias        a GRU's recurrent bias, which its reset gate scales
        projection  an LSTM's state is then its output @ projection.T
        valid       0 at the steps that leave a sample's states as they are; shaped as the states
        valid_cell  the same, shaped as the cell states

    Its outputs are the states at all steps, the last states, and then what backward reads.
    """

    cell: Cell
    reverse: bool
    keys: tuple[str, ...]
    clip: tuple[float, float] | None = None
    clip_nan: bool = False

    def input_names(self) -> Sequence[str]:
        return self.keys

    def output_names(self) -> Sequence[str]:
        more = {"lstm": ["last_cell", "cells", "gates"], "gru": ["gates"]}.get(self.cell, [])
        return ["states", "last_state", *more, *["unprojected"] * ("projection" in self.keys)]

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(shape, inputs[0].dtype) for shape in self._shapes(inputs).values()]

    def _shapes(self, inputs: Sequence[TensorSpec]) -> dict[str, Shape]:
        steps, batch, columns = inputs[0].shape
        units, size = columns // GATES[self.cell], inputs[1].shape[1]
        shapes = {"states": (steps, batch, size), "last_state": (batch, size)}
        shapes |= {"last_cell": (batch, units), "gates": (steps, batch, 4 * units)}
        return {name: shapes.get(name, (steps, batch, units)) for name in self.output_names()}

    def lower(self, inputs: Sequence[Entry]) -> Sequence[Entry] | None:
        shapes = self._shapes([entry.spec for entry in inputs])
        last_shape = shapes.pop("last_state")
        layers = [Layer(_PREVIOUS, "weights", GATES[self.cell], self._step)]
        if "projection" in self.keys:
            layers.append(Layer(Rows("unprojected"), "projection", 1, self._project))
        found = scan(layers, dict(zip(self.keys, inputs, strict=True)), shapes, self.reverse)
        last = part_of(found["states"], 0, slice(1) if self.reverse else slice(-1, None))
        found["last_state"] = reshape(last, last_shape)
        return [found[name] for name in self.output_names()]

    def _if_valid(self, read: Reader, mask: str, value: Operand, otherwise: Operand) -> Operand:
        return where(read(Rows(mask))[0], value, otherwise) if mask in self.keys else value

    def _step(self, sums: list[Expr], read: Reader) -> _Parts:
        shares = read(Rows("sums"))
        results: _Parts = {}
        if self.cell == "gru":
            sums = [*map(operator.add, sums, read(Rows("bias")))]
            reset, update = (sigmoid(shares[gate] + sums[gate]) for gate in (0, 1))
            new = tanh(shares[2] + reset * sums[2])
            results["gates"] = reset, update, new, sums[2]
            state = (1 - update) * new + update * read(_PREVIOUS)[0]
        elif self.cell == "lstm":
            i, f, g, o = map(operator.add, shares, sums)
            results["gates"] = i, f, g, o = sigmoid(i), sigmoid(f), tanh(g), sigmoid(o)
            (before,) = read(Rows("last_cell", -1, "cell"))
            cell = self._clipped(f * before + i * g)
            state = o * tanh(cell)
            kept = self._if_valid(read, "valid_cell", cell, before)
            results["cells"] = results["last_cell"] = [kept]
        else:
            total = shares[0] + sums[0]
            state = tanh(total) if self.cell == "rnn_tanh" else expr.maximum(total, 0)
        if "projection" in self.keys:
            return results | {"unprojected": [self._if_valid(read, "valid_cell", state, 0)]}
        return results | self._project([state], read)

    def _project(self, sums: list[Expr], read: Reader) -> _Parts:
        return {"states": [self._if_valid(read, "valid", sums[0], read(_PREVIOUS)[0])]}

    def _clipped(self, cell: Expr) -> Expr:
        if self.clip is None:
            return cell
        clipped = expr.clip(cell, *self.clip)
        return where(expr.isnan(cell), self.clip[0], clipped) if self.clip_nan else clipped

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        """A scan in the other direction, and then one contraction for each weight.

        In it, `d_X` is the gradient of X, and `d_products` that of state @ weights.T. `d_direct` is
        the part of a state's gradient that does not pass through those products.
        """
        names = self.output_names()
        known = dict(zip((*self.keys, *names), (*inputs, *outputs), strict=True))
        known |= {f"head_{name}": head for name, head in zip(names, heads, strict=True)}
        sums, states, state = known["sums"], known["states"], known["state"]
        known["zeros"] = full(sums.shape[1:], sums.dtype, 0)
        known["transposed"] = permute(known["weights"], (1, 0))
        shapes = {"d_products": sums.shape, "d_direct": state.shape}
        layers = [Layer(Rows("d_products", -1, "zeros"), "transposed", 1, self._step_back)]
        if self.cell == "gru":
            shapes["d_sums"] = sums.shape
        if self.cell == "lstm":
            shapes["d_cell"] = known["cell"].shape
        if "projection" in self.keys:
            shapes["d_projected"] = states.shape
            known["unproject"] = permute(known["projection"], (1, 0))
            layers.append(Layer(Rows("d_projected"), "unproject", 1, self._lstm_back))
        found = scan(layers, known, shapes, not self.reverse)

        products = found["d_products"]
        first = part_of(products, 0, slice(-1, None) if self.reverse else slice(1))
        through = apply(ConvolveData(()), _rows(first), known["weights"])
        gradients = {
            "sums": found.get("d_sums", products),
            "weights": apply(ConvolveWeight(()), self._previous(states, state), _rows(products)),
            "state": elementwise(operator.add, through, found["d_direct"]),
            "cell": found.get("d_cell"),
        }
        if self.cell == "gru":
            gradients["bias"] = sum_to(products, sums.shape[2:], sums.dtype, any_order=True)
        if "projection" in self.keys:
            factors = _rows(known["unprojected"]), _rows(found["d_projected"])
            gradients["projection"] = apply(ConvolveWeight(()), *factors)
        return [gradients.get(name) for name in self.keys]

    def _previous(self, states: Entry, first: Entry) -> Entry:
        """The state that each step started from, as rows."""
        parts = [first]
        if states.shape[0] > 1:
            parts.append(_rows(part_of(states, 0, slice(1, None) if self.reverse else slice(-1))))
        return concatenate(parts[::-1] if self.reverse else parts, 0)

    def _step_back(self, sums: list[Expr], read: Reader) -> _Parts:
        direct = read(Rows("d_direct", -1, "head_last_state"))[0]
        grad = sums[0] + direct + read(Rows("head_states"))[0]
        results: _Parts
        if self.cell == "gru":
            reset, update, new, share = read(Rows("gates"))
            d_new = grad * (1 - update) * (1 - new * new)
            d_update = grad * (read(Rows("states", 1, "state"))[0] - new) * update * (1 - update)
            d_reset = d_new * share * reset * (1 - reset)
            results = {"d_sums": [d_reset, d_update, d_new]}
            results["d_products"] = [d_reset, d_update, d_new * reset]
        elif self.cell != "lstm":
            (state,) = read(Rows("states"))
            is_tanh = self.cell == "rnn_tanh"
            slope = grad * (1 - state * state) if is_tanh else where(state <= 0, 0, grad)
            results = {"d_products": [slope]}
        else:
            results = {"d_projected": [grad]} if "projection" in self.keys else {}
        for name, parts in results.items():
            results[name] = [self._if_valid(read, "valid", part, 0) for part in parts]
        kept = grad * update if self.cell == "gru" else 0
        results["d_direct"] = [self._if_valid(read, "valid", kept, grad)]
        if self.cell == "lstm" and "projection" not in self.keys:
            results |= self._lstm_back([grad], read)
        return results

    def _lstm_back(self, sums: list[Expr], read: Reader) -> _Parts:
        """`sums` holds the gradient of the cell's output."""
        i, f, g, o = read(Rows("gates"))
        (cell,), (before,) = read(Rows("cells")), read(Rows("cells", 1, "cell"))
        (later,), squashed = read(Rows("d_cell", -1, "head_last_cell")), tanh(cell)
        grad = later + sums[0] * o * (1 - squashed * squashed)
        slopes = [grad * g * i * (1 - i), grad * before * f * (1 - f), grad * i * (1 - g * g)]
        slopes.append(grad * f)
        if self.clip is not None:
            is_clipped = (cell <= self.clip[0]) | (cell >= self.clip[1])
            slopes = [where(is_clipped, 0, slope) for slope in slopes]
        d_gates = *slopes[:3], sums[0] * squashed * o * (1 - o)
        return {
            "d_products": [self._if_valid(read, "valid_cell", each, 0) for each in d_gates],
            "d_cell": [self._if_valid(read, "valid_cell", slopes[3], later)],
        }


def _rows(sequence: Entry) -> Entry:
    steps, batch, columns = sequence.shape
    return reshape(sequence, (steps * batch, columns))
