"""Lists of names in messages, and misspelt names in what users give."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from minigraph.base import MXNetError, require_type


def name_some(names: Sequence[str]) -> str:
    more = f" and {len(names) - 6} more" if len(names) > 6 else ""
    return ", ".join(map(repr, names[:6])) + more


def refuse_misspellings(label: str, given: Mapping[str, Any], names: Sequence[str]) -> None:
    """Scripts often name more than their graph has, so as in MXNet a strange name is let pass,
    unless it is one slip of the keyboard from a name that was left out."""
    require_type(given, Mapping, label, "a dict by name")
    strangers = given.keys() - set(names)
    left_out: dict[str, list[str]] = {}
    for name in names if strangers else ():
        if name not in given:
            left_out.setdefault(_digits(name), []).append(name)
    for stranger in sorted(map(str, strangers)):
        for name in left_out.get(_digits(stranger), ()):  # another number is another layer
            if _is_slip(stranger, name):
                raise MXNetError(f"{label}: the symbol has no {stranger!r}", f"use {name!r}")


def _digits(name: str) -> str:
    return "".join(filter(str.isdigit, name))


def _is_slip(typed: str, name: str) -> bool:
    """A letter more, fewer, changed or moved."""
    more, fewer = Counter(typed) - Counter(name), Counter(name) - Counter(typed)
    return (
        max(more.total(), fewer.total()) <= 1
        and difflib.SequenceMatcher(None, typed, name).ratio() >= 0.75
    )
