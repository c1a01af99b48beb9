"""Augmenters: objects that are called with an image, and return another."""

from __future__ import annotations

import json
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.image import pixels
from minigraph.image.pixels import Size
from minigraph.ndarray.ndarray import NDArray


class Described:
    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _keep(self, **settings: Any) -> None:
        """Make each setting an attribute too."""
        self._kwargs = settings
        vars(self).update(settings)

    def dumps(self) -> Any:
        """Its name and settings as JSON. One that holds others gives a list."""
        described = [type(self).__name__.lower(), self._kwargs]
        return json.dumps(described, default=lambda array: np.asarray(array).tolist())

    def _dumps_with(self, inner: Any) -> list[Any]:
        return [type(self).__name__.lower(), inner]


class Augmenter(Described):
    """Define `__call__`. The keywords that are given here appear in `dumps`."""

    def __call__(self, src: NDArray) -> NDArray:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class SequentialAug(Augmenter):
    """Apply the augmenters `ts` in turn."""

    def __init__(self, ts: list[Any]) -> None:
        super().__init__()
        self.ts = ts

    def dumps(self) -> Any:
        return self._dumps_with([each.dumps() for each in self.ts])

    def __call__(self, src: NDArray) -> NDArray:
        for each in self.ts:
            src = each(src)
        return src


class RandomOrderAug(SequentialAug):
    """Apply the augmenters `ts` in a random order."""

    def __call__(self, src: NDArray) -> NDArray:
        random.shuffle(self.ts)
        return super().__call__(src)


class _Sizing(Augmenter):
    size: Any
    interp: int

    def __init__(self, size: Any, interp: int = 2) -> None:
        self._keep(size=size, interp=interp)


class ResizeAug(_Sizing):
    """Make the shorter edge `size`."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.resize_short(src, self.size, self.interp)


class ForceResizeAug(_Sizing):
    """Resize to (width, height), whatever the image's shape."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.imresize(src, self.size[0], self.size[1], self.interp)


class RandomCropAug(_Sizing):
    """See `random_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.random_crop(src, self.size, self.interp)[0]


class CenterCropAug(_Sizing):
    """See `center_crop`."""

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.center_crop(src, self.size, self.interp)[0]


class RandomSizedCropAug(_Sizing):
    """See `random_size_crop`."""

    area: Any
    ratio: Sequence[float]

    def __init__(
        self,
        size: Size,
        area: Any,
        ratio: Sequence[float],
        interp: int = 2,
        *,
        min_area: Any = None,
    ) -> None:
        self._keep(size=size, area=pixels.renamed_area(area, min_area), ratio=ratio, interp=interp)

    def __call__(self, src: NDArray) -> NDArray:
        return pixels.random_size_crop(src, self.size, self.area, self.ratio, self.interp)[0]


class ByChance(Augmenter):
    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)


def mirrored(src: NDArray) -> NDArray:
    return src[:, ::-1]


class HorizontalFlipAug(ByChance):
    """Mirror the image, with probability `p`."""

    def __call__(self, src: NDArray) -> NDArray:
        return mirrored(src) if random.random() < self.p else src


class CastAug(Augmenter):
    """Convert to the type `typ`."""

    def __init__(self, typ: Any = "float32") -> None:
        super().__init__(type=typ)
        self.typ = typ

    def __call__(self, src: NDArray) -> NDArray:
        return src.astype(self.typ)
