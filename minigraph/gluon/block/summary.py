"""A table of the layers that a batch passes through."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from minigraph.gluon.block.nesting import leaves
from minigraph.gluon.parameter import Parameter
from minigraph.ndarray.ndarray import NDArray
from minigraph.symbol.symbol import Symbol

_ROW = "{:>20}  {:>42} {:>15}"


def summarise(network: Any, inputs: Sequence[Any]) -> str:
    rows = [_ROW.format("Input", _shapes(inputs), 0)]
    used: list[Parameter] = []

    def note(block: Any, args: Any, outputs: Any) -> None:
        if not any(isinstance(x, Symbol) for x in leaves([outputs])):  # not a search for shapes
            own = list(block.params.values())
            used.extend(own)
            name = f"{type(block).__name__}-{len(rows)}"
            rows.append(_ROW.format(name, _shapes(outputs), _count(own)))

    blocks: list[Any] = []
    network.apply(blocks.append)
    with contextlib.ExitStack() as undo:
        for block in dict.fromkeys(blocks):
            if getattr(block, "_active", False):  # a compiled graph calls no hooks
                undo.callback(setattr, block, "_active", True)
                block._active = False
            if not block._is_only_a_container:
                undo.enter_context(block.register_forward_hook(note))
        network(*inputs)

    total, unique = _count(used), _count(list(set(used)))
    trainable = _count([param for param in used if param.grad_req != "null"])
    return "\n".join(
        [
            *("-" * 80, _ROW.format("Layer (type)", "Output Shape", "Param #"), "=" * 80),
            *(*rows, "=" * 80, "Parameters in forward computation graph, duplicate included"),
            f"   Total params: {total}",
            f"   Trainable params: {trainable}",
            f"   Non-trainable params: {total - trainable}",
            f"Shared params in forward computation graph: {total - unique}",
            f"Unique parameters in model: {unique}",
            "-" * 80,
        ]
    )


def _count(params: Sequence[Parameter]) -> int:
    return sum(param._data[0].size for param in params if param._data)


def _shapes(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(
            f"[{_shapes(each)}]" if isinstance(each, list | tuple) else _shapes(each)
            for each in value
        )
    return str(value.shape if isinstance(value, NDArray) else value)
