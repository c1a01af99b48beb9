"""Find a network's blocks, which a picture can fold into one box each.

A block is a run of nodes in their topological order, so folding one never makes a cycle. There are
three kinds: branches that part at one node and meet at another, nodes whose names start alike, and
runs that repeat.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from minigraph.graph.attributes import is_hidden
from minigraph.graph.node import Entry, Node, ancestors
from minigraph.viz.layers import Layers, is_missing

_SEPARATOR = re.compile(r"[_\-./:]")
_FEWEST_NODES = 3  # in a block
_SMALL = 16  # so few nodes are easier to read as they are
_DEEPEST = 8  # branches within branches, and parts of a name
_LONGEST_PERIOD = 24


class Block:
    """With `repeats`, its parts are so many copies of the same operators and attributes."""

    def __init__(self, parts: list[Part], repeats: int = 1) -> None:
        self.parts, self.repeats = parts, repeats
        self.nodes: list[Node] = [node for part in parts for node in nodes_of(part)]
        self.prefixes = _shared_prefixes(self.nodes)
        self.ends = "", ""  # the names of its first and last parts, or twice a name of its own

    @property
    def name(self) -> str:
        first, last = self.ends
        shared = [x.end() for x in _SEPARATOR.finditer(last) if first.startswith(last[: x.end()])]
        return first if first == last else f"{first} … {last[max(shared, default=0) :]}"

    def contents(self, most: int = 3) -> str:
        """The commonest operators of one copy."""
        counts = Counter(node.op.name for node in self.nodes[: len(self.nodes) // self.repeats])
        words = [f"{count} {name}" if count > 1 else name for name, count in counts.most_common()]
        text = ", ".join(words[:most] + ["…"] * (len(words) > most))
        return text if self.repeats == 1 else f"{self.repeats} \N{MULTIPLICATION SIGN} ({text})"


Part = Node | Block


def nodes_of(part: Part) -> list[Node]:
    return part.nodes if isinstance(part, Block) else [part]


def find_blocks(layers: Layers) -> list[Part]:
    """The inputs, and then the operators as a tree of blocks. Weights are left out."""
    finder = _Finder(layers)
    parts = finder.organise(finder.branches(), "")
    _name_blocks(parts, "")
    outputs = {entry.node for entry in layers.outputs}
    return [*(x for x in layers.variables if x not in layers.weights or x in outputs), *parts]


def choose_open(parts: Sequence[Part], most_boxes: float) -> set[Block]:
    """Open every block if all fit, and otherwise the largest while they fit. Copies stay folded."""
    all_fit = sum(len(nodes_of(part)) for part in parts) <= most_boxes
    opened: set[Block] = set()
    boxes, waiting = len(parts), _blocks(parts)
    while waiting := [block for block in waiting if all_fit or block.repeats == 1]:
        # Blocks of about one size open together, so that the picture treats like things alike.
        largest = max(len(block.nodes) for block in waiting)
        chosen = {block for block in waiting if 3 * len(block.nodes) > largest}
        boxes += sum(len(block.parts) - 1 for block in chosen)
        if boxes > most_boxes:
            break
        opened |= chosen
        waiting = _blocks([p for x in waiting for p in (x.parts if x in chosen else [x])])
    return opened


def boxes_of(parts: Sequence[Part], opened: set[Block]) -> Iterator[Part]:
    """The nodes and the folded blocks that are to be seen."""
    for part in parts:
        if isinstance(part, Block) and part in opened:
            yield from boxes_of(part.parts, opened)
        else:
            yield part


def _blocks(parts: Sequence[Part]) -> list[Block]:
    return [part for part in parts if isinstance(part, Block)]


class _Finder:
    def __init__(self, layers: Layers) -> None:
        self.layers = layers
        self.order = [node for node in layers.nodes if not node.is_variable]
        self.positions = {node: at for at, node in enumerate(self.order)}
        self.last_reads = {e.node: at for at, node in enumerate(self.order) for e in node.inputs}
        self.last_reads.update({entry.node: len(self.order) for entry in layers.outputs})

    def branches(self) -> list[Part]:
        """Going backwards meets the outermost first. Of those from one fork, only that one counts."""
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
        if sum(len(nodes_of(part)) for part in parts) <= _SMALL:
            return parts
        grouped: list[Part] = []
        for longer, run in _runs_by_name(parts, prefix):
            if longer and len(run) == len(parts) > 1:
                return self.organise(parts, longer)
            if longer and len(run) > 1 and sum(len(nodes_of(x)) for x in run) >= _FEWEST_NODES:
                run = [Block(_without_core(run, longer))]
            for block in _blocks(run):
                block.parts = self.organise(
                    block.parts, max([prefix, longer, *block.prefixes], key=len)
                )
                if len(block.parts) == 1 and isinstance(only := block.parts[0], Block):
                    block.parts, block.repeats = only.parts, only.repeats
            grouped += run
        grouped = _fold_copies(grouped, longest=1)
        return _fold_copies(self._fold_motifs(grouped), _LONGEST_PERIOD)

    def _fold_motifs(self, parts: list[Part]) -> list[Part]:
        """Make a block of each of several like runs, such as Convolution, BatchNorm, ReLU."""

        def is_motif(run: Sequence[Part]) -> bool:
            return len(run) == 1 or (len(_blocks(run)) < len(run) and self._ends_in_one(run))

        folded: list[Part] = []
        for runs in _repeats(parts, _outline, _LONGEST_PERIOD, is_motif):
            for run in runs:
                is_block = len(run) > 1 and sum(len(nodes_of(x)) for x in run) >= _FEWEST_NODES
                folded += [Block(_without_core(run))] if is_block else run
        return folded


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
    blocks = _blocks(run)
    if len(blocks) != 1 or blocks[0].repeats > 1 or len(blocks[0].nodes) < len(run):
        return run
    if prefix is not None and blocks[0].prefixes[-1:] != [prefix]:
        return run
    return [inner for part in run for inner in (part.parts if isinstance(part, Block) else [part])]


def _is_automatic(node: Node) -> bool:
    return node.name.startswith("_") or node.name.rstrip("0123456789") == node.op.name.lower()


def _prefixes(part: Part) -> list[str]:
    """As stage1 and stage1_unit2 of stage1_unit2_conv. A number belongs to the word before it."""
    if isinstance(part, Block):
        return part.prefixes
    name = "" if _is_automatic(part) else part.name
    ends = [match.start() for match in _SEPARATOR.finditer(name)][:_DEEPEST]
    return [name[:end] for end in ends if end and not _is_numbered(name, end)]


def _is_numbered(name: str, end: int) -> bool:
    return name[end - 1].isalpha() and name[end + 1 : end + 2].isdigit()


def _shared_prefixes(nodes: Sequence[Node]) -> list[str]:
    named = [node for node in nodes if not _is_automatic(node)]
    counts = Counter(prefix for node in named for prefix in _prefixes(node))
    return sorted((p for p, count in counts.items() if count > max(0.7 * len(named), 1)), key=len)


def _runs_by_name(parts: list[Part], prefix: str) -> list[tuple[str, list[Part]]]:
    """A node with an automatic name stays in a run that goes on after it."""
    runs: list[tuple[str, list[Part]]] = []

    def longer(part: Part) -> str:
        return next((p for p in _prefixes(part) if p != prefix and p.startswith(prefix)), "")

    for key, group in itertools.groupby(parts, longer):
        is_gap = len(runs) > 1 and all(_is_automatic(n) for x in runs[-1][1] for n in nodes_of(x))
        if key and is_gap and runs[-2][0] == key:
            gap = runs.pop()[1]
            runs[-1][1].extend([*gap, *group])
        else:
            runs.append((key, list(group)))
    return runs


def _fold_copies(parts: list[Part], longest: int) -> list[Part]:
    folded: list[Part] = []
    for runs in _repeats(parts, _exact_form, longest):
        whole = [part for run in runs for part in run]
        is_block = len(runs) > 1 and sum(len(nodes_of(x)) for x in whole) >= 2 * _FEWEST_NODES
        folded += [Block(whole, len(runs))] if is_block else whole
    return folded


def _repeats(
    parts: list[Part],
    form: Callable[[Part], Hashable],
    longest: int,
    accepts: Callable[[Sequence[Part]], bool] = bool,
) -> Iterator[list[list[Part]]]:
    """Cut `parts` into sets of equal runs, each time by the period that reaches furthest."""
    numbers: dict[Hashable, int] = {}
    forms = [numbers.setdefault(form(part), len(numbers)) for part in parts]
    start = 0
    while start < len(parts):
        best, reach = 1, start + 1
        for period in range(1, longest + 1):
            end, first = start, forms[start : start + period]
            while end + period <= len(parts) and forms[end : end + period] == first:
                if forms[start + period : start + 2 * period] != first:
                    break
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


def _name_blocks(parts: Sequence[Part], outer: str) -> None:
    """By what the names inside share, if that tells a block from those around it, or by its ends."""
    blocks = _blocks(parts)
    choices = [[*block.prefixes[-1:], *_shared_words(block.nodes)] for block in blocks]
    counts = Counter(name for names in choices for name in set(names))
    for block, names in zip(blocks, choices, strict=True):
        own = (name for name in names if counts[name] == 1 and not outer.startswith(name))
        name = next(own, "")
        _name_blocks(block.parts, max([outer, name, *block.prefixes], key=len))
        first, last = block.parts[0], block.parts[-1]
        block.ends = (name, name) if name else (_ends(first)[0], _ends(last)[1])


def _ends(part: Part) -> tuple[str, str]:
    return part.ends if isinstance(part, Block) else (part.name, part.name)


def _shared_words(nodes: Sequence[Node]) -> list[str]:
    """As 3a_1x1 of conv_3a_1x1 and bn_3a_1x1."""
    names = [node.name for node in nodes if not _is_automatic(node)]
    words = [_SEPARATOR.split(name) for name in names]
    shared = "_".join(w for w in words[0] if all(w in each for each in words)) if words else ""
    is_telling = re.search(r"\d", shared) and re.search(r"[^\d_]", shared)
    return [shared] if is_telling and len(names) > 1 and shared in names[0] else []
