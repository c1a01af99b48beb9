"""The weights and biases of each gate, in the one vector that the `RNN` operator takes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from minigraph.base import MXNetError, require_choice, require_count
from minigraph.graph.spec import Shape
from minigraph.ndarray.ndarray import NDArray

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
        weights: dict[str, Shape] = {}
        biases: dict[str, Shape] = {}
        for layer in range(self.layers):
            for direction in self.directions:
                for source, width in ("i2h", inputs), ("h2h", self.hidden):
                    for gate in GATES[self.mode]:
                        name = f"{direction}{layer}_{source}{gate}"
                        weights[f"{name}_weight"] = self.hidden, width
                        biases[f"{name}_bias"] = (self.hidden,)
            inputs = self.hidden * len(self.directions)
        return weights | biases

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
