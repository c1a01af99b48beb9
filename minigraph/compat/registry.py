"""`mx.registry`: making the subclasses of any base class by name, as libraries on MXNet do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minigraph.train import initializer, metric, optimizer
from minigraph.train.catalogue import Catalogue

__all__ = ["get_alias_func", "get_create_func", "get_register_func", "get_registry"]

_catalogues: dict[type, Catalogue[Any]] = {
    initializer.Initializer: initializer._catalogue,
    metric.EvalMetric: metric.base._catalogue,
    optimizer.Optimizer: optimizer.base._catalogue,
}


def get_registry(base_class: type) -> dict[str, type]:
    """A copy of the registered classes, by their names in lower case."""
    return dict(_catalogues[base_class]._classes) if base_class in _catalogues else {}


def get_register_func(base_class: type, nickname: str) -> Callable[..., type]:
    """A decorator that registers a class. `nickname` is what messages call such a class."""
    catalogue = _catalogues.setdefault(base_class, Catalogue(nickname))

    def register(klass: type, name: str | None = None) -> type:
        if not issubclass(klass, base_class):
            raise TypeError(f"{klass.__name__} is not a subclass of {base_class.__name__}")
        catalogue._classes[(name or klass.__name__).lower()] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function of some names, which gives a decorator that registers a class under them."""
    return _catalogues.setdefault(base_class, Catalogue(nickname)).alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function of a name and arguments. The name may also be the keyword `nickname`."""
    catalogue = _catalogues.setdefault(base_class, Catalogue(nickname))
    return lambda *args, **kwargs: catalogue.create(*args or [kwargs.pop(nickname, None)], **kwargs)
