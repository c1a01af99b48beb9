"""`mx.recordio`: files of records, and images packed into records."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, BinaryIO, Self

import numpy as np

from minigraph import opencv
from minigraph.base import Array, MXNetError, require_choice
from minigraph.formats.files import PathLike
from minigraph.formats.records import IRHeader, RecordFile, encode_record, pack, read_index, unpack

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]


class MXRecordIO:
    """Reads records in order if `flag` is "r", and writes a new file of them if it is "w".

    A reader can be used after `fork`. A pickled reader starts at the first record, and a pickled
    writer adds to the end of the file.
    """

    is_open = False

    def __init__(self, uri: PathLike, flag: str) -> None:
        require_choice(flag, ("r", "w"), "flag")
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.open()

    def open(self) -> None:
        """Start at the beginning. For a writer, that empties the file."""
        self.close()
        self._open("wb")

    def _open(self, mode: str) -> None:
        self._position = self._last = 0
        self._outputs: list[BinaryIO] = []
        self._input = None if self.writable else RecordFile(self.uri)
        self.pid, self.is_open = os.getpid(), True
        for path in self._paths() if self.writable else ():
            self._outputs.append(open(path, mode))  # type: ignore[arg-type]  # noqa: SIM115

    def _paths(self) -> list[str]:
        return [self.uri]

    def close(self) -> None:
        if self.is_open:
            self.is_open, self._input = False, None
            while self._outputs:
                self._outputs.pop().close()

    def reset(self) -> None:
        """Close and open it."""
        self.close()
        self.open()

    def __del__(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_input": None, "_outputs": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.is_open:
            self._open("ab")

    def _require(self, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            raise MXNetError(
                f"{self.uri} is not open for {'reading' if flag == 'r' else 'writing'}"
            )
        if self.writable and self.pid != os.getpid():
            raise MXNetError(f"{self.uri} is being written by another process")

    def write(self, buf: bytes) -> None:
        """Add a record."""
        self._require("w")
        self._append(0, encode_record(memoryview(buf).tobytes()))

    def _append(self, output: int, content: bytes) -> None:
        # Nothing stays in a buffer, where a forked child would write it a second time.
        self._outputs[output].seek(0, os.SEEK_END)
        self._outputs[output].write(content)
        self._outputs[output].flush()

    def read(self) -> bytes | None:
        """The next record, or None at the end."""
        self._require("r")
        assert self._input
        return self._read(self._position) if self._input.holds(self._position + 1) else None

    def _read(self, offset: int) -> bytes:
        assert self._input
        content, self._position = self._input.read(offset)
        self._last = offset
        return content

    def _place(self) -> str:
        """Words for the record that was read last."""
        assert self._input
        return self._input.place(self._last)


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. `keys` lists them, and `idx` maps each to its offset."""

    def __init__(
        self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def _paths(self) -> list[str]:
        return [self.uri, self.idx_path]

    def open(self) -> None:
        super().open()
        pairs = [] if self.writable else list(read_index(self.idx_path, self.key_type))
        self.idx, self.keys = dict(pairs), [key for key, _ in pairs]

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next that is read."""
        self._require("r")
        assert self._input
        if not self._input.holds(self.idx[idx] + 1):
            raise MXNetError(
                f"{self._input.place(self.idx[idx])} is beyond the end: the file is truncated, "
                f"or {self.idx_path} is another file's index"
            )
        self._position = self.idx[idx]

    def tell(self) -> int:
        """The offset at which the next record will be written."""
        self._require("w")
        return self._outputs[0].seek(0, os.SEEK_END)

    def read_idx(self, idx: Any) -> bytes:
        """The record with this key. Several threads may call it at once."""
        self.seek(idx)
        return self._read(self.idx[idx])

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self.tell()
        if (text := str(key)) != text.strip() or not text or not {*"\t\r\n"}.isdisjoint(text):
            raise ValueError(f"the key {key!r} cannot be stored on a line of an index")
        self.write(buf)
        self._append(1, f"{key}\t{offset}\n".encode(errors="surrogateescape"))
        self.idx[key] = offset
        self.keys.append(key)


def pack_img(header: Any, img: Array, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """Encode an image, whose colours are blue first. For PNG, `quality` is the compression."""
    cv2 = opencv.cv()
    jpeg, png = [cv2.IMWRITE_JPEG_QUALITY, quality], [cv2.IMWRITE_PNG_COMPRESSION, min(quality, 9)]
    settings = {".jpg": jpeg, ".jpeg": jpeg, ".png": png}.get(img_fmt.lower(), [])
    try:
        encoded, content = cv2.imencode(img_fmt, np.asarray(img), settings)
    except cv2.error:
        encoded = False
    if not encoded:
        raise MXNetError(f"an image of shape {np.shape(img)} cannot be encoded as {img_fmt!r}")
    return pack(header, content.tobytes())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array]:
    """The inverse of `pack_img`. `iscolor` is 1 for colour, 0 for grey and -1 for as stored."""
    header, content = unpack(s)
    image = opencv.decode(content, iscolor)
    return header, image[..., 0] if image.shape[2] == 1 else image
