"""The data sets and trained weights that MXNet published, in the folders where it keeps them."""

from __future__ import annotations

import warnings
from importlib import resources
from pathlib import Path

from minigraph.formats.downloads import data_dir, extract, fetch
from minigraph.formats.files import PathLike
from minigraph.gluon.utils import _get_repo_file_url, check_sha1

_LINES = resources.files("minigraph.gluon").joinpath("checksums.txt").read_text().splitlines()
CHECKSUMS = {path: checksum for checksum, path in map(str.split, _LINES[1:])}


def folder(root: PathLike | None, *usual: str) -> Path:
    return Path(data_dir(), *usual).expanduser() if root is None else Path(root).expanduser()


def dataset_file(root: PathLike, dataset: str, name: str, archive: str | None = None) -> Path:
    """The path of a file under `root`. A missing one is fetched, or taken out of its archive."""
    path, checksum = Path(root, name), CHECKSUMS[f"dataset/{dataset}/{name}"]
    if not path.exists():
        whole = path.with_name(archive or name)
        if not whole.exists():
            url = _get_repo_file_url(f"gluon/dataset/{dataset}", whole.name)
            fetch(url, str(whole), sha1=CHECKSUMS[f"dataset/{dataset}/{whole.name}"])
        if archive:
            extract(str(whole), path)
    return vetted(path, checksum)


def vetted(path: Path, checksum: str) -> Path:
    """A file that differs may be the user's own, and the only copy, so it is never replaced."""
    if not check_sha1(path, checksum):
        warnings.warn(
            f"{path} is not the published file, but is used as it is. If it is damaged, delete it.",
            stacklevel=2,
        )
    return path
