"""Zeros for the labels that a graph's loss layers take, and that prediction does not read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minigraph import autograd
from minigraph import ndarray as nd
from minigraph.base import MXNetError
from minigraph.frontend.names import name_some
from minigraph.graph.infer import infer_shapes, infer_types
from minigraph.graph.node import Entry, ancestors
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol


class ZeroLabels:
    """`known` has the graph's parameters by name. `inputs` names its data."""

    def __init__(
        self, graph: Symbol, labels: Sequence[str], inputs: Sequence[str], known: Mapping[str, Any]
    ) -> None:
        self._graph, self._labels, self._inputs, self._known = graph, labels, inputs, known
        self._specs: object = None
        self._zeros: list[NDArray] = []

    def for_batch(self, data: Sequence[NDArray]) -> list[NDArray]:
        refusal = f"there are no values for {name_some(self._labels)}", "list it in the inputs"
        if autograd.is_recording():  # it would learn that every label is 0
            raise MXNetError(*refusal)
        if (specs := [(x.shape, x.dtype, x.context) for x in data]) != self._specs:
            nodes = ancestors(self._graph._outputs)
            known = {**self._known, **dict(zip(self._inputs, data, strict=True))}
            shapes = infer_shapes(nodes, {name: x.shape for name, x in known.items()})
            dtypes = infer_types(
                nodes, {name: np.dtype(x.dtype) for name, x in known.items()}, True
            )
            entries = {node.name: Entry(node) for node in nodes if node.is_variable}
            labels = [entries[name] for name in self._labels]
            if not all(label in shapes for label in labels):
                raise MXNetError(*refusal)
            self._specs, self._zeros = specs, [nd.zeros(shapes[x], None, dtypes[x]) for x in labels]
        return self._zeros
