"""ResNets. Version 1 normalises after each convolution, and version 2 before it.

A unit with `downsample` has a convolution in its shortcut, to match its stride and channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.model_zoo.vision._parts import (
    Classifier,
    chain,
    loaded,
    look_up,
    norm_relu,
    offer,
    plain_conv,
    stem,
)

__all__ = [
    "BasicBlockV1",
    "BasicBlockV2",
    "BottleneckV1",
    "BottleneckV2",
    "ResNetV1",
    "ResNetV2",
    "get_resnet",
    "resnet18_v1",
    "resnet18_v2",
    "resnet34_v1",
    "resnet34_v2",
    "resnet50_v1",
    "resnet50_v2",
    "resnet101_v1",
    "resnet101_v2",
    "resnet152_v1",
    "resnet152_v2",
]


def _conv3x3(channels: int, stride: int, in_channels: int) -> HybridBlock:
    return plain_conv(channels, 3, stride, in_channels=in_channels)


class _Unit(HybridBlock):
    def __init__(
        self,
        channels: int,
        stride: int,
        downsample: bool = False,
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._add_body(self._convolutions(channels, stride, in_channels))
        self.downsample = None
        if downsample:
            self.downsample = self._shortcut(
                plain_conv(channels, 1, stride, in_channels=in_channels)
            )

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        return [_conv3x3(channels, stride, in_channels), _conv3x3(channels, 1, channels)]

    def _add_body(self, convolutions: list[HybridBlock]) -> None:
        raise NotImplementedError

    def _shortcut(self, conv: HybridBlock) -> HybridBlock:
        return conv


class BasicBlockV1(_Unit):
    """Two 3x3 convolutions, and a ReLU after the sum."""

    def _add_body(self, convolutions: list[HybridBlock]) -> None:
        self.body = chain()
        for conv in convolutions[:-1]:
            self.body.add(conv, *norm_relu())
        self.body.add(convolutions[-1], nn.BatchNorm())

    def _shortcut(self, conv: HybridBlock) -> HybridBlock:
        return chain(conv, nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        total = self.body(x) + (x if self.downsample is None else self.downsample(x))
        return F.Activation(total, act_type="relu")


class BottleneckV1(BasicBlockV1):
    """A 3x3 convolution on a quarter of the channels, between two 1x1. The first has the stride."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        few = channels // 4
        return [nn.Conv2D(few, 1, stride), _conv3x3(few, 1, few), nn.Conv2D(channels, 1)]


class BasicBlockV2(_Unit):
    """Two 3x3 convolutions, and nothing after the sum."""

    def _add_body(self, convolutions: list[HybridBlock]) -> None:
        self._depth = len(convolutions)
        for number, conv in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", conv)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample is not None:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BottleneckV2(BasicBlockV2):
    """A 3x3 convolution on a quarter of the channels, with the stride, between two 1x1."""

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[HybridBlock]:
        few = channels // 4
        return [plain_conv(few, 1), _conv3x3(few, stride, few), plain_conv(channels, 1)]


class _ResNet(Classifier):
    _normalises_first: bool

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(channels) != len(layers) + 1:
            raise ValueError("channels must have a number for the stem, and one for each of layers")
        with self.name_scope():
            self.features = chain()
            if self._normalises_first:
                self.features.add(nn.BatchNorm(scale=False, center=False))
            self.features.add(*[plain_conv(channels[0], 3)] if thumbnail else stem(channels[0]))
            for number, count in enumerate(layers, 1):
                before, after = channels[number - 1 : number + 1]
                self.features.add(
                    self._make_layer(block, count, after, min(number, 2), number, before)
                )
            if self._normalises_first:
                self.features.add(*norm_relu(), nn.GlobalAvgPool2D(), nn.Flatten())
            else:
                self.features.add(nn.GlobalAvgPool2D())
            self.output = nn.Dense(classes, in_units=channels[-1])

    def _make_layer(
        self,
        block: Any,
        layers: int,
        channels: int,
        stride: int,
        stage_index: int,
        in_channels: int = 0,
    ) -> HybridBlock:
        stage = chain(prefix=f"stage{stage_index}_")
        with stage.name_scope():
            for _ in range(layers):
                downsample = channels != in_channels or stride > 1
                stage.add(block(channels, stride, downsample, in_channels=in_channels, prefix=""))
                stride, in_channels = 1, channels
        return stage


class ResNetV1(_ResNet):
    """Stages of `block`, whose numbers are in `layers`. `channels` is the stem's, then the stages'.

    `thumbnail` makes the stem one 3x3 convolution, for small images.
    """

    _normalises_first = False


class ResNetV2(_ResNet):
    """Like ResNetV1, for the units of version 2."""

    _normalises_first = True


_NARROW, _WIDE = [64, 64, 128, 256, 512], [64, 256, 512, 1024, 2048]
resnet_spec = {
    18: ("basic_block", [2, 2, 2, 2], _NARROW),
    34: ("basic_block", [3, 4, 6, 3], _NARROW),
    50: ("bottle_neck", [3, 4, 6, 3], _WIDE),
    101: ("bottle_neck", [3, 4, 23, 3], _WIDE),
    152: ("bottle_neck", [3, 8, 36, 3], _WIDE),
}
_VERSIONS = {1: (ResNetV1, BasicBlockV1, BottleneckV1), 2: (ResNetV2, BasicBlockV2, BottleneckV2)}


def get_resnet(
    version: int,
    num_layers: int,
    pretrained: bool = False,
    ctx: Any = None,
    root: Any = None,
    **kwargs: Any,
) -> _ResNet:
    """A ResNet of version 1 or 2, with 18, 34, 50, 101 or 152 layers."""
    network, basic, bottleneck = look_up(_VERSIONS, version, "version")
    kind, layers, channels = look_up(resnet_spec, num_layers, "num_layers")
    net = network(basic if kind == "basic_block" else bottleneck, layers, channels, **kwargs)
    return loaded(net, f"resnet{num_layers}_v{version}", pretrained, ctx, root)


resnet18_v1, resnet34_v1, resnet50_v1, resnet101_v1, resnet152_v1 = (
    offer(f"resnet{depth}_v1", get_resnet, 1, depth) for depth in resnet_spec
)
resnet18_v2, resnet34_v2, resnet50_v2, resnet101_v2, resnet152_v2 = (
    offer(f"resnet{depth}_v2", get_resnet, 2, depth) for depth in resnet_spec
)
