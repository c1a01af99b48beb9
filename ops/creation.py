"""Operators with no inputs: constants and ranges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import FLOAT32, FLOAT64, INT64, DType, fits_int64, is_floating
from minigraph.families.map import cast, elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import as_partial_shape, require
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape, with_size


@dataclass(frozen=True)
class Source(Op):
    """Has the fields `shape` and `dtype`. What they leave open is inferred from its readers."""

    arguments: ClassVar[tuple[str, ...]] = ()
    usual_type: ClassVar[DType] = FLOAT32

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [as_partial_shape(vars(self)["shape"] or ())]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return [], [vars(self)["dtype"] or self.usual_type]


@register("_zeros", "_zeros_without_dtype")
@dataclass(frozen=True)
class Zeros(Source):
    """An array of zeros."""

    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None

    def filling(self) -> float:
        return 0

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        return [full(*mode.results[0][:2], self.filling())]


@register("_ones")
class Ones(Zeros):
    """An array of ones."""

    def filling(self) -> float:
        return 1


@register("_full")
@dataclass(frozen=True, kw_only=True)
class Full(Zeros):
    """An array filled with `value`."""

    value: float

    def filling(self) -> float:
        return self.value


def count_steps(start: float, stop: float | None, step: float) -> float:
    """How many steps a range spans. For whole numbers it is exact, and already rounded up."""
    start, stop = (0, start) if stop is None else (start, stop)
    if start % 1 == stop % 1 == step % 1 == 0:
        return -((int(start) - int(stop)) // int(step))
    return (stop - start) / step


@register("_arange")
@dataclass(frozen=True)
class Arange(Source):
    """Evenly spaced values in [start, stop), each `repeat` times.

    With no stop, it is [0, start), or with `infer_range` as many as its readers need.
    """

    start: float
    stop: float | None = None
    step: float = 1.0
    repeat: int = 1
    infer_range: bool = False
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(self.step != 0 and self.repeat > 0, "step cannot be 0, and repeat must be positive")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        if self.stop is None and self.infer_range:
            return [], [(0,)]
        count = count_steps(self.start, self.stop, self.step)
        require(0 < count < math.inf, "the range is empty or endless")
        return [], [(math.ceil(count) * self.repeat,)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (shape, dtype, _), repeat = mode.results[0], float(self.repeat)
        start = 0.0 if self.stop is None and not self.infer_range else self.start
        if not is_floating(dtype) and fits_int64(start) and fits_int64(self.step):
            steps = elementwise(lambda: expr.index() / repeat, dtype=INT64, shape=shape)
            return [elementwise(lambda n: start + n * self.step, steps, dtype=dtype)]
        values = elementwise(
            lambda: start + expr.floor(expr.index() / repeat) * self.step,
            dtype=FLOAT64,
            shape=shape,
        )
        return [cast(values, dtype)]


@register("_linspace")
@dataclass(frozen=True)
class Linspace(Source):
    """`num` evenly spaced values from `start` to `stop`, which `endpoint` includes."""

    start: float
    stop: float
    num: int
    endpoint: bool = True
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(self.num > 0, "num must be positive")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [(self.num,)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (shape, dtype, _), steps = mode.results[0], float(max(self.num - self.endpoint, 1))
        step, at = (self.stop - self.start) / steps, expr.index()
        values = elementwise(
            lambda: expr.where(at == steps, self.stop, self.start + at * step),
            dtype=FLOAT64,
            shape=shape,
        )
        return [cast(values, dtype)]


def numbers_along(shape: Shape, axis: int) -> Entry:
    """0, 1, 2 and so on along one axis, as int64 that broadcasts to `shape`."""
    along = with_size((1,) * len(shape), axis, shape[axis])
    return elementwise(expr.index, dtype=INT64, shape=along)


@register("_eye")
@dataclass(frozen=True)
class Eye(Source):
    """N rows and M columns, by default N, with ones on the diagonal k above the main one."""

    N: int
    M: int = 0
    k: int = 0
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(self.N > 0 and self.M >= 0, "N must be positive, and M cannot be negative")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        return [], [(self.N, self.M or self.N)]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, dtype, _ = mode.results[0]
        places = numbers_along(shape, 0), numbers_along(shape, 1)
        return [
            elementwise(lambda row, column: column - row == float(self.k), *places, dtype=dtype)
        ]
