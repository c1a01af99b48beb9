"""The half-private members of Module that real code reads and sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import minigraph.compat.executor_group  # noqa: F401 (it adds the members of _exec_group)
from minigraph.compat.paths import adds_to
from minigraph.train.checkpoint import Params
from minigraph.train.module.module import Module
from minigraph.train.module.replicas import Replicas


class _HostParams:
    """`_arg_params` or `_aux_params`: copies on the CPU, for a script to read or to change.

    A copy is made again only when the bound array has changed, so what the script wrote stays.
    """

    def __init__(self, kind: str) -> None:
        self._kind, self._position, self._key = kind, ("arg", "aux").index(kind), f"_{kind}_copies"

    def __get__(self, module: Module | None, owner: type) -> Any:
        if module is None:
            return self
        if not module.binded:
            return module._values[self._position] if module.params_initialized else None
        copies, seen = vars(module).setdefault(self._key, ({}, {}))
        for name, version in self._versions(module._exec_group).items():
            if seen.get(name) != version:
                copies[name], seen[name] = module._exec_group.read(self._kind, name), version
        return copies

    def __set__(self, module: Module, params: Params | None) -> None:
        values = list(module._values)
        values[self._position] = params or {}
        module._values = values[0], values[1]
        seen = self._versions(module._exec_group) if params and module.binded else {}
        vars(module)[self._key] = dict(params or {}), seen

    def _versions(self, group: Replicas) -> dict[str, Any]:
        names = group._kept if self._kind == "arg" else group.aux_names
        storages = {name: group.arrays(self._kind, name)[0]._tensor.storage for name in names}
        return {name: (storage, storage.version) for name, storage in storages.items()}


class _Default:
    """An attribute that is worked out each time, unless a subclass has set its own."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __get__(self, module: Module | None, owner: type) -> Any:
        return self if module is None else self._read(module)


@adds_to(Module)
class _Module(Module):
    _arg_params, _aux_params = _HostParams("arg"), _HostParams("aux")
    _data_shapes = _Default(lambda self: self.data_shapes if self.binded else None)
    _label_shapes = _Default(lambda self: self.label_shapes if self.binded else None)
    _output_names = _Default(lambda self: self.output_names)
    _work_load_list = _Default(lambda self: [load for _, load in self._loads])
    _total_exec_bytes = _Default(lambda self: self._exec_group._total_exec_bytes)
    _exec_group: Any = None
    _optimizer: Any = None
    _updater: Any = None
    _kvstore: Any = None
    _update_on_kvstore = False  # the module's own updater always takes the step
    _params_dirty = False

    def _sync_params_from_devices(self) -> None:
        """There is nothing to do, as `_arg_params` is never out of date."""

    def _reset_bind(self) -> None:
        if self.binded and self.params_initialized:
            self.get_params()  # for the next binding
        self.binded = False
