"""Colours, and text that stays text in Graphviz and SVG."""

from __future__ import annotations

import re
from collections.abc import Mapping

import graphviz

FONT = "Helvetica,Arial,sans-serif"
GREY, GREEN, BLUE, YELLOW = "#e4e4e4", "#c5e8c0", "#bcd9f2", "#fdf3b8"
SALMON, VIOLET, ORANGE, RED = "#f8c0b4", "#d9cdee", "#fdd9a8", "#c62828"

_MAX_LABEL = 3000  # Graphviz refuses a string of 16 kB, and a character may take five bytes
_MAX_TITLE = 200  # it names a file too


def printable(text: str) -> str:
    """Write out the characters that neither format can hold."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def label(*lines: str) -> str:
    """Lines as a Graphviz label, with no escape, entity or markup left active."""
    plain = "\n".join(printable(line) for line in lines if line)[:_MAX_LABEL]
    text: str = graphviz.nohtml(
        plain.replace("\\", "\\\\").replace("&", "&amp;").replace("\n", "\\n")
    )
    return text


def new_digraph(
    title: str, save_format: str, node_attrs: Mapping[str, str] | None = None
) -> graphviz.Digraph:
    title = printable(title)[:_MAX_TITLE]
    box = {"shape": "box", "style": "filled,rounded", "color": "#707070", "margin": "0.12,0.06"}
    return graphviz.Digraph(
        graphviz.escape(title),
        # Rendering hands this name to dot, which would take a leading dash for an option.
        filename=re.sub(r"(?<![^/])-", "_", title or "plot") + ".gv",
        format=save_format,
        graph_attr={"ranksep": "0.25", "nodesep": "0.3", "fontname": FONT},
        node_attr={
            **box,
            "fontname": FONT,
            "fontsize": "11",
            "height": "0.3",
            **(node_attrs or {}),
        },
        edge_attr={"fontname": FONT, "fontsize": "9", "color": "#606060", "arrowsize": "0.7"},
    )
