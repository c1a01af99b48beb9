"""MobileNets: depthwise convolutions between pointwise ones. `multiplier` scales the channels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.model_zoo.vision._parts import (
    Classifier,
    chain,
    loaded,
    norm_relu,
    offer,
    plain_conv,
)

__all__ = [
    "MobileNet",
    "MobileNetV2",
    "get_mobilenet",
    "get_mobilenet_v2",
    "mobilenet0_5",
    "mobilenet0_25",
    "mobilenet0_75",
    "mobilenet1_0",
    "mobilenet_v2_0_5",
    "mobilenet_v2_0_25",
    "mobilenet_v2_0_75",
    "mobilenet_v2_1_0",
]

# For each stage: its channels, the number of its units, and the first unit's stride.
_STAGES = (64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)
_STAGES_V2 = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
_MULTIPLIERS = 1.0, 0.75, 0.5, 0.25


def _units(stages: Sequence[tuple[int, int, int]], multiplier: float) -> list[tuple[int, int, int]]:
    """Each unit's channels before and after, and its stride."""
    widths = [32, *(channels for channels, count, _ in stages for _ in range(count))]
    strides = [x for _, count, stride in stages for x in (stride, *[1] * (count - 1))]
    widths = [int(channels * multiplier) for channels in widths]
    return list(zip(widths, widths[1:], strides, strict=False))


class RELU6(HybridBlock):
    """ReLU, capped at 6."""

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


def _capped(conv: HybridBlock) -> list[HybridBlock]:
    return [conv, nn.BatchNorm(), RELU6()]


class LinearBottleneck(HybridBlock):
    """Widen `t` times, filter each channel, and narrow to `channels` with no activation."""

    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(*_capped(plain_conv(wide, 1)))
            self.out.add(*_capped(plain_conv(wide, 3, stride, groups=wide)))
            self.out.add(plain_conv(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNet(Classifier):
    """The first version, which has no shortcuts."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(plain_conv(int(32 * multiplier), 3, 2), *norm_relu())
            for before, after, stride in _units(_STAGES, multiplier):
                self.features.add(plain_conv(before, 3, stride, groups=before), *norm_relu())
                self.features.add(plain_conv(after, 1), *norm_relu())
            self.features.add(nn.GlobalAvgPool2D(), nn.Flatten())
            self.output = nn.Dense(classes)


class MobileNetV2(Classifier):
    """The second version, of linear bottlenecks."""

    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = chain(prefix="features_"), chain(prefix="output_")
        with self.features.name_scope():
            self.features.add(*_capped(plain_conv(int(32 * multiplier), 3, 2)))
            for number, (before, after, stride) in enumerate(_units(_STAGES_V2, multiplier)):
                self.features.add(LinearBottleneck(before, after, 6 if number else 1, stride))
            self.features.add(*_capped(plain_conv(int(1280 * max(multiplier, 1)), 1)))
            self.features.add(nn.GlobalAvgPool2D())
        with self.output.name_scope():
            self.output.add(plain_conv(classes, 1, prefix="pred_"), nn.Flatten())


def get_mobilenet(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNet:
    """MobileNet. There are weights for the multipliers 1, 0.75, 0.5 and 0.25."""
    name = f"mobilenet{float(multiplier)}"
    return loaded(MobileNet(multiplier, **kwargs), name, pretrained, ctx, root)


def get_mobilenet_v2(
    multiplier: float, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> MobileNetV2:
    """MobileNetV2. There are weights for the multipliers 1, 0.75, 0.5 and 0.25."""
    name = f"mobilenetv2_{float(multiplier)}"
    return loaded(MobileNetV2(multiplier, **kwargs), name, pretrained, ctx, root)


mobilenet1_0, mobilenet0_75, mobilenet0_5, mobilenet0_25 = (
    offer(f"mobilenet{x}", get_mobilenet, x) for x in _MULTIPLIERS
)
mobilenet_v2_1_0, mobilenet_v2_0_75, mobilenet_v2_0_5, mobilenet_v2_0_25 = (
    offer(f"mobilenetv2_{x}", get_mobilenet_v2, x) for x in _MULTIPLIERS
)
