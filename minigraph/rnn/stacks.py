"""Cells that are made of several others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from minigraph import symbol as sym
from minigraph.base import MXNetError, require_type
from minigraph.rnn.base import BaseRNNCell, RNNParams, States, in_form
from minigraph.rnn.steps import is_merged, time_axis
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params


class _Several(BaseRNNCell):
    """Its states and variables are those of its cells, in order."""

    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._cells: list[BaseRNNCell] = []

    def _add(self, cell: BaseRNNCell) -> None:
        require_type(cell, BaseRNNCell, "a cell", "one of mx.rnn's")
        if not self._own_params:  # for the variables that the cell has yet to make
            cell.params._params.update(self.params._params)
        self.params._params.update(cell.params._params)
        self._cells.append(cell)

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Any]:
        self._require_unmodified()
        given = kwargs if func is sym.zeros else {"func": func, **kwargs}
        return [state for cell in self._cells for state in cell.begin_state(**given)]

    def unpack_weights(self, args: Mapping[str, Any]) -> Params:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Params:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)

    def _with_states(self, states: States) -> Iterator[tuple[BaseRNNCell, States]]:
        if len(states) < len(self.state_info):
            raise MXNetError(
                f"the cells have {len(self.state_info)} states, not {len(states)}",
                "give one flat list, as begin_state does",
            )
        end = 0
        for cell in self._cells:
            start, end = end, end + len(cell.state_info)
            yield cell, states[start:end]


class SequentialRNNCell(_Several):
    """A stack, in which each cell's output is the next one's input."""

    def add(self, cell: BaseRNNCell) -> None:
        self._add(cell)

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        self._counter += 1
        following = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        inputs, states = self._start(length, inputs, begin_state, layout, None)
        following = []
        for number, (cell, own) in enumerate(self._with_states(states), start=1):
            merge = merge_outputs if number == len(self._cells) else None
            inputs, own = cell.unroll(
                length, inputs=inputs, begin_state=own, layout=layout, merge_outputs=merge
            )
            following += own
        return inputs, following


class BidirectionalCell(_Several):
    """`l_cell` reads forwards and `r_cell` backwards, and their outputs are joined.

    It can only be unrolled. The last states are two lists, one for each cell.
    """

    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__(params)
        self._output_prefix = output_prefix
        self._add(l_cell)
        self._add(r_cell)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        steps, states = self._start(length, inputs, begin_state, layout, False)
        (left, l_states), (right, r_states) = (
            cell.unroll(
                length, inputs=each, begin_state=own, layout=layout, merge_outputs=merge_outputs
            )
            for (cell, own), each in zip(
                self._with_states(states), (steps, steps[::-1]), strict=True
            )
        )
        prefix = self._output_prefix
        if is_merged(left) and is_merged(right):
            right = sym.reverse(right, axis=time_axis(layout))
            return sym.Concat(left, right, dim=2, name=f"{prefix}out"), [l_states, r_states]
        left, right = (in_form(each, length, layout, False) for each in (left, right))
        pairs = enumerate(zip(left, reversed(right), strict=True))
        outputs = [sym.Concat(*pair, dim=1, name=f"{prefix}t{step}") for step, pair in pairs]
        return outputs, [l_states, r_states]
