"""Recurrent cells whose products are convolutions, over one, two or three axes."""

from __future__ import annotations

import numbers
from typing import Any, ClassVar

from minigraph.gluon.parameter import ParameterDict
from minigraph.gluon.rnn._base import StateInfo
from minigraph.gluon.rnn._plain import GatedCell
from minigraph.ops.rules import is_channels_last, join_image, split_image

__all__ = [
    "Conv1DGRUCell",
    "Conv1DLSTMCell",
    "Conv1DRNNCell",
    "Conv2DGRUCell",
    "Conv2DLSTMCell",
    "Conv2DRNNCell",
    "Conv3DGRUCell",
    "Conv3DLSTMCell",
    "Conv3DRNNCell",
]


class _ConvCell(GatedCell):
    """`input_shape` is that of one sample at one step. The state's convolution keeps its size."""

    _dims: ClassVar[int]

    def __init_subclass__(cls, dims: int = 0, kind: str = "") -> None:
        if dims:
            cls._dims, cls._kind = dims, kind

    def __init__(
        self,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: Any = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        super().__init__(prefix, params)
        layout: Any = conv_layout or "NC" + "DHW"[-self._dims :]
        self._hidden_channels, self._conv_layout = hidden_channels, layout
        self._channel_axis = self._dims + 1 if is_channels_last(layout) else 1
        self._activation = activation
        i2h = self._window(kernel=i2h_kernel, pad=i2h_pad, dilate=i2h_dilate)
        h2h = self._window(kernel=h2h_kernel, dilate=h2h_dilate)
        if not all(size % 2 for size in h2h["kernel"]):
            raise ValueError(f"h2h_kernel must have odd sizes, not {h2h_kernel}")
        h2h["pad"] = tuple(k // 2 * d for k, d in zip(*h2h.values(), strict=True))
        self._windows = {"i2h": i2h, "h2h": h2h}

        _, channels, sizes = split_image((0, *input_shape), self._dims, layout)
        axes = zip(sizes, *i2h.values(), strict=True)
        kept = [size and size + 2 * pad - (kernel - 1) * step for size, kernel, pad, step in axes]
        self._state_shape = join_image(0, hidden_channels, kept, layout)[1:]
        rows = self._num_gates * hidden_channels
        self._add_parameters(
            i2h_weight=(join_image(rows, channels, i2h["kernel"], layout), i2h_weight_initializer),
            h2h_weight=(
                join_image(rows, hidden_channels, h2h["kernel"], layout),
                h2h_weight_initializer,
            ),
            i2h_bias=((rows,), i2h_bias_initializer),
            h2h_bias=((rows,), h2h_bias_initializer),
        )

    def _window(self, **settings: Any) -> dict[str, tuple[int, ...]]:
        for name, value in settings.items():
            settings[name] = (
                (value,) * self._dims if isinstance(value, numbers.Integral) else (*value,)
            )
            if len(settings[name]) != self._dims:
                raise ValueError(f"a {name} must be one number or {self._dims}, not {value}")
        return settings

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def _describe(self) -> str:
        shape = self.i2h_weight.shape
        channels = shape[self._channel_axis] or None
        return f"{channels} -> {shape[0]}, {self._activation}, {self._conv_layout}"

    def state_info(self, batch_size: int = 0) -> StateInfo:
        info = {"shape": (batch_size, *self._state_shape), "__layout__": self._conv_layout}
        return [dict(info) for _ in range(2 if self._kind == "lstm" else 1)]

    def _product(self, F: Any, side: str, *operands: Any) -> Any:
        return F.Convolution(
            *operands,
            num_filter=self._num_gates * self._hidden_channels,
            layout=self._conv_layout,
            name=f"t{self._counter}_{side}",
            **self._windows[side],
        )


class Conv1DRNNCell(_ConvCell, dims=1, kind="rnn"):
    """An Elman cell that convolves over one axis."""


class Conv2DRNNCell(_ConvCell, dims=2, kind="rnn"):
    """An Elman cell that convolves over two axes."""


class Conv3DRNNCell(_ConvCell, dims=3, kind="rnn"):
    """An Elman cell that convolves over three axes."""


class Conv1DLSTMCell(_ConvCell, dims=1, kind="lstm"):
    """An LSTM cell that convolves over one axis."""


class Conv2DLSTMCell(_ConvCell, dims=2, kind="lstm"):
    """An LSTM cell that convolves over two axes."""


class Conv3DLSTMCell(_ConvCell, dims=3, kind="lstm"):
    """An LSTM cell that convolves over three axes."""


class Conv1DGRUCell(_ConvCell, dims=1, kind="gru"):
    """A gated recurrent unit that convolves over one axis."""


class Conv2DGRUCell(_ConvCell, dims=2, kind="gru"):
    """A gated recurrent unit that convolves over two axes."""


class Conv3DGRUCell(_ConvCell, dims=3, kind="gru"):
    """A gated recurrent unit that convolves over three axes."""
