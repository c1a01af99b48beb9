"""Colours, and text that stays text in Graphviz and SVG."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping

import graphviz

from minigraph.base import MXNetError

FONT = "Helvetica,Arial,sans-serif"
GREY, GREEN, BLUE, YELLOW = "#e4e4e4", "#c5e8c0", "#bcd9f2", "#fdf3b8"
SALMON, VIOLET, ORANGE, RED = "#f8c0b4", "#d9cdee", "#fdd9a8", "#c62828"
PALE = "#eef1f6"
PHASES = {"prologue": GREY, "forward": BLUE, "update": VIOLET, "backward": SALMON}
FOLDED = {"shape": "box3d", "style": "filled", "margin": "0.14,0.09"}
FRAME = {"style": "rounded", "color": "#b0b6c0", "labeljust": "l", "fontsize": "11", "margin": "6"}

_MAX_LABEL = 3000  # Graphviz refuses a string of 16 kB, and a character may take five bytes
_MAX_TITLE = 200  # it names a file too


def printable(text: str) -> str:
    """Write out the characters that neither format can hold."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def text_width(text: str, size: float) -> float:
    """In pixels, for a font of that size. It errs on the wide side, since fonts differ."""

    def width(c: str) -> float:
        if c in "mwMW@%…" or unicodedata.east_asian_width(c) in "WF":
            return 1.0
        return 0.34 if c in "fijlrt .,:;()[]-/'" else 0.74 if c.isupper() else 0.59

    return size * sum(map(width, text))


def shortened(text: str, most: int) -> str:
    """Names differ at both ends, so the middle goes."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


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


def add_legend(dot: graphviz.Digraph, colours: Mapping[str, str], *notes: str) -> None:
    """Put a key above the graph. Its words are markup, and so must never be a user's."""
    cells = "".join(f'<td bgcolor="{fill}">{words}</td>' for words, fill in colours.items())
    key = f'<table border="0" cellspacing="3" cellpadding="3"><tr>{cells}</tr></table>'
    rows = [f'<tr><td align="left">{row}</td></tr>' for row in [key] * bool(colours) + [*notes]]
    table = f'<<table border="0" cellspacing="0" cellpadding="1">{"".join(rows)}</table>>'
    dot.graph_attr.update(label=table, labelloc="t", labeljust="l", fontsize="10")


def run_dot(source: str, kind: str) -> bytes:
    try:
        picture: bytes = graphviz.pipe("dot", kind, source.encode(), quiet=True)
    except graphviz.ExecutableNotFound:
        raise MXNetError("Graphviz's dot is not installed", "install Graphviz") from None
    except graphviz.CalledProcessError as error:
        raise MXNetError(
            f"Graphviz's dot failed: {error.stderr.decode(errors='replace')}"
        ) from None
    return picture
