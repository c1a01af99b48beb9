"""Decoding, resizing and padding with OpenCV, which gives the pixels that MXNet's models saw.

An image is a NumPy array of (height, width, channels). Colours are in OpenCV's order, blue first.
"""

from __future__ import annotations

import functools
import importlib
import random
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, FLOAT64, INT32, UINT8, Array, MXNetError, is_floating

NEAREST, LINEAR, CUBIC, AREA, LANCZOS, BY_SIZE, AT_RANDOM = 0, 1, 2, 3, 4, 9, 10
# The share of red, green and blue in grey, and the principal components of ImageNet's colours.
LUMA = (0.299, 0.587, 0.114)
PCA_VALUES = np.array([55.46, 4.794, 1.148])
PCA_VECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
# A JPEG spends at least a bit on 64 pixels. A PNG packs 8 in a byte, and deflates 1032 to 1.
_JPEG_PIXELS_PER_BYTE, _PNG_PIXELS_PER_BYTE = 512, 8 * 1032


@functools.cache
def cv() -> Any:
    """The module cv2."""
    try:
        return importlib.import_module("cv2")
    except ImportError as error:
        mend = "install minigraph's extra 'image', or opencv-python-headless"
        raise MXNetError(f"images need OpenCV: {error}", mend) from None


def decode(content: bytes | memoryview, flag: int) -> Array:
    """`flag` is 1 for colour, 0 for grey, and -1 for the channels and type that were stored."""
    height, width, pixels_per_byte = _claimed_size(content)
    if height * width > pixels_per_byte * len(content):
        raise MXNetError(
            f"the image is damaged: {len(content)} bytes cannot hold {width}x{height} pixels"
        )
    cv2 = cv()
    try:
        image = cv2.imdecode(np.frombuffer(content, UINT8), flag)
    except cv2.error:
        image = None
    if image is None:
        raise MXNetError(f"its {len(content)} bytes are not an image, or are truncated or damaged")
    return with_channels(image)


def _claimed_size(content: bytes | memoryview) -> tuple[int, int, int]:
    """OpenCV allocates whatever a header asks for, and pads a short JPEG to that size."""
    if content[:4] == b"\x89PNG" and len(content) >= 24:
        width, height = struct.unpack_from(">II", content, 16)
        return height, width, _PNG_PIXELS_PER_BYTE
    at = 2 if content[:2] == b"\xff\xd8" else len(content)
    while at + 9 <= len(content):
        lead, marker, length, _, height, width = struct.unpack_from(">BBHBHH", content, at)
        if lead == 0xFF and marker in _JPEG_FRAMES:
            return height, width, _JPEG_PIXELS_PER_BYTE
        has_length = lead == 0xFF and 0xC0 <= marker < 0xFF and not 0xD0 <= marker <= 0xD9
        at += 2 + length if has_length else 1
    return 0, 0, 0


def with_channels(image: Array) -> Array:
    """OpenCV drops the axis of a single channel."""
    return image if image.ndim == 3 else image[..., None]


def choose_interpolation(method: int, sizes: Sequence[int] = (), rng: Any = random) -> int:
    """OpenCV's code for one of MXNet's. `sizes` is the old height and width, and the new."""
    if method == AT_RANDOM:
        return int(rng.randint(NEAREST, LANCZOS))
    if method == BY_SIZE:
        height, width, new_height, new_width = sizes or (0, 0, 1, 1)
        if new_height > height and new_width > width:
            return CUBIC
        return AREA if new_height < height and new_width < width else LINEAR
    if method not in range(LANCZOS + 1):
        raise ValueError(f"an interpolation is 0 to 4, 9 or 10, not {method!r}")
    return method


def short_edge_size(height: int, width: int, edge: int) -> tuple[int, int]:
    """The width and height once the shorter of them is `edge`."""
    return (edge, edge * height // width) if height > width else (edge * width // height, edge)


def resize(image: Array, width: int, height: int, method: int, rng: Any = random) -> Array:
    if min(width, height, image.size) < 1:
        raise MXNetError(f"an image of shape {image.shape} cannot be resized to {width}x{height}")
    method = choose_interpolation(method, (*image.shape[:2], height, width), rng)
    if image.shape[:2] == (height, width):
        return image
    if image.dtype in (UINT8, FLOAT32, FLOAT64):
        return with_channels(cv().resize(image, (width, height), interpolation=method))
    return saturate(resize(image.astype(FLOAT64), width, height, method), image.dtype)


def saturate(values: Array, dtype: Any) -> Array:
    """Convert as OpenCV does: to the nearest integer that the type has."""
    if not is_floating(np.dtype(dtype)):
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return values.astype(dtype)


def pad(image: Array, margins: Sequence[int], fill: Sequence[float], kind: int = 0) -> Array:
    """Add margins at the top, bottom, left and right. `fill` has a value for each channel."""
    border = cv().copyMakeBorder(image, *margins, kind, value=tuple(map(float, fill)))
    return with_channels(border)


def warp(image: Array, matrix: Array, width: int, height: int, method: int, fill: int) -> Array:
    """An affine map. Places are rounded to 1/32 of a pixel, as in the OpenCV that MXNet has."""
    if max(width, height, *image.shape) >= 2**15 - 1:
        raise MXNetError(
            f"an image of shape {image.shape} is too large to warp to {width}x{height}"
        )
    places = []
    for across, down, start in cv().invertAffineTransform(matrix.astype(FLOAT64)) * 1024:
        columns = np.rint(across * np.arange(width)).astype(INT32)
        rows = np.rint(down * np.arange(height) + start).astype(INT32) + 16
        places.append(np.multiply((rows[:, None] + columns) >> 5, 1 / 32, dtype=FLOAT32))
    method = LINEAR if method == AREA else method
    return with_channels(cv().remap(image, *places, method, borderValue=(fill,) * 3))
