"""The process's sequence of random keys. Each run of a graph that draws numbers takes one."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
from collections.abc import Iterator

_seed = int.from_bytes(os.urandom(8))
_counter = itertools.count()


def seed(value: int, given: int = 0) -> None:
    global _seed, _counter
    _seed, _counter = value, itertools.count(given)


def get_state() -> tuple[int, int]:
    """The seed, and how many keys it has given."""
    given = next(_counter)
    seed(_seed, given)
    return _seed, given


def next_key() -> int:
    digest = hashlib.blake2b(f"{_seed} {next(_counter)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


@contextlib.contextmanager
def repeating() -> Iterator[None]:
    """Every such block draws the same numbers, and leaves the sequence where it was."""
    global _counter
    outer, _counter = _counter, itertools.count()
    try:
        yield
    finally:
        _counter = outer
