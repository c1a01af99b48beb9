"""Reading, resizing, cropping and rotating. An image is an NDArray of (height, width, channels).

These run on the host and build no programs, as every image may have a shape of its own. A size is
(width, height). Random choices come from Python's `random`, in MXNet's order.
"""

from __future__ import annotations

import math
import random
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from minigraph import opencv
from minigraph.base import FLOAT32, Array, MXNetError, numeric_types, require_type
from minigraph.formats.files import PathLike
from minigraph.ndarray.ndarray import NDArray, from_host
from minigraph.ops.image import CopyMakeBorder
from minigraph.runtime.context import cpu

Size = Sequence[int]
Crop = tuple[NDArray, tuple[int, int, int, int]]  # with its left, top, width and height


def pixels_of(src: NDArray) -> Array:
    """The values, which must not be written to. A grey image may lack its last axis."""
    require_type(src, NDArray, "an image", "an NDArray")
    if src.ndim not in (2, 3):
        raise MXNetError(f"an image must be (height, width, channels), not shape {src.shape}")
    return opencv.with_channels(src._tensor.read())


def _result(values: Array, like: NDArray | None, out: NDArray | None) -> NDArray:
    result = from_host(values, cpu() if like is None else like.context)
    return result if out is None else result.copyto(out)


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None) -> NDArray:
    """Decode bytes to uint8. `flag` is 1 for colour, 0 for grey and -1 for the stored channels."""
    if not isinstance(buf, bytes | bytearray | memoryview | np.ndarray | NDArray):
        raise ValueError(f"imdecode takes bytes or an array of them, not {type(buf).__name__}")
    image = opencv.decode(bytes(buf.asnumpy() if isinstance(buf, NDArray) else buf), int(flag))
    if image.dtype.itemsize == 2:
        image = (image >> 8).astype(np.uint8)
    if to_rgb and image.shape[2] >= 3:
        cv2 = opencv.cv()
        image = cv2.cvtColor(
            image, cv2.COLOR_BGR2RGB if image.shape[2] == 3 else cv2.COLOR_BGRA2RGBA
        )
    return _result(image, None, out)


def imread(
    filename: PathLike, flag: int = 1, to_rgb: bool = True, out: NDArray | None = None
) -> NDArray:
    """Read and decode a file."""
    try:
        return imdecode(Path(filename).read_bytes(), flag, to_rgb, out)
    except OSError as error:  # scripts catch MXNetError for a missing image
        raise MXNetError(f"{filename}: {error.strerror}") from None
    except MXNetError as error:
        raise error.at(filename) from None


def imresize(src: NDArray, w: int, h: int, interp: int = 1, out: NDArray | None = None) -> NDArray:
    """`interp` 0 to 4 is nearest, bilinear, bicubic, area and Lanczos.

    9 is bicubic to enlarge and area to shrink, and 10 is one of the five at random.
    """
    return _result(opencv.resize(pixels_of(src), int(w), int(h), interp), src, out)


def copyMakeBorder(
    src: NDArray,
    top: int,
    bot: int,
    left: int,
    right: int,
    type: Any = 0,
    value: float = 0.0,
    values: Any = (),
    out: NDArray | None = None,
) -> NDArray:
    """Add margins, filled with `values` or as OpenCV's border `type` says."""
    op = CopyMakeBorder(top, bot, left, right, type, value, tuple(np.ravel(values).tolist()))
    return _result(op.change(pixels_of(src)), src, out)


def scale_down(src_size: Size, size: Size) -> tuple[int, int]:
    """Shrink `size`, keeping its shape, until it fits in `src_size`."""
    width: float = size[0]
    height: float = size[1]
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def resize_short(src: NDArray, size: int, interp: int = 2) -> NDArray:
    """Resize so that the shorter edge is `size`."""
    return imresize(src, *opencv.short_edge_size(src.shape[0], src.shape[1], size), interp)


def fixed_crop(
    src: NDArray, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2
) -> NDArray:
    """Cut out a rectangle, and resize it if `size` is given."""
    part = src[y0 : y0 + h, x0 : x0 + w]
    if not part.size:
        raise MXNetError(f"{w}x{h} pixels at ({x0}, {y0}) miss the image of shape {src.shape}")
    return (
        part if size is None or (w, h) == tuple(size) else imresize(part, size[0], size[1], interp)
    )


def _crop_anywhere(src: NDArray, width: int, height: int, size: Size, interp: int) -> Crop:
    left, top = random.randint(0, src.shape[1] - width), random.randint(0, src.shape[0] - height)
    return fixed_crop(src, left, top, width, height, size, interp), (left, top, width, height)


def random_crop(src: NDArray, size: Size, interp: int = 2) -> Crop:
    """A crop of `size`, and where it was. From a smaller image, a smaller crop is enlarged."""
    return _crop_anywhere(src, *scale_down(src.shape[1::-1], size), size, interp)


def center_crop(src: NDArray, size: Size, interp: int = 2) -> Crop:
    """Like `random_crop`, at the centre."""
    width, height = scale_down(src.shape[1::-1], size)
    place = (src.shape[1] - width) // 2, (src.shape[0] - height) // 2, width, height
    return fixed_crop(src, *place, size, interp), place


def random_size_crop(
    src: NDArray,
    size: Size,
    area: Any,
    ratio: Sequence[float],
    interp: int = 2,
    *,
    min_area: Any = None,
) -> Crop:
    """Crop a random share of the area, with a random aspect ratio, and resize it to `size`.

    `area` is a range, or its lower end. If ten tries do not fit, it is the crop at the centre.
    """
    area = renamed_area(area, min_area)
    low, high = area if np.ndim(area) else (area, 1.0)
    rows, columns = src.shape[:2]
    for _ in range(10):
        pixels = random.uniform(low, high) * rows * columns
        aspect = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= columns and 0 < height <= rows:
            return _crop_anywhere(src, width, height, size, interp)
    return center_crop(src, size, interp)


def renamed_area(area: Any, min_area: Any) -> Any:
    if min_area is not None:
        warnings.warn("min_area is now called area", DeprecationWarning, stacklevel=3)
    return area if min_area is None else min_area


def color_normalize(src: Any, mean: Any, std: Any = None) -> Any:
    """Subtract `mean` and divide by `std`, in place."""
    if mean is not None:
        src -= mean
    if std is not None:
        src /= std
    return src


def imrotate(
    src: NDArray, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """Turn float32 (channels, height, width) anticlockwise, or a batch by an angle for each.

    `zoom_in` leaves no empty corners, and `zoom_out` keeps the whole image.
    """
    if zoom_in and zoom_out:
        raise ValueError("zoom_in and zoom_out cannot both be set")
    if src.dtype != FLOAT32 or (src.ndim == 3 and not isinstance(rotation_degrees, numeric_types)):
        raise TypeError("imrotate takes float32, and one number as the angle of one image")
    angles = np.radians(np.asarray(rotation_degrees, float))
    if src.ndim not in (3, 4) or angles.shape not in ((), src.shape[:1]):
        raise ValueError(f"angles of shape {angles.shape} do not fit images of shape {src.shape}")
    images = src.asnumpy().reshape(-1, *src.shape[-3:])
    pairs = zip(images, np.broadcast_to(angles, len(images)), strict=True)
    turned = [_rotate(image, angle, zoom_out - zoom_in) for image, angle in pairs]
    return from_host(np.array(turned, FLOAT32).reshape(src.shape), src.context)


def _rotate(image: Array, angle: float, zoom: int) -> Array:
    _, height, width = image.shape
    cos, sin = math.cos(angle), math.sin(angle)
    scale = (abs(cos) + abs(sin) * max(height / width, width / height)) ** zoom
    centre = np.array([height - 1, width - 1]).reshape(2, 1, 1) / 2
    turn = scale * np.array([[cos, sin], [-sin, cos]])
    places = np.tensordot(turn, np.indices((height, width)) - centre, 1) + centre
    # Bilinear sampling, with a frame of zeros for all that lies outside.
    framed, result = np.pad(image, ((0, 0), (1, 1), (1, 1))), np.zeros(image.shape)
    for corner in np.ndindex(2, 2):
        taps = np.floor(places) + np.reshape(corner, (2, 1, 1))
        rows, columns = (taps.clip(-1, 2 * centre + 1) + 1).astype(int)
        result += framed[:, rows, columns] * (1 - abs(places - taps)).prod(0)
    return result


def random_rotate(
    src: NDArray, angle_limits: Sequence[float], zoom_in: bool = False, zoom_out: bool = False
) -> NDArray:
    """`imrotate` by angles from `numpy.random`."""
    low, high = angle_limits
    angles = np.random.uniform(low, high, None if src.ndim == 3 else len(src))
    return imrotate(src, angles, zoom_in, zoom_out)
