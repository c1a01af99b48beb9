"""DenseNet: each layer adds a few channels to all those before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.contrib.nn import Identity
from minigraph.gluon.model_zoo.vision._parts import (
    Classifier,
    branches,
    chain,
    loaded,
    look_up,
    norm_relu,
    offer,
    plain_conv,
    stem,
)

__all__ = ["DenseNet", "densenet121", "densenet161", "densenet169", "densenet201"]

densenet_spec = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


def _dense_layer(growth: int, narrowest: int, dropout: float) -> HybridBlock:
    body = chain(*norm_relu(), plain_conv(narrowest, 1), *norm_relu(), plain_conv(growth, 3))
    if dropout:
        body.add(nn.Dropout(dropout))
    return branches(Identity(), body)


class DenseNet(Classifier):
    """`block_config` counts each stage's layers. A layer adds `growth_rate` channels, which it
    makes from `bn_size` times as many."""

    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        channels = num_init_features
        with self.name_scope():
            self.features = chain(*stem(channels))
            for number, count in enumerate(block_config, 1):
                if number > 1:
                    channels //= 2
                    self.features.add(chain(*norm_relu(), plain_conv(channels, 1), nn.AvgPool2D(2)))
                self.features.add(stage := chain(prefix=f"stage{number}_"))
                with stage.name_scope():
                    for _ in range(count):
                        stage.add(_dense_layer(growth_rate, bn_size * growth_rate, dropout))
                channels += count * growth_rate
            self.features.add(*norm_relu(), nn.AvgPool2D(7), nn.Flatten())
            self.output = nn.Dense(classes)


def get_densenet(
    num_layers: int, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> DenseNet:
    net = DenseNet(*look_up(densenet_spec, num_layers, "num_layers"), **kwargs)
    return loaded(net, f"densenet{num_layers}", pretrained, ctx, root)


densenet121, densenet161, densenet169, densenet201 = (
    offer(f"densenet{depth}", get_densenet, depth) for depth in densenet_spec
)
