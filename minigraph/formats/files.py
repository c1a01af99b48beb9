"""Saving so that nothing is lost."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

PathLike = str | os.PathLike[str]
Chunks = Iterable[bytes | memoryview]


def write_files(contents: Mapping[PathLike, Chunks]) -> None:
    """Write every file beside its place, and only then move them all there.

    If anything fails, every old file is as it was. If the process is killed, each is old or new.
    """
    with contextlib.ExitStack() as litter:

        def beside(path: Path) -> Path:
            spare = path.with_name(f".{secrets.token_hex(8)}.part")
            litter.callback(_remove, spare)
            return spare

        staged: dict[Path, Path] = {}
        for name, chunks in contents.items():
            path = Path(name)
            with _blaming(name):
                if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
                    with path.open("wb") as file:
                        file.writelines(chunks)
                else:
                    path = path.resolve()  # write through a link, not over it
                    staged[path] = beside(path)
                    _stage(staged[path], path, chunks)

        # Once the last file has moved, nothing is left to fail, so it needs no way back.
        old = {path: beside(path) for path in list(staged)[:-1] if path.exists()}
        for path, spare in old.items():
            with _blaming(path):
                _keep(path, spare)
        _move_all(staged, old)


def _stage(temporary: Path, path: Path, chunks: Chunks) -> None:
    with temporary.open("xb") as file:
        with contextlib.suppress(OSError):  # there is no old file, or this disk has no modes
            shutil.copymode(path, temporary)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _keep(path: Path, spare: Path) -> None:
    try:
        os.link(path, spare)
    except OSError:  # not every file system has links
        shutil.copy2(path, spare)


def _move_all(staged: Mapping[Path, Path], old: Mapping[Path, Path]) -> None:
    try:
        for path, temporary in staged.items():
            with _blaming(path):
                os.replace(temporary, path)
    finally:
        moved = [path for path, temporary in staged.items() if not temporary.exists()]
        for path in moved if len(moved) < len(staged) else ():
            if path in old:
                os.replace(old[path], path)
            else:
                path.unlink()


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # it has moved, or was never made
        path.unlink()


@contextlib.contextmanager
def _blaming(name: PathLike) -> Iterator[None]:
    """An error names the user's file, and not the one beside it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(name)) from None
