"""Inception V3, for images of 299x299 pixels."""

from __future__ import annotations

from typing import Any

from minigraph.gluon import nn
from minigraph.gluon.block import HybridBlock
from minigraph.gluon.model_zoo.vision._parts import (
    MODELS,
    Classifier,
    branches,
    chain,
    loaded,
    norm_relu,
)

__all__ = ["Inception3", "inception_v3"]

_WIDE, _TALL = (1, 7), (7, 1)


def _conv(channels: int, kernel: Any = 1, stride: int = 1, pads: bool = True) -> HybridBlock:
    """No strided convolution is padded."""
    kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
    padding = tuple(size // 2 for size in kernel) if pads and stride == 1 else 0
    conv = nn.Conv2D(channels, kernel, stride, padding, use_bias=False)
    return chain(conv, *norm_relu(epsilon=1e-3))


def _path(*convolutions: tuple[Any, ...]) -> HybridBlock:
    return chain(*(_conv(*each) for each in convolutions))


def _averaged(channels: int) -> HybridBlock:
    return chain(nn.AvgPool2D(3, 1, 1), _conv(channels))


def _forked(*convolutions: tuple[Any, ...]) -> HybridBlock:
    return chain(_path(*convolutions), branches(_path((384, (1, 3))), _path((384, (3, 1)))))


def _branches(kind: str, width: int) -> list[HybridBlock]:
    match kind:
        case "A":
            paths = [(64,)], [(48,), (64, 5)], [(64,), (96, 3), (96, 3)]
            return [*(_path(*each) for each in paths), _averaged(width)]
        case "B":
            return [
                _path((384, 3, 2)),
                _path((64,), (96, 3), (96, 3, 2)),
                chain(nn.MaxPool2D(3, 2)),
            ]
        case "C":
            first, wide, tall = (width,), (width, _WIDE), (width, _TALL)
            return [
                _path((192,)),
                _path(first, wide, (192, _TALL)),
                _path(first, tall, wide, tall, (192, _WIDE)),
                _averaged(192),
            ]
        case "D":
            return [
                _path((192,), (320, 3, 2)),
                _path((192,), (192, _WIDE), (192, _TALL), (192, 3, 2)),
                chain(nn.MaxPool2D(3, 2)),
            ]
    return [_path((320,)), _forked((384,)), _forked((448,), (384, 3)), _averaged(192)]


# Each unit's prefix, whose letter is its kind, and the width that differs between units of a kind.
_UNITS = dict(A1=32, A2=64, A3=64, B=0, C1=128, C2=160, C3=160, C4=192, D=0, E1=0, E2=0)


class Inception3(Classifier):
    """Units of several branches each, without the auxiliary classifier."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        with self.name_scope():
            self.features = chain(_conv(32, 3, 2), _conv(32, 3, pads=False), _conv(64, 3))
            self.features.add(nn.MaxPool2D(3, 2), _conv(80), _conv(192, 3, pads=False))
            self.features.add(nn.MaxPool2D(3, 2))
            for name, width in _UNITS.items():
                self.features.add(unit := branches(prefix=f"{name}_"))
                with unit.name_scope():
                    unit.add(*_branches(name[0], width))
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(
    pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> Inception3:
    """Inception V3. `pretrained` loads its weights from `root` to `ctx`."""
    return loaded(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)


MODELS["inceptionv3"] = inception_v3
