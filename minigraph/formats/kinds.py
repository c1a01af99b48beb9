"""Saying what a file is, when it is not what was wanted."""

from __future__ import annotations

import codecs

PARAMS_MAGIC = b"\x12\x01\x00\x00\x00\x00\x00\x00"
STATE_MAGIC = b"minigraph optimizer state\n"
JSON = "JSON, such as a symbol (are symbol and parameters swapped?)"
ZIP_MAGIC, ZIP = b"PK\x03\x04", "a zip archive (unpack it first)"
START_BYTES = 512  # enough to tell by

_SIGNATURES = {
    b"version https://git-lfs": "a Git LFS pointer, not the file itself (run git lfs pull)",
    b"<": "a web page or XML, not the file itself (download the raw file)",
    ZIP_MAGIC: ZIP,
    b"\x1f\x8b": "a gzip archive (unpack it first)",
    b"BZh": "a bzip2 archive (unpack it first)",
    b"\xfd7zXZ": "an xz archive (unpack it first)",
    b"\x28\xb5\x2f\xfd": "a Zstandard archive (unpack it first)",
    b"7z\xbc\xaf": "a 7z archive (unpack it first)",
    b"Rar!": "a RAR archive (unpack it first)",
    b"\x93NUMPY": "a NumPy .npy file (read it with numpy.load)",
    b"\x89HDF": "an HDF5 file, from another framework",
    b"```": "Markdown (remove the lines of backquotes)",
    PARAMS_MAGIC: "a .params file (are symbol and parameters swapped?)",
    STATE_MAGIC: "an optimizer's state (load it with load_optimizer_states)",
    b"{": JSON,
    **{bytes([0x80, version]): "a pickle, which is never loaded" for version in range(2, 6)},
}


def is_utf16(content: bytes) -> bool:
    return content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def identify(content: bytes) -> str | None:
    """What a file is, if its start tells."""
    start = content[:START_BYTES]
    if start[257:262] == b"ustar":
        return "a tar archive (unpack it first)"
    text = start.decode("utf-16", "replace").encode() if is_utf16(start) else start
    text = text.removeprefix(codecs.BOM_UTF8).lstrip()
    if not text:
        return "empty"
    if len(start) == START_BYTES and not any(start):
        return "blank at its start, as an unfinished download can be"
    return next((kind for mark, kind in _SIGNATURES.items() if text.startswith(mark)), None)


def describe_stranger(content: bytes, magic: bytes) -> str:
    """What a file is, that should have started with `magic` and does not."""
    return identify(content) or ("truncated" if magic.startswith(content) else "of an unknown kind")
