"""Classes that can be made by name, as optimizers, initializers and metrics can."""

from __future__ import annotations

import json
import reprlib
import warnings
from typing import Any, Generic, TypeVar

from minigraph.base import require_choice, require_type

Made = TypeVar("Made")
Class = TypeVar("Class", bound=type)


class Catalogue(Generic[Made]):
    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._classes: dict[str, type[Made]] = {}

    def register(self, klass: Class, *aliases: str) -> Class:
        """Offer a class under its name in lower case. Use it as a decorator."""
        self._classes.update(dict.fromkeys([klass.__name__.lower(), *aliases], klass))
        return klass

    def create(self, name: str | Made, /, *args: Any, **kwargs: Any) -> Made:
        """From a name, or from JSON of the form [name, arguments]. An instance passes through."""
        if name is None or isinstance(name, type):
            require_type(name, str, f"the {self._noun}", "a name or an instance")
        if not isinstance(name, str):
            if args or kwargs:
                warnings.warn(
                    f"the {self._noun} is made already, so its settings are ignored", stacklevel=3
                )
            return name
        text: str = name
        if text.startswith("["):
            try:
                text, settings = json.loads(text)
                kwargs = {**kwargs, **settings}
            except (ValueError, TypeError, RecursionError):
                raise ValueError(f"the {self._noun} cannot be {reprlib.repr(name)}") from None
        require_choice(str(text).lower(), self._classes, f"the {self._noun}")
        return self._classes[text.lower()](*args, **kwargs)
