"""Blocks that change an image of (height, width, channels). A size is (width, height), or both.

`ToTensor` puts the channels first, which is how `Normalize` and the rotations take them.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from minigraph import autograd, image, opencv
from minigraph.gluon.block import Block, HybridBlock
from minigraph.gluon.nn import HybridSequential, Sequential
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime import keys

__all__ = [
    "Cast",
    "CenterCrop",
    "Compose",
    "CropResize",
    "Normalize",
    "RandomApply",
    "RandomBrightness",
    "RandomColorJitter",
    "RandomContrast",
    "RandomFlipLeftRight",
    "RandomFlipTopBottom",
    "RandomHue",
    "RandomLighting",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSaturation",
    "Resize",
    "Rotate",
    "ToTensor",
]


def _pair(size: Any) -> tuple[int, int]:
    width, height = np.broadcast_to(size, 2).tolist()
    return width, height


class Compose(Sequential):
    """Several transforms, one after another. Simple neighbours run as one program."""

    def __init__(self, transforms: Iterable[Block | None]) -> None:
        super().__init__()
        given = (each for each in transforms if each is not None)
        for fuses, group in itertools.groupby(given, lambda each: type(each) in _FUSED):
            if len(blocks := list(group)) > 1 and fuses:
                self.add(joined := HybridSequential())
                joined.add(*blocks)
                joined.hybridize()
            else:
                self.add(*blocks)


class RandomApply(Sequential):
    """Apply a transform with the probability `p`."""

    def __init__(self, transforms: Any, p: float = 0.5) -> None:
        super().__init__()
        self.transforms, self.p = transforms, p

    def forward(self, x: Any) -> Any:
        return self.transforms(x) if random.random() < self.p else x


class Cast(HybridBlock):
    """Convert to another element type."""

    def __init__(self, dtype: Any = "float32") -> None:
        super().__init__()
        self._dtype = dtype

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.cast(x, dtype=self._dtype)


class _ImageOperator(HybridBlock):
    """One operator of `mx.nd.image`, with its parameters."""

    _operator: str
    _args: tuple[Any, ...] = ()

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return getattr(F.image, self._operator)(x, *self._args)


class ToTensor(_ImageOperator):
    """Put the channels first, and divide by 255, in float32."""

    _operator = "to_tensor"


class Normalize(_ImageOperator):
    """(x - mean) / std. Each is one number, or one for each channel."""

    _operator = "normalize"

    def __init__(self, mean: Any = 0.0, std: Any = 1.0) -> None:
        super().__init__()
        self._args = tuple(tuple(np.ravel(each).tolist()) for each in (mean, std))


class Resize(_ImageOperator):
    """Resize. With `keep_ratio`, one number is the length of the shorter edge."""

    _operator = "resize"

    def __init__(self, size: Any, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__()
        self._args = tuple(np.ravel(size).tolist()), keep_ratio, interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if not isinstance(x, NDArray) or x.ndim != 3 or autograd.is_recording():
            return super().hybrid_forward(F, x)
        # The operator would build a program for each new size of image.
        size, keep_ratio, interpolation = self._args
        if keep_ratio and len(size) == 1:
            return image.resize_short(x, size[0], interpolation)
        return image.imresize(x, *_pair(size), interpolation)


class CropResize(HybridBlock):
    """Keep the rectangle whose top left corner is (x, y), and resize it if `size` is given."""

    def __init__(
        self,
        x: int,
        y: int,
        width: int,
        height: int,
        size: Any = None,
        interpolation: int | None = None,
    ) -> None:
        super().__init__()
        self._rectangle, self._size = (x, y, width, height), size
        self._interpolation = opencv.LINEAR if interpolation is None else interpolation

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        x = F.image.crop(x, *self._rectangle)
        return F.image.resize(x, _pair(self._size), False, self._interpolation) if self._size else x


class RandomFlipLeftRight(_ImageOperator):
    """Reverse the order of the columns, half the time."""

    _operator = "random_flip_left_right"


class RandomFlipTopBottom(_ImageOperator):
    """Reverse the order of the rows, half the time."""

    _operator = "random_flip_top_bottom"


class _Jitter(_ImageOperator):
    def __init__(self, amount: float) -> None:
        super().__init__()
        self._args = max(0, 1 - amount), 1 + amount


class RandomBrightness(_Jitter):
    """Scale the brightness by a random factor within `brightness` of 1."""

    _operator = "random_brightness"

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness)


class RandomContrast(_Jitter):
    """Scale the contrast by a random factor within `contrast` of 1."""

    _operator = "random_contrast"

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast)


class RandomSaturation(_Jitter):
    """Scale the saturation by a random factor within `saturation` of 1."""

    _operator = "random_saturation"

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation)


class RandomHue(_Jitter):
    """Turn the hue either way, by a random share of the circle of up to `hue`."""

    _operator = "random_hue"

    def __init__(self, hue: float) -> None:
        super().__init__(hue)


class RandomColorJitter(_ImageOperator):
    """Change the brightness, contrast, saturation and hue at random, in a random order."""

    _operator = "random_color_jitter"

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        self._args = brightness, contrast, saturation, hue

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        if not isinstance(x, NDArray):
            return super().hybrid_forward(F, x)
        # A graph has one order, so the operator must try every change at every place in it.
        changes = list(
            zip(("brightness", "contrast", "saturation", "hue"), self._args, strict=True)
        )
        random.Random(keys.next_key()).shuffle(changes)
        for name, amount in changes:
            x = getattr(F.image, f"random_{name}")(x, 1 - amount, 1 + amount) if amount > 0 else x
        return x


class RandomLighting(_ImageOperator):
    """Add ImageNet's principal colours, with normal weights whose deviation is `alpha`."""

    _operator = "random_lighting"

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self._args = (alpha,)


class CenterCrop(Block):
    """The part at the centre. From a smaller image, a smaller part is enlarged."""

    def __init__(self, size: Any, interpolation: int = 1) -> None:
        super().__init__()
        self._args = _pair(size), interpolation

    def forward(self, x: NDArray) -> NDArray:
        return image.center_crop(x, *self._args)[0]


class RandomResizedCrop(Block):
    """Crop at random, and resize. `scale` bounds the share of the area, and `ratio` the aspect."""

    def __init__(
        self,
        size: Any,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__()
        self._args = _pair(size), scale, ratio, interpolation

    def forward(self, x: NDArray) -> NDArray:
        return image.random_size_crop(x, *self._args)[0]


class Rotate(Block):
    """Turn float32 images, as `mx.image.imrotate` does."""

    def __init__(
        self, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
    ) -> None:
        super().__init__()
        self._args = rotation_degrees, zoom_in, zoom_out

    def forward(self, x: NDArray) -> NDArray:
        return image.imrotate(x, *self._args)


class RandomRotation(Block):
    """With the probability `rotate_with_proba`, turn by a random angle between the limits."""

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__()
        low, high = angle_limits
        if low >= high:
            raise ValueError(f"angle_limits must rise, and {angle_limits} does not")
        if not 0 <= rotate_with_proba <= 1:
            raise ValueError(f"rotate_with_proba must be from 0 to 1, not {rotate_with_proba}")
        self._args, self._chance = (angle_limits, zoom_in, zoom_out), rotate_with_proba

    def forward(self, x: NDArray) -> NDArray:
        return image.random_rotate(x, *self._args) if np.random.random() < self._chance else x


# Resize and RandomColorJitter are faster on their own.
_FUSED = {
    Cast,
    Normalize,
    RandomLighting,
    ToTensor,
    RandomFlipLeftRight,
    RandomFlipTopBottom,
    *_Jitter.__subclasses__(),
}
