"""The casts that MXNet's automatic mixed precision puts into a graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from minigraph.base import FLOAT16, FLOAT32, DType
from minigraph.families.elementwise import differentiable_cast
from minigraph.graph.attributes import MAX_ITEMS, require
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import merge_shapes

_MIXED = (FLOAT16, FLOAT32)  # from narrow to wide


@dataclass(frozen=True)
class _Casts(Op):
    """Each output is its input, in the type that `infer_type` gives."""

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shapes = list(map(merge_shapes, inputs, outputs))
        return shapes, shapes

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return list(map(differentiable_cast, inputs, (spec.dtype for spec in mode.results)))


@register("amp_cast")
@dataclass(frozen=True)
class AmpCast(_Casts):
    """Convert float16 or float32 to `dtype`, and leave other types alone. Saving removes it."""

    dtype: DType

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [self.dtype if inputs[0] in _MIXED else inputs[0]]


@register("amp_multicast")
@dataclass(frozen=True)
class AmpMulticast(_Casts):
    """Convert the float16 and float32 inputs to the widest type among them, or with `cast_narrow`
    to the narrowest, and leave other types alone. Saving removes it."""

    variadic = True

    num_outputs: int
    cast_narrow: bool = False

    def __post_init__(self) -> None:
        require(0 < self.num_outputs <= MAX_ITEMS, f"num_outputs must be from 1 to {MAX_ITEMS}")

    def input_names(self) -> Sequence[str]:
        return [f"data_{number}" for number in range(self.num_outputs)]

    def output_names(self) -> Sequence[str]:
        return [f"output{number}" for number in range(self.num_outputs)]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        if any(dtype is None for dtype in inputs):
            return [], []
        present = [dtype for dtype in _MIXED if dtype in inputs]
        chosen = 0 if self.cast_narrow else -1
        return [], [present[chosen] if dtype in _MIXED else dtype for dtype in inputs]
