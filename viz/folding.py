"""Find a network's blocks.

A block is a run of nodes in their topological order, so folding one never makes a cycle. There are
three kinds: branches that part at one node and meet at another, nodes whose names start alike, and
runs that repeat.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence

from minigraph.graph.attributes import is_hidden
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.viz.blocks import (
    Block,
    Part,
    blocks_among,
    count_nodes,
    is_automatic,
    name_blocks,
    nodes_of,
    prefixes_of,
)
from minigraph.viz.layers import Layers, is_missing

_FEWEST_NODES = 3  # in a block
_SMALL = 16  # so few nodes are easier to read as they are
_DEEPEST = 8  # branches within branches
_LONGEST_PERIOD = 24
_MOST_PARTS, _PORTION = 60, 12  # more parts than this are folded so many at a time


def find_blocks(layers: Layers) -> list[Part]:
    """The inputs, and then the operators as a tree of blocks. Weights are left out."""
    finder = _Finder(layers)
    parts = _in_portions(finder.organise(finder.branches(), ""))
    name_blocks(parts, "")
    inputs = [x for x in layers.variables if x not in layers.weights or x in finder.outputs]
    return [*inputs, *parts]


class _Finder:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.order = [node for node in layers.nodes if not node.is_variable]
        self.positions = {node: at for at, node in enumerate(self.order)}
        self.last_reads = {e.node: at for at, node in enumerate(self.order) for e in node.inputs}
        self.outputs = {entry.node for entry in layers.outputs}
        self.last_reads.update(dict.fromkeys(self.outputs, len(self.order)))

    def branches(self) -> list[Part]:
        """Going backwards meets the outermost first. From one fork, only that one counts."""
        forks = _find_forks(self.layers)
        stack: list[tuple[Node | None, Node | None, list[Part]]] = [(None, None, [])]
        for node in reversed(self.order):
            if (fork := forks.get(node)) and fork is not stack[-1][0] and len(stack) <= _DEEPEST:
                inside = [x for x in ancestors([Entry(node)], {fork}) if not x.is_variable]
                first = min(inside, key=self.positions.__getitem__)
                is_run = self.positions[node] - self.positions[first] + 1 == len(inside)
                if is_run and len(inside) >= _FEWEST_NODES and self._ends_in_one(inside):
                    stack.append((fork, first, []))
            stack[-1][2].append(node)
            while stack[-1][1] is node:
                block = Block(stack.pop()[2][::-1])
                stack[-1][2].append(block)
        return stack[0][2][::-1]

    def _ends_in_one(self, parts: Sequence[Part]) -> bool:
        """Whether only the last node is read from outside."""
        *inner, last = (node for part in parts for node in nodes_of(part))
        return all(self.last_reads[node] <= self.positions[last] for node in inner)

    def organise(self, parts: list[Part], prefix: str) -> list[Part]:
        """Group `parts`, whose names start with `prefix`, and then what is inside each."""
        if count_nodes(parts) <= _SMALL:
            return parts
        grouped: list[Part] = []
        for longer, run in _runs_by_name(parts, prefix):
            if longer and len(run) == len(parts) > 1:
                return self.organise(parts, longer)
            if longer and len(run) > 1 and count_nodes(run) >= _FEWEST_NODES:
                run = [Block(_without_core(run, longer))]
            for block in blocks_among(run):
                block.parts = self.organise(
                    block.parts, max([prefix, longer, *block.prefixes], key=len)
                )
                if len(block.parts) == 1 and isinstance(only := block.parts[0], Block):
                    block.parts, block.repeats = only.parts, only.repeats
            grouped += run
        grouped = self._fold_copies(grouped, longest=1)
        return self._fold_copies(self._fold_motifs(grouped), _LONGEST_PERIOD)

    def _fold_copies(self, parts: list[Part], longest: int) -> list[Part]:
        def goes_on(run: Sequence[Part]) -> bool:
            return all(self.outputs.isdisjoint(nodes_of(part)) for part in run[:-1])

        folded: list[Part] = []
        for runs in _repeats(parts, _exact_form, longest, goes_on):
            whole = [part for run in runs for part in run]
            is_block = len(runs) > 1 and count_nodes(whole) >= 2 * _FEWEST_NODES
            folded += [Block(whole, len(runs))] if is_block else whole
        return folded

    def _fold_motifs(self, parts: list[Part]) -> list[Part]:
        """A motif is a run that comes twice in a row, such as Convolution, BatchNorm, ReLU."""

        def is_motif(run: Sequence[Part]) -> bool:
            return len(run) == 1 or (len(blocks_among(run)) < len(run) and self._ends_in_one(run))

        repeats = list(_repeats(parts, _outline, _LONGEST_PERIOD, is_motif))
        first_runs = (run for run, *_ in repeats if len(run) > 1)
        motifs = dict.fromkeys((*map(_outline, run),) for run in first_runs)
        folded: list[Part] = []
        for runs in repeats:
            for run in runs:
                is_block = len(run) > 1 and count_nodes(run) >= _FEWEST_NODES
                folded += [Block(_without_core(run))] if is_block else run
            for motif in motifs:  # it may also stand alone elsewhere
                run = folded[-len(motif) :]
                is_loose = len(run) >= _FEWEST_NODES and not blocks_among(run)
                if is_loose and (*map(_outline, run),) == motif and is_motif(run):
                    folded[-len(motif) :] = [Block(run)]
        return folded


def _in_portions(parts: list[Part], repeats: int = 1) -> list[Part]:
    """A long row of parts is slow to lay out and hard to read, so it is cut into blocks."""
    for block in blocks_among(parts):
        block.parts = _in_portions(block.parts, block.repeats)
    period = len(parts) // repeats
    while len(parts) > _MOST_PARTS:
        size = _PORTION * period if repeats > 1 else _PORTION
        runs = [parts[at : at + size] for at in range(0, len(parts), size)]
        each = count_nodes(parts) // repeats
        parts = [Block(x, max(count_nodes(x) // each, 1)) if x[1:] else x[0] for x in runs]
        period = 1
    return parts


def _find_forks(layers: Layers) -> dict[Node, Node | None]:
    """For each node where paths from the inputs meet, the last node that is on all of them."""
    positions = {node: at for at, node in enumerate(layers.nodes)}
    dominators: dict[Node, Node | None] = {}
    forks = {}
    for node in layers.nodes:
        sources = {entry.node for entry in node.inputs if entry.node in dominators}
        if not sources and (node in layers.weights or not node.is_variable):
            continue
        common = next(iter(sources), None)
        for other in sources:
            source: Node | None = other
            while common and source and common is not source:
                if positions[common] > positions[source]:
                    common = dominators[common]
                else:
                    source = dominators[source]
            common = common and source
        dominators[node] = common
        if len(sources) > 1:
            forks[node] = common
    return forks


def _without_core(run: list[Part], prefix: str | None = None) -> list[Part]:
    """A lone block with a few nodes around it is the same block, and needs no frame of its own."""
    blocks = blocks_among(run)
    if len(blocks) != 1 or blocks[0].repeats > 1 or len(blocks[0].nodes) < len(run):
        return run
    if prefix is not None and blocks[0].prefixes[-1:] != [prefix]:
        return run
    return [inner for part in run for inner in (part.parts if isinstance(part, Block) else [part])]


def _runs_by_name(parts: list[Part], prefix: str) -> list[tuple[str, list[Part]]]:
    """A node with an automatic name stays in a run that goes on after it."""
    runs: list[tuple[str, list[Part]]] = []

    def longer(part: Part) -> str:
        return next((p for p in prefixes_of(part) if p != prefix and p.startswith(prefix)), "")

    for key, group in itertools.groupby(parts, longer):
        is_gap = len(runs) > 1 and all(is_automatic(n) for x in runs[-1][1] for n in nodes_of(x))
        if key and is_gap and runs[-2][0] == key:
            gap = runs.pop()[1]
            runs[-1][1].extend([*gap, *group])
        else:
            runs.append((key, list(group)))
    return runs


def _repeats(
    parts: list[Part],
    form: Callable[[Part], Hashable],
    longest: int,
    accepts: Callable[[Sequence[Part]], bool],
) -> Iterator[list[list[Part]]]:
    """Cut `parts` into sets of equal runs, each time by the period that reaches furthest."""
    numbers: dict[Hashable, int] = {}
    forms = [numbers.setdefault(form(part), len(numbers)) for part in parts]
    start = 0
    while start < len(parts):
        best, reach = 1, start + 1
        for period in range(1, longest + 1):
            end, first = start, forms[start : start + period]
            if forms[start + period : start + 2 * period] != first:
                continue
            while forms[end : end + period] == first:
                if not accepts(parts[end : end + period]):
                    break
                end += period
            if end > max(reach, start + period):
                best, reach = period, end
        yield [parts[at : at + best] for at in range(start, reach, best)]
        start = reach


def _wiring(nodes: Sequence[Node]) -> Hashable:
    numbers = {node: number for number, node in enumerate(nodes)}
    return tuple(tuple(numbers[e.node] for e in x.inputs if e.node in numbers) for x in nodes)


def _outline(part: Part) -> Hashable:
    """The operators and how they are joined, whatever their sizes and the number of copies."""
    nodes = nodes_of(part)
    if isinstance(part, Block):
        nodes = nodes[: len(nodes) // part.repeats]
    return tuple(node.op.name for node in nodes), _wiring(nodes)


def _exact_form(part: Part) -> Hashable:
    nodes = nodes_of(part)
    unparsed = (node.attrs.items() for node in nodes if is_missing(node))
    settings = tuple(frozenset(x for x in attrs if not is_hidden(x[0])) for attrs in unparsed)
    return tuple(node.op for node in nodes), settings, _wiring(nodes)
