"""Variational dropout, and an LSTM cell with a projection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.gluon.parameter import ParameterDict
from minigraph.gluon.rnn._base import (
    RecurrentCell,
    StateInfo,
    Step,
    _format_sequence,
    _get_begin_state,
)
from minigraph.gluon.rnn._modifiers import ModifierCell
from minigraph.gluon.rnn._plain import GatedCell
from minigraph.gluon.rnn._stacks import require_steps
from minigraph.rnn import steps

__all__ = ["LSTMPCell", "VariationalDropoutCell"]


class VariationalDropoutCell(ModifierCell):
    """Dropout of the inputs, first state and outputs, with the same masks at every step.

    The masks are drawn again after `reset`, which `unroll` calls.
    """

    _remembers = True

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        if drop_states:
            require_steps(base_cell, "drop_states")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states = drop_inputs, drop_states
        self.drop_outputs = drop_outputs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(p_out = {self.drop_outputs}, p_state = {self.drop_states})"

    def _alias(self) -> str:
        return "vardrop"

    def reset(self) -> None:
        super().reset()
        self.drop_inputs_mask = self.drop_states_mask = self.drop_outputs_mask = None

    def _drop(self, F: Any, value: Any, rate_name: str) -> Any:
        if not (rate := getattr(self, rate_name)):
            return value
        if getattr(self, f"{rate_name}_mask") is None:
            setattr(self, f"{rate_name}_mask", F.Dropout(F.ones_like(value), p=rate))
        return value * getattr(self, f"{rate_name}_mask")

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        states = [*(self._drop(F, first, "drop_states") for first in states[:1]), *states[1:]]
        output, following = self.base_cell(self._drop(F, inputs, "drop_inputs"), states)
        return self._drop(F, output, "drop_outputs"), following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        if self.drop_states:
            return super().unroll(length, inputs, begin_state, layout, merge_outputs, valid_length)
        self.reset()
        inputs, axis, F, batch_size = _format_sequence(length, inputs, layout, True)
        states = _get_begin_state(self, F, begin_state, inputs, batch_size)
        inputs = F.Dropout(inputs, p=self.drop_inputs, axes=(axis,))
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, True, valid_length)
        outputs = F.Dropout(outputs, p=self.drop_outputs, axes=(axis,))
        return steps.as_sequence(F, outputs, length, axis, merge_outputs), states


class LSTMPCell(GatedCell):
    """An LSTM cell whose output, and so its first state, is projected to `projection_size`."""

    _kind = "lstm"

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._projection_size = hidden_size, projection_size
        self._input_size, rows = input_size, self._num_gates * hidden_size
        self._add_parameters(
            i2h_weight=((rows, input_size), i2h_weight_initializer),
            h2h_weight=((rows, projection_size), h2h_weight_initializer),
            h2r_weight=((projection_size, hidden_size), h2r_weight_initializer),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def _alias(self) -> str:
        return "lstmp"

    def _describe(self) -> str:
        return f"{super()._describe()} -> {self._projection_size}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        sizes = self._projection_size, self._hidden_size
        return [{"shape": (batch_size, size), "__layout__": "NC"} for size in sizes]

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, inputs: Any, states: Sequence[Any], h2r_weight: Any, **weights: Any
    ) -> Step:
        hidden, (_, cell) = super().hybrid_forward(F, inputs, states, **weights)
        size, name = self._projection_size, f"t{self._counter}_projected"
        output = F.FullyConnected(hidden, h2r_weight, num_hidden=size, no_bias=True, name=name)
        return output, [output, cell]
