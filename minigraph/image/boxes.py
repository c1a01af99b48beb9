"""Augmenters for detection, which are called with an image and its objects, and return both.

The objects are a NumPy array with a row for each: its class, and its box as fractions of the image.
"""

from __future__ import annotations

import math
import random
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import Array, require_type
from minigraph.formats.boxes import box_areas
from minigraph.image import augmenters, colours
from minigraph.image.augmenters import Augmenter, Described
from minigraph.image.pixels import copyMakeBorder, fixed_crop
from minigraph.ndarray.ndarray import NDArray

Sample = tuple[NDArray, Array]


class DetAugmenter(Described):
    """Define `__call__`. The keywords that are given here appear in `dumps`."""

    def __call__(self, src: NDArray, label: Array) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")


class DetBorrowAug(DetAugmenter):
    """Apply an `Augmenter` that leaves the boxes where they are."""

    augmenter: Augmenter

    def __init__(self, augmenter: Augmenter) -> None:
        require_type(augmenter, Augmenter, "augmenter", "an Augmenter")
        self._keep(augmenter=augmenter)

    def dumps(self) -> Any:
        return self._dumps_with(self.augmenter.dumps())

    def __call__(self, src: NDArray, label: Array) -> Sample:
        return self.augmenter(src), label


class DetRandomSelectAug(DetAugmenter):
    """Apply one of the augmenters at random, or with probability `skip_prob` none."""

    def __init__(self, aug_list: Any, skip_prob: float = 0) -> None:
        super().__init__(skip_prob=skip_prob)
        self.aug_list = list(aug_list) if isinstance(aug_list, list | tuple) else [aug_list]
        if not all(isinstance(each, DetAugmenter) for each in self.aug_list):
            raise ValueError("aug_list must hold DetAugmenters. To fix: use DetBorrowAug.")
        self.skip_prob = skip_prob if self.aug_list else 1

    def dumps(self) -> Any:
        return self._dumps_with([each.dumps() for each in self.aug_list])

    def __call__(self, src: NDArray, label: Array) -> Sample:
        if random.random() >= self.skip_prob:
            random.shuffle(self.aug_list)
            src, label = self.aug_list[0](src, label)
        return src, label


class DetHorizontalFlipAug(DetAugmenter):
    """Mirror the image, and its boxes in place, with probability `p`."""

    p: float

    def __init__(self, p: float) -> None:
        self._keep(p=p)

    def __call__(self, src: NDArray, label: Array) -> Sample:
        if random.random() < self.p:
            src, label[:, [1, 3]] = augmenters.mirrored(src), 1 - label[:, [3, 1]]
        return src, label


class _Framing(DetAugmenter):
    """Tries `max_attempts` times to draw a new frame for the image."""

    aspect_ratio_range: Sequence[float]
    area_range: Sequence[float]
    max_attempts: int

    def _set_up(self, least_area: float, **settings: Any) -> None:
        for name in "aspect_ratio_range", "area_range":
            settings[name] = settings[name] if np.ndim(settings[name]) else (settings[name],) * 2
        self._keep(**settings)
        ratios, areas = self.aspect_ratio_range, self.area_range
        self.enabled = 0 < ratios[0] <= ratios[1] and areas[0] <= areas[1] > least_area
        if not self.enabled:
            name = type(self).__name__
            warnings.warn(
                f"{name} does nothing with ratios {ratios} and areas {areas}", stacklevel=3
            )

    def _draw_ratio(self, pixels: int) -> tuple[float, int, int]:
        """An aspect ratio, and the lowest and highest height that the areas allow with it."""
        ratio = random.uniform(*self.aspect_ratio_range)
        low, high = (round(math.sqrt(area * pixels / ratio)) for area in self.area_range)
        return ratio, low, high


def _up_to(low: int, high: int) -> int:
    return random.randint(low, high) if low < high else high


def _reframed(label: Array, src: NDArray, x: int, y: int, width: int, height: int) -> Array:
    """The objects as fractions of a rectangle, which is in the image's pixels."""
    result = label.copy()
    in_pixels = label[:, 1:5] * (src.shape[1::-1] * 2)
    result[:, 1:5] = (in_pixels - (x, y, x, y)) / (width, height, width, height)
    return result


class DetRandomCropAug(_Framing):
    """Crop so that each object that is touched keeps more than `min_object_covered` of its area.

    An object that keeps no more than `min_eject_coverage` is dropped.
    """

    min_object_covered: float
    min_eject_coverage: float

    def __init__(
        self,
        min_object_covered: float = 0.1,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (0.05, 1.0),
        min_eject_coverage: float = 0.3,
        max_attempts: int = 50,
    ) -> None:
        self._set_up(
            0,
            min_object_covered=min_object_covered,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            min_eject_coverage=min_eject_coverage,
            max_attempts=max_attempts,
        )

    def __call__(self, src: NDArray, label: Array) -> Sample:
        rows, columns = src.shape[:2]
        is_visible = box_areas(label[:, 1:5]) * rows * columns > 2
        for _ in range(self.max_attempts if self.enabled else 0):
            if not (size := self._draw_size(rows, columns)):
                continue
            y, x = random.randint(0, rows - size[1]), random.randint(0, columns - size[0])
            if size[0] * size[1] < 2:
                continue
            objects = _reframed(label, src, x, y, *size)
            whole = np.maximum(box_areas(objects[:, 1:5]), 1e-30)
            objects[:, 1:5] = objects[:, 1:5].clip(0, 1)
            shares = box_areas(objects[:, 1:5]) / whole
            touched = shares[is_visible & (shares > 0)]
            kept = objects[shares > max(self.min_eject_coverage, 0)]
            if touched.size and touched.min() > self.min_object_covered and len(kept):
                return fixed_crop(src, x, y, *size), kept
        return src, label

    def _draw_size(self, rows: int, columns: int) -> tuple[int, int] | None:
        ratio, low, high = self._draw_ratio(rows * columns)
        if round(high * ratio) > columns:
            high = int((columns + 0.4999999) / ratio)
        height = _up_to(low, min(high, rows))
        least, most = (area * rows * columns for area in self.area_range)
        # Rounding may have taken the area just out of its range.
        height += height * round(height * ratio) < least
        height -= height * round(height * ratio) > most
        width = round(height * ratio)
        fits = least <= width * height <= most and width <= columns and height <= rows
        return (width, height) if fits else None


class DetRandomPadAug(_Framing):
    """Put the image somewhere on a larger one of the colour `pad_val`."""

    pad_val: Any

    def __init__(
        self,
        aspect_ratio_range: Any = (0.75, 1.33),
        area_range: Any = (1.0, 3.0),
        max_attempts: int = 50,
        pad_val: Any = (128, 128, 128),
    ) -> None:
        self._set_up(
            1,
            aspect_ratio_range=aspect_ratio_range,
            area_range=area_range,
            max_attempts=max_attempts,
            pad_val=pad_val,
        )

    def __call__(self, src: NDArray, label: Array) -> Sample:
        rows, columns, channels = src.shape
        for _ in range(self.max_attempts if self.enabled else 0):
            ratio, low, high = self._draw_ratio(rows * columns)
            if round(low * ratio) < columns:
                low = int((columns + 0.499999) / ratio)
            height = _up_to(max(low, rows), high)
            width = round(height * ratio)
            if min(height - rows, width - columns) >= 2:
                top, left = random.randint(0, height - rows), random.randint(0, width - columns)
                margins = top, height - rows - top, left, width - columns - left
                padded = copyMakeBorder(src, *margins, values=np.resize(self.pad_val, channels))
                return padded, _reframed(label, src, -left, -top, width, height)
        return src, label


def CreateMultiRandCropAugmenter(
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 1.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    skip_prob: float = 0,
) -> DetRandomSelectAug:
    """A choice among crops. An argument that is a list has an item for each `DetRandomCropAug`."""
    given = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage, max_attempts
    lists = [each if isinstance(each, list) else [each] for each in given]
    count = max(map(len, lists))
    if any(len(each) not in (1, count) for each in lists):
        raise ValueError(f"the lists must have one length, not {[*map(len, lists)]}")
    crops = [DetRandomCropAug(*(each[n % len(each)] for each in lists)) for n in range(count)]
    return DetRandomSelectAug(crops, skip_prob)


def CreateDetAugmenter(
    data_shape: Sequence[int],
    resize: int = 0,
    rand_crop: float = 0,
    rand_pad: float = 0,
    rand_gray: float = 0,
    rand_mirror: bool = False,
    mean: Any = None,
    std: Any = None,
    brightness: float = 0,
    contrast: float = 0,
    saturation: float = 0,
    pca_noise: float = 0,
    hue: float = 0,
    inter_method: int = 2,
    min_object_covered: Any = 0.1,
    aspect_ratio_range: Any = (0.75, 1.33),
    area_range: Any = (0.05, 3.0),
    min_eject_coverage: Any = 0.3,
    max_attempts: Any = 50,
    pad_val: Any = (127, 127, 127),
) -> list[DetAugmenter]:
    """The usual list. `rand_crop`, `rand_pad` and `rand_gray` are probabilities."""
    steps: list[Any] = [augmenters.ResizeAug(resize, inter_method)] if resize > 0 else []
    if rand_crop > 0:
        limits = min_object_covered, aspect_ratio_range, area_range, min_eject_coverage
        steps.append(CreateMultiRandCropAugmenter(*limits, max_attempts, 1 - rand_crop))
    if rand_mirror:
        steps.append(DetHorizontalFlipAug(0.5))
    if rand_pad > 0:
        padding = DetRandomPadAug(aspect_ratio_range, (1.0, area_range[1]), max_attempts, pad_val)
        steps.append(DetRandomSelectAug(padding, 1 - rand_pad))
    steps.append(augmenters.ForceResizeAug((data_shape[2], data_shape[1]), inter_method))
    jitter = brightness, contrast, saturation
    steps += colours.colour_augmenters(jitter, hue, pca_noise, rand_gray, mean, std)
    return [DetBorrowAug(step) if isinstance(step, Augmenter) else step for step in steps]
