"""`ImageDetRecordIter`: images with boxes, which follow the image through its augmentation."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from random import Random
from typing import Any, Literal

import numpy as np

from minigraph import opencv
from minigraph.base import FLOAT32, Array, is_floating
from minigraph.formats.boxes import box_areas, split_objects
from minigraph.graph.attributes import require
from minigraph.train.io.classification import shift_hls
from minigraph.train.io.records import Reading, RecordIter, Records, mean_image, planes_of
from minigraph.train.io.rounds import read_keywords

_MEASURES = "overlaps", "sample_coverages", "object_coverages"
_PER_SAMPLER = (
    *(f"{end}_crop_{x}" for x in ("scales", "aspect_ratios", *_MEASURES) for end in ("min", "max")),
    "max_crop_trials",
)
_SMALLEST_PAD = 1.05


@dataclass(frozen=True, kw_only=True)
class DetAugmentation(Reading):
    """The keywords, and the steps. A step changes `objects`, rows of class and box, in place."""

    path_imgrec: str = "./data/imgrec.rec"
    aug_seq: Literal["det_aug_default"] = "det_aug_default"
    label_width: int = -1
    label_pad_width: int = 0
    label_pad_value: float = -1.0
    max_random_hue: int = 0
    random_hue_prob: float = 0.0
    max_random_saturation: int = 0
    random_saturation_prob: float = 0.0
    max_random_illumination: int = 0
    random_illumination_prob: float = 0.0
    max_random_contrast: float = 0.0
    random_contrast_prob: float = 0.0
    rand_mirror_prob: float = 0.0
    rand_pad_prob: float = 0.0
    max_pad_scale: float = 1.0
    fill_value: int = 127
    rand_crop_prob: float = 0.0
    num_crop_sampler: int = 1
    min_crop_scales: tuple[float, ...] = (0.0,)
    max_crop_scales: tuple[float, ...] = (1.0,)
    min_crop_aspect_ratios: tuple[float, ...] = (1.0,)
    max_crop_aspect_ratios: tuple[float, ...] = (1.0,)
    min_crop_overlaps: tuple[float, ...] = (0.0,)
    max_crop_overlaps: tuple[float, ...] = (1.0,)
    min_crop_sample_coverages: tuple[float, ...] = (0.0,)
    max_crop_sample_coverages: tuple[float, ...] = (1.0,)
    min_crop_object_coverages: tuple[float, ...] = (0.0,)
    max_crop_object_coverages: tuple[float, ...] = (1.0,)
    max_crop_trials: tuple[int, ...] = (25,)
    crop_emit_mode: Literal["center", "overlap"] = "center"
    emit_overlap_thresh: float = 0.3
    resize_mode: Literal["force", "shrink", "fit"] = "force"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in _PER_SAMPLER:
            values = getattr(self, name)
            require(
                len(values) in (1, self.num_crop_sampler) and min(values, default=-1) >= 0,
                f"{name} must have one value, or num_crop_sampler of them, and none below 0",
            )
        require(
            self.data_shape[0] == 3 or not any(x * y for x, y in self._shifts),
            "hue, saturation and illumination need 3 channels",
        )
        require(
            is_floating(self.dtype or FLOAT32), f"dtype must be floating-point, not {self.dtype}"
        )

    @property
    def _shifts(self) -> list[tuple[int, float]]:
        return [
            (self.max_random_hue, self.random_hue_prob),
            (self.max_random_illumination, self.random_illumination_prob),
            (self.max_random_saturation, self.random_saturation_prob),
        ]

    def augmented(self, image: Array, objects: Array, rng: Random) -> tuple[Array, Array]:
        image = self._recoloured(self.resized(image, rng), rng)
        if rng.random() < self.rand_mirror_prob:
            image = opencv.with_channels(opencv.cv().flip(image, 1))
            objects[:, [1, 3]] = 1 - objects[:, [3, 1]]
        if rng.random() < self.rand_pad_prob:
            image = self._padded(image, objects, rng)
        if rng.random() < self.rand_crop_prob:
            image, objects = self._cropped(image, objects, rng)
        (_, height, width), (rows, columns, _) = self.data_shape, image.shape
        if self.resize_mode != "force":
            ratio = min(np.float32(height) / rows, np.float32(width) / columns)
            ratio = min(ratio, np.float32(1)) if self.resize_mode == "shrink" else ratio
            height, width = max(int(ratio * rows), 1), max(int(ratio * columns), 1)
        return opencv.resize(image, width, height, self.inter_method, rng), objects

    def _recoloured(self, image: Array, rng: Random) -> Array:
        def draw(limit: float, chance: float) -> float:
            return rng.uniform(-limit, limit) if rng.random() < chance else 0

        if any(shifts := [int(draw(*pair)) for pair in self._shifts]):
            image = shift_hls(image, shifts)
        if contrast := draw(self.max_random_contrast, self.random_contrast_prob):
            image = opencv.with_channels(opencv.cv().addWeighted(image, 1 + contrast, image, 0, 0))
        return image

    def _padded(self, image: Array, objects: Array, rng: Random) -> Array:
        extra = rng.uniform(1, self.max_pad_scale) - 1
        if extra < _SMALLEST_PAD - 1:
            return image
        (rows, columns, _), x, y = image.shape, rng.uniform(0, extra), rng.uniform(0, extra)
        margins = y * rows, (extra - y) * rows, x * columns, (extra - x) * columns
        top, bottom, left, right = map(int, margins)
        _project(objects, image, -left, -top, left + columns + right, top + rows + bottom)
        return opencv.pad(image, (top, bottom, left, right), [self.fill_value] * 3)

    def _of_sampler(self, name: str, sampler: int) -> Any:
        values = getattr(self, name)
        return values[sampler % len(values)]

    def _range(self, name: str, sampler: int) -> list[float]:
        return [self._of_sampler(f"{end}_crop_{name}", sampler) for end in ("min", "max")]

    def _cropped(self, image: Array, objects: Array, rng: Random) -> tuple[Array, Array]:
        """The samplers try in a random order, until one finds a crop."""
        rows, columns, _ = image.shape
        for sampler in rng.sample(range(self.num_crop_sampler), max(self.num_crop_sampler, 0)):
            scales, ratios = self._range("scales", sampler), self._range("aspect_ratios", sampler)
            limits = [self._range(name, sampler) for name in _MEASURES]
            for _ in range(self._of_sampler("max_crop_trials", sampler)):
                scale = rng.uniform(*scales) + 1e-12
                low, high = (ratio * rows / columns for ratio in ratios)
                stretch = math.sqrt(rng.uniform(max(low, scale**2), min(high, scale**-2))) + 1e-12
                width = max(int(min(scale * stretch, 1) * columns), 1)
                height = max(int(min(scale / stretch, 1) * rows), 1)
                x, y = rng.randint(0, columns - width), rng.randint(0, rows - height)
                crop = np.array([x, y, x + width, y + height]) / [columns, rows, columns, rows]
                kept = self._kept(objects, crop, limits)
                if len(kept) or not len(objects):
                    _project(kept, image, x, y, width, height)
                    return image[y : y + height, x : x + width], kept
        return image, objects

    def _kept(self, objects: Array, crop: Array, limits: list[list[float]]) -> Array:
        """The objects that stay in a crop. None do unless one of them meets all the limits."""
        boxes = objects[:, 1:5]
        shared = box_areas(boxes.clip(crop[[0, 1, 0, 1]], crop[[2, 3, 2, 3]]))
        own, whole = np.maximum(box_areas(boxes), 1e-12), box_areas(crop)
        measures = np.minimum([shared / (own + whole - shared), shared / whole, shared / own], 1)
        low, high = np.array(limits).T[..., None]
        if not ((low <= measures) & (measures <= high)).all(0).any():
            return objects[:0]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = ((crop[:2] <= centres) & (centres < crop[2:])).all(1)
        by_centre = self.crop_emit_mode == "center"
        kept: Array = objects[inside if by_centre else measures[2] > self.emit_overlap_thresh]
        return kept

    def plain(self, image: Array, labels: Array, rng: Random, out: Array) -> Array:
        return self._placed(image, labels, rng, out)[:1]

    def _placed(self, image: Array, labels: Array, rng: Random, out: Array) -> Array:
        header, objects = split_objects(labels)
        image, objects = self.augmented(image, objects, rng)
        rows, columns, channels = image.shape
        if self.resize_mode != "force":
            out[...] = 0
        np.stack(planes_of(image), out=out[:, :rows, :columns])
        size = header.size + objects.size
        return np.concatenate([(channels, rows, columns, size), header, objects.ravel()])

    def prepare(
        self, mean: Array, width: int, image: Array, labels: Array, rng: Random, out: Array
    ) -> Array:
        labels = self._placed(image, labels, rng, out)
        std = self.by_channel("std")
        out -= mean
        out *= self.scale / np.where(std > 0, std, 1)
        return np.concatenate([labels, np.full(width - len(labels), self.label_pad_value)])


def _project(objects: Array, image: Array, x: int, y: int, width: int, height: int) -> None:
    """Make the boxes relative to a rectangle, which is in the image's pixels."""
    pixels = objects[:, 1:5] * (image.shape[1::-1] * 2)
    objects[:, 1:5] = ((pixels - (x, y, x, y)) / (width, height, width, height)).clip(0, 1)


class ImageDetRecordIter(RecordIter):
    """Batches of images and their objects. docs/images.md lists the keywords.

    A row of labels is the image's channels, height and width, the number of labels, the labels
    themselves, and then `label_pad_value`.
    """

    def __init__(self, **keywords: Any) -> None:
        settings = read_keywords(self, DetAugmentation, keywords)
        records, mean = Records(settings), settings.by_channel("mean")
        width = 4 + _widest_label(settings, records)
        if settings.mean_img and not mean.any():
            mean = mean_image(settings, records, settings.plain)
        prepare = functools.partial(settings.prepare, mean, width)
        super().__init__(settings, records, prepare, settings.dtype or FLOAT32, width)


def _widest_label(settings: DetAugmentation, records: Records) -> int:
    """Of all the parts, so that every worker's labels have one shape."""
    widest, fixed, limit = 0, settings.label_width, settings.label_pad_width
    for offset in map(int, records.all_offsets):
        with records.reading(offset) as (_, labels, _):
            count = len(labels)
            require(
                fixed <= 0 or count == fixed, f"it has {count} labels, but label_width is {fixed}"
            )
            require(not 0 < limit < count, f"it has {count} labels, but label_pad_width is {limit}")
            widest = max(widest, count)
    return max(widest, limit)
