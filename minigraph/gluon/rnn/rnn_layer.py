"""Recurrent layers, which run whole sequences through the operator RNN."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import MXNetError
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.parameter import Parameter
from minigraph.gluon.rnn import rnn_cell
from minigraph.gluon.rnn._base import StateInfo, make_state
from minigraph.graph.attributes import make_op
from minigraph.name import NameManager
from minigraph.ndarray.cached import CachedOp
from minigraph.ops import rnn as operators

__all__ = ["GRU", "LSTM", "RNN"]

# The parts of one layer in one direction, in the order in which they are registered.
_PARTS = "i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"


class _RNNLayer(HybridBlock):
    """`layer(data)` gives the outputs, and `layer(data, states)` also the last states.

    With `use_sequence_length`, a third argument gives each sample's length.
    """

    def __init__(
        self,
        mode: str,
        hidden_size: int,
        num_layers: int,
        layout: str,
        dropout: float,
        bidirectional: bool,
        input_size: int,
        dtype: Any,
        initializers: Sequence[Any],
        lstm_attrs: dict[str, Any] | None = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"the layout must be 'TNC' or 'NTC', not {layout!r}")
        super().__init__(**kwargs)
        self._mode, self._hidden_size, self._num_layers = mode, hidden_size, num_layers
        self._layout, self._dropout, self._dir = layout, dropout, 2 if bidirectional else 1
        self._input_size, self._dtype, self._lstm_attrs = input_size, dtype, lstm_attrs or {}
        self._use_sequence_length = use_sequence_length
        self._eager_call: tuple[Any, CachedOp, list[str]] | None = None
        shapes = self._operator().parameter_shapes(input_size)
        inits = dict(zip(_PARTS, initializers, strict=False))
        for key in sorted(shapes, key=lambda key: (*key[:2], _PARTS.index(key[2]))):
            settings = {"shape": shapes[key], "init": inits[key[2]], "dtype": dtype}
            name = _name(*key)
            setattr(self, name, self.params.get(name, allow_deferred_init=True, **settings))

    def __repr__(self) -> str:
        features = (self._reg_params["l0_i2h_weight"].shape)[1]
        words = [f"{features or None} -> {self._hidden_size}", self._layout]
        words += [f"num_layers={self._num_layers}"] * (self._num_layers != 1)
        words += [f"dropout={self._dropout}"] * bool(self._dropout)
        words += ["bidirectional"] * (self._dir == 2)
        return f"{type(self).__name__}({', '.join(words)})"

    def _attrs(self) -> dict[str, Any]:
        return {
            "mode": self._mode,
            "state_size": self._hidden_size,
            "num_layers": self._num_layers,
            "bidirectional": self._dir == 2,
            "p": self._dropout,
            "state_outputs": True,
            "use_sequence_length": self._use_sequence_length,
            **self._lstm_attrs,
        }

    def _operator(self) -> Any:
        return make_op(operators.RNN, self._attrs())

    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The shape, layout and type of each state."""
        sizes = [self._lstm_attrs.get("projection_size") or self._hidden_size]
        sizes += [self._hidden_size] * (self._mode == "lstm")
        shapes = [(self._num_layers * self._dir, batch_size, size) for size in sizes]
        return [{"shape": shape, "__layout__": "LNC", "dtype": self._dtype} for shape in shapes]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] = nd.zeros, **kwargs: Any
    ) -> list[Any]:
        """The first states, each made by `func(name=..., shape=..., dtype=..., **kwargs)`."""
        infos = enumerate(self.state_info(batch_size))
        return [make_state(func, f"{self.prefix}h0_{n}", info | kwargs) for n, info in infos]

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        if (sequence_length is not None) != bool(self._use_sequence_length):
            raise MXNetError(
                f"{self.name} takes a sequence_length exactly if it has use_sequence_length=True"
            )
        given = [states] if isinstance(states, nd.NDArray | sym.Symbol) else states
        if isinstance(inputs, nd.NDArray):
            if inputs.ndim != 3:
                raise ValueError(f"data of shape {inputs.shape} does not fit layout {self._layout}")
            batch_size = inputs.shape[self._layout.index("N")]
            given = given or self.begin_state(batch_size, ctx=inputs.context, dtype=inputs.dtype)
            wanted = [info["shape"] for info in self.state_info(batch_size)]
            if (found := [state.shape for state in given]) != wanted:
                raise ValueError(
                    f"the states of {self.name} must have shapes {wanted}, not {found}"
                )
        lengths = [sequence_length] * bool(self._use_sequence_length)
        results = super().__call__(inputs, given or self.begin_state(func=sym.zeros), *lengths)
        return results[0] if states is None else results

    def hybrid_forward(
        self,
        F: Any,
        inputs: Any,
        states: Sequence[Any],
        sequence_length: Any = None,
        **weights: Any,
    ) -> tuple[Any, list[Any]]:
        operands = dict(zip(("data", "state", "state_cell"), (inputs, *states), strict=False))
        operands |= {} if sequence_length is None else {"sequence_length": sequence_length}
        output, *last = (self._define if F is sym else self._run)(operands, weights)
        return output, last

    def _define(self, operands: dict[str, Any], weights: dict[str, Any]) -> list[Any]:
        def in_order(sequence: Any) -> Any:
            return sequence.swapaxes(0, 1) if self._layout == "NTC" else sequence

        parts = [weights[_name(*key)].reshape(-1) for key in self._operator().parameter_shapes(0)]
        joined = sym._internal._rnn_param_concat(*parts, dim=0)
        operands = operands | {"data": in_order(operands["data"]), "parameters": joined}
        output, *states = sym.RNN(**operands, **self._attrs())
        return [in_order(output), *states]

    def _run(self, operands: dict[str, Any], weights: dict[str, Any]) -> Any:
        """Even eagerly it is one compiled call, which reads the weights without joining them."""
        if self._eager_call is None or self._eager_call[0] != self._attrs():
            variables = ({name: sym.var(name) for name in each} for each in (operands, weights))
            with NameManager():
                graph = sym.Group(self._define(*variables))
            self._eager_call = self._attrs(), CachedOp(graph, data=[*operands]), graph.list_inputs()
        _, call, names = self._eager_call
        return call(*map((operands | weights).__getitem__, names))

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Files name the parameters as those of a stack of cells."""
        found = {}
        for name, param in self._reg_params.items():
            cell, _, part = name.partition("_")
            side = f"{cell[0]}_cell." * (self._dir == 2)
            found[f"{prefix}{'.' * bool(prefix)}_unfused.{cell[1:]}.{side}{part}"] = param
        return found

    def _unfuse(self) -> rnn_cell.HybridSequentialRNNCell:
        """A stack of cells that shares its parameters, and computes the same."""
        if any(self._lstm_attrs.values()):
            raise MXNetError("an LSTM that projects or clips its states has no such cells")
        kinds: dict[str, Any] = {"lstm": rnn_cell.LSTMCell, "gru": rnn_cell.GRUCell}
        plain = functools.partial(rnn_cell.RNNCell, activation=self._mode.removeprefix("rnn_"))
        make = functools.partial(kinds.get(self._mode, plain), self._hidden_size)
        stack = rnn_cell.HybridSequentialRNNCell(prefix=self.prefix, params=self.params)
        with stack.name_scope():
            for layer in range(self._num_layers):
                if layer and self._dropout:
                    stack.add(rnn_cell.DropoutCell(self._dropout))
                cells = [make(prefix=f"{side}{layer}_") for side in "lr"[: self._dir]]
                stack.add(rnn_cell.BidirectionalCell(*cells) if self._dir == 2 else cells[0])
        return stack


def _name(layer: int, side: int, part: str) -> str:
    return f"{'lr'[side]}{layer}_{part}"


class RNN(_RNNLayer):
    """Layers of Elman cells, whose activation is relu or tanh."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size, dtype
        weights = i2h_weight_initializer, h2h_weight_initializer
        inits = *weights, i2h_bias_initializer, h2h_bias_initializer
        super().__init__(f"rnn_{activation}", *settings, inits, **kwargs)


class LSTM(_RNNLayer):
    """Layers of long short-term memory cells. Its states are the hidden and the cell state."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size, dtype
        weights = i2h_weight_initializer, h2h_weight_initializer
        inits = *weights, i2h_bias_initializer, h2h_bias_initializer, h2r_weight_initializer
        attrs = {
            "projection_size": projection_size or None,
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
        }
        super().__init__("lstm", *settings, inits, attrs, **kwargs)


class GRU(_RNNLayer):
    """Layers of gated recurrent units."""

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        settings = hidden_size, num_layers, layout, dropout, bidirectional, input_size, dtype
        weights = i2h_weight_initializer, h2h_weight_initializer
        inits = *weights, i2h_bias_initializer, h2h_bias_initializer
        super().__init__("gru", *settings, inits, **kwargs)
