"""Operators with no inputs: constants, ranges and random draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from minigraph.base import FLOAT32, FLOAT64, INT32, INT64, DType, fits_int64, is_floating
from minigraph.families.map import cast, elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import as_partial_shape, require
from minigraph.graph.expr import Expr
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register
from minigraph.graph.spec import Shape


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


def _fine_uniform(mode: Mode, shape: Shape) -> Entry:
    """48 random bits, as a float64 in [0, 1)."""
    draws = [mode.uniform(shape, FLOAT64) for _ in range(2)]
    return elementwise(lambda high, low: high + low * 2.0**-24, *draws)


@register("_random_uniform", "random_uniform", "uniform")
@dataclass(frozen=True)
class Uniform(Source):
    """Draws from [low, high), anew at each forward pass."""

    low: float = 0.0
    high: float = 1.0
    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, dtype, _ = mode.results[0]

        def spread(draw: Expr) -> Expr:
            value = expr.rounded(self.low + draw * (self.high - self.low))
            return expr.where(
                value == expr.rounded(self.high), self.low, value
            )  # rounded up to the end

        return [elementwise(spread, _fine_uniform(mode, shape), dtype=dtype)]


@register("_random_normal", "random_normal", "normal")
@dataclass(frozen=True)
class Normal(Source):
    """Normal draws with the mean `loc` and the standard deviation `scale`."""

    loc: float = 0.0
    scale: float = 1.0
    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(self.scale >= 0, f"scale is a standard deviation, and cannot be {self.scale}")

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, dtype, _ = mode.results[0]

        def box_muller(first: Expr, second: Expr) -> Expr:
            radius = expr.sqrt(-2 * expr.log1p(-first))
            return self.loc + self.scale * radius * expr.cos(2 * math.pi * second)

        return [
            elementwise(
                box_muller, _fine_uniform(mode, shape), mode.uniform(shape, FLOAT64), dtype=dtype
            )
        ]


@register("_random_randint", "random_randint")
@dataclass(frozen=True)
class RandInt(Source):
    """Whole numbers drawn from [low, high)."""

    usual_type: ClassVar[DType] = INT32

    low: int
    high: int
    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(
            -(2**48) <= self.low < self.high <= 2**48,
            "low must be under high, and both within 2^48 of 0",
        )

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (shape, dtype, _), low, count = (
            mode.results[0],
            float(self.low),
            float(self.high - self.low),
        )
        return [
            elementwise(
                lambda draw: low + expr.floor(draw * count), _fine_uniform(mode, shape), dtype=dtype
            )
        ]
