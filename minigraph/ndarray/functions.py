"""Functions of arrays that are more than one operator."""

from __future__ import annotations

from typing import Any

import numpy as np

from minigraph.base import require_type
from minigraph.graph.attributes import require
from minigraph.ndarray.creation import array
from minigraph.ndarray.ndarray import NDArray

__all__ = ["all_finite", "histogram", "multi_all_finite", "onehot_encode"]


def histogram(a: NDArray, bins: Any = 10, range: Any = None) -> Any:
    """The counts and the edges. `bins` is the edges, or a number of equal steps over `range`.

    With no range, the steps span the data, and as in MXNet the counts are float32.
    """
    require_type(a, NDArray, "a", "an NDArray")
    if isinstance(bins, NDArray):
        return NDArray._call("_histogram", a, bins)
    if range is not None:
        return NDArray._call("_histogram", a, bin_cnt=bins, range=range)
    return tuple(array(each, a.context) for each in np.histogram(a.asnumpy(), bins))


def onehot_encode(indices: NDArray, out: NDArray) -> Any:
    """Fill each row of the matrix `out` with zeros, and a one at its index."""
    require_type(out, NDArray, "out", "an NDArray")
    require(out.ndim == 2, f"out {out.shape} must have two axes")
    return NDArray._call("one_hot", indices, out.shape[1], dtype=out.dtype, out=out)


def _with_earlier(finite: NDArray, init_output: bool, out: NDArray | None) -> Any:
    if out is None:
        require(init_output, "init_output=False needs out, which holds the earlier answer")
        return finite
    return (finite if init_output else finite * out.astype(finite.dtype)).copyto(out)


def all_finite(
    data: NDArray, init_output: bool = True, out: NDArray | None = None, **kwargs: Any
) -> Any:
    """1 if every element is finite, else 0. Without `init_output`, a 0 in `out` stays."""
    return _with_earlier(NDArray._call("all_finite", data, **kwargs), init_output, out)


def multi_all_finite(
    *data: NDArray, init_output: bool = True, out: NDArray | None = None, **kwargs: Any
) -> Any:
    """Like `all_finite`, for `num_arrays` arrays together."""
    return _with_earlier(NDArray._call("multi_all_finite", *data, **kwargs), init_output, out)
