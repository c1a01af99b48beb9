"""Text files with one item on each line: indexes, lists of images, and LibSVM."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from minigraph.base import Array, MXNetError
from minigraph.formats.files import PathLike

Item = TypeVar("Item")


def named_files(path: PathLike) -> list[Path]:
    """A file, the files of a folder in the order of their names, or several between semicolons."""
    names = [path] if os.path.exists(path) else filter(None, os.fspath(path).split(";"))
    return [
        file
        for each in map(Path, names)
        for file in (sorted(filter(Path.is_file, each.glob("[!._]*"))) if each.is_dir() else [each])
    ]


def numbered_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Each line with its ending. Bytes that are not UTF-8 are kept, as they are in file names."""
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        yield from enumerate(file, 1)


def bad_line(path: PathLike, number: int, line: str, wanted: str) -> MXNetError:
    mend = "save the file as plain text in UTF-8" if "\0" in line else None
    return MXNetError(f"{path}: line {number} should be {wanted}, not {line.strip()[:80]!r}", mend)


def parse_lines(path: PathLike, parse: Callable[[str], Item], wanted: str) -> Iterator[Item]:
    """Parse each line that is not blank. A ValueError becomes an error that names the line."""
    for number, line in numbered_lines(path):
        if text := line.strip():
            try:
                yield parse(text)
            except ValueError:
                raise bad_line(path, number, line, wanted) from None


class ListedImage(NamedTuple):
    key: int
    label: Array
    name: str


def read_image_list(path: PathLike) -> list[ListedImage]:
    """A .lst file."""

    def parse(line: str) -> ListedImage:
        key, first, *more, name = line.split("\t") if "\t" in line else line.split()
        return ListedImage(int(key), np.array([*map(float, (first, *more))]), name.strip())

    return list(parse_lines(path, parse, "a number, labels and a file's name, between tabs"))
