"""What all cells share: their states, and unrolling over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError
from minigraph.gluon.block import Block, HybridBlock
from minigraph.gluon.parameter import ParameterDict
from minigraph.rnn import steps

StateInfo = list[dict[str, Any]]
Step = tuple[Any, list[Any]]  # an output, or a sequence of them, and the states that follow


class RecurrentCell(Block):
    """One step of a recurrent network: `output, states = cell(input, states)`."""

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._modified = False
        self.reset()

    def reset(self) -> None:
        """Prepare for a new sequence."""
        self._init_counter = self._counter = -1
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape and layout of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """The first states, each made by `func(name=..., shape=..., **kwargs)`."""
        require_unmodified(self)
        states = []
        for info in self.state_info(batch_size):
            self._init_counter += 1
            name = f"{self.prefix}begin_state_{self._init_counter}"
            states.append(make_state(func, name, {**(info or {}), **kwargs}))
        return states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """Run over a sequence, which is one tensor or a list of steps.

        The outputs are one tensor if `merge_outputs` is true, and a list if it is false. With
        `valid_length`, each sample's outputs are 0 after its end, and its states are those there.
        """
        self.reset()
        inputs, axis, F, batch_size = _format_sequence(length, inputs, layout, False)
        states = _get_begin_state(self, F, begin_state, inputs, batch_size)
        outputs, history = [], []
        for step in inputs:
            output, states = self(step, states)
            outputs.append(output)
            if valid_length is not None:
                history.append(states)
        if valid_length is not None:
            states = [
                F.SequenceLast(F.stack(*each), valid_length, use_sequence_length=True)
                for each in zip(*history, strict=True)
            ]
            outputs = _mask_sequence_variable_length(F, outputs, length, valid_length, axis, True)
        return steps.as_sequence(F, outputs, length, axis, merge_outputs), states

    def forward(self, inputs: Any, states: Sequence[Any]) -> Any:
        self._counter += 1
        return super().forward(inputs, states)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        return steps.activate(F, inputs, as_activation(activation), **kwargs)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that can be compiled. Override `hybrid_forward(F, inputs, states, **parameters)`."""


def as_activation(activation: Any) -> steps.Activation:
    """A block takes no name for its result."""
    return (lambda x, **_: activation(x)) if isinstance(activation, Block) else activation


def make_state(func: Callable[..., Any], name: str, info: Mapping[str, Any]) -> Any:
    """Only a symbol can carry a layout."""
    is_symbolic = getattr(func, "__module__", "").startswith(sym.__name__)
    return func(name=name, **{k: x for k, x in info.items() if is_symbolic or k != "__layout__"})


def require_unmodified(cell: RecurrentCell) -> None:
    if cell._modified:
        raise MXNetError(f"the cell {cell.name} is inside a modifier", "use the modifier instead")


# Other libraries import the three functions below, under these names.


def _format_sequence(
    length: int | None, inputs: Any, layout: str, merge: bool | None
) -> tuple[Any, int, Any, int]:
    """The sequence in the wanted form, its axis of time, its `F`, and its batch size or 0."""
    axis, is_merged = steps.time_axis(layout), steps.is_merged(inputs)
    first = inputs if is_merged else next(iter(inputs), None)
    if not isinstance(first, nd.NDArray | sym.Symbol):
        raise TypeError(f"a sequence must be a tensor or a list of them, not {inputs!r}")
    F: Any = sym if isinstance(first, sym.Symbol) else nd
    batch_size = 0 if F is sym else first.shape[1 - axis if is_merged else 0]
    found = len(inputs) if not is_merged else length if F is sym else first.shape[axis]
    if length and found != length:
        raise ValueError(f"the length is {length}, but {found} steps were given")
    return steps.as_sequence(F, inputs, found or 0, axis, merge), axis, F, batch_size


def _get_begin_state(
    cell: RecurrentCell, F: Any, begin_state: Sequence[Any] | None, inputs: Any, batch_size: int
) -> list[Any]:
    if begin_state is not None:
        return list(begin_state)
    if F is sym:
        return cell.begin_state(func=F.zeros, batch_size=batch_size)
    first = inputs if steps.is_merged(inputs) else inputs[0]
    with first.context:
        return cell.begin_state(func=F.zeros, batch_size=batch_size)


def _mask_sequence_variable_length(
    F: Any, data: Any, length: int, valid_length: Any, time_axis: int, merge: bool | None
) -> Any:
    merged = steps.merge_steps(F, data, time_axis)
    masked = F.SequenceMask(merged, valid_length, use_sequence_length=True, axis=time_axis)
    return masked if merge else steps.split_steps(F, masked, length, time_axis)
