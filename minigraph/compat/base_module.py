"""`mxnet.module.base_module`, with the helpers that subclasses of BaseModule import from it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from minigraph.base import suggest
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import BatchEndParam
from minigraph.train.io import DataBatch, DataDesc
from minigraph.train.module.arguments import as_descs
from minigraph.train.module.base import BaseModule

__all__ = ["BaseModule", "BatchEndParam", "DataBatch", "DataDesc"]


def _as_list(obj: Any) -> Any:
    return obj if isinstance(obj, list | tuple) else [obj]


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments()
    for name in names:
        if name not in arguments:
            mend = suggest(name, arguments)
            _complain(
                f"{typename}_names has {name!r}, which the symbol lacks. To fix: {mend}.", throw
            )


def _check_names_match(
    data_names: Sequence[str], data_shapes: Sequence[Any], name: str, throw: bool
) -> None:
    given = [each[0] for each in data_shapes]
    if sorted(given) != sorted(data_names):
        _complain(f"{name}_shapes has {given}, but {name}_names is {list(data_names)}", throw)


def _parse_data_desc(
    data_names: Sequence[str],
    label_names: Sequence[str] | None,
    data_shapes: Sequence[Any],
    label_shapes: Sequence[Any] | None,
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    data, labels = as_descs(data_shapes, "data_shapes"), as_descs(label_shapes, "label_shapes")
    _check_names_match(data_names, data, "data", True)
    _check_names_match(label_names or (), labels, "label", False)
    return data, None if label_shapes is None else labels


def _complain(message: str, throw: bool) -> None:
    if throw:
        raise ValueError(message)
    warnings.warn(message, stacklevel=3)
