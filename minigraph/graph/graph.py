"""A bound graph: typed nodes in the order in which they run."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from minigraph.base import MXNetError
from minigraph.graph.node import Entry, Node, Origin, ancestors
from minigraph.graph.op import Variable

Rule = Callable[[Node], Sequence[Entry] | None]


@dataclass(frozen=True)
class Graph:
    """The three mappings are keyed by the number of the input that their entries belong to."""

    nodes: Sequence[Node]
    outputs: Sequence[Entry]
    updates: Mapping[int, Entry] = field(default_factory=dict)
    gradients: Mapping[int, Entry] = field(default_factory=dict)
    backward_updates: Mapping[int, Entry] = field(default_factory=dict)
    batch: int | None = None  # the number of the input that holds the samples

    @property
    def roots(self) -> list[Entry]:
        later = (*self.gradients.values(), *self.backward_updates.values())
        return [*self.outputs, *self.updates.values(), *later]

    @property
    def is_pure(self) -> bool:
        return all(node.op.pure or node.is_variable for node in self.nodes)

    def structure(self) -> Hashable:
        """A value that is equal for two graphs exactly if their nodes, names and specs are."""
        numbers = {entry: n for n, entry in enumerate(e for x in self.nodes for e in x.entries)}
        nodes = []
        for node in self.nodes:
            # Floats are spelled out as well, because 0.0 equals -0.0.
            floats = repr([x for x in vars(node.op).values() if type(x) in (float, tuple)])
            nodes.append(
                (node.op, floats, node.origins, *node.specs, *map(numbers.get, node.inputs))
            )
        return *nodes, (*map(numbers.get, self.roots),), (*self.updates,), self.batch

    def __str__(self) -> str:
        """A line for each node. Values are numbered in order, and variables keep their names."""
        names: dict[Entry, str] = {}
        lines, numbers = [], itertools.count()
        for node in self.nodes:
            names |= {
                e: node.name if node.is_variable else f"%{next(numbers)}" for e in node.entries
            }
            if not node.is_variable:
                results = ", ".join(f"{names[entry]}: {entry.spec}" for entry in node.entries)
                inputs = ", ".join(names[entry] for entry in node.inputs)
                flags = "".join(f"[{name}]" for name, x in vars(node.op).items() if x is True)
                lines.append(f"  {results} = {node.op.name}{flags}({inputs})  # {node.name}")
        return "\n".join([*lines, f"  return {', '.join(names[entry] for entry in self.roots)}"])

    def forward_nodes(self) -> set[Node]:
        return self.needed_by([*self.outputs, *self.updates.values()])

    def needed_by(self, roots: Iterable[Entry]) -> set[Node]:
        needed = {root.node for root in roots}
        for node in reversed(self.nodes):
            if node in needed:
                needed.update([entry.node for entry in node.inputs])
        return needed

    def inputs(self) -> dict[int | None, Entry]:
        """The inputs that it reads, by their numbers."""
        variables = ((node, node.op) for node in self.nodes if isinstance(node.op, Variable))
        return {op.index: Entry(node) for node, op in variables if op.role == "input"}

    def readers(self) -> dict[Entry, list[Node]]:
        readers: dict[Entry, list[Node]] = {}
        for node in self.nodes:
            for entry in node.inputs:
                readers.setdefault(entry, []).append(node)
        return readers

    def moved(self, nodes: Sequence[Node], move: Callable[[Entry], Entry]) -> Graph:
        """A graph of those `nodes` that are needed once `move` has been applied to the roots."""
        keyed = self.updates, self.gradients, self.backward_updates
        roots = [{number: move(entry) for number, entry in each.items()} for each in keyed]
        graph = Graph(nodes, [*map(move, self.outputs)], roots[0], roots[1], roots[2], self.batch)
        live = graph.needed_by(graph.roots)
        return replace(graph, nodes=[node for node in nodes if node in live])

    def substitute(self, changes: Mapping[Node, tuple[Node, Sequence[Entry]]]) -> Graph:
        """Put new nodes in old ones' places. From there on, the outputs of each stand for the
        entries that are listed with it."""
        if not changes:
            return self
        order: list[Node] = []
        moves: dict[Entry, Entry] = {}
        for old in self.nodes:
            node, entries = changes.get(old) or (old, ())
            inputs = tuple([moves.get(entry, entry) for entry in node.inputs])
            order.append(node if inputs == node.inputs else node.with_inputs(inputs))
            if entries or order[-1] is not old:
                # An entry that an earlier change has taken over stays with that change.
                for entry, new in zip(entries or old.entries, order[-1].entries, strict=True):
                    if entries or entry not in moves:
                        moves[entry] = new
        return self.moved(order, lambda entry: moves.get(entry, entry))

    def rewrite(self, rule: Rule) -> Graph:
        """Replace each node's outputs by what `rule` returns; None keeps the node.

        The rule sees a node with its inputs already rewritten, and then the nodes that it made
        itself. Dead nodes are dropped.
        """
        order: list[Node] = []
        moves: dict[Node, Sequence[Entry] | None] = {}

        def move(entry: Entry) -> Entry:
            results = moves.get(entry.node)
            return entry if results is None else results[entry.position]

        # This recurses as deep as definitions nest, not as deep as the graph is.
        def visit(old: Node) -> None:
            inputs = tuple([move(entry) for entry in old.inputs])
            node = old if inputs == old.inputs else old.with_inputs(inputs)
            try:
                results = rule(node)
                if results is not None:
                    _check_replacement(node, results)
            except MXNetError as error:
                raise error.at(node) from None
            if results is None:
                order.append(node)
                moves[node] = None
                if node is not old:
                    moves[old] = node.entries
                return
            for fresh in adopt(results, moves, node.origins):
                visit(fresh)
            moves[old] = [move(entry) for entry in results]

        for node in self.nodes:
            visit(node)
        return self.moved(order, move)


def adopt(
    results: Iterable[Entry], known: Mapping[Node, object] | set[Node], origins: tuple[Origin, ...]
) -> list[Node]:
    """Return the nodes that a rule has just made, credited to the node that it made them for."""
    fresh = ancestors(results, known)
    for node in fresh:
        node.origins = node.origins or origins
    return fresh


def _check_replacement(node: Node, results: Sequence[Entry]) -> None:
    found = [entry.spec for entry in results]
    if [spec[:2] for spec in found] != [spec[:2] for spec in node.specs]:
        raise MXNetError(
            f"its definition gives {', '.join(map(str, found))}, "
            f"but its rules promise {', '.join(map(str, node.specs))}"
        )
