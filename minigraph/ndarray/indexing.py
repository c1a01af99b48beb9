"""Which elements a subscript names."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from minigraph.base import INT64, Array
from minigraph.families.copy import Region
from minigraph.graph.formula import cast_array
from minigraph.graph.spec import Shape, dense_strides

Key = tuple[Any, ...]


def plain_key(key: Any) -> Key:
    """The subscript as a tuple that NumPy takes. As in MXNet, an index array may be float."""
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        if not (item is None or item is Ellipsis or isinstance(item, slice | int | np.integer)):
            item = np.asarray(item)
            if item.dtype.kind == "f" and (item.ndim or not isinstance(key, float)):
                if not np.isfinite(item).all():
                    raise IndexError("an index cannot be NaN or infinite")
                item = cast_array(item, INT64)
        items.append(item)
    return tuple(items)


def basic_part(shape: Shape, key: Key) -> Region | None:
    """The region that integers, slices, None and ... name; None if the key has arrays in it."""
    if any(isinstance(item, np.ndarray | bool) for item in key):
        return None
    if not shape and key == (slice(None),):
        return Region.whole(shape)
    used = sum(item is not None and item is not Ellipsis for item in key)
    if used > len(shape) or key.count(Ellipsis) > 1:
        raise IndexError(f"{key} has too many indices for shape {shape}")
    at = key.index(Ellipsis) if Ellipsis in key else len(key)
    key = (*key[:at], *[slice(None)] * (len(shape) - used), *key[at + 1 :])

    axes = iter(zip(shape, Region.whole(shape).strides, strict=True))
    sizes, strides, offset = [], [], 0
    for item in key:
        size, stride = (1, 0) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            taken = range(size)[item or slice(None)]
            sizes.append(len(taken))
            strides.append(stride * taken.step)
            offset += stride * taken.start
        elif -size <= item < size:
            offset += stride * (operator.index(item) % size)
        else:
            raise IndexError(f"index {item} is out of range for an axis of size {size}")
    return Region(tuple(sizes), tuple(strides), offset if all(sizes) else 0)


def flat_positions(shape: Shape, key: Key) -> Array:
    """Where each element that the key names lies. The cost is theirs, not the whole array's."""
    total = np.array(np.broadcast_to(np.int64(0), shape)[key])
    for axis, (size, stride) in enumerate(zip(shape, dense_strides(shape), strict=True)):
        steps = np.arange(size).reshape((size,) + (1,) * (len(shape) - axis - 1)) * stride
        total += np.broadcast_to(steps, shape)[key]
    return total
