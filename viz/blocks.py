"""Blocks of nodes, which a picture can fold into one box each: their names, and which to open."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from minigraph.graph.node import Node

_SEPARATOR = re.compile(r"[_\-./:]")
_MOST_PREFIXES = 8  # of one name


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


def count_nodes(parts: Sequence[Part]) -> int:
    return sum(len(nodes_of(part)) for part in parts)


def choose_open(parts: Sequence[Part], most_boxes: float) -> set[Block]:
    """Open every block if all fit, and otherwise the largest while they fit. Copies stay folded."""
    all_fit = count_nodes(parts) <= most_boxes
    opened: set[Block] = set()
    boxes, waiting = len(parts), blocks_among(parts)
    while waiting := [block for block in waiting if all_fit or block.repeats == 1]:
        # Blocks of about one size open together, so that the picture treats like things alike.
        largest = max(len(block.nodes) for block in waiting)
        chosen = {block for block in waiting if 3 * len(block.nodes) > largest}
        boxes += sum(len(block.parts) - 1 for block in chosen)
        if boxes > most_boxes:
            break
        opened |= chosen
        waiting = blocks_among([p for x in waiting for p in (x.parts if x in chosen else [x])])
    return opened


def boxes_of(parts: Sequence[Part], opened: set[Block]) -> Iterator[Part]:
    """The nodes and the folded blocks that are to be seen."""
    for part in parts:
        if isinstance(part, Block) and part in opened:
            yield from boxes_of(part.parts, opened)
        else:
            yield part


def blocks_among(parts: Sequence[Part]) -> list[Block]:
    return [part for part in parts if isinstance(part, Block)]


def is_automatic(node: Node) -> bool:
    return node.name.startswith("_") or node.name.rstrip("0123456789") == node.op.name.lower()


def prefixes_of(part: Part) -> list[str]:
    """As stage1 and stage1_unit2 of stage1_unit2_conv. A number belongs to the word before it."""
    if isinstance(part, Block):
        return part.prefixes
    name = "" if is_automatic(part) else part.name
    ends = [match.start() for match in _SEPARATOR.finditer(name)][:_MOST_PREFIXES]
    return [name[:end] for end in ends if _ends_a_word(name[:end][-1:], name[end + 1 : end + 2])]


def _ends_a_word(before: str, after: str) -> bool:
    return before.isdigit() or (before.isalpha() and not after.isdigit())


def _shared_prefixes(nodes: Sequence[Node]) -> list[str]:
    named = [node for node in nodes if not is_automatic(node)]
    counts = Counter(prefix for node in named for prefix in prefixes_of(node))
    return sorted((p for p, count in counts.items() if count > max(0.7 * len(named), 1)), key=len)


def name_blocks(parts: Sequence[Part], outer: str) -> None:
    """By what the names inside share, if that tells a block from its neighbours, or by its ends."""
    blocks = blocks_among(parts)
    choices = [[*block.prefixes[-1:], *_shared_words(block.nodes)] for block in blocks]
    counts = Counter(name for names in choices for name in set(names))
    for block, names in zip(blocks, choices, strict=True):
        own = (name for name in names if counts[name] == 1 and not outer.startswith(name))
        name = next(own, "")
        name_blocks(block.parts, max([outer, name, *block.prefixes], key=len))
        first, last = block.parts[0], block.parts[-1]
        block.ends = (name, name) if name else (_ends(first)[0], _ends(last)[1])


def _ends(part: Part) -> tuple[str, str]:
    return part.ends if isinstance(part, Block) else (part.name, part.name)


def _shared_words(nodes: Sequence[Node]) -> list[str]:
    """As 3a_1x1 of conv_3a_1x1 and bn_3a_1x1."""
    names = [node.name for node in nodes if not is_automatic(node)]
    words = [_SEPARATOR.split(name) for name in names]
    shared = "_".join(w for w in words[0] if all(w in each for each in words)) if words else ""
    is_telling = re.search(r"\d", shared) and re.search(r"[^\d_]", shared)
    return [shared] if is_telling and len(names) > 1 and shared in names[0] else []
