"""Compiled code on disk.

A binary is stored under the hash of its bytes, and each kernel in it has a small file that names
it. So a damaged entry is noticed before it is loaded, and kernels that were compiled together are
found one by one.
"""

from __future__ import annotations

import atexit
import functools
import hashlib
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterable
from pathlib import Path


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update((part.encode() if isinstance(part, str) else part) + b"\0")
    return hashed.hexdigest()[:32]


def digest_files(*folders: Path) -> str:
    sources = [path for folder in folders for path in sorted(folder.iterdir())]
    return digest(*(path.read_bytes() for path in sources if path.suffix in (".c", ".h", ".cu")))


@functools.cache
def directory() -> Path:
    """The user's cache folder, or one that lasts as long as the process if that is unfit."""
    try:
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "minigraph"
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = path.resolve()
        if not _is_private(path) or not all(map(_is_safe_parent, path.parents)):
            problem = f"other users can write to {path}"
        elif not os.access(path, os.W_OK):
            problem = f"{path} is not writable"
        else:
            return path
    except (OSError, RuntimeError) as error:
        problem = str(error)
    warnings.warn(
        f"compiled kernels will not be kept: {problem}. To fix: set XDG_CACHE_HOME to a folder "
        "of your own.",
        RuntimeWarning,
        stacklevel=2,
    )
    temporary, owner = tempfile.mkdtemp(prefix="minigraph-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(temporary, ignore_errors=True)

    return Path(temporary)


def find(key: str) -> Path | None:
    """The intact binary that holds the kernel `key`, if there is one."""
    try:
        name = (directory() / f"{key}.key").read_text()
        path = directory() / f"{name}.bin"
        if name.isalnum() and _is_private(path) and digest(path.read_bytes()) == name:
            return path
    except (OSError, ValueError):
        pass
    return None


def store(keys: Iterable[str], binary: bytes) -> Path:
    name = digest(binary)
    path = directory() / f"{name}.bin"
    _write(path, binary)
    for key in keys:
        _write(directory() / f"{key}.key", name.encode())
    return path


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # it may have been cleared
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False) as file:
        file.write(content)
    os.replace(file.name, path)


def _is_private(path: Path) -> bool:
    if os.name != "posix":
        return True
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_safe_parent(path: Path) -> bool:
    """Whoever can write to a parent can swap the folder, unless it is sticky, as /tmp is."""
    mode = path.stat().st_mode
    return os.name != "posix" or not mode & stat.S_IWOTH or bool(mode & stat.S_ISVTX)
