"""A device's cuBLAS and cuDNN, each opened when a layer first asks for it."""

from __future__ import annotations

from typing import TypeVar, cast

from minigraph.cuda.cublas import Cublas, Product
from minigraph.cuda.cudnn import Convolution, Cudnn
from minigraph.cuda.device import Device
from minigraph.cuda.library import Call, Library, Unavailable
from minigraph.runtime.backend import Step
from minigraph.runtime.program import warn_once

Kind = TypeVar("Kind", bound=Library)


class Libraries:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._opened: dict[type[Library], Library | str] = {}

    def _open(self, kind: type[Library]) -> Library | str:
        """The library, or why it cannot be used."""
        with self._device, self._device.lock:
            if kind not in self._opened:
                try:
                    self._opened[kind] = kind.open(self._device)
                except Unavailable as problem:
                    self._opened[kind] = str(problem)
            return self._opened[kind]

    def get(self, kind: type[Kind]) -> Kind | None:
        if isinstance(opened := self._open(kind), str):
            warn_once(
                f"{kind.name} cannot be used, so slower kernels run in its place: {opened}. "
                "To fix: install minigraph's extra 'cuda', or for CUDA 12 nvidia-cudnn-cu12."
            )
            return None
        return cast(Kind, opened)

    def ask_cudnn(self, layer: Convolution) -> Convolution | None:
        """The layer with its workspace, or None if cuDNN is absent or declines it."""
        cudnn = self.get(Cudnn)
        with self._device, self._device.lock:
            return cudnn.with_workspace(layer) if cudnn else None

    def prepare(self, step: Step) -> Call | None:
        """The call that runs a step, if it is a library's."""
        op = step.node.op
        kind = Cublas if isinstance(op, Product) else Cudnn if isinstance(op, Convolution) else None
        library = self.get(kind) if kind else None
        return library.prepare(op, step) if library else None

    def describe(self) -> str:
        opened = {kind.name: self._open(kind) for kind in (Cublas, Cudnn)}
        return ", ".join(
            f"no {name} ({each})" if isinstance(each, str) else f"{name} {each.version}"
            for name, each in opened.items()
        )
