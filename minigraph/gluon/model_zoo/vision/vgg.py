"""VGG: stages of 3x3 convolutions, and three dense layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.model_zoo.vision._parts import (
    Classifier,
    chain,
    loaded,
    look_up,
    norm_relu,
    offer,
)
from minigraph.train.initializer import Xavier

__all__ = [
    "VGG",
    "get_vgg",
    "vgg11",
    "vgg11_bn",
    "vgg13",
    "vgg13_bn",
    "vgg16",
    "vgg16_bn",
    "vgg19",
    "vgg19_bn",
]

_STAGES = {11: (1, 1, 2, 2, 2), 13: (2, 2, 2, 2, 2), 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
vgg_spec = {depth: ([*counts], [64, 128, 256, 512, 512]) for depth, counts in _STAGES.items()}


class VGG(Classifier):
    """Each stage has a number of convolutions from `layers`, and their channels from `filters`."""

    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        start = Xavier("gaussian", "out", 2)
        with self.name_scope():
            self.features = chain()
            for count, channels in zip(layers, filters, strict=True):
                for _ in range(count):
                    self.features.add(nn.Conv2D(channels, 3, padding=1, weight_initializer=start))
                    self.features.add(*norm_relu() if batch_norm else [nn.Activation("relu")])
                self.features.add(nn.MaxPool2D(2, 2))
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu", weight_initializer="normal"))
                self.features.add(nn.Dropout(0.5))
            self.output = nn.Dense(classes, weight_initializer="normal")


def get_vgg(
    num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> VGG:
    """VGG with 11, 13, 16 or 19 layers."""
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return loaded(
        VGG(*look_up(vgg_spec, num_layers, "num_layers"), **kwargs), name, pretrained, ctx, root
    )


vgg11, vgg13, vgg16, vgg19 = (offer(f"vgg{depth}", get_vgg, depth) for depth in vgg_spec)
vgg11_bn, vgg13_bn, vgg16_bn, vgg19_bn = (
    offer(f"vgg{depth}_bn", get_vgg, depth, batch_norm=True) for depth in vgg_spec
)
