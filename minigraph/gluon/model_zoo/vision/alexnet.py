"""AlexNet, in the form that runs on one device."""

from __future__ import annotations

from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.model_zoo.vision._parts import (
    MODELS,
    Classifier,
    chain,
    loaded,
)

__all__ = ["AlexNet", "alexnet"]


class AlexNet(Classifier):
    """Five convolutions and three dense layers."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain()
            for stage in [(64, 11, 4)], [(192, 5, 1)], [(384, 3, 1), (256, 3, 1), (256, 3, 1)]:
                for channels, kernel, stride in stage:
                    padding = min(kernel // 2, 2)
                    self.features.add(
                        nn.Conv2D(channels, kernel, stride, padding, activation="relu")
                    )
                self.features.add(nn.MaxPool2D(3, 2))
            self.features.add(nn.Flatten())
            for _ in range(2):
                self.features.add(nn.Dense(4096, "relu"), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def alexnet(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> AlexNet:
    """AlexNet. `pretrained` loads its weights from `root` to `ctx`."""
    return loaded(AlexNet(**kwargs), "alexnet", pretrained, ctx, root)


MODELS["alexnet"] = alexnet
