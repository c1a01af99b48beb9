"""Fetching files and unpacking archives. A file appears only when it is whole."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import http.client
import logging
import os
import ssl
import tarfile
import urllib.error
import urllib.parse
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from minigraph.base import MXNetError
from minigraph.formats.files import PathLike, write_files

_PIECE_BYTES = 1 << 20
_TIMEOUT_SECONDS = 60


def data_dir() -> str:
    """The folder under which MXNet keeps models and data sets."""
    return os.environ.get("MXNET_HOME") or os.path.expanduser(os.path.join("~", ".mxnet"))


def mirrored(site: str) -> str:
    """The URL of one of MXNet's sites, or of the user's mirror. It ends in a slash."""
    return f"{(os.environ.get('MINIGRAPH_DATA_MIRROR') or site).rstrip('/')}/"


def fetch(
    url: str, path: str, attempts: int = 5, sha1: str | None = None, verify_ssl: bool = True
) -> str:
    """Save what is at `url`, and return `path`. If that fails, an older file stays as it was."""
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        raise ValueError(f"a URL must start with http:// or https://, and {url!r} does not")
    Path(path).parent.mkdir(parents=True, exist_ok=True)

    def save() -> str:
        write_files({path: _checked(_receive(url, path, verify_ssl), sha1, url)})
        logging.info("downloaded %s into %s", url, path)
        return path

    for _ in range(attempts - 1):
        with contextlib.suppress(_Interrupted):
            return save()
    return save()


class _Interrupted(MXNetError):
    """A failure that another attempt may not meet."""


def _receive(url: str, path: str, verify_ssl: bool) -> Iterator[bytes]:
    context = None
    if not verify_ssl:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS, context=context) as response:
            yield from pieces(response)
            if response.length:
                raise ConnectionError(f"the last {response.length} bytes did not come")
    except (OSError, http.client.HTTPException) as error:
        is_refused = isinstance(error, urllib.error.HTTPError) and error.code < 500
        raise (MXNetError if is_refused else _Interrupted)(
            f"{url} could not be downloaded: {error}", f"put a copy of it at {path}"
        ) from None


def pieces(file: Any) -> Iterator[bytes]:
    return iter(functools.partial(file.read, _PIECE_BYTES), b"")


def _checked(content: Iterable[bytes], sha1: str | None, source: str) -> Iterator[bytes]:
    digest = hashlib.sha1()
    for piece in content:
        digest.update(piece)
        yield piece
    if sha1 and digest.hexdigest() != sha1.lower():
        raise _Interrupted(f"{source} has the SHA-1 checksum {digest.hexdigest()}, not {sha1}")


def extract(archive: str, path: Path, sha1: str | None = None) -> None:
    """Save the member of a zip or tar archive that has the name of `path`, in whatever folder."""
    write_files({path: _checked(_member(archive, path.name), sha1, f"{path.name} in {archive}")})


def _member(archive: str, name: str) -> Iterator[bytes]:
    is_zip = archive.endswith(".zip")
    opener: Any = zipfile.ZipFile if is_zip else tarfile.open
    with reading(archive, OSError), opener(archive) as members:
        for entry in members.namelist() if is_zip else (x.name for x in members if x.isfile()):
            if PurePosixPath(entry).name == name:
                with members.open(entry) if is_zip else members.extractfile(entry) as file:
                    yield from pieces(file)
                return
    raise MXNetError(f"{archive} holds no {name}", "delete it, so that it is fetched again")


@contextlib.contextmanager
def reading(archive: PathLike, *damage: type[Exception]) -> Iterator[None]:
    """Word the errors that a damaged archive gives, and also those of the kinds in `damage`."""
    damage += EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error
    try:
        yield
    except damage as error:
        mend = "delete it, so that it is fetched again"
        raise MXNetError(f"{archive} is truncated or damaged: {error}", mend) from None
