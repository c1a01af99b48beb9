"""LibSVM text: on each line a label, and then `column:value` for the values that are not zero."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np

from minigraph.base import INT64, Array, MXNetError
from minigraph.formats.files import PathLike
from minigraph.formats.lines import bad_line, named_files, numbered_lines
from minigraph.graph.sparse import SparseValue

_LINE = "a label and pairs of column:value, with no column twice"


class Samples(NamedTuple):
    rows: SparseValue  # csr, in float64
    labels: Array
    starts: Array  # where each one's line starts, counted through all the files
    size: int  # of all the files


def read_libsvm(path: PathLike, width: int) -> Samples:
    labels, values = array("d"), array("d")
    columns, ends, starts, size = array("q"), array("q", [0]), array("q"), 0
    for file in named_files(path):
        for number, line in numbered_lines(file):
            if words := line.partition("#")[0].split():
                try:
                    label, row = _parse(words)
                except ValueError:
                    raise bad_line(file, number, line, _LINE) from None
                order = sorted(row)
                if order and not 0 <= order[0] <= order[-1] < width:
                    raise MXNetError(
                        f"{file}: line {number} has columns from {order[0]} to {order[-1]}, "
                        f"but the shape allows 0 to {width - 1}",
                        "give a wider shape; columns count from 0",
                    )
                labels.append(label)
                columns.extend(order)
                values.extend(map(row.__getitem__, order))
                ends.append(len(columns))
                starts.append(size)
            size += len(line)
    if not labels:
        raise MXNetError(f"{path} holds no samples")
    parts = np.asarray(values), np.asarray(columns, INT64), np.asarray(ends, INT64)
    rows = SparseValue("csr", (len(labels), width), *parts)
    return Samples(rows, np.asarray(labels), np.asarray(starts), size)


def _parse(words: list[str]) -> tuple[float, dict[int, float]]:
    """A weight after the label and a query's number are ignored."""
    pairs = [word.partition(":") for word in words[1:] if not word.startswith("qid:")]
    row = {int(column): float(value) for column, _, value in pairs}
    if len(row) < len(pairs):
        raise ValueError("a column is repeated")
    return float(words[0].partition(":")[0]), row
