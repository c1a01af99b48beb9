"""The stored form of an optimizer's state. See docs/formats.md."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.context import Context
from minigraph.formats.kinds import STATE_MAGIC, describe_stranger
from minigraph.graph.attributes import MAX_NESTING, require
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import serialise
from minigraph.runtime import keys

VERSION = 1
Plain = int | float | str | np.number | None
_TWISTER_WORDS = 624
_DAMAGE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)


class Saved(NamedTuple):
    optimizer: str
    num_update: int
    counts: Mapping[Any, int]
    names: Mapping[Any, str]
    states: Mapping[Any, Any]
    settings: Mapping[str, Any]  # plain values, and dicts of factors


def dumps(saved: Saved) -> bytes:
    arrays: list[NDArray] = []

    def encode(state: Any, depth: int = 0) -> Any:
        _check_depth(depth)
        if isinstance(state, NDArray):
            arrays.append(state)
            return {"array": len(arrays) - 1}
        if isinstance(state, tuple | list):
            items = [encode(item, depth + 1) for item in state]
            return {"list" if isinstance(state, list) else "tuple": items}
        if state is None or isinstance(state, int | float | str):
            return {"value": state}
        raise MXNetError(
            f"an optimizer's state cannot hold a {type(state).__name__}",
            "use arrays, numbers and tuples",
        )

    header = {
        "version": VERSION,
        "optimizer": saved.optimizer,
        "num_update": saved.num_update,
        "weights": [
            {
                "index": index,
                "name": saved.names.get(index),
                "count": saved.counts.get(index),
                "state": encode(state),
            }
            for index, state in saved.states.items()
        ],
        "random_key": keys.get_state(),
        "numpy_random": np.random.get_state(legacy=False),
    }
    if saved.settings:  # JSON's keys are strings, so a dict of factors is stored as its pairs
        header["settings"] = {
            key: list(value.items()) if isinstance(value, dict) else value
            for key, value in saved.settings.items()
        }
    line = json.dumps(header, default=lambda value: value.tolist())
    return b"".join([STATE_MAGIC, line.encode(), b"\n", *serialise(arrays)])


def restore(content: bytes, optimizer: str, names: Mapping[Any, str]) -> Saved:
    """Read a state that must be for this optimizer, and set the random generators from it."""
    if not content.startswith(STATE_MAGIC):
        if content.startswith(b"\x80"):
            raise MXNetError(
                "this is a pickle, as MXNet's .states files are, and loading one could run code",
                "resume from the .params file alone, with a fresh optimizer",
            )
        kind = describe_stranger(content, STATE_MAGIC)
        raise MXNetError(f"this is not an optimizer's state: it is {kind}")
    line, _, rest = content.removeprefix(STATE_MAGIC).partition(b"\n")
    try:
        header = json.loads(line)
        if header["version"] != VERSION:
            raise MXNetError(
                f"this state has format version {header['version']}", "upgrade minigraph"
            )
        arrays, weights = nd.load_frombuffer(rest), header["weights"]
        saved = Saved(
            header["optimizer"],
            _count(header["num_update"]),
            {each["index"]: _count(each["count"]) for each in weights if each["count"] is not None},
            {each["index"]: each["name"] for each in weights if each["name"] is not None},
            {each["index"]: _decode(each["state"], arrays) for each in weights},
            {key: _setting(value) for key, value in header.get("settings", {}).items()},
        )
        if saved.optimizer != optimizer:
            raise MXNetError(f"this state is of the optimizer {saved.optimizer}, not {optimizer}")
        for index, name in saved.names.items():
            if names and names.get(index) != name:
                raise MXNetError(
                    f"this state is of another network: parameter {index} was {name!r}"
                )
        seed, given = header["random_key"]
        seed, given, generator = int(seed), _count(given), header["numpy_random"]
        # NumPy takes this position on trust, and would read outside its state.
        if not 0 <= generator["state"].get("pos", 0) <= _TWISTER_WORDS:
            raise ValueError("the generator's position is out of range")
        np.random.set_state(generator)
        keys.seed(seed, given)
    except _DAMAGE as error:
        raise MXNetError(f"the optimizer's state is truncated or damaged: {error!r}") from None
    return saved


def _setting(value: Any) -> Any:
    if isinstance(value, Plain):
        return value
    return {key: float(factor) for key, factor in value}


def _count(value: Any) -> int:
    if not 0 <= value < 1 << 63:
        raise ValueError(f"{value} is not a count")
    return int(value)


def _check_depth(depth: int) -> None:
    require(depth <= MAX_NESTING, f"a state is nested over the limit of {MAX_NESTING} deep")


def _decode(state: Any, arrays: Any, depth: int = 0) -> Any:
    _check_depth(depth)
    ((kind, content),) = dict(state).items()
    if kind in ("tuple", "list"):
        items = [_decode(item, arrays, depth + 1) for item in content]
        return tuple(items) if kind == "tuple" else items
    return arrays[_count(content)] if kind == "array" else content


def placed(state: Any, ctx: Context) -> Any:
    """A state with its arrays on `ctx`."""
    if isinstance(state, tuple | list):
        return type(state)(placed(item, ctx) for item in state)
    return state.as_in_context(ctx) if isinstance(state, NDArray) else state
