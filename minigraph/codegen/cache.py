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
from collections.abc import Iterable, Mapping
from pathlib import Path

import platformdirs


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
    """The user's cache folder, or one that lasts as long as the process if that is unsafe."""
    try:
        if chosen := os.environ.get("XDG_CACHE_HOME"):  # platformdirs heeds it only on some systems
            return _prepared(Path(chosen, "minigraph").resolve())
        path = platformdirs.user_cache_path("minigraph", appauthor=False)
        return _prepared(path.resolve())
    except (OSError, RuntimeError) as error:
        _warn_not_kept(error)
        return _temporary()


def _prepared(path: Path) -> Path:
    """Create the folder if it is missing, and check that nobody else can put code in it."""
    for folder in (*reversed(path.parents), path):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
        if not (_is_private(folder) if folder == path else _is_safe_parent(folder)):
            raise PermissionError(f"other users can write to {folder}")
    if not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is not writable")
    return path


def _warn_not_kept(problem: object) -> None:
    warnings.warn(
        f"compiled kernels will not be kept: {problem}. To fix: set XDG_CACHE_HOME to a folder "
        "of your own.",
        RuntimeWarning,
        stacklevel=1,  # one place, so that Python shows it once
    )


@functools.cache
def _temporary() -> Path:
    temporary, owner = tempfile.mkdtemp(prefix="minigraph-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not in a forked child
            shutil.rmtree(temporary, ignore_errors=True)

    return Path(temporary)


def find(key: str) -> Path | None:
    """The intact binary that holds the kernel `key`, if there is one."""
    try:
        pointer = directory() / f"{key}.key"
        name = pointer.read_text()
        path = directory() / f"{name}.bin"
        trusted = name.isalnum() and all(map(_is_private, (directory(), pointer, path)))
        if trusted and digest(path.read_bytes()) == name:
            return path
    except (OSError, ValueError):
        pass
    return None


def store(keys: Iterable[str], binary: bytes) -> Path:
    name = digest(binary)
    files = {f"{name}.bin": binary, **{f"{key}.key": name.encode() for key in keys}}
    try:
        folder = _prepared(directory())  # it may have been cleared since
        _write(folder, files)
    except OSError as error:  # such as a full disk
        _warn_not_kept(error.strerror or error)
        folder = _temporary()
        _write(folder, files)
    return folder / f"{name}.bin"


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write each file atomically and in order, since other processes may write the same ones."""
    for name, content in files.items():
        descriptor, part = tempfile.mkstemp(".part", dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.replace(part, folder / name)
        finally:
            Path(part).unlink(missing_ok=True)


def _is_private(path: Path) -> bool:
    if os.name != "posix":
        return True
    status = path.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _is_safe_parent(path: Path) -> bool:
    """Whoever owns a parent can swap the folder. So can whoever may write to it, unless it is
    sticky, as /tmp is."""
    if os.name != "posix":
        return True
    status = path.stat()
    mode = status.st_mode
    shared = mode & stat.S_IWOTH or (mode & stat.S_IWGRP and not _is_own_group(status.st_gid))
    return status.st_uid in (0, os.geteuid()) and (not shared or bool(mode & stat.S_ISVTX))


def _is_own_group(number: int) -> bool:
    """Whether it is the user's private group. Systems with those make folders group-writable."""
    import grp
    import pwd

    try:
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(number)
    except KeyError:
        return False
    # Containers put every user in root's group, without listing them.
    return 0 != number == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}
