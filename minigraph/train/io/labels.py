"""Giving labels a type, without changing one silently."""

from __future__ import annotations

import warnings

import numpy as np

from minigraph.base import FLOAT32, FLOAT64, INT64, Array, DType, is_floating
from minigraph.graph.formula import cast_array


def rounded_labels(labels: Array, mend: str) -> Array:
    """A copy in float32, which is what graphs expect of labels, with a warning if one changes."""
    result, changed = _cast(labels, FLOAT32)
    if changed.any():
        warnings.warn(
            f"the label {labels[changed][0]} becomes {result[changed][0]:.0f} in float32. "
            f"To fix: {mend}.",
            stacklevel=2,
        )
    return result


def whole_labels(labels: Array, dtype: DType) -> Array:
    """A copy in `dtype` or, if that would change one, in a type that holds them all."""
    for candidate in dtype, FLOAT32, INT64:
        result, changed = _cast(labels, candidate)
        if not changed.any():
            return result
    return labels.astype(FLOAT64)


def _cast(labels: Array, dtype: DType) -> tuple[Array, Array]:
    """The copy, and where it differs. A fraction may be rounded to the nearest float."""
    with np.errstate(all="ignore"):
        result = np.array(cast_array(labels, dtype))
        changed = result.astype(labels.dtype) != labels
        if labels.dtype.kind == "f" and is_floating(dtype):
            changed &= (labels == np.trunc(labels)) | np.isinf(result)
    return result, changed
