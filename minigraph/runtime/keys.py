"""The process's sequence of random keys. Each run of a graph that draws numbers takes one."""

from __future__ import annotations

import hashlib
import itertools
import os

_seed = int.from_bytes(os.urandom(8))
_counter = itertools.count()


def seed(value: int) -> None:
    global _seed, _counter
    _seed, _counter = value, itertools.count()


def next_key() -> int:
    digest = hashlib.blake2b(f"{_seed} {next(_counter)}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
