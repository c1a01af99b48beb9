"""SqueezeNet: each unit squeezes the channels, and expands them in two branches."""

from __future__ import annotations

from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.model_zoo.vision._parts import (
    Classifier,
    branches,
    chain,
    loaded,
    look_up,
    offer,
)

__all__ = ["SqueezeNet", "squeezenet1_0", "squeezenet1_1"]

# The first convolution's channels and kernel, and then each stage's squeezed channels.
_VERSIONS = {
    "1.0": (96, 7, [(16, 16, 32), (32, 48, 48, 64), (64,)]),
    "1.1": (64, 3, [(16, 16), (32, 32), (48, 48, 64, 64)]),
}


def _conv(channels: int, kernel: int) -> HybridBlock:
    return chain(nn.Conv2D(channels, kernel, padding=kernel // 2), nn.Activation("relu"))


class SqueezeNet(Classifier):
    """`version` is "1.0" or "1.1"."""

    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        channels, kernel, stages = look_up(_VERSIONS, version, "version")
        with self.name_scope():
            self.features = chain(nn.Conv2D(channels, kernel, 2), nn.Activation("relu"))
            for stage in stages:
                self.features.add(nn.MaxPool2D(3, 2, ceil_mode=True))
                for few in stage:
                    self.features.add(
                        chain(_conv(few, 1), branches(_conv(4 * few, 1), _conv(4 * few, 3)))
                    )
            self.features.add(nn.Dropout(0.5))
            self.output = chain(
                nn.Conv2D(classes, 1), nn.Activation("relu"), nn.AvgPool2D(13), nn.Flatten()
            )


def get_squeezenet(
    version: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> SqueezeNet:
    return loaded(SqueezeNet(version, **kwargs), f"squeezenet{version}", pretrained, ctx, root)


squeezenet1_0, squeezenet1_1 = (offer(f"squeezenet{x}", get_squeezenet, x) for x in _VERSIONS)
