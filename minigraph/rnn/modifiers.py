"""Dropout, and the cells that wrap another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsFloat

from minigraph import symbol as sym
from minigraph.base import MXNetError, require_type
from minigraph.rnn.base import BaseRNNCell, RNNParams, States, in_form
from minigraph.rnn.steps import is_merged, zone_out
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params


class DropoutCell(BaseRNNCell):
    """Dropout on its input. It has no states."""

    def __init__(
        self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None
    ) -> None:
        super().__init__(prefix, params)
        require_type(dropout, SupportsFloat, "dropout", "a number")
        self.dropout = dropout

    @property
    def state_info(self) -> list[Any]:
        return []

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout > 0 else inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        inputs = in_form(inputs, length, layout, merge_outputs)
        if is_merged(inputs):
            return self(inputs, [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(BaseRNNCell):
    """It has the states and weights of `base_cell`, and is to be used in that cell's place."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        require_type(base_cell, BaseRNNCell, "base_cell", "one of mx.rnn's cells")
        super().__init__()
        self.base_cell, base_cell._modified = base_cell, True

    @property
    def params(self) -> RNNParams:
        return self.base_cell.params

    @property
    def state_info(self) -> list[Any]:
        return self.base_cell.state_info

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Any]:
        """`init_sym` is another name for `func`."""
        self._require_unmodified()
        with self._released() as cell:
            return cell.begin_state(kwargs.pop("init_sym", func), **kwargs)

    def unpack_weights(self, args: Mapping[str, Any]) -> Params:
        return self.base_cell.unpack_weights(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Params:
        return self.base_cell.pack_weights(args)

    @contextlib.contextmanager
    def _released(self) -> Iterator[BaseRNNCell]:
        self.base_cell._modified = False
        try:
            yield self.base_cell
        finally:
            self.base_cell._modified = True


class ZoneoutCell(ModifierCell):
    """In training, each output and state keeps its last value with the given probability."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        if type(base_cell).__call__ is BaseRNNCell.__call__:
            raise MXNetError(
                f"zoneout needs single steps, which a {type(base_cell).__name__} cannot take",
                "wrap each of the plain cells inside it",
            )
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Symbol | None = None

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        output, following = self.base_cell(inputs, states)
        previous = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = zone_out(sym, self.zoneout_outputs, output, previous)
        pairs = zip(following, states, strict=False)
        return self.prev_output, [zone_out(sym, self.zoneout_states, *pair) for pair in pairs]


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        output, states = self.base_cell(inputs, states)
        return _plus(output, inputs), states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        self.reset()
        with self._released() as cell:
            outputs, states = cell.unroll(
                length,
                inputs=inputs,
                begin_state=begin_state,
                layout=layout,
                merge_outputs=merge_outputs,
            )
        inputs = in_form(inputs, length, layout, is_merged(outputs))
        if is_merged(outputs):
            return _plus(outputs, inputs), states
        return list(map(_plus, outputs, inputs)), states


def _plus(output: Symbol, residual: Symbol) -> Any:
    return sym.elemwise_add(output, residual, name=f"{output.name}_plus_residual")
