"""The plain cells: a simple one, LSTM and GRU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from minigraph import symbol as sym
from minigraph.base import MXNetError, require_count
from minigraph.rnn.base import BaseRNNCell, RNNParams, States
from minigraph.rnn.steps import Activation, gru_step, lstm_step
from minigraph.symbol.symbol import Symbol
from minigraph.train.initializer import LSTMBias
from minigraph.train.packed_weights import GATES


class GatedCell(BaseRNNCell):
    """Its gates are the sum of two layers' outputs: `i2h` of the input, and `h2h` of the state."""

    _mode: ClassVar[str] = "rnn_tanh"
    _activation: Activation = "tanh"
    _gate_axis = 1

    def __init__(self, num_hidden: int, prefix: str, params: RNNParams | None, **init: Any) -> None:
        super().__init__(prefix, params)
        require_count(num_hidden, "num_hidden")
        self._num_hidden = num_hidden
        self._iW, self._iB, self._hW, self._hB = (
            self.params.get(name, init=init.get(name))
            for name in ("i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias")
        )

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATES[self._mode]

    @property
    def _num_gates(self) -> int:
        return len(self._gate_names)

    @property
    def state_info(self) -> list[Any]:
        return [self._one_state() for _ in range(2 if self._mode == "lstm" else 1)]

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        if len(states) < (count := 2 if self._mode == "lstm" else 1):
            raise MXNetError(f"the cell has {count} states, not {len(states)}", "use begin_state")
        name, activation, axis = self._next_name(), self._activation, self._gate_axis
        i2h, h2h = self._products(inputs, states[0], name)
        if self._mode == "lstm":
            hidden, cell = lstm_step(sym, i2h, h2h, states[1], name, activation, axis=axis)
            return hidden, [hidden, cell]
        if self._mode == "gru":
            hidden = gru_step(sym, i2h, h2h, states[0], name, activation, axis, joint="_")
        else:
            hidden = self._get_activation(i2h + h2h, activation, name=f"{name}out")
        return hidden, [hidden]

    def _one_state(self) -> dict[str, Any]:
        return {"shape": (0, self._num_hidden), "__layout__": "NC"}

    def _products(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        size, name = self._num_hidden * self._num_gates, name + "_" * (self._mode == "gru")
        return (
            sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=size, name=f"{name}i2h"),
            sym.FullyConnected(hidden, self._hW, self._hB, num_hidden=size, name=f"{name}h2h"),
        )


class RNNCell(GatedCell):
    """A simple recurrent cell. `activation` is an `act_type` or a function of a symbol."""

    def __init__(
        self,
        num_hidden: int,
        activation: Activation = "tanh",
        prefix: str = "rnn_",
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(num_hidden, prefix, params)
        self._activation = activation


class LSTMCell(GatedCell):
    """Long short-term memory. Its states are the output and the cell."""

    _mode = "lstm"

    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__(num_hidden, prefix, params, i2h_bias=LSTMBias(forget_bias))


class GRUCell(GatedCell):
    """A gated recurrent unit. As in cuDNN, the reset gate acts after the state's product."""

    _mode = "gru"

    def __init__(
        self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None
    ) -> None:
        super().__init__(num_hidden, prefix, params)
