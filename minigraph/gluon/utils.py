"""`mx.gluon.utils`: sharing a batch between contexts, clipping gradients, and downloads."""

from __future__ import annotations

import hashlib
import itertools
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import FLOAT64, require_count
from minigraph.formats.downloads import fetch, mirrored
from minigraph.formats.files import PathLike
from minigraph.gluon.block.hooks import HookHandle as HookHandle
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import Context

__all__ = [
    "check_sha1",
    "clip_global_norm",
    "download",
    "replace_file",
    "split_and_load",
    "split_data",
]

_REPOSITORY = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com"


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut a batch into slices. Without `even_split`, the first ones may have one sample more."""
    require_count(num_slice, "num_slice")
    share, rest = divmod(data.shape[batch_axis], num_slice)
    if even_split and rest:
        raise ValueError(
            f"data of shape {data.shape} cannot be split evenly into {num_slice} slices along axis "
            f"{batch_axis}. To fix: change the batch size, or pass even_split=False."
        )
    before = (slice(None),) * (batch_axis % data.ndim)
    cuts = itertools.pairwise(n * share + min(n, rest) for n in range(num_slice + 1))
    return [data[(*before, slice(*cut)) if before else slice(*cut)] for cut in cuts]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """Cut a batch into one slice for each context, and move each slice there."""
    require_count(len(ctx_list), "the number of contexts")
    data = data if isinstance(data, NDArray) else nd.array(data, ctx_list[0])
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if ctx_list[1:] else [data]
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list, strict=True)]


def clip_global_norm(
    arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True
) -> Any:
    """Scale the arrays in place so that their joint 2-norm is at most `max_norm`.

    Returns the norm that they had. With `check_isfinite` it is a number, and NaN or infinity gives
    a warning. Without, it is an NDArray, and nothing waits for a GPU.
    """
    require_count(len(arrays), "the number of arrays")
    # The squares of float16 gradients overflow just when they need clipping.
    dtype = "float64" if any(array.dtype == FLOAT64 for array in arrays) else "float32"
    values = [array if array.stype == "default" else array.data for array in arrays]
    norms = [each.astype(dtype, copy=False).norm() for each in values if each.size]
    ctx = arrays[0].context
    norm = nd.concatenate([nd.zeros(1, ctx, dtype), *norms]).norm()
    if check_isfinite and not math.isfinite(norm.asscalar()):
        warnings.warn("the norm is NaN or infinite, so clipping gives NaN or 0", stacklevel=2)
    if not check_isfinite or not norm.asscalar() <= max_norm:
        scale = nd.clip(max_norm / (norm + 1e-8), 0, 1)
        for array in arrays:
            if array.stype != "default":  # a product with a number keeps it sparse
                array *= float(scale)
            elif array.dtype == dtype:
                array *= scale.as_in_context(array.context)
            else:
                (array.astype(dtype) * scale.as_in_context(array.context)).copyto(array)
    return norm.asscalar() if check_isfinite else norm


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    """Whether the file has this SHA-1 checksum."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash.lower()


def replace_file(src: PathLike, dst: PathLike) -> None:
    """Rename a file in one step, over any other of that name."""
    os.replace(src, dst)


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """Fetch a file as `path`, or into that folder, and return its path.

    A file that is there is kept, unless `overwrite` is set or it lacks the checksum `sha1_hash`.
    """
    if retries < 0:
        raise ValueError(f"retries cannot be {retries}")
    path = os.path.expanduser(path or "")
    if os.path.isdir(path) or not os.path.basename(path):
        if url.endswith("/"):
            raise ValueError(f"{url} does not end in a file's name. To fix: give that as path.")
        path = os.path.join(path, url.rpartition("/")[2])
    if not overwrite and os.path.exists(path) and (not sha1_hash or check_sha1(path, sha1_hash)):
        return path
    if not verify_ssl:
        warnings.warn("with verify_ssl=False, anyone may pose as the server", stacklevel=2)
    return fetch(url, path, retries, sha1_hash, verify_ssl)


def _get_repo_url() -> str:
    chosen = os.environ.get("MXNET_GLUON_REPO")
    return f"{chosen.rstrip('/')}/" if chosen else mirrored(_REPOSITORY)


def _get_repo_file_url(namespace: str, filename: str) -> str:
    return f"{_get_repo_url()}{namespace}/{filename}"
