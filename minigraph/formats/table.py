"""Tables of numbers as text: CSV, and what spreadsheets save under that name."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.formats.kinds import identify, is_utf16

_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?]|#+(?=[,;\t]))"
_COMMENT = re.compile(f"(?!{_SHEET_ERROR})#")
# A line with such a cell is a sample, however faulty, and never a header.
_VALUE = re.compile(rf"[\d\s.,e+-]*\d|{_SHEET_ERROR}|[+-]?inf|nan?|n/a|null|none|\?", re.I)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Line = tuple[int, str]


def read_table(content: bytes, width: int) -> Array:
    """Commas, semicolons, tabs or spaces part the numbers. Titles and comments are skipped."""
    if kind := identify(content):
        raise MXNetError(f"this is not a table of numbers: it is {kind}")
    # Numbers are ASCII, so a header's encoding does not matter.
    text = content.decode("utf-16" if is_utf16(content) else "utf-8-sig", "replace")
    if "\0" in text:
        raise MXNetError("this is not text, or is UTF-16 with no byte-order mark", "save as UTF-8")
    numbered = enumerate(text.replace("\N{MINUS SIGN}", "-").splitlines(), 1)
    lines = [(n, line) for n, line in numbered if line.strip(" \t,;") and not _COMMENT.match(line)]
    delimiter = next((mark for mark in ";\t," if lines and mark in lines[-1][1]), " ")
    first = next(
        (n for n, cells in _split(lines, delimiter) if any(map(_VALUE.fullmatch, cells))), None
    )
    if first is None:
        raise MXNetError("it holds no numbers, only text")
    lines = [line for line in lines if line[0] >= first]
    if delimiter != ",":
        lines = _with_decimal_points(lines, delimiter)
    return np.array([_numbers(*row, width) for row in _split(lines, delimiter)])


def _split(lines: Sequence[Line], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in lines:
        text = line.strip(" ").rstrip().rstrip(delimiter)
        try:
            yield number, next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise MXNetError(f"line {number}: {error}") from None


def _with_decimal_points(lines: list[Line], delimiter: str) -> list[Line]:
    """Where commas do not part the numbers they are decimal marks, unless that is in doubt."""
    with_commas = [line for line in lines if "," in line[1]]
    cells = [(n, x) for n, row in _split(with_commas, delimiter) for x in row if "," in x]
    if cells and (
        any("." in line for _, line in lines)
        or (delimiter != ";" and all(_THOUSANDS.fullmatch(cell) for _, cell in cells))
    ):
        raise MXNetError(
            f"line {cells[0][0]}: it is not clear what the comma in {cells[0][1]!r} means",
            "use one delimiter, decimal points, and no separators of thousands",
        )
    return [(number, line.replace(",", ".")) for number, line in lines]


def _numbers(number: int, cells: Sequence[str], width: int) -> Array:
    values = []
    for column, cell in enumerate(cells, 1):
        try:
            values.append(float(cell))
        except ValueError:
            raise MXNetError(
                f"line {number}, column {column}: {cell!r} is not a number",
                "write it in the form -1234.5, or as nan",
            ) from None
    if len(values) != width:
        raise MXNetError(f"line {number}: it has {len(values)} numbers, but a sample has {width}")
    return np.array(values)
