"""Taking the labels out of a network that was made for training."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence

from minigraph.frontend.names import name_some
from minigraph.graph.attributes import make_op
from minigraph.graph.names import is_label
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.op import Op
from minigraph.graph.registry import lookup

# What each loss head does with its first input in inference. SoftmaxOutput has three forms.
_PREDICTIONS = {
    "LinearRegressionOutput": "_copy",
    "MAERegressionOutput": "_copy",
    "SVMOutput": "_copy",
    "LogisticRegressionOutput": "sigmoid",
    "WarpCTC": "softmax",
    "SoftmaxOutput": "SoftmaxActivation",
}
HEADS = tuple(_PREDICTIONS)


def _prediction(op: Op) -> Op:
    if getattr(op, "multi_output", False) or getattr(op, "preserve_shape", False):
        return make_op(lookup("softmax"), {"axis": 1 if vars(op)["multi_output"] else -1})
    return make_op(lookup(_PREDICTIONS[op.name]), {})


def without_heads(outputs: Sequence[Entry]) -> list[Entry]:
    """The same outputs, with each loss head replaced by its prediction."""
    copies: dict[Entry, Entry] = {}
    for node in ancestors(outputs):
        copy = node.with_inputs(copies[entry] for entry in node.inputs)
        if node.op.name in _PREDICTIONS:
            copy = Node(_prediction(node.op), copy.inputs[:1], node.origins)
        copies.update(zip(node.entries, copy.entries, strict=True))
    return [copies[entry] for entry in outputs]


def predictions(outputs: Sequence[Entry], given: Collection[str]) -> list[int]:
    """The positions of the outputs that need no label beyond those given, or else of them all."""
    labelled: set[Node] = set()
    for node in ancestors(outputs):
        is_missing = node.is_variable and is_label(node.name) and node.name not in given
        if is_missing or any(entry.node in labelled for entry in node.inputs):
            labelled.add(node)
    kept = [at for at, entry in enumerate(outputs) if entry.node not in labelled]
    if 0 < len(kept) < len(outputs):
        names = name_some([entry.name for entry in outputs if entry.node in labelled])
        warnings.warn(f"outputs that need a label are left out: {names}", stacklevel=4)
    return kept or [*range(len(outputs))]
