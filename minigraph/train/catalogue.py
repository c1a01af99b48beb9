"""Classes that can be made by name, as optimizers, initializers and metrics can."""

from __future__ import annotations

import json
import reprlib
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar, cast

from minigraph.base import NotOffered, require_choice, require_type

Made = TypeVar("Made")
Class = TypeVar("Class", bound=type)


class Catalogue(Generic[Made]):
    def __init__(self, noun: str, not_offered: Collection[str] = ()) -> None:
        """`not_offered` has MXNet's names that we lack, which must not be taken for slips."""
        self._noun, self._not_offered = noun, not_offered
        self._classes: dict[str, type[Made]] = {}

    def register(self, klass: Class, *aliases: str) -> Class:
        """Offer a class under its name in lower case. Use it as a decorator."""
        self._classes.update(
            dict.fromkeys([klass.__name__.lower(), *map(str.lower, aliases)], klass)
        )
        return klass

    def alias(self, *aliases: str) -> Callable[[Class], Class]:
        """A decorator that offers a class under further names."""
        return lambda klass: self.register(klass, *aliases)

    def create(self, name: Any, /, *args: Any, **kwargs: Any) -> Made:
        """From a name, from JSON of the form [name, arguments], or from a dict of arguments.

        The dict may be JSON too, and has the name under the noun. An instance passes through.
        """
        if name is None or isinstance(name, type):
            require_type(name, str, f"the {self._noun}", "a name or an instance")
        if not isinstance(name, str | Mapping):
            if args or kwargs:
                warnings.warn(
                    f"the {self._noun} is made already, so its settings are ignored", stacklevel=3
                )
            return cast(Made, name)
        try:
            text, settings = self._parse(name)
            kwargs = {**kwargs, **settings}
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ValueError(f"the {self._noun} cannot be {reprlib.repr(name)}") from None
        key = str(text).lower()
        if key in self._not_offered and key not in self._classes:
            raise NotOffered(f"the {self._noun} {text!r}")
        require_choice(key, self._classes, f"the {self._noun}")
        return self._classes[key](*args, **kwargs)

    def _parse(self, given: Any) -> Any:
        """The name, and the arguments."""
        if isinstance(given, str):
            given = json.loads(given) if given.startswith(("[", "{")) else (given, {})
        if isinstance(given, Mapping):
            settings = dict(given)
            return settings.pop(self._noun), settings
        return given
