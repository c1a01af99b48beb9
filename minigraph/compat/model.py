"""The steps of training that hand-written modules import from `mxnet.model`.

`param_arrays` and `grad_arrays` have a list for each parameter, with an array for each context.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from minigraph.ndarray.ndarray import NDArray
from minigraph.train.kvstore import KVStore, create

Blocks = Sequence[Sequence[Any]]


def _create_kvstore(
    kvstore: Any, num_device: int, arg_params: Mapping[str, NDArray]
) -> tuple[KVStore | None, bool]:
    """The store, if one is needed, and whether it is to run the optimizer."""
    if kvstore is None or (isinstance(kvstore, str) and num_device == 1 and "dist" not in kvstore):
        return None, False
    store = kvstore if isinstance(kvstore, KVStore) else create(kvstore)
    return store, os.environ.get("MXNET_UPDATE_ON_KVSTORE") != "0"


def _initialize_kvstore(
    kvstore: KVStore,
    param_arrays: Blocks,
    arg_params: Mapping[str, NDArray],
    param_names: Sequence[str],
    update_on_kvstore: bool,
) -> None:
    """Wherever the optimizer is to run, every rank starts from the first one's weights."""
    kvstore.broadcast(param_names, [arg_params[name] for name in param_names], param_arrays)


def _update_params_on_kvstore(
    param_arrays: Blocks, grad_arrays: Blocks, kvstore: KVStore, param_names: Sequence[str]
) -> None:
    for index, weights, gradients in _learned(param_arrays, grad_arrays):
        kvstore.pushpull(param_names[index], gradients, weights)


def _update_params(
    param_arrays: Blocks,
    grad_arrays: Blocks,
    updater: Any,
    num_device: int,
    kvstore: KVStore | None = None,
    param_names: Any = None,
) -> None:
    """Sum the gradients in the store, and update each context's weight under its own index."""
    for index, weights, gradients in _learned(param_arrays, grad_arrays):
        if kvstore:
            kvstore.pushpull(param_names[index], gradients)
        for number, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            updater(index * num_device + number, gradient, weight)


def _learned(weights: Blocks, gradients: Blocks) -> Iterator[tuple[int, Any, Any]]:
    for index, (own, grads) in enumerate(zip(weights, gradients, strict=True)):
        if grads[0] is not None:
            yield index, own, grads
