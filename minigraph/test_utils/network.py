"""The gradients of a whole network, on random values: node by node, and then all at once."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minigraph import ndarray as nd
from minigraph import symbol as sym
from minigraph.base import FLOAT32, FLOAT64, Array, MXNetError, is_floating
from minigraph.context import cpu
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.graph.spec import Shape
from minigraph.runtime import keys
from minigraph.symbol.symbol import Symbol
from minigraph.test_utils.directional import Directions
from minigraph.test_utils.numeric import check_numeric_gradient


class Network:
    """A symbol up to its losses, with random inputs, and the value of every entry."""

    def __init__(self, whole: Symbol, shapes: Mapping[str, Shape], seed: int) -> None:
        self._seed = seed
        whole.infer_shape_partial(**shapes)  # to refuse a name that it does not have
        # A loss's gradient is not the derivative of its output, so the check stops at its input.
        symbol = Symbol([e.node.inputs[0] if e.node.op.is_loss else e for e in whole._outputs])
        self._entries = _evaluate(symbol, shapes, seed)
        self._symbol, self._values = self._with_constants(symbol)
        arguments = symbol.list_arguments()
        self.names = [
            name
            for name in self._symbol.list_arguments()
            if name in arguments and is_floating(self._values[name].dtype)
        ]
        self.nodes = [
            node for node in ancestors(symbol._outputs) if node.inputs and not _is_constant(node)
        ]
        self.unchecked: list[str] = []

    def check_node(self, node: Node) -> None:
        """Try one node on the values that it gets in the network."""
        slots = list(node.op.input_names())
        values = {slot: self._entries[x] for slot, x in zip(slots, node.inputs, strict=True)}
        alone = Symbol(node.with_inputs(sym.var(n)._outputs[0] for n in slots).visible_entries)
        names = [name for name in alone.list_arguments() if is_floating(values[name].dtype)]
        if not names:
            return
        # The zeros that a ReLU makes are ties, where no gradient is the only right one.
        random = np.random.default_rng(self._seed + 1)
        for name in names:
            x = values[name]
            values[name] = x + (abs(x).mean() / 1000 * random.random(x.shape)).astype(x.dtype)
        directions = Directions(alone, values, names, self._seed)
        if directions.is_finite and directions.compare_all():
            faults = (directions.find_fault(name) for name in names)
            if fault := next(filter(None, faults), None):
                raise AssertionError(f"in {node}, {fault}")
        if not directions.is_finite or directions.undecided:
            self.unchecked.append(node.name)

    def check_whole(self) -> bool:
        """This tries what the passes make of the graph. Return whether it could be judged."""
        # BatchNorm on two or three values is nearly a step, and a chain of steps is chaotic. With
        # small weights, its eps smooths it.
        smaller = {n: x / 128 if n.endswith("weight") else x for n, x in self._values.items()}
        return self._check_whole_at(self._values) or self._check_whole_at(smaller)

    def _check_whole_at(self, values: Mapping[str, Array]) -> bool:
        directions = Directions(self._symbol, values, self.names, self._seed)
        if not directions.is_finite:
            return False
        if mismatch := directions.compare_all():
            # The last argument with a wrong gradient is the nearest to the cause.
            wrong = (n for n in self.names[::-1] if directions.compare({n: directions.draw(n)}))
            name = next(wrong, None)
            subject = f"the gradient of {name}" if name else "the gradient"
            raise AssertionError(
                f"each node is right alone, but in the whole network {subject} differs from "
                f"finite differences. In a random direction, {mismatch}"
            )
        return not directions.undecided

    def check_elements(self, name: str, samples: int) -> None:
        symbol = self._symbol
        args, states = (
            {n: nd.array(self._values[n], dtype=self._values[n].dtype) for n in each}
            for each in (symbol.list_arguments(), symbol.list_auxiliary_states())
        )
        check_numeric_gradient(
            symbol, args, states, atol=1e-7, grad_nodes=[name], dtype=FLOAT64, samples=samples
        )

    def _with_constants(self, symbol: Symbol) -> tuple[Symbol, dict[str, Array]]:
        """What passes on no gradient must not move when the arguments do."""
        copies: dict[Entry, Entry] = {}
        values = {}
        for number, node in enumerate(ancestors(symbol._outputs)):
            if node.is_variable or _is_constant(node):
                for entry in node.visible_entries:
                    name = entry.name if node.is_variable else f"{entry.name} ({number})"
                    copies[entry], values[name] = sym.var(name)._outputs[0], self._entries[entry]
            else:
                copy = node.with_inputs(copies[entry] for entry in node.inputs)
                copies.update(zip(node.entries, copy.entries, strict=True))
        return Symbol([copies[entry] for entry in symbol._outputs]), values


def _is_constant(node: Node) -> bool:
    return node.op.name == "BlockGrad" or node.op.is_loss


def _evaluate(symbol: Symbol, shapes: Mapping[str, Any], seed: int) -> dict[Entry, Array]:
    """Every entry, in float64 if the graph allows that."""
    random, arguments = np.random.default_rng(seed), symbol.list_arguments()
    executor = symbol.simple_bind(cpu(), "null", **{n: shapes[n] for n in shapes if n in arguments})
    values = {}
    for name, array in {**executor.arg_dict, **executor.aux_dict}.items():
        if not is_floating(np.dtype(array.dtype)):
            values[name] = random.integers(0, 2, array.shape).astype(array.dtype)
        elif name in executor.aux_dict or name.endswith("gamma"):
            values[name] = random.uniform(0.5, 1.5, array.shape)
        else:
            fan_in = 1 if name in shapes else math.prod(array.shape[1:])
            values[name] = random.standard_normal(array.shape) / math.sqrt(fan_in)
    inner = Symbol([e for e in symbol.get_internals()._outputs if not e.node.is_variable])
    for dtype in FLOAT64, FLOAT32:
        values = {n: x.astype(dtype) if is_floating(x.dtype) else x for n, x in values.items()}
        arrays = {name: nd.array(x, cpu(), x.dtype) for name, x in values.items()}
        try:
            outputs = inner.bind(cpu(), arrays, None, "null", arrays) if len(inner) else None
            break
        except MXNetError:
            if dtype == FLOAT32:
                raise
    with keys.repeating():
        results = [x.asnumpy() for x in outputs.forward(is_train=True)] if outputs else []
    variables = {Entry(n): values[n.name] for n in ancestors(symbol._outputs) if n.is_variable}
    return variables | dict(zip(inner._outputs, results, strict=True))
