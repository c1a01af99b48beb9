"""Whole layers as one `RNN` operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError
from minigraph.rnn.base import BaseRNNCell, RNNParams, States, in_form, taken
from minigraph.rnn.cells import GRUCell, LSTMCell, RNNCell
from minigraph.rnn.modifiers import DropoutCell
from minigraph.rnn.stacks import BidirectionalCell, SequentialRNNCell
from minigraph.rnn.steps import time_axis
from minigraph.train.checkpoint import Params
from minigraph.train.initializer import FusedRNN
from minigraph.train.packed_weights import GATES, Packing

_STATES = "state", "state_cell"


class FusedRNNCell(BaseRNNCell):
    """Layers of `mode` (rnn_relu, rnn_tanh, lstm or gru), with all their weights in one vector.

    It can only be unrolled, and gives its last states only with `get_next_state`. `dropout` acts
    between the layers.
    """

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._bidirectional, self._dropout = bidirectional, dropout
        self._get_next_state, self._forget_bias = get_next_state, forget_bias
        self._packed = Packing(num_hidden, num_layers, mode, bidirectional)
        init = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=init)

    @property
    def _gate_names(self) -> Sequence[str]:
        return GATES[self._mode]

    @property
    def state_info(self) -> list[Any]:
        shape = self._num_layers * len(self._packed.directions), 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(1 + (self._mode == "lstm"))]

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        inputs, states = self._start(length, inputs, begin_state, layout, True)

        def swapped(sequence: Any) -> Any:
            return sym.swapaxes(sequence, dim1=0, dim2=1) if time_axis(layout) else sequence

        layers = sym.RNN(
            data=swapped(inputs),
            parameters=self._parameter,
            **{name: states[n] for n, name in enumerate(_STATES[: len(self.state_info)])},
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=self._bidirectional,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        if self._get_next_state:  # a module then joins its contexts' states along the right axis
            layers._set_attr(__layout__="LNC")
        outputs, *states = layers
        return in_form(swapped(outputs), length, layout, merge_outputs), states

    def unpack_weights(self, args: Mapping[str, Any]) -> Params:
        result = dict(args)
        parts = self._packed.views(taken(result, str(self._parameter.name)))
        return result | {self._prefix + name: part.copy() for name, part in parts.items()}

    def pack_weights(self, args: Mapping[str, Any]) -> Params:
        result = dict(args)
        first = taken(dict(args), f"{self._prefix}l0_i2h{self._gate_names[0]}_weight")
        parts = []
        for name, shape in self._packed.shapes(first.shape[-1]).items():
            parts.append(part := taken(result, self._prefix + name))
            if part.shape != shape:
                raise MXNetError(f"{self._prefix + name!r} has shape {part.shape}, not {shape}")
        packed = nd.concatenate([part.reshape(-1) for part in parts])
        return result | {str(self._parameter.name): packed}

    def unfuse(self) -> SequentialRNNCell:
        """A stack of plain cells that computes the same, from the same unpacked weights."""
        stack, prefix = SequentialRNNCell(), self._prefix
        for layer in range(self._num_layers):
            if layer and self._dropout > 0:
                stack.add(DropoutCell(self._dropout, prefix=f"{prefix}_dropout{layer - 1}_"))
            cell = self._plain(f"{prefix}l{layer}_")
            if self._bidirectional:
                other = self._plain(f"{prefix}r{layer}_")
                cell = BidirectionalCell(cell, other, output_prefix=f"{prefix}bi_l{layer}_")
            stack.add(cell)
        return stack

    def _plain(self, prefix: str) -> BaseRNNCell:
        if self._mode == "lstm":
            return LSTMCell(self._num_hidden, prefix, forget_bias=self._forget_bias)
        if self._mode == "gru":
            return GRUCell(self._num_hidden, prefix)
        return RNNCell(self._num_hidden, self._mode.removeprefix("rnn_"), prefix)
