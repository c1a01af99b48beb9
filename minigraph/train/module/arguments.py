"""The forms in which a Module's arguments may come, and their checks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.ndarray.ndarray import NDArray
from minigraph.runtime.context import Context, same_memory
from minigraph.train.io import DataDesc


def as_names(names: Sequence[str] | None, subject: str) -> list[str]:
    if isinstance(names, str):
        raise TypeError(f"{subject} must be a list of names. To fix: write [{names!r}].")
    return list(names or ())


def as_descs(shapes: Sequence[Any] | None, subject: str) -> list[DataDesc]:
    pairs = list(shapes or ())
    if not all(isinstance(x, list | tuple) and len(x) > 1 and isinstance(x[0], str) for x in pairs):
        raise TypeError(f"{subject} must be a list of (name, shape) pairs, not {shapes!r}")
    return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in pairs]


def is_unlisted_label(name: str) -> bool:
    """A loss's label that was left out of label_names is no parameter to save, load or share."""
    return name.endswith("_label")


def requests_for(wanted: Sequence[str], grad_req: Any, arguments: Sequence[str]) -> dict[str, str]:
    """`grad_req` is one request for all, a dict by name, or a list with one for each argument."""
    if isinstance(grad_req, str):
        return dict.fromkeys(wanted, grad_req)
    if not isinstance(grad_req, Mapping):
        grad_req = dict(zip(arguments, grad_req, strict=True))
    return {name: grad_req.get(name, "write") for name in wanted}


def check_groups(group2ctxs: Any, contexts: Sequence[Context]) -> None:
    """It is a dict for each context, or one dict whose values are a context or one for each."""
    for number, ctx in enumerate(contexts):
        groups = group2ctxs[number] if isinstance(group2ctxs, list) and group2ctxs else group2ctxs
        for place in (groups or {}).values():
            places = place if isinstance(place, list | tuple) else [place]
            if not same_memory(ctx, places[number % len(places)]):
                raise MXNetError(
                    "a network cannot be split between devices", "leave out group2ctxs"
                )


def joined_labels(parts: Sequence[Any], descs: Sequence[DataDesc], count: int) -> list[NDArray]:
    if len(parts) != count or not all(isinstance(part, list | tuple) for part in parts):
        raise ValueError(f"with pre_sliced, labels must be {count} lists, one for each context")
    axes = dict(enumerate(DataDesc.get_batch_axis(desc.layout) for desc in descs))
    return [
        each[0] if axes.get(number, 0) < 0 else nd.concatenate(list(each), axes.get(number, 0))
        for number, each in enumerate(zip(*parts, strict=True))
    ]
