"""Checkpoints with the cells' weights unpacked, which fused and plain cells can both load."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from minigraph.formats.files import PathLike
from minigraph.rnn.base import BaseRNNCell
from minigraph.symbol.symbol import Symbol
from minigraph.train.checkpoint import Params, load_checkpoint, save_checkpoint

__all__ = ["do_rnn_checkpoint", "load_rnn_checkpoint", "save_rnn_checkpoint"]

Cells = BaseRNNCell | Iterable[BaseRNNCell]


def save_rnn_checkpoint(
    cells: Cells,
    prefix: PathLike,
    epoch: int,
    symbol: Symbol | None,
    arg_params: Params,
    aux_params: Params,
) -> None:
    """Like `mx.model.save_checkpoint`, with a weight and a bias for each gate of the cells."""
    for cell in _listed(cells):
        arg_params = cell.unpack_weights(arg_params)
    save_checkpoint(prefix, epoch, symbol, arg_params, aux_params)


def load_rnn_checkpoint(
    cells: Cells, prefix: PathLike, epoch: int
) -> tuple[Symbol, Params, Params]:
    """Like `mx.model.load_checkpoint`, with the weights packed as the cells take them."""
    symbol, arg_params, aux_params = load_checkpoint(prefix, epoch)
    for cell in _listed(cells):
        arg_params = cell.pack_weights(arg_params)
    return symbol, arg_params, aux_params


def do_rnn_checkpoint(cells: Cells, prefix: PathLike, period: int = 1) -> Callable[..., None]:
    """A callback that calls `save_rnn_checkpoint` after every `period` epochs."""

    def save(iter_no: int, sym: Any = None, arg: Any = None, aux: Any = None) -> None:
        if (iter_no + 1) % max(int(period), 1) == 0:
            save_rnn_checkpoint(cells, prefix, iter_no + 1, sym, arg, aux)

    return save


def _listed(cells: Cells) -> Iterable[BaseRNNCell]:
    return [cells] if isinstance(cells, BaseRNNCell) else cells
