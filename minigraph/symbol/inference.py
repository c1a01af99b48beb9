"""A symbol's variables, and inference as its methods take and return it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from minigraph.base import MXNetError, suggest
from minigraph.frontend.names import name_some
from minigraph.graph.node import Entry, Node, ancestors, auxiliary_variables

Fact = TypeVar("Fact")
# For the arguments, the outputs and the auxiliary states; all None if something is undecided.
Inferred = tuple[list[Any] | None, list[Any] | None, list[Any] | None]


class Inventory:
    """The nodes behind some outputs, with the variables sorted as MXNet lists them."""

    def __init__(self, outputs: Sequence[Entry]) -> None:
        self.outputs = outputs
        self.nodes = ancestors(outputs)
        states = auxiliary_variables(self.nodes)
        self.variables = [node for node in self.nodes if node.is_variable]
        self.arguments = [node for node in self.variables if node not in states]
        self.states = [node for node in self.variables if node in states]

    def given(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], parse: Callable[[Any], Fact | None]
    ) -> dict[str, Fact]:
        """Facts by variable name, from a method's arguments: in order, or by name."""
        if args and kwargs:
            raise ValueError("give the arguments either all in order or all by name")
        if len(args) > len(self.arguments):
            raise MXNetError(f"{len(args)} values were given for {len(self.arguments)} arguments")
        names = {node.name for node in self.variables}
        for name in kwargs:
            if name not in names:
                raise MXNetError(f"there is no argument {name!r}", suggest(name, sorted(names)))
        named = kwargs or dict(zip((node.name for node in self.arguments), args, strict=False))
        facts = {name: parse(value) for name, value in named.items() if value is not None}
        return {name: fact for name, fact in facts.items() if fact is not None}

    def report(self, fact_of: Callable[[Entry], Any]) -> tuple[list[Any], list[Any], list[Any]]:
        return (
            [fact_of(Entry(node)) for node in self.arguments],
            [fact_of(entry) for entry in self.outputs],
            [fact_of(Entry(node)) for node in self.states],
        )

    def warn_if_undecided(self, noun: str, is_decided: Callable[[Entry], bool]) -> bool:
        entries = [*map(Entry, self.variables), *self.outputs]
        undecided = [entry.name for entry in entries if not is_decided(entry)]
        if undecided:
            warnings.warn(f"cannot decide the {noun} of {name_some(undecided)}", stacklevel=3)
        return bool(undecided)


def names_of(nodes: Sequence[Node]) -> list[str]:
    return [node.name for node in nodes]
