"""The files of published weights. `root` is ~/.mxnet/models by default."""

from __future__ import annotations

import contextlib

from minigraph.base import require_choice
from minigraph.formats.downloads import extract, fetch
from minigraph.formats.files import PathLike
from minigraph.gluon._published import CHECKSUMS, folder, vetted
from minigraph.gluon.utils import _get_repo_file_url

__all__ = ["get_model_file", "purge"]

# Libraries add their own networks to this.
_model_sha1 = {
    path.removeprefix("models/"): checksum
    for path, checksum in CHECKSUMS.items()
    if path.startswith("models/")
}


def short_hash(name: str) -> str:
    require_choice(name, _model_sha1, "the name of a pretrained network")
    return _model_sha1[name][:8]


def get_model_file(name: str, root: PathLike | None = None) -> str:
    """The path of a network's weights, which are fetched if they are missing."""
    path = folder(root, "models") / f"{name}-{short_hash(name)}.params"
    if path.exists():
        return str(vetted(path, _model_sha1[name]))
    archive = path.with_suffix(".zip")
    with contextlib.ExitStack() as litter:
        if not archive.exists():
            fetch(_get_repo_file_url("gluon/models", archive.name), str(archive))
            litter.callback(archive.unlink, missing_ok=True)
        extract(str(archive), path, _model_sha1[name])
    return str(path)


def purge(root: PathLike | None = None) -> None:
    """Delete every .params file in the folder."""
    for path in folder(root, "models").glob("*.params"):
        path.unlink()
