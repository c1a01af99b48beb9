"""RecordIO files, their indexes, and the header in front of an image.

A record is stored in parts, each behind the magic number and a word with its kind and length.
Wherever the content has the magic number at a multiple of four bytes, a new part starts instead.
"""

from __future__ import annotations

import os
import struct
import weakref
from array import array
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import INT64, Array, MXNetError
from minigraph.formats.files import PathLike
from minigraph.formats.kinds import START_BYTES, identify
from minigraph.formats.lines import parse_lines

MAGIC = b"\x0a\x23\xd7\xce"
_FRAME, _HEADER = struct.Struct("<4sI"), struct.Struct("<IfQQ")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)


def encode_record(content: bytes) -> bytes:
    if len(content) >> _LENGTH_BITS:
        raise MXNetError(f"a record of {len(content)} bytes is over the format's limit of 512 MiB")
    words = np.frombuffer(content, "<u4", len(content) // 4)
    cuts = (4 * np.flatnonzero(words == int.from_bytes(MAGIC, "little"))).tolist()
    kinds = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
    parts = [
        _FRAME.pack(MAGIC, kind << _LENGTH_BITS | end - (cut + 4)) + content[cut + 4 : end]
        for kind, cut, end in zip(kinds, [-4, *cuts], [*cuts, len(content)], strict=True)
    ]
    return b"".join([*parts, bytes(-len(content) % 4)])


class RecordFile:
    """A file that is open for reading. It has no position, so threads and forks can share it."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fspath(path)
        with open(path, "rb") as file:
            if not file.seekable():
                raise MXNetError(f"{path} is a pipe", "save the records to a file first")
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self.size = os.fstat(self._descriptor).st_size

    def place(self, offset: int) -> str:
        return f"{self.path}: the record at offset {offset}"

    def holds(self, end: int) -> bool:
        """Whether it is at least this long. A writer may still be adding to it."""
        if end > self.size:
            self.size = os.fstat(self._descriptor).st_size
        return end <= self.size

    def read(self, offset: int) -> tuple[bytes, int]:
        """The record at an offset, and the offset of the next."""
        parts, end = self._locate(offset)
        return MAGIC.join([self._bytes(offset, *part) for part in parts]), end

    def offsets(self) -> Array:
        """Where each record starts. Only the frames are read."""
        found, offset = array("q"), 0
        while offset < self.size:
            found.append(offset)
            offset = self._locate(offset)[1]
        return np.array(found, INT64)

    def _locate(self, offset: int) -> tuple[list[tuple[int, int]], int]:
        """The start and length of each part of a record, and the record's end."""
        parts: list[tuple[int, int]] = []
        if not (at := offset):
            self._check_kind()
        while True:
            magic, word = _FRAME.unpack(self._bytes(offset, at, _FRAME.size))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            if magic != MAGIC or kind not in ((_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)):
                raise MXNetError(f"{self.place(offset)} is damaged: it has no valid frame at {at}")
            parts.append((at + _FRAME.size, length))
            at += _FRAME.size + length + -length % 4
            if not self.holds(at):
                raise self._truncated(offset)
            if kind in (_WHOLE, _LAST):
                break
        # There is no checksum, but a wrong length seldom ends just where a record starts.
        if not self._is_boundary(at):
            raise MXNetError(
                f"{self.place(offset)} is damaged, or the next is: none starts at offset {at}"
            )
        return parts, at

    def _is_boundary(self, at: int) -> bool:
        """A frame with a damaged magic number still counts, if its length leads to a sound one."""
        frame = os.pread(self._descriptor, _FRAME.size, at)
        if MAGIC.startswith(frame[:4]):
            return True
        length = int.from_bytes(frame[4:], "little") % (1 << _LENGTH_BITS)
        after = at + _FRAME.size + length + -length % 4
        return length > 0 and (after == self.size or os.pread(self._descriptor, 4, after) == MAGIC)

    def _check_kind(self) -> None:
        start = os.pread(self._descriptor, START_BYTES, 0)
        if not start.startswith(MAGIC) and (kind := identify(start)):
            raise MXNetError(f"{self.place(0)} is missing: the file is {kind}")

    def _bytes(self, offset: int, start: int, length: int) -> bytes:
        content = os.pread(self._descriptor, length, start) if self.holds(start + length) else b""
        if len(content) < length:
            raise self._truncated(offset)
        return content

    def _truncated(self, offset: int) -> MXNetError:
        cause = f"is truncated or damaged: the file ends at {self.size}"
        return MXNetError(f"{self.place(offset)} {cause}")


def read_index(path: PathLike, key_type: Callable[[str], Any]) -> Iterator[tuple[Any, int]]:
    """The key and the offset on each line of an .idx file."""

    def parse(line: str) -> tuple[Any, int]:
        key, offset = line.rsplit("\t" if "\t" in line else None, 1)
        if not 0 <= int(offset) < 1 << 62:
            raise ValueError(offset)
        return key_type(key), int(offset)

    return parse_lines(path, parse, "a key, a tab and an offset")


class IRHeader(NamedTuple):
    """What stands in front of an image. `flag` counts the labels, if they are an array."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record's content, from an `IRHeader` and any bytes. The header's flag is set here."""
    _, label, first, second = header
    labels = np.asarray(label, "<f4")
    if not labels.ndim and not isinstance(label, np.ndarray):
        return _HEADER.pack(0, labels, first, second) + s
    return _HEADER.pack(labels.size, 0, first, second) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The inverse of `pack`."""
    if len(s) < _HEADER.size:
        raise MXNetError(f"its {len(s)} bytes are too few for an IRHeader")
    header = IRHeader(*_HEADER.unpack_from(s))
    end = _HEADER.size + 4 * header.flag
    if end > len(s):
        raise MXNetError(f"its header claims {header.flag} labels, but it has {len(s)} bytes")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size).copy())
    return header, s[end:]
