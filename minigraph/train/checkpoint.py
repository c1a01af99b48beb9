"""Checkpoints: `PREFIX-symbol.json` and `PREFIX-0000.params`, in MXNet's formats."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple, SupportsIndex

from minigraph import symbol as sym
from minigraph.base import MXNetError, require_type
from minigraph.formats.files import Chunks, PathLike, write_files
from minigraph.ndarray.ndarray import NDArray
from minigraph.ndarray.stored import load_named, serialise
from minigraph.symbol.symbol import Symbol

Params = dict[str, NDArray]


class BatchEndParam(NamedTuple):
    """What a callback is given after each batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: dict[str, Any] | None


def symbol_path(prefix: PathLike) -> str:
    return f"{os.fspath(prefix)}-symbol.json"


def params_path(prefix: PathLike, epoch: int) -> str:
    require_type(epoch, SupportsIndex, "epoch", "an integer")
    return f"{os.fspath(prefix)}-{epoch:04d}.params"


def save_checkpoint(
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write both files. If either cannot be written, neither of the old ones is touched."""
    write_files(checkpoint_files(prefix, epoch, symbol, arg_params, aux_params, remove_amp_cast))


def checkpoint_files(
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> dict[PathLike, Chunks]:
    require_type(symbol, Symbol | None, "symbol", "a Symbol or None")
    files: dict[PathLike, Chunks] = {
        params_path(prefix, epoch): serialise_params(arg_params, aux_params)
    }
    if symbol is not None:
        files[symbol_path(prefix)] = [symbol.tojson(remove_amp_cast).encode()]
    return files


def serialise_params(
    arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]
) -> Chunks:
    require_type(arg_params, Mapping, "arg_params", "a dict of NDArrays")
    require_type(aux_params, Mapping, "aux_params", "a dict of NDArrays")
    arrays = {f"arg:{name}": array for name, array in arg_params.items()}
    return serialise(arrays | {f"aux:{name}": array for name, array in aux_params.items()})


def load_params(prefix: PathLike, epoch: int) -> tuple[Params, Params]:
    """Return the arguments and the auxiliary states, by name."""
    return read_params(params_path(prefix, epoch))


def read_params(path: PathLike) -> tuple[Params, Params]:
    groups: dict[str, Params] = {"arg": {}, "aux": {}}
    for key, array in load_named(path).items():
        kind, _, name = key.partition(":")
        if kind not in groups or not name:
            raise MXNetError(
                f"{path}: {key!r} starts with neither 'arg:' nor 'aux:'", "use mx.nd.load"
            )
        groups[kind][name] = array
    return groups["arg"], groups["aux"]


def load_checkpoint(prefix: PathLike, epoch: int) -> tuple[Symbol, Params, Params]:
    """Return the symbol, the arguments and the auxiliary states."""
    return sym.load(symbol_path(prefix)), *load_params(prefix, epoch)
