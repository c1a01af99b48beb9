"""The labels of an image with objects in it.

They are the header's length, an object's length, the rest of the header, and then the objects.
An object is its class, its box and any more fields. A box is its left, top, right and bottom, as
fractions of the image.
"""

from __future__ import annotations

import numpy as np

from minigraph.base import FLOAT32, Array, MXNetError


def split_objects(labels: Array) -> tuple[Array, Array]:
    """Copies of the header and of the objects, with a row for each."""
    flat = np.array(labels, FLOAT32).ravel()
    start, width = flat[:2].tolist() if flat.size >= 2 else (0, 0)
    sound = 2 <= start <= flat.size and 5 <= width < 1 << 24 and start % 1 == width % 1 == 0
    if not sound or (flat.size - start) % width:
        raise MXNetError(
            f"its {flat.size} labels, from {flat[:2].tolist()}, are not a header and objects",
            "start with the header's length (at least 2) and an object's length (at least 5)",
        )
    objects = flat[int(start) :].reshape(-1, int(width))
    if (wild := objects[:, 1:5][~(abs(objects[:, 1:5]) < 1e9)]).size:
        raise MXNetError(f"a box's edge is {wild[0]}, which is not a fraction of the image")
    return flat[: int(start)], objects


def box_areas(boxes: Array) -> Array:
    """Of (..., 4) corners. A box that is inside out has none."""
    areas: Array = np.maximum(boxes[..., 2:4] - boxes[..., :2], 0).prod(-1)
    return areas
