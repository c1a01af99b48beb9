"""Where arrays live and graphs run."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar

from minigraph.base import MXNetError, require_choice, suggest

GPU_AS_CPU = "MINIGRAPH_GPU_AS_CPU"


def is_gpu_as_cpu() -> bool:
    """Whether the user has asked that `gpu(n)` mean `cpu(n)`."""
    setting = os.environ.get(GPU_AS_CPU) or "0"
    require_choice(setting, ("0", "1"), GPU_AS_CPU)
    return setting == "1"


class Context:
    """A device. `with context:` makes it the default. All CPU contexts share one memory."""

    devtype2str: ClassVar[dict[int, str]] = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar[dict[str, int]] = {name: code for code, name in devtype2str.items()}

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id = device_type.device_id
            device_type = device_type.device_type
        if device_type not in self.devstr2type:
            mend = suggest(str(device_type), self.devstr2type)
            raise MXNetError(f"{device_type!r} is not a type of device", mend)
        self.device_type: str = "cpu" if device_type == "gpu" and is_gpu_as_cpu() else device_type
        self.device_id: int = int(device_id)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Context.__init__(self, self.device_type, self.device_id)

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    def empty_cache(self) -> None:
        """Hand the GPU memory that arrays have given back to the driver, for other libraries."""
        if release := CACHE_RELEASERS.get(self):
            release()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Context) and vars(self) == vars(other))

    def __hash__(self) -> int:
        return hash((self.device_type, self.device_id))

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __enter__(self) -> Context:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])


# A device that pools its memory adds a function here when it is opened.
CACHE_RELEASERS: dict[Context, Callable[[], None]] = {}


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


_entered: ContextVar[tuple[Context, ...]] = ContextVar("contexts", default=(cpu(),))


def current_context() -> Context:
    return _entered.get()[-1]


def set_base_context(ctx: Context) -> None:
    """Choose the default outside any `with` block."""
    _entered.set((ctx, *_entered.get()[1:]))


def as_context(ctx: Context | None) -> Context:
    if ctx is None:
        return current_context()
    if not isinstance(ctx, Context):
        raise TypeError(f"ctx must be a Context, such as mx.cpu(), not {ctx!r}")
    return ctx


def same_memory(first: Context, second: Context) -> bool:
    return first == second or "gpu" not in (first.device_type, second.device_type)


def require_one_device(ctx: Context, others: Iterable[Context]) -> None:
    for other in others:
        if other is not ctx and not same_memory(ctx, other):
            raise MXNetError(
                f"an array on {other} cannot be used on {ctx}",
                f"move it with as_in_context(mx.{ctx})",
            )
