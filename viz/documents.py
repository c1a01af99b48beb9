"""Pictures and pages as text, which a notebook shows and which can be saved."""

from __future__ import annotations

import html
from pathlib import Path
from typing import ClassVar

from minigraph.base import MXNetError
from minigraph.formats.files import PathLike, write_files


class _Document(str):
    _suffixes: ClassVar[tuple[str, ...]]

    @classmethod
    def _check_name(cls, path: PathLike) -> None:
        """A name without a suffix, such as a pipe's, promises no format."""
        if Path(path).suffix.lower() not in ("", *cls._suffixes):
            raise MXNetError(
                f"{path} would hold {cls.__name__.upper()}, which is not what its name says",
                f"end it in {cls._suffixes[0]}",
            )

    def save(self, path: PathLike) -> None:
        self._check_name(path)
        write_files({path: [self.encode()]})


class Svg(_Document):
    """The text of a picture. A notebook shows it."""

    _suffixes = (".svg",)

    def _repr_svg_(self) -> str:
        return str(self)


class Html(_Document):
    """The text of a page that needs no other file. A notebook shows it."""

    _suffixes = (".html", ".htm")

    def __repr__(self) -> str:
        return f"<Html of {len(self)} characters>"  # a notebook stores this beside the page

    def _repr_html_(self) -> str:
        """In a frame, the page's script and styles cannot reach the notebook's."""
        looks = "width: 100%; height: 760px; border: 1px solid #ccc"
        page = html.escape(self)
        return f'<iframe sandbox="allow-scripts" style="{looks}" srcdoc="{page}"></iframe>'
