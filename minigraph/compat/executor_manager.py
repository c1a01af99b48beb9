"""`mx.executor_manager`: what hand-written trainers use to split a batch between contexts."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

from minigraph.frontend.names import name_some
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol

__all__: list[str] = []


def _split_input_slice(batch_size: int, work_load_list: Sequence[float]) -> list[slice]:
    """Each share is rounded, and the last takes whatever is left."""
    sizes = [round(load * batch_size / sum(work_load_list)) for load in work_load_list]
    bounds = [0, *itertools.accumulate(sizes[:-1]), batch_size]
    if any(start >= end for start, end in itertools.pairwise(bounds)):
        raise ValueError(f"a batch of {batch_size} cannot be split between {len(sizes)} contexts")
    return [slice(*span) for span in itertools.pairwise(bounds)]


def _check_arguments(symbol: Symbol) -> None:
    if twice := [name for name, count in Counter(symbol.list_inputs()).items() if count > 1]:
        raise ValueError(f"the symbol has more than one variable named {name_some(twice)}")


def _load_general(data: Sequence[Any], targets: Sequence[Any], major_axis: Any = None) -> None:
    """A target is an array, or a list of (slice, array). `major_axis` has each one's batch axis."""
    for source, target, axis in zip(data, targets, major_axis or itertools.repeat(0), strict=False):
        if isinstance(target, NDArray):
            source.copyto(target)
        elif axis >= 0 and source.shape[axis] != target[-1][0].stop:
            raise ValueError(
                f"the batch has {source.shape[axis]} samples, not {target[-1][0].stop}"
            )
        else:
            for span, array in target:
                (source if axis < 0 else source[(*[slice(None)] * axis, span)]).copyto(array)


def _load_data(batch: Any, targets: Sequence[Any], major_axis: Any = None) -> None:
    _load_general(batch.data, targets, major_axis)


def _load_label(batch: Any, targets: Sequence[Any], major_axis: Any = None) -> None:
    _load_general(batch.label, targets, major_axis)
