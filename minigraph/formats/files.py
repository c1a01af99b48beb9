"""Saving so that nothing is lost, and saying what a file is when it is not what was wanted."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

PathLike = str | os.PathLike[str]
Chunks = Iterable[bytes | memoryview]

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself (run git lfs pull)",
    b"<": "a web page or XML, not the file itself (download the raw file)",
    b"PK\x03\x04": "a zip archive (unpack it first)",
    b"\x1f\x8b": "a gzip archive (unpack it first)",
    b"BZh": "a bzip2 archive (unpack it first)",
    b"\xfd7zXZ": "an xz archive (unpack it first)",
    b"7z\xbc\xaf": "a 7z archive (unpack it first)",
    b"Rar!": "a RAR archive (unpack it first)",
    b"\x93NUMPY": "a NumPy .npy file (read it with numpy.load)",
    b"\x12\x01\x00\x00\x00\x00\x00\x00": "a .params file (are symbol and parameters swapped?)",
    b"{": "JSON, such as a symbol (are symbol and parameters swapped?)",
    **{bytes([0x80, version]): "a pickle, which is never loaded" for version in range(2, 6)},
}


def identify(start: bytes) -> str | None:
    """What a file that begins with `start` is, if that can be told."""
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if not text:
        return "empty"
    if start[257:262] == b"ustar":
        return "a tar archive (unpack it first)"
    return next((kind for mark, kind in _SIGNATURES.items() if text.startswith(mark)), None)


def write_files(contents: Mapping[PathLike, Chunks]) -> None:
    """Write every file beside its place, and only then move them all there."""
    staged: dict[Path, Path] = {}
    try:
        for name, chunks in contents.items():
            path = Path(name).resolve()  # write through a link, not over it
            if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                with path.open("wb") as file:
                    file.writelines(chunks)
                continue
            temporary = path.with_name(f".{secrets.token_hex(8)}.part")
            try:
                with temporary.open("xb") as file:
                    staged[temporary] = path
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(error.errno, error.strerror, os.fspath(name)) from None
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, temporary)
        for temporary, path in staged.items():
            temporary.replace(path)
    finally:
        for temporary in staged:
            temporary.unlink(missing_ok=True)
