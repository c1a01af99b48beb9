"""Convolutions, pooling and padding. One number for a size stands for every axis."""

from __future__ import annotations

from numbers import Real
from typing import Any, ClassVar, TypeVar

from minigraph import symbol as sym
from minigraph.base import require_choice
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.nn.basic_layers import _activation, _deferred

__all__ = [
    "AvgPool1D", "AvgPool2D", "AvgPool3D", "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose",
    "Conv3D", "Conv3DTranspose", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D",
    "GlobalMaxPool1D", "GlobalMaxPool2D", "GlobalMaxPool3D", "MaxPool1D", "MaxPool2D", "MaxPool3D",
    "ReflectionPad2D",
]  # fmt: skip

_Layer = TypeVar("_Layer", bound=HybridBlock)
# By the number of spatial axes. The first is the default.
_LAYOUTS = {1: ("NCW", "NWC"), 2: ("NCHW", "NHWC"), 3: ("NCDHW", "NDHWC")}


def _layout(layout: str | None, rank: int) -> str:
    require_choice(layout := layout or _LAYOUTS[rank][0], _LAYOUTS[rank], "layout")
    return layout


def _sizes(value: Any, rank: int, subject: str) -> Any:
    sizes = (value,) * rank if isinstance(value, Real) else value
    if len(sizes) != rank:
        raise ValueError(f"{subject} must be one number or {rank} of them, not {value}")
    return sizes


def _infer_weight_shape(op_name: str, data_shape: Any, kwargs: dict[str, Any]) -> Any:
    """The shapes of an operator's inputs, with 0 for what the data's shape leaves open."""
    data = sym.var("data", shape=data_shape)
    return getattr(sym, op_name)(data, **kwargs).infer_shape_partial()[0]


class _Conv(HybridBlock):
    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any,
        padding: Any,
        dilation: Any,
        groups: int,
        layout: str,
        in_channels: int = 0,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        op_name: str = "Convolution",
        adj: Any = None,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._channels, self._in_channels, self._op_name = channels, in_channels, op_name
        rank = len(layout) - 2
        self._kwargs = {
            "kernel": _sizes(kernel_size, rank, "kernel_size"),
            "stride": _sizes(strides, rank, "strides"),
            "dilate": _sizes(dilation, rank, "dilation"),
            "pad": _sizes(padding, rank, "padding"),
            **{"num_filter": channels, "num_group": groups, "no_bias": not use_bias},
            "layout": layout,
            **({} if adj is None else {"adj": _sizes(adj, rank, "output_padding")}),
        }
        data = [{"N": 1, "C": in_channels}.get(axis, 0) for axis in layout]
        with self.name_scope():
            shapes = _infer_weight_shape(op_name, data, self._kwargs)
        self.weight = _deferred(self, "weight", shapes[1], weight_initializer)
        self.bias = _deferred(self, "bias", channels, bias_initializer) if use_bias else None
        self.act = _activation(self, activation)

    def __repr__(self) -> str:
        own, shape = self._kwargs, self.weight.shape
        parts = [
            f"{shape[1] or None} -> {shape[0]}",
            f"kernel_size={own['kernel']}, stride={own['stride']}",
            any(own["pad"]) and f"padding={own['pad']}",
            set(own["dilate"]) != {1} and f"dilation={own['dilate']}",
            own["num_group"] != 1 and f"groups={own['num_group']}",
            self.bias is None and "bias=False",
            self.act,
        ]
        return f"{type(self).__name__}({', '.join(str(part) for part in parts if part)})"

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        x = getattr(F, self._op_name)(x, weight, bias, name="fwd", **self._kwargs)
        return x if self.act is None else self.act(x)

    def _alias(self) -> str:
        return "conv"


class _Convolution(_Conv):
    """A convolution with `channels` outputs, and then a bias and an activation."""

    _rank: ClassVar[int]

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        window = kernel_size, strides, padding, dilation, groups
        rest = in_channels, activation, use_bias, weight_initializer, bias_initializer
        super().__init__(channels, *window, _layout(layout, self._rank), *rest, **kwargs)


class _Transposed(_Convolution):
    """The transpose of a convolution. `output_padding` enlarges the result at its far ends."""

    def __init__(
        self,
        channels: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """The arguments after `output_padding` are those of a convolution, from `dilation` on."""
        kwargs = {"op_name": "Deconvolution", "adj": output_padding, **kwargs}
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self.outpad = self._kwargs["adj"]


class _Pooling(HybridBlock):
    _rank: ClassVar[int]
    _pool_type: ClassVar[str]

    def __init__(
        self,
        pool_size: Any,
        strides: Any,
        padding: Any,
        ceil_mode: bool,
        global_pool: bool,
        pool_type: str,
        layout: str,
        count_include_pad: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        rank = len(layout) - 2
        self._kwargs = {
            "kernel": _sizes(pool_size, rank, "pool_size"),
            "stride": _sizes(pool_size if strides is None else strides, rank, "strides"),
            "pad": _sizes(padding, rank, "padding"),
            **{"global_pool": global_pool, "pool_type": pool_type, "layout": layout},
            "pooling_convention": "full" if ceil_mode else "valid",
            **({} if count_include_pad is None else {"count_include_pad": count_include_pad}),
        }

    def __repr__(self) -> str:
        return (
            "{}(size={kernel}, stride={stride}, padding={pad}, ceil_mode={}, "
            "global_pool={global_pool}, pool_type={pool_type}, layout={layout})"
        ).format(type(self).__name__, self._kwargs["pooling_convention"] == "full", **self._kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, name="fwd", **self._kwargs)

    def _alias(self) -> str:
        return "pool"


class _WindowPooling(_Pooling):
    """The maximum or the mean of each window. By default, the windows do not overlap."""

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        kind, window = self._pool_type, (pool_size, strides, padding, ceil_mode)
        counts = count_include_pad if kind == "avg" else None
        super().__init__(*window, False, kind, _layout(layout, self._rank), counts, **kwargs)


class _CeilModeFirst(_WindowPooling):
    __doc__ = _WindowPooling.__doc__

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        window = pool_size, strides, padding
        super().__init__(*window, layout, ceil_mode, count_include_pad, **kwargs)


class _GlobalPooling(_Pooling):
    """The maximum or the mean of each whole channel."""

    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        layout = _layout(layout, self._rank)
        super().__init__(1, None, 0, True, True, self._pool_type, layout, **kwargs)


def _layer(base: type[_Layer], pattern: str, rank: int) -> type[_Layer]:
    """The public class for some number of spatial axes. A pooling's name says its kind."""
    name, kind = pattern.format(f"{rank}D"), "max" if "Max" in pattern else "avg"
    summary = f"{base.__doc__}\n\nThe layout is {_LAYOUTS[rank][0]} by default."
    members = {"__doc__": summary, "__module__": __name__, "_rank": rank, "_pool_type": kind}
    return type(name, (base,), members)


Conv1D, Conv2D, Conv3D = (_layer(_Convolution, "Conv{}", rank) for rank in _LAYOUTS)
Conv1DTranspose, Conv2DTranspose, Conv3DTranspose = (
    _layer(_Transposed, "Conv{}Transpose", rank) for rank in _LAYOUTS
)
MaxPool1D, MaxPool2D = (_layer(_WindowPooling, "MaxPool{}", rank) for rank in (1, 2))
AvgPool1D = _layer(_WindowPooling, "AvgPool{}", 1)
# MXNet's other three take `layout` and `ceil_mode` the other way round.
MaxPool3D = _layer(_CeilModeFirst, "MaxPool{}", 3)
AvgPool2D, AvgPool3D = (_layer(_CeilModeFirst, "AvgPool{}", rank) for rank in (2, 3))
GlobalMaxPool1D, GlobalMaxPool2D, GlobalMaxPool3D = (
    _layer(_GlobalPooling, "GlobalMaxPool{}", rank) for rank in _LAYOUTS
)
GlobalAvgPool1D, GlobalAvgPool2D, GlobalAvgPool3D = (
    _layer(_GlobalPooling, "GlobalAvgPool{}", rank) for rank in _LAYOUTS
)


class ReflectionPad2D(HybridBlock):
    """Pads images with their mirror images. `padding` is a number, or `pad`'s eight widths."""

    def __init__(self, padding: Any = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        widths = (0,) * 4 + (padding,) * 4 if isinstance(padding, Real) else padding
        self._padding = _sizes(widths, 8, "padding")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.pad(x, mode="reflect", pad_width=self._padding)
