"""A placeholder for a module, class or function of MXNet's that minigraph lacks."""

from __future__ import annotations

from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from minigraph.base import NotOffered, cached

_NUMPY_MODE = ("np", "npx", "numpy", "numpy_extension")


def not_offered(path: str) -> NotOffered:
    is_numpy = path.partition(".")[0] in _NUMPY_MODE
    return NotOffered(f"mx.{path}", "use mx.nd, as there is no NumPy mode" if is_numpy else None)


class Absent(ModuleType):
    """It can be imported, subclassed and looked into, as scripts import more than they use.

    Calling it is an error. `find` gives a member by its path.
    """

    def __init__(self, path: str, find: Callable[[str], Any]) -> None:
        super().__init__(f"minigraph.{path}", str(not_offered(path)))
        self.__spec__ = ModuleSpec(self.__name__, None, is_package=True)
        self.__path__, self._path, self._find = [], path, find
        self.__all__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        # Python and its tools probe for names such as __file__ and _repr_html_.
        if name.endswith("_") or name.startswith("__"):
            raise AttributeError(name)
        return self._find(f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_offered(self._path)

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (_base_class(self._path),)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, _base_class(self._path))

    def __subclasscheck__(self, klass: type) -> bool:
        return issubclass(klass, _base_class(self._path))

    def __bool__(self) -> bool:
        return False  # it may stand for a flag, such as whether mixed precision is on

    def __repr__(self) -> str:
        return f"<mx.{self._path}, which minigraph does not offer>"


@cached
def _base_class(path: str) -> type:
    """A subclass works for as long as it asks nothing of this base."""

    def refuse(self: object, *args: Any, **kwargs: Any) -> NoReturn:
        raise not_offered(path)

    def lack(self: object, name: str) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} has no {name!r}, and {not_offered(path)}")

    return type(path.rpartition(".")[2], (), {"__init__": refuse, "__getattr__": lack})
