"""The file PREFIX-model.json of `Block.save`: a tree of blocks, with the graphs that they have."""

from __future__ import annotations

import itertools
import json
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minigraph.base import MXNetError
from minigraph.formats.files import PathLike


def dumps(network: Any) -> bytes:
    return json.dumps(dict([_describe(network, itertools.count())])).encode()


def _describe(block: Any, numbers: Iterator[int]) -> tuple[str, dict[str, Any]]:
    key, entry = _key(block, numbers), {"orig_name": block.name}
    if hasattr(block, "_cached_graph"):
        entry["hybridized"] = block._cached_op is not None
    if entry.get("hybridized"):
        inputs, graph = block._cached_graph
        entry.update(in_format=block._in_format, out_format=block._out_format)
        entry.update(inputs=[each.tojson() for each in inputs], symbol=graph.tojson())
    entry["children"] = {child.name: name for name, child in block._children.items()}
    return key, entry | dict(_describe(child, numbers) for child in block._children.values())


def restore(network: Any, path: PathLike) -> None:
    """Give children their saved keys, and hybridize what was. The graphs are traced anew."""
    found: list[tuple[Any, list[str], bool]] = []
    numbers = itertools.count()

    def match(block: Any, parent: Any) -> Any:
        entry = parent[_key(block, numbers)]
        keys = [str(entry["children"][match(x, entry)]) for x in block._children.values()]
        found.append((block, keys, bool(entry.get("hybridized"))))
        return entry["orig_name"]

    try:
        match(network, json.loads(Path(path).read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise MXNetError(f"{path} is damaged, or describes another network: {error!r}") from None
    for block, keys, is_hybridized in found:
        if len(set(keys)) == len(keys):  # children of one name have only one key in the file
            block._children = OrderedDict(zip(keys, block._children.values(), strict=True))
        if is_hybridized:
            block.hybridize()


def _key(block: Any, numbers: Iterator[int]) -> str:
    return f"{type(block).__name__.lower()}{next(numbers)}"
