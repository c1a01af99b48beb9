"""The base of operators that fit no kernel family, and are plain NumPy functions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import FLOAT32, Array, MXNetError, is_storage_only
from minigraph.graph.build import apply_all
from minigraph.graph.node import Entry
from minigraph.graph.op import Op, Output
from minigraph.graph.spec import TensorSpec


@dataclass(frozen=True)
class NumPyOp(Op):
    """Define `forward`, `backward`, and any rule whose default does not fit.

    It runs on the host on every back end. float16 arrays arrive as float32.
    """

    # What `backward` reads. What it does not read arrives as None, and need not be kept.
    keeps_inputs: ClassVar[bool] = True
    keeps_outputs: ClassVar[bool] = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """From one array for each input, the output or a tuple of outputs."""
        raise MXNetError("it has no kernel", "define forward")

    def backward(self, *args: Any, **kwargs: Any) -> Any:
        """From (*output gradients, *inputs, *outputs), the input's gradient or a tuple of them.

        None in the tuple is a gradient of zero.
        """

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        _store(self.forward(*map(_widened, inputs)), outputs, "forward")

    def gradient(
        self, inputs: Sequence[Entry], outputs: Sequence[Entry], heads: Sequence[Entry]
    ) -> Sequence[Entry | None]:
        if type(self).backward is NumPyOp.backward:
            raise MXNetError("it has no gradient", "define backward, or bind with grad_req='null'")
        kept = [*(inputs if self.keeps_inputs else ()), *(outputs if self.keeps_outputs else ())]
        specs = tuple(TensorSpec(entry.shape, entry.dtype) for entry in inputs)
        return apply_all(NumPyGradient(self, specs), [*heads, *kept], specs)


@dataclass(frozen=True)
class NumPyGradient(Op):
    op: NumPyOp
    specs: tuple[TensorSpec, ...]

    def output_names(self) -> Sequence[str]:
        return self.op.input_names()

    def compute(self, inputs: Sequence[Array], outputs: Sequence[Output]) -> None:
        op, arrays = self.op, map(_widened, inputs)
        kept = [True] * op.count_outputs() + [op.keeps_inputs] * len(self.specs)
        kept += [op.keeps_outputs] * op.count_outputs()
        _store(op.backward(*(next(arrays) if each else None for each in kept)), outputs, "backward")


def _widened(array: Array) -> Array:
    return array.astype(FLOAT32) if is_storage_only(array.dtype) else array


def _store(results: Any, outputs: Sequence[Output], function: str) -> None:
    results = results if isinstance(results, tuple | list) else [results]
    if len(results) != len(outputs):
        raise MXNetError(f"{function} returned {len(results)} arrays, not {len(outputs)}")
    if len(results) > 1:  # a result may be a view of an input that another output overwrites
        results = [result if result is None else np.array(result) for result in results]
    for result, output in zip(results, outputs, strict=True):
        if result is None and function == "backward":
            result = np.zeros_like(output.array)
        if result is None or np.shape(result) != output.array.shape:
            found = None if result is None else f"shape {np.shape(result)}"
            raise MXNetError(
                f"{function} returned {found}, where the rules promise {output.array.shape}"
            )
        output.store(result)
