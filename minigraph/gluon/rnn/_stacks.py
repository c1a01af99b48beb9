"""Cells that are made of several others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.gluon.rnn._base import (
    HybridRecurrentCell,
    RecurrentCell,
    StateInfo,
    Step,
    _format_sequence,
    _get_begin_state,
    _mask_sequence_variable_length,
    require_unmodified,
)
from minigraph.rnn import steps


class _Group(RecurrentCell):
    """Its states are those of its children, in one flat list."""

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [info for cell in self._children.values() for info in cell.state_info(batch_size)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        require_unmodified(self)
        kwargs |= {"batch_size": batch_size, "func": func}
        return [state for cell in self._children.values() for state in cell.begin_state(**kwargs)]

    def _with_states(self, states: Sequence[Any]) -> Iterator[tuple[Any, list[Any]]]:
        if len(states) != len(self.state_info()):
            raise MXNetError(f"{len(states)} states were given for {len(self.state_info())}")
        remaining = iter(states)
        for cell in self._children.values():
            yield cell, [next(remaining) for _ in cell.state_info()]


class _Stack(_Group):
    def __repr__(self) -> str:
        lines = (f"({key}): {x!r}".replace("\n", "\n  ") for key, x in self._children.items())
        return "{}(\n{}\n)".format(type(self).__name__, "\n".join(lines))

    def __getitem__(self, i: int) -> Any:
        return list(self._children.values())[i]

    def __len__(self) -> int:
        return len(self._children)

    def add(self, cell: RecurrentCell) -> None:
        self.register_child(cell)

    def forward(self, inputs: Any, states: Sequence[Any]) -> Step:
        """Each child compiles itself, since some must keep values from step to step."""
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
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        inputs, axis, F, batch_size = _format_sequence(length, inputs, layout, None)
        first, states = _get_begin_state(self, F, begin_state, inputs, batch_size), []
        for cell, own in self._with_states(first):
            merge = merge_outputs if cell is self[-1] else None
            inputs, own = cell.unroll(length, inputs, own, layout, merge, valid_length)
            states += own
        return steps.as_sequence(F, inputs, length, axis, merge_outputs), states


class SequentialRNNCell(_Stack):
    """A stack of cells. Each takes the output of the one that was added before it."""


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    """A stack of cells that can be part of a HybridBlock."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        return self.forward(inputs, states)


class BidirectionalCell(_Group, HybridRecurrentCell):
    """Runs one cell forwards over a sequence and another backwards, and joins their outputs."""

    def __init__(
        self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_"
    ) -> None:
        super().__init__(prefix="")
        self.register_child(l_cell, "l_cell")
        self.register_child(r_cell, "r_cell")
        self._output_prefix = output_prefix

    def __repr__(self) -> str:
        return "{}(forward={}, backward={})".format(type(self).__name__, *self._children.values())

    def forward(self, inputs: Any, states: Sequence[Any]) -> Step:
        raise NotImplementedError("a BidirectionalCell cannot take one step. To fix: use unroll.")

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        self.reset()
        inputs, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        states = _get_begin_state(self, F, begin_state, inputs, batch_size)

        def reverse(sequence: list[Any]) -> list[Any]:
            if valid_length is None:
                return sequence[::-1]
            merged = F.SequenceReverse(F.stack(*sequence), valid_length, use_sequence_length=True)
            return steps.split_steps(F, merged, length, 0)

        (left, l_states), (right, r_states) = self._with_states(states)
        ahead, l_states = left.unroll(length, inputs, l_states, layout, merge_outputs, valid_length)
        back, r_states = right.unroll(
            length, reverse(inputs), r_states, layout, False, valid_length
        )
        back, name, merged = reverse(back), self._output_prefix, steps.is_merged(ahead)
        if merged:
            outputs = F.concat(ahead, steps.merge_steps(F, back, axis), dim=2, name=f"{name}out")
        else:
            pairs = enumerate(zip(ahead, back, strict=True))
            outputs = [F.concat(*pair, dim=1, name=f"{name}t{time}") for time, pair in pairs]
        if valid_length is not None:
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, merged)
        return outputs, l_states + r_states


def require_steps(cell: RecurrentCell, purpose: str) -> None:
    def check(each: Any) -> None:
        if isinstance(each, BidirectionalCell):
            raise MXNetError(
                f"{purpose} works step by step, which a BidirectionalCell cannot",
                "apply it to the two cells inside",
            )

    cell.apply(check)
