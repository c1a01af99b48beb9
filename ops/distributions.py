"""Random distributions. Each operator is a pure function of the call's key, and has no gradient.

A distribution gives up to three operators: `_random_NAME` draws an array of a shape,
`_random_NAME_like` one like its input, and `_sample_NAME` takes its parameters as arrays.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from minigraph.base import FLOAT32, FLOAT64, Array, DType
from minigraph.families.host import NumPyOp
from minigraph.families.map import cast, elementwise, full
from minigraph.graph import expr
from minigraph.graph.attributes import require
from minigraph.graph.build import apply, reshape
from minigraph.graph.expr import Expr, Operand, where
from minigraph.graph.node import Entry
from minigraph.graph.op import Mode, Op, Shapes, Types
from minigraph.graph.registry import register, register_row
from minigraph.graph.spec import Shape, TensorSpec, check_shape, merge_shapes
from minigraph.ops.creation import Source
from minigraph.ops.rules import FloatOp, call

Parameters = Sequence[Entry | float]
_SEED_WORDS = 4  # of 24 bits each
_LARGEST_RATE = 2.0**62  # that NumPy's Poisson sampler takes


def fine_uniform(mode: Mode, shape: Shape) -> Entry:
    """48 random bits, as a float64 in [0, 1)."""
    draws = [mode.uniform(shape, FLOAT64) for _ in range(2)]
    return elementwise(lambda high, low: high + low * 2.0**-24, *draws)


def _mapped(function: Callable[..., Operand], operands: Parameters, dtype: DType) -> Entry:
    """`elementwise`, where some of the operands are numbers."""

    def of_entries(*values: Expr) -> Operand:
        rest = iter(values)
        return function(*[next(rest) if isinstance(x, Entry) else x for x in operands])

    return elementwise(of_entries, *[x for x in operands if isinstance(x, Entry)], dtype=dtype)


@dataclass(frozen=True)
class _Distribution(Op):
    """Its fields are the distribution's parameters."""

    limits: ClassVar[str] = ""  # what `is_valid` asks, in words

    @staticmethod
    def is_valid(*args: Any, **kwargs: Any) -> Any:
        """From the parameters, as numbers, arrays or expressions."""
        return True

    @staticmethod
    def sample(*args: Any, **kwargs: Any) -> Any:
        """From a NumPy generator and an array for each parameter, a draw for each element."""
        raise NotImplementedError

    @classmethod
    def draw(cls, mode: Mode, shape: Shape, dtype: DType, parameters: Parameters) -> Entry:
        """By default on the host, since most samplers reject draws until one will do."""
        arrays = [x if isinstance(x, Entry) else full((), FLOAT64, x) for x in parameters]
        seed = mode.uniform((_SEED_WORDS,), FLOAT64)
        return cast(apply(_OnHost(cls, shape), seed, *arrays), dtype)


@dataclass(frozen=True)
class _OnHost(NumPyOp):
    distribution: type[_Distribution]
    shape: Shape

    def result_specs(self, inputs: Sequence[TensorSpec]) -> Sequence[TensorSpec]:
        return [TensorSpec(self.shape, FLOAT64)]

    def forward(self, seed: Array, *parameters: Array) -> Any:
        generator = np.random.default_rng((seed * 2**24).astype(int))
        valid = self.distribution.is_valid(*parameters) & np.isfinite(parameters).all(0)
        arrays = [np.broadcast_to(np.where(valid, each, 1), self.shape) for each in parameters]
        return np.where(valid, self.distribution.sample(generator, *arrays), np.nan)


def _poisson(generator: np.random.Generator, rate: Array) -> Array:
    """Beyond the largest rate, the spread is under a billionth of the mean, and is normal."""
    result = np.array(generator.poisson(np.fmin(rate, _LARGEST_RATE)), FLOAT64)
    huge = rate > _LARGEST_RATE
    result[huge] = generator.normal(rate[huge], np.sqrt(rate[huge]))
    return result


@dataclass(frozen=True)
class _Uniform(_Distribution):
    """Draws from [low, high)."""

    low: float = 0.0
    high: float = 1.0

    @classmethod
    def draw(cls, mode: Mode, shape: Shape, dtype: DType, parameters: Parameters) -> Entry:
        def spread(draw: Expr, low: Operand, high: Operand) -> Expr:
            value = expr.rounded(low + draw * (high - low))
            return where(value == expr.rounded(high), low, value)  # it was rounded up to the end

        return _mapped(spread, [fine_uniform(mode, shape), *parameters], dtype)


@dataclass(frozen=True)
class Normal(_Distribution):
    """Normal draws, from a mean and a standard deviation."""

    limits = "scale is a standard deviation, and must be at least 0"

    loc: float = 0.0
    scale: float = 1.0

    @staticmethod
    def is_valid(loc: Any, scale: Any) -> Any:
        return scale >= 0

    @classmethod
    def draw(cls, mode: Mode, shape: Shape, dtype: DType, parameters: Parameters) -> Entry:
        def box_muller(first: Expr, second: Expr, loc: Operand, scale: Operand) -> Expr:
            radius = expr.sqrt(-2 * expr.log1p(-first))
            return loc + scale * radius * expr.cos(2 * math.pi * second)

        draws = fine_uniform(mode, shape), mode.uniform(shape, FLOAT64)
        return _mapped(box_muller, [*draws, *parameters], dtype)


@dataclass(frozen=True)
class _Exponential(_Distribution):
    """Exponential draws with the mean 1 / lam."""

    limits = "lam must be positive"

    lam: float = 1.0

    @staticmethod
    def is_valid(lam: Any) -> Any:
        return lam > 0

    @classmethod
    def draw(cls, mode: Mode, shape: Shape, dtype: DType, parameters: Parameters) -> Entry:
        def inverted(draw: Expr, lam: Operand) -> Expr:
            return where(cls.is_valid(lam), -expr.log1p(-draw) / lam, math.nan)

        return _mapped(inverted, [fine_uniform(mode, shape), *parameters], dtype)


@dataclass(frozen=True)
class _Gamma(_Distribution):
    """Gamma draws with the shape alpha and the scale beta."""

    limits = "alpha and beta must be positive"

    alpha: float = 1.0
    beta: float = 1.0

    @staticmethod
    def is_valid(alpha: Any, beta: Any) -> Any:
        return (alpha > 0) & (beta > 0)

    @staticmethod
    def sample(generator: np.random.Generator, alpha: Array, beta: Array) -> Any:
        return generator.gamma(alpha, beta)


@dataclass(frozen=True)
class _Poisson(_Distribution):
    """Poisson draws with the mean lam."""

    limits = "lam must be at least 0"
    sample = staticmethod(_poisson)

    lam: float = 1.0

    @staticmethod
    def is_valid(lam: Any) -> Any:
        return lam >= 0


@dataclass(frozen=True)
class _NegativeBinomial(_Distribution):
    """Counts of the failures before k successes, where a success has the probability p."""

    limits = "k must be positive, and p in (0, 1]"

    k: float = 1
    p: float = 1.0

    @staticmethod
    def is_valid(k: Any, p: Any) -> Any:
        return (k > 0) & (p > 0) & (p <= 1)

    @staticmethod
    def sample(generator: np.random.Generator, k: Array, p: Array) -> Any:
        return _poisson(generator, np.asarray(generator.gamma(k, (1 - p) / p)))


@dataclass(frozen=True)
class _GeneralizedNegativeBinomial(_Distribution):
    """Negative binomial draws with the mean mu and the variance mu + alpha * mu ** 2."""

    limits = "mu and alpha must be at least 0"

    mu: float = 1.0
    alpha: float = 1.0

    @staticmethod
    def is_valid(mu: Any, alpha: Any) -> Any:
        return (mu >= 0) & (alpha >= 0)

    @staticmethod
    def sample(generator: np.random.Generator, mu: Array, alpha: Array) -> Any:
        factors = np.where(alpha > 0, generator.gamma(1 / alpha, alpha), 1)
        return _poisson(generator, np.asarray(mu * factors))


@dataclass(frozen=True)
class _WithNumbers(Op):
    distribution: ClassVar[type[_Distribution]]

    def parameters(self) -> dict[str, float]:
        return {each.name: vars(self)[each.name] for each in dataclasses.fields(self.distribution)}

    def __post_init__(self) -> None:
        values = self.parameters()
        given = " and ".join(f"{name}={value:g}" for name, value in values.items())
        cause = f"it cannot draw with {given}: {self.distribution.limits}"
        require(self.distribution.is_valid(*values.values()), cause)

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        shape, dtype, _ = mode.results[0]
        return [self.distribution.draw(mode, shape, dtype, [*self.parameters().values()])]


@dataclass(frozen=True)
class _OfShape(_WithNumbers, Source):
    shape: tuple[int, ...] | None = None
    ctx: str = ""
    dtype: DType | None = None


class _Like(_WithNumbers, FloatOp):
    pass


@dataclass(frozen=True)
class _WithArrays(Op):
    distribution: ClassVar[type[_Distribution]]

    shape: tuple[int, ...] | None = None
    dtype: DType | None = None

    def __post_init__(self) -> None:
        require(0 not in check_shape(self.shape or ()), "shape needs positive sizes")

    def infer_shape(self, inputs: Shapes, outputs: Shapes) -> tuple[Shapes, Shapes]:
        shape = merge_shapes(*inputs)
        return [shape] * len(inputs), [None if shape is None else shape + (self.shape or ())]

    def infer_type(self, inputs: Types, outputs: Types) -> tuple[Types, Types]:
        return super().infer_type(inputs, [])[0], [self.dtype or FLOAT32]

    def expand(self, inputs: Sequence[Entry], mode: Mode) -> Sequence[Entry] | None:
        (shape, dtype, _), padding = mode.results[0], (1,) * len(self.shape or ())
        arrays = [cast(reshape(entry, entry.shape + padding), FLOAT64) for entry in inputs]
        return [call("BlockGrad", self.distribution.draw(mode, shape, dtype, arrays))]


def _register(name: str, distribution: type[_Distribution], arrays: str, alias: str = "") -> None:
    doc, members = distribution.__doc__, {"distribution": distribution, "__module__": __name__}
    forms = (
        (_OfShape, f"_random_{name} random_{name} {alias}", "They are new at each forward pass."),
        (_Like, f"_random_{name}_like", "They have the data's shape and type."),
    )
    for base, names, more in forms:
        form = type(name, (base, distribution), {"__doc__": f"{doc} {more}", **members})
        register(*names.split())(dataclass(frozen=True)(form))
    register_row(
        type(name, (_WithArrays,), members),
        f"_sample_{name} sample_{name}",
        f"{doc} There are `shape` of them for each element of the parameters.",
        arguments=tuple(arrays.split()),
    )


_register("uniform", _Uniform, "low high", "uniform")
_register("normal", Normal, "mu sigma", "normal")
_register("exponential", _Exponential, "lam")
_register("gamma", _Gamma, "alpha beta")
_register("poisson", _Poisson, "lam")
_register("negative_binomial", _NegativeBinomial, "k p")
_register("generalized_negative_binomial", _GeneralizedNegativeBinomial, "mu alpha")
