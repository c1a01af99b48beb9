"""The IDX files in which MNIST is published."""

from __future__ import annotations

import gzip
import math
import zlib
from pathlib import Path

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.formats.files import PathLike
from minigraph.formats.kinds import identify


def read_idx(path: PathLike, rank: int) -> Array:
    """Bytes with `rank` axes, from a plain or gzipped file."""
    content = Path(path).read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, OSError, zlib.error) as error:
        raise MXNetError(f"{path} is truncated or damaged: {error}") from None
    start = 4 + 4 * rank
    if len(content) < start or content[:4] != bytes([0, 0, 8, rank]):
        kind = identify(content) or "something else"
        raise MXNetError(
            f"{path} is not an IDX file of {'images' if rank > 1 else 'labels'}: it is {kind}"
        )
    shape = np.frombuffer(content, ">u4", rank, 4).tolist()
    if len(content) - start != math.prod(shape):
        raise MXNetError(f"{path} is truncated or damaged: it claims the shape {shape}")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
