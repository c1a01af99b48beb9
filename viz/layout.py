"""Graphviz's layout of each block by itself, with the blocks inside it folded.

All boxes are equally high, so a layout is rows of boxes, and an edge is where it crosses each row.
The page can then unfold a block by making room in the rows, and needs no Graphviz of its own.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minigraph.viz.style import run_dot

_INCH = 72
_TIMES = np.linspace(0, 1, 9)[:, None]
# The weights of a cubic curve's four control points, at each of those times.
_BEZIER = np.array([1, 3, 3, 1]) * _TIMES ** np.arange(4) * (1 - _TIMES) ** np.arange(3, -1, -1)


class Sketch(NamedTuple):
    """Boxes by their widths, and edges between their positions in that list. It holds no names."""

    widths: tuple[int, ...]
    edges: tuple[tuple[int, int], ...]
    entrances: tuple[int, ...]  # the boxes that make up the first row
    exits: tuple[int, ...]  # and the last

    def source(self) -> str:
        lines = ['digraph {nodesep=0.35 node [shape=box fixedsize=true label=""]']
        lines += [f"{box} [width={width / _INCH:.3f}]" for box, width in enumerate(self.widths)]
        leaving, arriving = (Counter(edge[end] for edge in self.edges) for end in (0, 1))
        for tail, head in self.edges:  # the weight keeps a chain straight
            weight = 8 if leaving[tail] == arriving[head] == 1 else 1
            lines.append(f"{tail} -> {head} [dir=none weight={weight}]")
        for rank, boxes in ("source", self.entrances), ("sink", self.exits):
            lines += [f"{{rank={rank} {' '.join(map(str, boxes))}}}"] if boxes else []
        return "\n".join([*lines, "}"])


class Layout(NamedTuple):
    width: int
    places: list[tuple[int, int]]  # each box's row, and its middle
    routes: list[list[int]]  # where each edge crosses the rows between its ends


def lay_out(sketches: Sequence[Sketch]) -> list[Layout]:
    """One run of dot serves all, and blocks that look alike share a layout."""
    distinct = list(dict.fromkeys(sketches))
    printed = run_dot("\n".join(sketch.source() for sketch in distinct), "plain").decode()
    lines = (line.split() for line in printed.splitlines())
    layouts = {sketch: _read(sketch, lines) for sketch in distinct}
    return [layouts[sketch] for sketch in sketches]


def _read(sketch: Sketch, lines: Iterator[list[str]]) -> Layout:
    width = float(next(lines)[2])
    middles: dict[int, tuple[float, float]] = {}
    curves: dict[tuple[int, int], list[list[str]]] = {}
    for kind, *words in itertools.takewhile(["stop"].__ne__, lines):
        if kind == "node":
            middles[int(words[0])] = float(words[1]), float(words[2])
        else:
            tail, head, count = map(int, words[:3])
            curves.setdefault((tail, head), []).append(words[3 : 3 + 2 * count])
    heights = sorted({y for _, y in middles.values()}, reverse=True)
    rows = {y: row for row, y in enumerate(heights)}
    places = [(rows[y], round(x * _INCH)) for _, (x, y) in sorted(middles.items())]
    routes = [
        _crossings(curves[tail, head].pop(), heights[places[tail][0] + 1 : places[head][0]])
        for tail, head in sketch.edges
    ]
    return Layout(round(width * _INCH), places, routes)


def _crossings(numbers: list[str], heights: list[float]) -> list[int]:
    if not heights:
        return []
    controls = np.array(numbers, float).reshape(-1, 2)
    pieces = [_BEZIER @ controls[at : at + 4] for at in range(0, len(controls) - 1, 3)]
    x, y = np.concatenate(pieces)[::-1].T
    return [round(each * _INCH) for each in np.interp(heights, y, x)]
