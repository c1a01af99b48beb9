"""Cells whose inputs and states are images, and whose two layers are convolutions."""

from __future__ import annotations

import functools
from typing import Any, ClassVar

from minigraph import symbol as sym
from minigraph.graph.attributes import require
from minigraph.graph.spec import Shape
from minigraph.rnn.base import RNNParams
from minigraph.rnn.cells import GatedCell
from minigraph.rnn.steps import Activation
from minigraph.symbol.symbol import Symbol

_LEAKY = functools.partial(sym.LeakyReLU, act_type="leaky", slope=0.2)


class BaseConvRNNCell(GatedCell):
    """`input_shape` is that of one step, with the batch. The state has `num_hidden` channels."""

    _default_prefix: ClassVar[str] = ""

    def __init__(
        self,
        input_shape: Shape,
        num_hidden: int,
        h2h_kernel: Shape = (3, 3),
        h2h_dilate: Shape = (1, 1),
        i2h_kernel: Shape = (3, 3),
        i2h_stride: Shape = (1, 1),
        i2h_pad: Shape = (1, 1),
        i2h_dilate: Shape = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Activation = _LEAKY,
        prefix: str | None = None,
        params: RNNParams | None = None,
        conv_layout: str = "NCHW",
    ) -> None:
        super().__init__(
            num_hidden,
            self._default_prefix if prefix is None else prefix,
            params,
            i2h_weight=i2h_weight_initializer,
            h2h_weight=h2h_weight_initializer,
            i2h_bias=i2h_bias_initializer,
            h2h_bias=h2h_bias_initializer,
        )
        require(
            all(size % 2 for size in h2h_kernel),
            f"h2h_kernel {h2h_kernel} must have odd sizes, so that the state keeps its shape",
        )
        pad = tuple(gap * (size // 2) for gap, size in zip(h2h_dilate, h2h_kernel, strict=True))
        self._i2h = dict(kernel=i2h_kernel, stride=i2h_stride, pad=i2h_pad, dilate=i2h_dilate)
        self._h2h = dict(kernel=h2h_kernel, pad=pad, dilate=h2h_dilate)
        self._activation, self._conv_layout = activation, conv_layout
        self._gate_axis = conv_layout.find("C")
        data = sym.Variable("data", shape=input_shape)
        state = sym.Convolution(data, num_filter=num_hidden, layout=conv_layout, **self._i2h)
        self._state_shape = (0, *state.infer_shape_partial()[1][0][1:])

    def _one_state(self) -> dict[str, Any]:
        return {"shape": self._state_shape, "__layout__": self._conv_layout}

    def _products(self, inputs: Symbol, hidden: Symbol, name: str) -> tuple[Symbol, Symbol]:
        both = {"num_filter": self._num_hidden * self._num_gates, "layout": self._conv_layout}
        return (
            sym.Convolution(inputs, self._iW, self._iB, name=f"{name}i2h", **self._i2h, **both),
            sym.Convolution(hidden, self._hW, self._hB, name=f"{name}h2h", **self._h2h, **both),
        )


class ConvRNNCell(BaseConvRNNCell):
    """A simple recurrent cell over images."""

    _default_prefix = "ConvRNN_"


class ConvLSTMCell(BaseConvRNNCell):
    """Long short-term memory over images."""

    _mode, _default_prefix = "lstm", "ConvLSTM_"


class ConvGRUCell(BaseConvRNNCell):
    """A gated recurrent unit over images."""

    _mode, _default_prefix = "gru", "ConvGRU_"
