"""The cells that have weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from minigraph.gluon.parameter import Parameter, ParameterDict
from minigraph.gluon.rnn._base import HybridRecurrentCell, StateInfo, Step, as_activation
from minigraph.rnn import steps


class GatedCell(HybridRecurrentCell):
    """Its gates come from two products: `i2h` of the input, and `h2h` of the first state."""

    _kind: ClassVar[str]  # rnn, lstm or gru
    _channel_axis = 1
    _activation: Any = "tanh"
    _recurrent_activation: Any = "sigmoid"
    _hidden_size: int
    i2h_weight: Parameter

    @property
    def _num_gates(self) -> int:
        return {"rnn": 1, "lstm": 4, "gru": 3}[self._kind]

    def _alias(self) -> str:
        return self._kind

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._describe()})"

    def _describe(self) -> str:
        rows, features = self.i2h_weight.shape
        return f"{features or None} -> {rows}"

    def _add_parameters(self, **parameters: tuple[tuple[int, ...], Any]) -> None:
        """Each is given by its shape and its initializer."""
        for name, (shape, init) in parameters.items():
            made = self.params.get(name, shape=shape, init=init, allow_deferred_init=True)
            setattr(self, name, made)

    def _add_dense(self, hidden_size: int, input_size: int, initializers: Sequence[Any]) -> None:
        self._hidden_size, self._input_size = hidden_size, input_size
        rows = self._num_gates * hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), initializers[0]),
            h2h_weight=((rows, hidden_size), initializers[1]),
            i2h_bias=((rows,), initializers[2]),
            h2h_bias=((rows,), initializers[3]),
        )

    def state_info(self, batch_size: int = 0) -> StateInfo:
        count = 2 if self._kind == "lstm" else 1
        return [
            {"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(count)
        ]

    def _product(self, F: Any, side: str, *operands: Any) -> Any:
        rows = self._num_gates * self._hidden_size
        return F.FullyConnected(*operands, num_hidden=rows, name=f"t{self._counter}_{side}")

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Sequence[Any],
        i2h_weight: Any,
        h2h_weight: Any,
        i2h_bias: Any,
        h2h_bias: Any,
    ) -> Step:
        i2h = self._product(F, "i2h", inputs, i2h_weight, i2h_bias)
        h2h = self._product(F, "h2h", states[0], h2h_weight, h2h_bias)
        name, axis = f"t{self._counter}_", self._channel_axis
        activation, gates = map(as_activation, (self._activation, self._recurrent_activation))
        if self._kind == "lstm":
            output, cell = steps.lstm_step(F, i2h, h2h, states[1], name, activation, gates, axis)
            return output, [output, cell]
        if self._kind == "gru":
            output = steps.gru_step(F, i2h, h2h, states[0], name, activation, axis)
        else:
            output = steps.activate(F, i2h + h2h, activation, name=f"{name}out")
        return output, [output]


class RNNCell(GatedCell):
    """An Elman cell: the activation of a dense layer on the input plus one on the state."""

    _kind = "rnn"

    def __init__(
        self,
        hidden_size: int,
        activation: Any = "tanh",
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._activation = activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._add_dense(
            hidden_size, input_size, [*weights, i2h_bias_initializer, h2h_bias_initializer]
        )

    def _describe(self) -> str:
        return f"{super()._describe()}, {self._activation}"


class LSTMCell(GatedCell):
    """A long short-term memory cell. Its gates' order is input, forget, cell, output."""

    _kind = "lstm"

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
    ) -> None:
        super().__init__(prefix, params)
        self._activation, self._recurrent_activation = activation, recurrent_activation
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._add_dense(
            hidden_size, input_size, [*weights, i2h_bias_initializer, h2h_bias_initializer]
        )


class GRUCell(GatedCell):
    """A gated recurrent unit, whose reset gate applies after the product with the state."""

    _kind = "gru"

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        weights = i2h_weight_initializer, h2h_weight_initializer
        self._add_dense(
            hidden_size, input_size, [*weights, i2h_bias_initializer, h2h_bias_initializer]
        )
