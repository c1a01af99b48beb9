"""Augmenters that change colours, and the usual list of augmenters, which ends with them.

As in MXNet, those for brightness, contrast, saturation, lighting and normalisation work in place.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph import opencv
from minigraph.base import FLOAT32, Array
from minigraph.image import pixels
from minigraph.image.augmenters import (
    Augmenter,
    ByChance,
    CastAug,
    CenterCropAug,
    HorizontalFlipAug,
    RandomCropAug,
    RandomOrderAug,
    RandomSizedCropAug,
    ResizeAug,
)
from minigraph.image.pixels import pixels_of
from minigraph.ndarray.ndarray import NDArray, from_host

IMAGENET = {"mean": (123.68, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
_LUMA = np.array(opencv.LUMA, FLOAT32)
_TO_YIQ = np.array([opencv.LUMA, [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
_FROM_YIQ = np.array([[1, 0.956, 0.621], [1, -0.272, -0.647], [1, -1.107, 1.705]])


def _overwrite(src: NDArray, values: Array) -> NDArray:
    src[:] = opencv.saturate(values, src.dtype)
    return src


def _mixed(src: NDArray, matrix: Array) -> NDArray:
    """Each pixel's colours, times a matrix. OpenCV does that without BLAS and its threads."""
    values = opencv.cv().transform(pixels_of(src).astype(FLOAT32, copy=False), matrix)
    return from_host(opencv.saturate(values, src.dtype), src.context)


def _luma(src: NDArray) -> Array:
    grey: Array = np.einsum("...c,c", pixels_of(src), _LUMA)[..., None]
    return grey


def _factor(amount: float) -> float:
    return 1 + random.uniform(-amount, amount)


class BrightnessJitterAug(Augmenter):
    """Multiply by a factor within `brightness` of 1."""

    brightness: float

    def __init__(self, brightness: float) -> None:
        self._keep(brightness=brightness)

    def __call__(self, src: NDArray) -> NDArray:
        return _overwrite(src, src.asnumpy() * _factor(self.brightness))


class ContrastJitterAug(Augmenter):
    """Scale the distance from the image's mean grey by a factor within `contrast` of 1."""

    contrast: float

    def __init__(self, contrast: float) -> None:
        self._keep(contrast=contrast)

    def __call__(self, src: NDArray) -> NDArray:
        factor = _factor(self.contrast)
        return _overwrite(src, pixels_of(src) * factor + _luma(src).mean() * (1 - factor))


class SaturationJitterAug(Augmenter):
    """Scale each pixel's distance from its grey by a factor within `saturation` of 1."""

    saturation: float

    def __init__(self, saturation: float) -> None:
        self._keep(saturation=saturation)

    def __call__(self, src: NDArray) -> NDArray:
        factor = _factor(self.saturation)
        return _overwrite(src, pixels_of(src) * factor + _luma(src) * (1 - factor))


class HueJitterAug(Augmenter):
    """Turn the hue by up to `hue` half turns."""

    hue: float

    def __init__(self, hue: float) -> None:
        self._keep(hue=hue)

    def __call__(self, src: NDArray) -> NDArray:
        angle = random.uniform(-self.hue, self.hue) * math.pi
        cos, sin = math.cos(angle), math.sin(angle)
        return _mixed(
            src, _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]) @ _TO_YIQ
        )


class ColorJitterAug(RandomOrderAug):
    """Those three augmenters, in a random order."""

    def __init__(self, brightness: float, contrast: float, saturation: float) -> None:
        kinds = BrightnessJitterAug, ContrastJitterAug, SaturationJitterAug
        pairs = zip(kinds, (brightness, contrast, saturation), strict=True)
        super().__init__([kind(amount) for kind, amount in pairs if amount > 0])


class LightingAug(Augmenter):
    """Add principal components of colour, with weights from `numpy.random.normal`."""

    alphastd: float
    eigval: Any
    eigvec: Any

    def __init__(self, alphastd: float, eigval: Any, eigvec: Any) -> None:
        self._keep(alphastd=alphastd, eigval=eigval, eigvec=eigvec)

    def __call__(self, src: NDArray) -> NDArray:
        weights = np.random.normal(0, self.alphastd, 3) * np.asarray(self.eigval)
        return _overwrite(src, pixels_of(src) + (np.asarray(self.eigvec) @ weights).astype(FLOAT32))


class ColorNormalizeAug(Augmenter):
    """See `color_normalize`."""

    def __init__(self, mean: Any, std: Any) -> None:
        super().__init__(mean=mean, std=std)
        self.mean, self.std = (x if x is None else nd.array(x) for x in (mean, std))

    def __call__(self, src: NDArray) -> NDArray:
        mean, std = (x if x is None else x.asnumpy() for x in (self.mean, self.std))
        values = src.asnumpy().astype(np.result_type(src.dtype, FLOAT32), copy=False)
        return _overwrite(src, pixels.color_normalize(values, mean, std))


class RandomGrayAug(ByChance):
    """Make the image grey, with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return _mixed(src, np.array([[0.21, 0.72, 0.07]] * 3)) if random.random() < self.p else src


def statistic(name: str, value: Any) -> Any:
    """The mean or the std, where True stands for ImageNet's."""
    if value is not None and value is not True and np.shape(value)[:1] not in ((1,), (3,)):
        raise ValueError(f"{name} must be True, None, or an array of 1 or 3 numbers")
    return np.array(IMAGENET[name]) if value is True else value


def colour_augmenters(
    jitter: Sequence[float], hue: float, pca_noise: float, rand_gray: float, mean: Any, std: Any
) -> list[Augmenter]:
    """The steps that follow those for the geometry."""
    steps = (
        (True, CastAug()),
        (any(jitter), ColorJitterAug(*jitter)),
        (hue, HueJitterAug(hue)),
        (pca_noise > 0, LightingAug(pca_noise, opencv.PCA_VALUES, opencv.PCA_VECTORS)),
        (rand_gray > 0, RandomGrayAug(rand_gray)),
        (
            mean is not None or std is not None,
            ColorNormalizeAug(statistic("mean", mean), statistic("std", std)),
        ),
    )
    return [step for wanted, step in steps if wanted]


def CreateAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: bool = False,
    rand_resize: bool = False,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    hue: float = 0,
    pca_noise: float = 0,
    rand_gray: float = 0,
    inter_method: int = 2,
) -> list[Augmenter]:
    """The usual list: resize, crop, mirror, convert to float32, change the colours, normalise."""
    size = data_shape[2], data_shape[1]
    steps: list[Augmenter] = [ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_resize:
        steps.append(RandomSizedCropAug(size, 0.08, (3 / 4, 4 / 3), inter_method))
    else:
        steps.append((RandomCropAug if rand_crop else CenterCropAug)(size, inter_method))
    if rand_mirror:
        steps.append(HorizontalFlipAug(0.5))
    jitter = brightness, contrast, saturation
    return steps + colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std)
