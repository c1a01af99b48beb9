"""The weights and biases of each gate, in the one vector that the `RNN` operator takes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

from minigraph.base import MXNetError, require_choice, require_count
from minigraph.graph.spec import Shape
from minigraph.ndarray.ndarray import NDArray
from minigraph.ops.recurrence import Cell
from minigraph.ops.rnn import RNN

# What each gate adds to the names of its weights, by mode.
GATES = {
    "rnn_relu": [""],
    "rnn_tanh": [""],
    "lstm": ["_i", "_f", "_c", "_o"],
    "gru": ["_r", "_z", "_o"],
}


@dataclass(frozen=True)
class Packing:
    hidden: int
    layers: int
    mode: str
    bidirectional: bool

    def __post_init__(self) -> None:
        require_count(self.hidden, "num_hidden")
        require_count(self.layers, "num_layers")
        require_choice(self.mode, GATES, "mode")

    @property
    def directions(self) -> str:
        return "lr" if self.bidirectional else "l"

    def shapes(self, inputs: int) -> dict[str, Shape]:
        """By names such as l0_i2h_f_weight, in the vector's order, for this many input features."""
        layers = RNN(
            state_size=self.hidden,
            num_layers=self.layers,
            bidirectional=self.bidirectional,
            mode=cast(Cell, self.mode),
        )
        shapes = {}
        for (layer, side, part), shape in layers.parameter_shapes(inputs).items():
            for gate in GATES[self.mode]:
                name = f"{self.directions[side]}{layer}_{part.replace('_', f'{gate}_')}"
                shapes[name] = self.hidden, *shape[1:]
        return shapes

    def views(self, packed: NDArray) -> dict[str, NDArray]:
        """The parts, in the vector's own memory. Its size tells the number of input features."""
        fixed, with_one = (sum(map(math.prod, self.shapes(n).values())) for n in (0, 1))
        inputs, rest = divmod(packed.size - fixed, with_one - fixed)
        if rest or inputs < 1 or packed.ndim != 1:
            raise MXNetError(
                f"packed weights of shape {packed.shape} do not fit {self.layers} layers of "
                f"{self.mode} with {self.hidden} units in {len(self.directions)} directions"
            )
        parts, end = {}, 0
        for name, shape in self.shapes(inputs).items():
            start, end = end, end + math.prod(shape)
            parts[name] = packed[start:end].reshape(shape)
        return parts
