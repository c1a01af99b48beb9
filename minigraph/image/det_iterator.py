"""`ImageDetIter`: batches of images and of the objects in them."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import opencv
from minigraph.base import FLOAT32, UINT8, Array, require_type
from minigraph.formats.boxes import box_areas, split_objects
from minigraph.formats.files import PathLike
from minigraph.graph.attributes import require
from minigraph.image.boxes import CreateDetAugmenter, Sample
from minigraph.image.colours import statistic
from minigraph.image.iterator import ImageIter
from minigraph.ndarray.ndarray import NDArray


class ImageDetIter(ImageIter):
    """Labels are (batch, objects, fields), and rows without an object are -1.

    Without `aug_list`, other keywords go to `CreateDetAugmenter`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Sequence[int],
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: list[Any] | None = None,
        imglist: list[Any] | None = None,
        data_name: str = "data",
        label_name: str = "label",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        paths = path_imgrec, path_imglist, path_root, path_imgidx
        order = shuffle, part_index, num_parts
        names = data_name, label_name
        super().__init__(
            batch_size,
            data_shape,
            1,
            *paths,
            *order,
            [],
            imglist,
            *names,
            "float32",
            last_batch_handle,
        )
        self.auglist = CreateDetAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.label_shape = self._estimate_label_shape()
        self.provide_label = [(label_name, (batch_size, *self.label_shape))]

    def _samples(self) -> Iterator[tuple[Any, bytes]]:
        with contextlib.suppress(StopIteration):
            while True:
                yield self.next_sample()

    def _estimate_label_shape(self) -> tuple[int, ...]:
        self.reset()
        count = width = 0
        for label, _ in self._samples():
            with self._naming_the_sample():
                rows, fields = self._parse_label(label).shape
                require(
                    width in (0, fields), f"its objects have {fields} fields, and others {width}"
                )
            count, width = max(count, rows), fields
        require(count, "there are no images with objects")
        self.reset()
        return count, width

    def _parse_label(self, label: Any) -> Array:
        """The objects whose boxes are not empty."""
        objects = split_objects(np.asarray(label))[1]
        kept: Array = objects[box_areas(objects[:, 1:5]) > 0]
        return kept

    def _check_valid_label(self, label: Array) -> None:
        if not (label[:, 0] >= 0).any():
            raise RuntimeError("it has no object")

    def _prepared(self, label: Any, image: NDArray) -> tuple[Any, Any] | None:
        image, objects = self.augmentation_transform(image, self._parse_label(label))
        if not self._is_valid(self._check_valid_label, objects):
            return None
        count = self.label_shape[0]
        require(
            len(objects) <= count, f"it has {len(objects)} objects, but label_shape has {count}"
        )
        rows = np.full(self.label_shape, -1, FLOAT32)
        rows[: len(objects)] = objects
        return self.postprocess_data(image), rows

    def augmentation_transform(self, data: NDArray, label: Array) -> Sample:  # type: ignore[override]
        for augmenter in self.auglist:
            data, label = augmenter(data, label)
        return data, label

    def check_label_shape(self, label_shape: Sequence[int]) -> None:
        count, width = self.label_shape
        if len(label_shape) != 2 or label_shape[0] < count or label_shape[1] != width:
            raise ValueError(f"label_shape must be ({count} or more, {width}), not {label_shape}")

    def reshape(
        self, data_shape: Sequence[int] | None = None, label_shape: Sequence[int] | None = None
    ) -> None:
        """Change the shapes of later batches. The augmenters must give the new `data_shape`."""
        if data_shape is not None:
            self.check_data_shape(data_shape)
            self.data_shape = tuple(data_shape)
        if label_shape is not None:
            self.check_label_shape(label_shape)
            self.label_shape = tuple(label_shape)
        self.provide_data = [(self.provide_data[0][0], (self.batch_size, *self.data_shape))]
        self.provide_label = [(self.provide_label[0][0], (self.batch_size, *self.label_shape))]

    def sync_label_shape(self, it: ImageDetIter, verbose: bool = False) -> ImageDetIter:
        """Give this iterator and `it` room for the same number of objects, and return `it`."""
        require_type(it, ImageDetIter, "it", "an ImageDetIter")
        shape = max(self.label_shape[0], it.label_shape[0]), self.label_shape[1]
        for each in it, self:
            each.reshape(label_shape=shape)
        if verbose:
            logging.info("Both iterators have label_shape %s.", shape)
        return it

    def draw_next(
        self,
        color: Sequence[int] | None = None,
        thickness: int = 2,
        mean: Any = None,
        std: Any = None,
        clip: bool = True,
        waitKey: int | None = None,
        window_name: str = "draw_next",
        id2labels: Mapping[int, str] | None = None,
    ) -> Iterator[Array]:
        """Yield each augmented image with its boxes drawn, blue first, as OpenCV wants it.

        `mean` and `std` undo the normalisation. With `waitKey`, each is also shown in a window.
        """
        cv2, mean, std = opencv.cv(), statistic("mean", mean), statistic("std", std)
        for label, content in self._samples():
            data, objects = self.augmentation_transform(
                self.imdecode(content), self._parse_label(label)
            )
            values = data.asnumpy() * np.asarray(1 if std is None else std)
            values = (values + np.asarray(0 if mean is None else mean))[..., ::-1]
            image = (values.clip(0, 255) if clip else values).astype(UINT8, "C")
            for kind, *box in objects[objects[:, 1] >= 0, :5]:
                left, top, right, bottom = map(int, np.multiply(box, image.shape[1::-1] * 2))
                ink = tuple(color[::-1]) if color else (np.random.rand(3) * 255).tolist()
                cv2.rectangle(image, (left, top), (right, bottom), ink, thickness)
                if name := (id2labels or {}).get(int(kind)):
                    font, white = cv2.FONT_HERSHEY_SIMPLEX, (255, 255, 255)
                    cv2.putText(image, name, (left + 5, top + 17), font, 0.5, white, 2)
            if waitKey is not None:
                cv2.imshow(window_name, image)
                cv2.waitKey(waitKey)
            yield image
