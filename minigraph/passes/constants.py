"""Turn the floats in formulas into inputs, so that one program serves every value of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from minigraph.base import Array
from minigraph.families.map import Map
from minigraph.graph.formula import cast_array
from minigraph.graph.graph import Graph
from minigraph.graph.node import Entry, Node
from minigraph.graph.op import Variable
from minigraph.graph.spec import TensorSpec


def lift_constants(graph: Graph, first: int) -> tuple[Graph, list[Array]]:
    """Return the graph and the values of its new inputs, which are numbered from `first`.

    A float that decided a shape or a branch has left its mark on the graph, and so stays.
    """
    values: list[Array] = []

    def lift(node: Node) -> Sequence[Entry] | None:
        if not isinstance(op := node.op, Map) or not op.constants:
            return None
        inputs, steps = list(node.inputs), list(op.formula.instructions)
        for at, step in enumerate(steps):
            if step.kind == "constant":
                variable, spec = Variable("input", first + len(values)), TensorSpec((), step.dtype)
                values.append(cast_array(np.frombuffer(op.constants)[step.value], step.dtype))
                steps[at] = step._replace(kind="input", value=len(inputs))
                inputs.append(Entry(Node(variable, specs=[spec])))
        lifted = replace(op, formula=op.formula._replace(instructions=tuple(steps)), constants=b"")
        return Node(lifted, inputs, specs=node.specs).entries

    with np.errstate(all="ignore"):
        return graph.rewrite(lift), values
