"""Deformable convolutions, each with the plain convolution that predicts its offsets."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from minigraph.base import require_choice
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.nn.basic_layers import _activation, _deferred
from minigraph.gluon.nn.conv_layers import _sizes

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(HybridBlock):
    _is_modulated: ClassVar[bool]

    def __init__(
        self,
        channels: int,
        kernel_size: Any = (1, 1),
        strides: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: Any = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        require_choice(layout, ("NCHW",), "layout")
        if adj:
            raise ValueError("adj is for transposed convolutions. To fix: leave it out.")
        self._op_name = op_name or "Modulated" * self._is_modulated + "DeformableConvolution"
        kernel = _sizes(kernel_size, 2, "kernel_size")
        self._window = {
            "kernel": kernel,
            "stride": _sizes(strides, 2, "strides"),
            "dilate": _sizes(dilation, 2, "dilation"),
            "pad": _sizes(padding, 2, "padding"),
            "num_group": groups,
            "layout": layout,
        }
        self._channels, self._deformable_groups = channels, num_deformable_group
        self._taps = num_deformable_group * math.prod(kernel)
        self._predicted = self._taps * (3 if self._is_modulated else 2)
        own = channels, weight_initializer, use_bias, bias_initializer
        offset = (
            self._predicted,
            offset_weight_initializer,
            offset_use_bias,
            offset_bias_initializer,
        )
        layers = [("offset", *offset), ("deformable_conv", *own)]
        # MXNet's order, by which a trainer numbers the parameters.
        for name, filters, weights, has_bias, biases in layers[:: -1 if self._is_modulated else 1]:
            shape = filters, in_channels // groups, *kernel
            setattr(self, f"{name}_weight", _deferred(self, f"{name}_weight", shape, weights))
            bias = _deferred(self, f"{name}_bias", filters, biases) if has_bias else None
            setattr(self, f"{name}_bias", bias)
        self.act = _activation(self, activation)

    def __repr__(self) -> str:
        own, layer = self._window, vars(self)
        parts = [
            f"{layer['deformable_conv_weight'].shape[1] or None} -> {self._channels}",
            f"kernel_size={own['kernel']}, stride={own['stride']}",
            any(own["pad"]) and f"padding={own['pad']}",
            set(own["dilate"]) != {1} and f"dilation={own['dilate']}",
            own["num_group"] != 1 and f"groups={own['num_group']}",
            layer["deformable_conv_bias"] is None and "bias=False",
            self.act,
        ]
        return f"{type(self).__name__}({', '.join(str(part) for part in parts if part)})"

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        settings = {"num_filter": self._predicted, "no_bias": offset_bias is None, **self._window}
        moves = [F.Convolution(x, offset_weight, offset_bias, **settings)]
        if self._is_modulated:
            offset = F.slice_axis(moves[0], axis=1, begin=0, end=2 * self._taps)
            mask = F.slice_axis(moves[0], axis=1, begin=2 * self._taps, end=None)
            moves = [offset, F.sigmoid(mask) * 2]
        x = getattr(F.contrib, self._op_name)(
            *(x, *moves, deformable_conv_weight, deformable_conv_bias),
            num_filter=self._channels,
            num_deformable_group=self._deformable_groups,
            no_bias=deformable_conv_bias is None,
            name="fwd",
            **self._window,
        )
        return x if self.act is None else self.act(x)

    def _alias(self) -> str:
        return "modulated_" * self._is_modulated + "deformable_conv"


class DeformableConvolution(_Deformable):
    """A 2-D convolution that learns where its taps read. By default they start unmoved."""

    _is_modulated = False


class ModulatedDeformableConvolution(_Deformable):
    """A deformable convolution that also learns a factor from 0 to 2 for each tap, at first 1."""

    _is_modulated = True
