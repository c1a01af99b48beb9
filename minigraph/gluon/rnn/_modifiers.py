"""Dropout, and the cells that wrap another and change what it does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from minigraph import symbol as sym
from minigraph.base import require_type
from minigraph.gluon.parameter import ParameterDict
from minigraph.gluon.rnn._base import (
    HybridRecurrentCell,
    RecurrentCell,
    StateInfo,
    Step,
    _format_sequence,
    _mask_sequence_variable_length,
    require_unmodified,
)
from minigraph.gluon.rnn._stacks import require_steps
from minigraph.rnn import steps


class DropoutCell(HybridRecurrentCell):
    """Dropout, as a cell with no states."""

    def __init__(
        self,
        rate: float,
        axes: Sequence[int] = (),
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = float(rate), axes

    def __repr__(self) -> str:
        return f"{type(self).__name__}(rate={self._rate}, axes={self._axes})"

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Step:
        if self._rate:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Sequence[Any] | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Step:
        """It leaves padding as it is, apart from the dropout."""
        self.reset()
        inputs, _, F, _ = _format_sequence(length, inputs, layout, merge_outputs)
        if steps.is_merged(inputs):
            return self.hybrid_forward(F, inputs, [])
        return super().unroll(length, inputs, begin_state, layout, merge_outputs)


class ModifierCell(HybridRecurrentCell):
    """The base of cells that wrap `base_cell`, which is then no longer used on its own."""

    # Whether it keeps values from one step to the next, which one compiled step could not.
    _remembers = False

    def __init__(self, base_cell: RecurrentCell) -> None:
        require_type(base_cell, RecurrentCell, "base_cell", "a recurrent cell")
        require_unmodified(base_cell)
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell
        base_cell._modified = True

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_cell})"

    @property
    def params(self) -> ParameterDict:
        return self.base_cell.params if "base_cell" in vars(self) else self._params

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return self.base_cell.state_info(batch_size)

    def begin_state(  # type: ignore[override]
        self, func: Callable[..., Any] = sym.zeros, **kwargs: Any
    ) -> list[Any]:
        require_unmodified(self)
        with self._opened() as cell:
            return cell.begin_state(func=func, **kwargs)

    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        super().hybridize(active, *args, **kwargs)
        cells: list[Any] = []
        self.apply(cells.append)
        self._active = active and not any(getattr(each, "_remembers", False) for each in cells)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[RecurrentCell]:
        self.base_cell._modified = False
        try:
            yield self.base_cell
        finally:
            self.base_cell._modified = True


class ZoneoutCell(ModifierCell):
    """In training, each output and state keeps its last value with the given probability."""

    _remembers = True

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        require_steps(base_cell, "zoneout")
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def __repr__(self) -> str:
        rates = f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}"
        return f"{type(self).__name__}({rates}, {self.base_cell})"

    def _alias(self) -> str:
        return "zoneout"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        output, following = self.base_cell(inputs, states)
        before = F.zeros_like(output) if self._prev_output is None else self._prev_output
        self._prev_output = output = steps.zone_out(F, self.zoneout_outputs, output, before)
        pairs = zip(following, states, strict=True)
        return output, [steps.zone_out(F, self.zoneout_states, new, old) for new, old in pairs]


class ResidualCell(ModifierCell):
    """Adds the input to the output of `base_cell`."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Sequence[Any]) -> Step:
        output, following = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), following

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
        with self._opened() as cell:
            outputs, states = cell.unroll(
                length, inputs, begin_state, layout, merge_outputs, valid_length
            )
        merged = steps.is_merged(outputs)
        inputs, axis, F, _ = _format_sequence(length, inputs, layout, merged)
        if valid_length is not None:
            inputs = _mask_sequence_variable_length(F, inputs, length, valid_length, axis, merged)
        if merged:
            return F.elemwise_add(outputs, inputs), states
        return [*map(F.elemwise_add, outputs, inputs)], states
