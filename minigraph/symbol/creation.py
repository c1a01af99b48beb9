"""Making symbols other than by an operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from minigraph import attribute
from minigraph.base import ELEMENT_TYPES, MXNetError, as_dtype, require_type, suggest
from minigraph.formats.files import PathLike
from minigraph.graph import op
from minigraph.graph.attributes import as_partial_shape, is_hidden
from minigraph.graph.node import Entry, Node
from minigraph.graph.spec import STORAGE_TYPES, as_storage_type
from minigraph.symbol.symbol import Symbol, as_notes, load_json


def Variable(
    name: str,
    attr: Mapping[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """An input of the graph. In `shape`, 0 is a dimension that is not known yet."""
    require_type(name, str, "a variable's name", "a string")
    if isinstance(init, type) or not hasattr(init, "dumps"):
        require_type(init, str | None, f"the init of {name!r}", "an initializer or its name")
    for key in kwargs:
        if not is_hidden(key):
            mend = suggest(key, ("attr", "shape", "lr_mult", "wd_mult", "dtype", "init", "stype"))
            raise ValueError(f"a variable has no attribute {key!r}. To fix: {mend}, or __{key}__.")
    declared = {
        "__shape__": None if shape is None else as_partial_shape(shape),
        "__lr_mult__": lr_mult,
        "__wd_mult__": wd_mult,
        "__dtype__": None if dtype is None else ELEMENT_TYPES[as_dtype(dtype)].code,
        "__init__": init if init is None or isinstance(init, str) else init.dumps(),
        "__storage_type__": None if stype is None else STORAGE_TYPES.index(as_storage_type(stype)),
    }
    attrs = {**attribute.current().get(attr), **kwargs}
    attrs.update({key: value for key, value in declared.items() if value is not None})
    return Symbol([Entry(Node.named(op.Variable(), (), name, as_notes(attrs, True)))])


var = Variable


def Group(symbols: Iterable[Symbol]) -> Symbol:
    """One symbol with the outputs of all these."""
    members = list(symbols)
    if not members or not all(isinstance(member, Symbol) for member in members):
        raise TypeError("Group takes a list of one or more symbols")
    return Symbol([entry for member in members for entry in member._outputs])


def zeros(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    """A constant. In `shape`, 0 is a dimension that is inferred from its readers."""
    return Symbol._call("_zeros", shape=shape, dtype=dtype or "float32", **kwargs)


def ones(shape: Any, dtype: Any = None, **kwargs: Any) -> Any:
    return Symbol._call("_ones", shape=shape, dtype=dtype or "float32", **kwargs)


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Any:
    return Symbol._call("_full", shape=shape, dtype=dtype or "float32", value=val, **kwargs)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1.0,
    repeat: int = 1,
    infer_range: bool = False,
    name: str | None = None,
    dtype: Any = None,
) -> Any:
    return Symbol._call(
        "_arange", start, stop, step, repeat, infer_range, name=name, dtype=dtype or "float32"
    )


def linspace(
    start: float,
    stop: float,
    num: int,
    endpoint: bool = True,
    name: str | None = None,
    dtype: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which `endpoint` includes."""
    return Symbol._call(
        "_linspace", start, stop, num, endpoint, name=name, dtype=dtype or "float32"
    )


def eye(N: int, M: int = 0, k: int = 0, dtype: Any = None, **kwargs: Any) -> Any:
    """N rows and M columns, by default N, with ones on the diagonal k above the main one."""
    return Symbol._call("_eye", N, M, k, dtype=dtype or "float32", **kwargs)


def histogram(a: Symbol, bins: Any = 10, range: Any = None, **kwargs: Any) -> Any:
    """The counts and the edges. `bins` is the edges, or a number of equal steps over `range`."""
    if isinstance(bins, Symbol):
        return Symbol._call("_histogram", a, bins, **kwargs)
    if range is None:
        raise ValueError("a symbol's histogram needs a range, or the edges as a symbol")
    return Symbol._call("_histogram", a, bin_cnt=bins, range=range, **kwargs)


def load(fname: PathLike) -> Symbol:
    """Read a symbol from a JSON file."""
    if isinstance(fname, str) and fname.lstrip().startswith("{") and '"nodes"' in fname:
        raise MXNetError("load takes a file's name, and this is a symbol's text", "use load_json")
    try:
        return load_json(Path(fname).read_bytes())
    except MXNetError as error:
        raise error.at(fname) from None
