"""`ImageRecordIter`: images with labels, and the augmentation that its keywords ask for."""

from __future__ import annotations

import functools
import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal

import numpy as np

from minigraph import opencv
from minigraph.base import FLOAT32, INT8, UINT8, Array, DType, is_floating
from minigraph.graph.attributes import require
from minigraph.train.io.records import Reading, RecordIter, Records, mean_image, planes_of
from minigraph.train.io.rounds import read_keywords

_NO_LIMIT = 1e10
_SCALING = "std_|scale|max_random_(contrast|illumination)"
_IGNORED: dict[DType, str] = {INT8: _SCALING, UINT8: f"mean_|{_SCALING}"}


@dataclass(frozen=True, kw_only=True)
class Augmentation(Reading):
    """The keywords. Its methods are the steps, in the order in which they are taken."""

    aug_seq: Literal["aug_default"] = "aug_default"
    label_width: int = 1
    rotate: int = -1
    rotate_list: tuple[int, ...] = ()
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0.0
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0.0
    min_random_scale: float = 1.0
    max_random_scale: float = 1.0
    min_img_size: float = 0.0
    max_img_size: float = _NO_LIMIT
    fill_value: int = 255
    pad: int = 0
    rand_crop: bool = False
    random_resized_crop: bool = False
    min_random_area: float = 1.0
    max_random_area: float = 1.0
    min_crop_size: int = -1
    max_crop_size: int = -1
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0.0
    mirror: bool = False
    rand_mirror: bool = False
    max_random_contrast: float = 0.0
    max_random_illumination: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.label_width > 0, "label_width must be at least 1")
        require(self.by_channel("std").all(), "a standard deviation cannot be 0")
        colours = self.saturation, self.random_h, self.random_s, self.random_l, self.pca_noise
        require(
            self.data_shape[0] == 3 or not any(colours),
            "saturation, random_h, random_s, random_l and pca_noise need 3 channels",
        )
        require(
            not self._sizes_crop or 0 < self.min_crop_size <= self.max_crop_size,
            "min_crop_size must be from 1 to max_crop_size",
        )
        if self.random_resized_crop:
            require(
                not (self._scales or self._sizes_crop or self.rand_crop),
                "random_resized_crop does not go with rand_crop, random scales or crop sizes",
            )
            areas = self.min_random_area, self.max_random_area
            require(min(*self._ratios, *areas) > 0, "aspect ratios and areas must be positive")
        require(max(self._ratios) > 0, "max_aspect_ratio must be positive")

    @property
    def _ratios(self) -> tuple[float, float]:
        if self.min_aspect_ratio is None:
            return 1 - self.max_aspect_ratio, 1 + self.max_aspect_ratio
        return self.min_aspect_ratio, self.max_aspect_ratio

    @property
    def _scales(self) -> bool:
        return (self.min_random_scale, self.max_random_scale) != (1, 1)

    @property
    def _sizes_crop(self) -> bool:
        return (self.min_crop_size, self.max_crop_size) != (-1, -1)

    @functools.cached_property
    def _warps(self) -> bool:
        return (
            max(self.rotate, self.max_rotate_angle, self.max_shear_ratio, len(self.rotate_list)) > 0
            or self._scales
            or (not self.random_resized_crop and self._ratios != (1, 1))
            or (self.min_img_size, self.max_img_size) != (0, _NO_LIMIT)
        )

    def augmented(self, image: Array, rng: Random) -> Array:
        image = self.resized(image, rng)
        if self._warps:
            image = self._warped(image, rng)
        if self.pad > 0:
            image = opencv.pad(image, [self.pad] * 4, [self.fill_value] * 3)
        image = self._cropped(image, rng)
        _, height, width = self.data_shape
        return self._recoloured(opencv.resize(image, width, height, self.inter_method, rng), rng)

    def _warped(self, image: Array, rng: Random) -> Array:
        shear = rng.uniform(-self.max_shear_ratio, self.max_shear_ratio)
        limit = abs(self.max_rotate_angle)
        angles = self.rotate_list or (
            [self.rotate] if self.rotate > 0 else range(-limit, limit + 1)
        )
        angle = math.radians(rng.choice(angles))
        scale = rng.uniform(self.min_random_scale, self.max_random_scale)
        ratio = 1 if self.random_resized_crop else rng.uniform(*self._ratios)
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        matrix = np.array([[1, shear * ratio], [0, ratio]]) @ turn * (2 * scale / (1 + ratio))
        matrix = matrix.astype(FLOAT32)  # as in MXNet, so that places round the same way
        old = np.array(image.shape[1::-1], FLOAT32)
        new = np.maximum(np.minimum(old * scale, self.max_img_size), self.min_img_size)
        width, height = np.maximum(new, 1).astype(int).tolist()
        method = opencv.choose_interpolation(self.inter_method, (*old[::-1], height, width), rng)
        matrix = np.column_stack([matrix, (new - (matrix * old).sum(1)) / 2])  # centre to centre
        return opencv.warp(image, matrix, width, height, method, self.fill_value)

    def _cropped(self, image: Array, rng: Random) -> Array:
        rows, columns, _ = image.shape
        areas = self.min_random_area, self.max_random_area
        if self.random_resized_crop and (*areas, *self._ratios) != (1, 1, 1, 1):
            for _ in range(10):
                area, ratio = rows * columns * rng.uniform(*areas), rng.uniform(*self._ratios)
                edges = [round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))]
                rng.shuffle(edges)
                if 0 < edges[0] <= rows and 0 < edges[1] <= columns:
                    return _crop(image, edges[0], edges[1], rng)
        placing = rng if self.rand_crop else None
        if self._sizes_crop:
            require(
                min(rows, columns) >= self.max_crop_size,
                f"the image is {columns}x{rows}, which is smaller than max_crop_size",
            )
            edge = rng.randint(self.min_crop_size, self.max_crop_size)
            return _crop(image, edge, edge, placing)
        # A small image is enlarged. Its size is worked out in float32, as in MXNet.
        _, height, width = self.data_shape
        if rows < height:
            rows, columns = height, int(np.float32(height) / rows * columns)
            image = opencv.resize(image, columns, rows, self.inter_method, rng)
        if columns < width:
            rows = int(np.float32(width) / columns * rows)
            image = opencv.resize(image, width, rows, self.inter_method, rng)
        return _crop(image, height, width, placing)

    def _recoloured(self, image: Array, rng: Random) -> Array:
        jitters = (
            (_brightness, self.brightness),
            (_contrast, self.contrast),
            (_saturation, self.saturation),
        )
        chosen = [pair for pair in jitters if pair[1] > 0]
        rng.shuffle(chosen)
        for jitter, amount in chosen:
            image = opencv.with_channels(jitter(image, 1 + rng.uniform(-amount, amount)))
        if any(limits := (self.random_h, self.random_l, self.random_s)):
            # A sum of two draws makes the extremes rarer.
            draws = [(rng.uniform(-1, 1) + 4 * rng.uniform(-1, 1)) / 5 for _ in limits]
            image = shift_hls(image, [int(x * y) for x, y in zip(draws, limits, strict=True)])
        if self.pca_noise > 0:
            weights = opencv.PCA_VALUES * [rng.gauss(0, self.pca_noise) for _ in range(3)]
            image = _shift(image, (opencv.PCA_VECTORS @ weights)[::-1], 255)
        return image

    def prepare(self, mean: Array, image: Array, labels: Array, rng: Random, out: Array) -> Array:
        require(
            len(labels) == self.label_width,
            f"it has {len(labels)} labels, but label_width is {self.label_width}",
        )
        image = self.augmented(image, rng)
        if self.mirror or (self.rand_mirror and rng.random() < 0.5):
            image, mean = opencv.cv().flip(image, 1), mean[..., ::-1]
        planes = planes_of(image)
        if out.dtype == UINT8:
            np.stack(planes, out=out)
        elif out.dtype == INT8:
            out[...] = (np.stack(planes) - np.floor(mean + 0.5)).clip(-128, 127)
        else:
            self._normalise(planes, mean, rng, out)
        return labels

    def _normalise(self, planes: list[Array], mean: Array, rng: Random, out: Array) -> None:
        contrast = 1 + rng.uniform(-1, 1) * self.max_random_contrast
        light = rng.uniform(-1, 1) * self.max_random_illumination
        cv2, is_usual = opencv.cv(), out.dtype == FLOAT32 and mean.size == len(planes)
        for channel, (plane, scale) in enumerate(zip(planes, self._channel_scales, strict=True)):
            gain, bias = scale * contrast, scale * light
            if is_usual:  # one pass over the batch's memory
                bias -= gain * mean.item(channel)
                cv2.addWeighted(plane, gain, plane, 0, bias, out[channel], cv2.CV_32F)
            else:
                out[channel] = (plane - mean[channel]) * gain + bias

    @functools.cached_property
    def _channel_scales(self) -> list[float]:
        return [self.scale / float(std) for std in self.by_channel("std").flat]

    def plain(self, image: Array, labels: Array, rng: Random, out: Array) -> Array:
        np.stack(planes_of(self.augmented(image, rng)), out=out)
        return labels[:1]


def _crop(image: Array, height: int, width: int, rng: Random | None) -> Array:
    """At random, or at the centre."""
    spare = image.shape[0] - height, image.shape[1] - width
    top, left = (rng.randint(0, each) if rng else each // 2 for each in spare)
    return image[top : top + height, left : left + width]


def _grey(image: Array) -> Any:
    # As in MXNet, blue has red's share here and red has blue's.
    cv2 = opencv.cv()
    return image if image.shape[2] == 1 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _brightness(image: Array, factor: float) -> Any:
    return opencv.cv().addWeighted(image, factor, image, 0, 0)


def _contrast(image: Array, factor: float) -> Any:
    mean = opencv.cv().mean(_grey(image))[0]
    return opencv.cv().addWeighted(image, factor, image, 0, (1 - factor) * mean)


def _saturation(image: Array, factor: float) -> Any:
    return opencv.cv().addWeighted(
        image, factor, opencv.cv().merge([_grey(image)] * 3), 1 - factor, 0
    )


def _shift(image: Array, shifts: Any, limits: Any) -> Any:
    table = (np.arange(256).reshape(1, 256, 1) + np.asarray(shifts)).clip(0, limits)
    return opencv.cv().LUT(image, table.astype(UINT8))


def shift_hls(image: Array, shifts: Sequence[int]) -> Any:
    """Add to the hue, lightness and saturation, which stop at their ends."""
    cv2 = opencv.cv()
    shifted = _shift(cv2.cvtColor(image, cv2.COLOR_BGR2HLS), shifts, (180, 255, 255))
    return cv2.cvtColor(shifted, cv2.COLOR_HLS2BGR)


class ImageRecordIter(RecordIter):
    """Batches of (batch, channels, height, width) from `path_imgrec`, with red first.

    It needs `data_shape` and `batch_size` too. docs/images.md lists the other keywords.
    """

    _only_type: ClassVar[DType | None] = None

    def __init__(self, **keywords: Any) -> None:
        settings = read_keywords(self, Augmentation, keywords)
        dtype = self._only_type or settings.dtype or FLOAT32
        require(
            is_floating(dtype) or dtype in (UINT8, INT8),
            f"dtype must be uint8, int8 or floating-point, not {dtype}",
        )
        for key, value in vars(settings).items():
            if re.match(_IGNORED.get(dtype, "$"), key) and value != getattr(Augmentation, key):
                warnings.warn(f"{key} has no effect on batches of {dtype}", stacklevel=2)
        records, mean = Records(settings), settings.by_channel("mean")
        if settings.mean_img and dtype != UINT8:
            mean = mean_image(settings, records, settings.plain)
        prepare = functools.partial(settings.prepare, mean)
        super().__init__(settings, records, prepare, dtype, settings.label_width)


class ImageRecordUInt8Iter(ImageRecordIter):
    """Pixels as they are, in uint8."""

    _only_type = UINT8


class ImageRecordInt8Iter(ImageRecordIter):
    """Pixels less their mean, in int8."""

    _only_type = INT8
