"""The prefixes of blocks, and so the names of their parameters and nodes."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any, Self

from minigraph import name as naming
from minigraph.base import require_type
from minigraph.gluon.parameter import ParameterDict


class _Current(threading.local):
    def __init__(self) -> None:
        self.value: _BlockScope | None = None
        self.outer: list[tuple[_BlockScope | None, naming.Prefix]] = []


class _BlockScope:
    """Inside `with scope:`, new blocks and nodes take its block's prefix before their own."""

    _current = _Current()

    def __init__(self, block: Any) -> None:
        # It keeps no reference to the block, so that a dropped network is freed at once.
        self._prefix, self._params, self._is_empty = block.prefix, block.params, block._empty_prefix
        self._counter: Counter[str] = Counter()

    @staticmethod
    def create(
        prefix: str | None, params: ParameterDict | None, hint: str
    ) -> tuple[str, ParameterDict]:
        """The full prefix and the parameters of a new block. `hint` is numbered for a prefix."""
        require_type(prefix, str | None, "prefix", "a string")
        require_type(params, ParameterDict | None, "params", "a ParameterDict")
        scope = _BlockScope._current.value
        if scope is None:
            full = f"{naming.current().get(None, hint)}_" if prefix is None else prefix
            own = ParameterDict(full)
        else:
            if prefix is None:
                prefix = f"{hint}{scope._counter[hint]}_"
                scope._counter[hint] += 1
            full = scope._prefix + prefix
            own = ParameterDict(scope._params.prefix + prefix, scope._params._shared)
        return full, own if params is None else ParameterDict(params.prefix, params)

    def __enter__(self) -> Self:
        if not self._is_empty:
            current = self._current
            current.outer.append((current.value, naming.Prefix(self._prefix).__enter__()))
            current.value = self
        return self

    def __exit__(self, *error: object) -> None:
        if not self._is_empty:
            self._current.value, names = self._current.outer.pop()
            names.__exit__()
