"""Tables of numbers as text: CSV, and what spreadsheets save under that name.

This module chooses the lines that are samples, and `numpy.loadtxt` parses them a block at a time.
"""

from __future__ import annotations

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, BinaryIO

import numpy as np

from minigraph.base import FLOAT64, Array, DType, MXNetError, is_floating
from minigraph.formats.kinds import START_BYTES, identify, is_utf16
from minigraph.graph.formula import cast_array

EXACT_IN_FLOAT64 = 2**53
_BLOCK_CELLS = 1 << 12  # enough to hide the cost of a call, and little memory

_SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?]|#+(?=[,;\t]))"
# A line that is neither a comment, nor only blanks and delimiters.
_CONTENT = re.compile(rf"(?={_SHEET_ERROR})|(?!#)[\s,;]*+\S")
# A line with such a cell is a sample, however faulty, and never a header.
_VALUE = re.compile(
    rf"(?=.*\d)[\d\s.,e+-]*[\d.]|{_SHEET_ERROR}|[+-]?(inf|infinity|nan)|na|n/a|null|none|\?", re.I
)
_STARTS_AS_NUMBER = re.compile(r"\W*\d")
_COMMA_CELL = re.compile(r'[^\s;",]*,[^\s;"]*')
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

Line = tuple[int, str]


def read_table(file: BinaryIO, width: int, dtype: DType = FLOAT64) -> Array:
    """Commas, semicolons, tabs or spaces part the numbers. Titles and comments are skipped."""
    with _as_text(file) as text:
        delimiter = _delimiter(text)
        text.seek(0)
        lines = _samples(text, delimiter, width)
        lines = lines if delimiter == "," else _with_decimal_points(lines, delimiter)
        table = bytearray()  # it grows in place, where joining the blocks would copy them
        while block := list(itertools.islice(lines, 1 + _BLOCK_CELLS // max(width, 1))):
            table += _parse(block, delimiter, width, dtype).tobytes()
    if not table:
        raise MXNetError("it holds no numbers, only text")
    return np.frombuffer(table, dtype).reshape(-1, width)


def _as_text(file: BinaryIO) -> io.TextIOWrapper:
    file = file if file.seekable() else io.BytesIO(file.read())
    start = file.read(START_BYTES)
    file.seek(0)
    if kind := identify(start):
        raise MXNetError(f"this is not a table of numbers: it is {kind}")
    # Numbers are ASCII, so a header's encoding does not matter.
    encoding = "utf-16" if is_utf16(start) else "utf-8-sig"
    if "\0" in start.decode(encoding, "replace"):
        raise MXNetError("this is not text, or is UTF-16 with no byte-order mark", "save as UTF-8")
    return io.TextIOWrapper(file, encoding, "replace")


def _delimiter(text: io.TextIOWrapper) -> str:
    """The last line tells, since the first may be a title."""
    last = ""
    while lines := text.readlines(io.DEFAULT_BUFFER_SIZE):
        last = next(filter(_CONTENT.match, reversed(lines)), last)
    return next((mark for mark in ";\t," if mark in last), " ")


def _samples(text: Iterable[str], delimiter: str, width: int) -> Iterator[Line]:
    """The lines from the first sample on, without comments and trailing delimiters."""
    trailing, started, empty, warned = f" \t\n{delimiter}", False, 0, False
    for number, line in enumerate(text, 1):
        if line[0] not in "0123456789-" and not _CONTENT.match(line):  # the first test is quicker
            if not empty and delimiter != " " and delimiter in line and line[0] != "#":
                empty = number
            continue
        line = line.rstrip(trailing).replace("\N{MINUS SIGN}", "-")
        if not started and _is_header(_cells((number, line), delimiter), width):
            empty = 0
            continue
        if empty and not warned:
            # A spreadsheet saves a spare row so, but pandas a sample whose values are missing.
            warnings.warn(
                f"line {empty} has only empty cells: such lines are skipped", stacklevel=2
            )
            warned = True
        if '"' in line:
            if line.count('"') % 2:
                raise MXNetError(f"line {number}: a quotation mark is not closed")
            line = line if delimiter == " " else re.sub(' +"', '"', line)
        started = True
        yield number, line


def _is_header(cells: Sequence[str], width: int) -> bool:
    """Cells such as `1.5f` or `$3` are faulty numbers, if they fill a whole sample."""
    faulty = len(cells) == width and all(map(_STARTS_AS_NUMBER.match, cells))
    return any(cells) and not faulty and not any(map(_VALUE.fullmatch, cells))


def _cells(line: Line, delimiter: str) -> list[str]:
    try:
        (cells,) = csv.reader([line[1]], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise MXNetError(f"line {line[0]}: {error}") from None
    return [cell.strip() for cell in cells]


def _with_decimal_points(lines: Iterable[Line], delimiter: str) -> Iterator[Line]:
    """Where commas do not part the numbers they are decimal marks, unless that is in doubt."""
    first: Line | None = None
    points, all_thousands = False, delimiter != ";"
    for number, line in lines:
        points = points or "." in line
        if "," in line and (all_thousands or not first):
            cells = _COMMA_CELL.findall(line)
            first = first or (number, cells[0])
            all_thousands = all_thousands and all(map(_THOUSANDS.fullmatch, cells))
        if first and points:
            break
        yield number, line.replace(",", ".")
    if first and (points or all_thousands):
        raise MXNetError(
            f"line {first[0]}: it is not clear what the comma in {first[1]!r} means",
            "use one delimiter, decimal points, and no separators of thousands",
        )


def _load(lines: Iterable[str], delimiter: str, dtype: Any = FLOAT64, **options: Any) -> Array:
    between = None if delimiter == " " else delimiter
    return np.loadtxt(lines, dtype, None, between, ndmin=2, quotechar='"', **options)


def _parse(block: Sequence[Line], delimiter: str, width: int, dtype: DType) -> Array:
    lines = [line for _, line in block]
    try:
        values = _load(lines, delimiter)
    except ValueError:
        raise _fault(block, delimiter, width) from None
    if values.shape != (len(lines), width):
        raise _fault(block, delimiter, width)
    if is_floating(dtype):
        with np.errstate(over="ignore"):
            return cast_array(values, dtype)
    values = np.trunc(values)
    if EXACT_IN_FLOAT64 <= abs(values).max() < np.inf:
        values = _load(lines, delimiter, object, converters=lambda cell: int(Decimal(cell)))
    fits = (values >= np.iinfo(dtype).min) & (values <= np.iinfo(dtype).max)
    if not fits.all():
        row, column = np.argwhere(~fits)[0]
        cell = _cells(block[row], delimiter)[column]
        raise MXNetError(
            f"line {block[row][0]}, column {column + 1}: {cell!r} does not fit in {dtype}",
            "use a dtype that holds it",
        )
    return values.astype(dtype)


def _fault(block: Sequence[Line], delimiter: str, width: int) -> MXNetError:
    """NumPy's messages count neither the skipped lines nor the earlier blocks."""
    for number, line in block:
        cells = _cells((number, line), delimiter)
        for column, cell in enumerate(cells, 1):
            if not _is_number(cell):
                return MXNetError(
                    f"line {number}, column {column}: {cell!r} is not a number",
                    "write it in the form -1234.5, or as nan",
                )
        if len(cells) != width:
            return MXNetError(
                f"line {number}: it has {len(cells)} numbers, but a sample has {width}"
            )
    return MXNetError(f"lines {block[0][0]} to {block[-1][0]} are not a table of numbers")


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return cell.isascii() and "_" not in cell  # Python reads more than NumPy does
