"""From a symbol's nodes to a typed graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from minigraph.base import DType, MXNetError
from minigraph.graph.build import CastStorage, apply, apply_all
from minigraph.graph.graph import Graph, adopt
from minigraph.graph.names import is_parameter
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Variable
from minigraph.graph.spec import MAX_RANK, Shape, TensorSpec, is_known


def annotate(
    nodes: Sequence[Node],
    outputs: Sequence[Entry],
    variables: Mapping[Node, TensorSpec],
    shapes: Mapping[Entry, Shape],
    dtypes: Mapping[Entry, DType],
) -> Graph:
    """Copy `nodes` with their inferred specs. Inputs are numbered in the order of `variables`."""
    numbers = {node: number for number, node in enumerate(variables)}
    typed: dict[Entry, Entry] = {}
    updates: dict[int, Entry] = {}
    order: list[Node] = []
    known: set[Node] = set()
    for node in nodes:
        stored = []  # the states' next values, each in its state's storage type
        if node.is_variable:
            results = Node(Variable("input", numbers[node]), specs=[variables[node]]).entries
        else:
            inputs = [typed[entry] for entry in node.inputs]
            states = {i: numbers.get(node.inputs[i].node) for i in node.op.mutates()}
            for position, number in states.items():
                if number in updates:  # a state that two nodes share is updated by each in turn
                    inputs[position] = updates[number]
            try:
                specs = [_spec(entry, shapes, dtypes) for entry in node.entries]
                results = apply_all(node.op, inputs, specs)
            except MXNetError as error:
                raise error.at(node) from None
            for position, number in states.items():
                if number is not None:
                    value, stype = results[node.op.mutates()[position]], inputs[position].spec.stype
                    is_fit = value.spec.stype == stype
                    updates[number] = value if is_fit else apply(CastStorage(stype), value)
                    stored.append(updates[number])
        fresh = adopt([*results, *stored], known, node.origins)
        order += fresh
        known.update(fresh)
        typed.update(zip(node.entries, results, strict=True))
    batch = _find_batch(nodes, numbers)
    return Graph(order, [typed[entry] for entry in outputs], updates, batch=batch)


def _find_batch(nodes: Sequence[Node], numbers: Mapping[Node, int]) -> int | None:
    """The input named data, or else the first that is neither a parameter nor a label.

    Only the user's own nodes can tell, since an expanded Embedding reads its weight first. The
    answer decides what is sliced and what is prepared only once, and never changes a result.
    """
    parameters = {
        entry.node
        for node in nodes
        for slot, entry in zip(node.op.input_names(), node.inputs, strict=False)
        if is_parameter(slot)
    }
    samples = [node for node in numbers if node not in parameters and not is_parameter(node.name)]
    samples.sort(key=lambda node: node.name != "data")
    return numbers[samples[0]] if samples else None


def _spec(entry: Entry, shapes: Mapping[Entry, Shape], dtypes: Mapping[Entry, DType]) -> TensorSpec:
    if not is_known(shapes.get(entry)) or entry not in dtypes:
        raise MXNetError(f"the shape and type of {entry.name!r} do not follow from the inputs")
    if len(shapes[entry]) > MAX_RANK:
        raise MXNetError(f"{entry.name!r} has more than {MAX_RANK} dimensions")
    return TensorSpec(shapes[entry], dtypes[entry])
