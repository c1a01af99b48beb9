"""What every cell has: its variables, its first states, and unrolling."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError, require_count, require_type
from minigraph.rnn.steps import Activation, activate, as_sequence, is_merged, time_axis
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params

States = Sequence[Any]


class RNNParams:
    """Variables by name. Cells that are given the same one share their weights."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Symbol] = {}

    def get(self, name: str, **kwargs: Any) -> Symbol:
        """The variable `prefix + name`, which is made with `kwargs` if it is new."""
        name = self._prefix + name
        if name not in self._params:
            self._params[name] = sym.Variable(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """A subclass defines `state_info` and `__call__`, and gets its variables from `params`."""

    _num_hidden: int

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        require_type(params, RNNParams | None, "params", "an RNNParams, such as a cell's params")
        self._prefix, self._params = prefix, RNNParams(prefix) if params is None else params
        self._own_params, self._modified = params is None, False
        self.reset()

    def reset(self) -> None:
        """Number the steps and the first states from 0 again, for another graph."""
        self._init_counter = self._counter = -1
        for cell in getattr(self, "_cells", ()):
            cell.reset()

    def __call__(self, inputs: Symbol, states: States) -> tuple[Any, Any]:
        """Add one step to the graph. Return its output, and the list of the next states."""
        raise NotImplementedError(f"{type(self).__name__} cannot take one step. To fix: unroll it.")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """For each state, a dict with its `shape`, where the batch is 0, and its `__layout__`."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    @property
    def _gate_names(self) -> Sequence[str]:
        return ()

    def begin_state(self, func: Callable[..., Any] = sym.zeros, **kwargs: Any) -> list[Any]:
        """The first states. With `func=mx.sym.Variable` they are inputs of the graph."""
        self._require_unmodified()
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append(func(name=name, **{**kwargs, **(info or {})}))
        return states

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: States | None = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        """Run over a list of steps, or one symbol in `layout`. Return the outputs and last states.

        The outputs are one symbol if `merge_outputs` is true, a list if it is false, and whichever
        comes cheaper if it is None.
        """
        steps, states = self._start(length, inputs, begin_state, layout, False)
        outputs = []
        for step in steps:
            output, states = self(step, states)
            outputs.append(output)
        return in_form(outputs, length, layout, merge_outputs), states

    def unpack_weights(self, args: Mapping[str, Any]) -> Params:
        """A copy of `args` in which each of this cell's gates has its own weights and biases."""
        result, size = dict(args), getattr(self, "_num_hidden", 0)
        for whole, parts in self._packing().items():
            packed = taken(result, whole)
            for number, part in enumerate(parts):
                result[part] = packed[number * size : (number + 1) * size].copy()
        return result

    def pack_weights(self, args: Mapping[str, Any]) -> Params:
        """The reverse of `unpack_weights`, which gives the arrays that the symbol takes."""
        result = dict(args)
        for whole, parts in self._packing().items():
            result[whole] = nd.concatenate([taken(result, part) for part in parts])
        return result

    def _packing(self) -> dict[str, list[str]]:
        return {
            f"{self._prefix}{source}_{kind}": [f"{self._prefix}{source}{x}_{kind}" for x in gates]
            for source in ("i2h", "h2h")
            for kind in ("weight", "bias")
            if (gates := self._gate_names)
        }

    def _start(
        self, length: int, inputs: Any, states: States | None, layout: str, merge: bool | None
    ) -> tuple[Any, States]:
        """The inputs in the form that `merge` asks for, and the first states."""
        self.reset()
        inputs = in_form(inputs, length, layout, merge)
        return inputs, self.begin_state() if states is None else states

    def _next_name(self) -> str:
        self._counter += 1
        return f"{self._prefix}t{self._counter}_"

    def _get_activation(self, inputs: Symbol, activation: Activation, **kwargs: Any) -> Any:
        return activate(sym, inputs, activation, **kwargs)

    def _require_unmodified(self) -> None:
        if self._modified:
            raise MXNetError("the cell is inside a modifier cell", "use the modifier in its place")


def in_form(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    require_count(length, "length")
    require_type(sequence, Symbol | list | tuple, "inputs", "a Symbol, or a list of them")
    if is_merged(sequence) and len(sequence) > 1:
        raise MXNetError(f"the inputs are a group of {len(sequence)}", "pass list(inputs)")
    return as_sequence(sym, sequence, length, time_axis(layout), merge)


def taken(args: dict[str, Any], name: str) -> Any:
    if name not in args:
        raise MXNetError(
            f"the weights have no {name!r}",
            "check the cell's prefix, and whether the weights are packed or unpacked already",
        )
    return args.pop(name)
