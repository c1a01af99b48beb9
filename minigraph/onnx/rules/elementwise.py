"""Elementwise operators, from their expressions, and operators with no inputs."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minigraph.base import FLOAT32, DType, accumulator_type, is_floating
from minigraph.families.elementwise import Elementwise
from minigraph.families.map import Map
from minigraph.graph.build import DenseFallback
from minigraph.graph.formula import BOOL, Formula, compile_expression, placeholders
from minigraph.graph.op import Op
from minigraph.graph.spec import Shape, broadcast_shapes
from minigraph.onnx.table import Result, by_definition, refuse_if, rule
from minigraph.onnx.tensors import Size, Tensor, arange, constant, node, where
from minigraph.ops.activation import LeakyReLU


def _log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of 1 + x."""
    rounded = (1 + x) - 1
    corrected = node("Log", 1 + x) * where(rounded.equals(x), 1, x / rounded)
    return where(rounded.equals(0), x, corrected)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    a, b = node("Abs", a), node("Abs", b)
    large = node("Max", a, b)
    ratio = where(a.equals(b), 1, node("Min", a, b) / large)
    return large * node("Sqrt", 1 + ratio * ratio)


def _divisor(b: Tensor) -> Tensor:
    """Dividing an integer by 0 would stop the runtime, even in a branch that is not chosen."""
    return b if is_floating(b.dtype) else where(b.equals(0), 1, b)


def _floor(x: Tensor) -> Tensor:
    return node("Floor", x) if is_floating(x.dtype) else x


def _fmod(a: Tensor, b: Tensor) -> Tensor:
    return node("Mod", a, b, fmod=1) if is_floating(a.dtype) else a - a / _divisor(b) * b


_SAME = "abs exp log tanh sqrt erf pow sin cos tan asin acos atan sinh cosh asinh acosh atanh"
# The meaning of each instruction of a formula.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(node, name.title()) for name in f"{_SAME} sigmoid softplus".split()},
    **{"add": operator.add, "subtract": operator.sub, "multiply": operator.mul},
    **{"negative": operator.neg, "less": operator.lt, "less_equal": operator.le},
    **{"and": operator.and_, "or": operator.or_, "not": operator.invert, "where": where},
    **{"log1p": _log1p, "hypot": _hypot, "floor": _floor, "fmod": _fmod, "equal": Tensor.equals},
    "not_equal": lambda a, b: ~a.equals(b),
    "divide": lambda a, b: a / _divisor(b),
    "trunc": lambda x: where(x < 0, -_floor(-x), _floor(x)),
    "expm1": lambda x: node("Tanh", x / 2) * (node("Exp", x) + 1),
    "cbrt": lambda x: node("Sign", x) * node("Abs", x) ** (1 / 3),
    "log2": lambda x: node("Log", x) / math.log(2),
    "log10": lambda x: node("Log", x) / math.log(10),
    "erfc": lambda x: 1 - node("Erf", x),
    "decay": lambda x: node("Exp", -x),
    "normal_cdf": lambda x: (node("Erf", x / math.sqrt(2)) + 1) * 0.5,
}
# These operators' expressions call functions that ONNX lacks.
WITHOUT_FUNCTIONS = ("gamma", "gammaln")


def _evaluate(
    formula: Formula, constants: bytes, inputs: Sequence[Tensor], sizes: Sequence[Size] = ()
) -> list[Tensor]:
    values: list[Tensor] = []
    for kind, dtype, args, value in formula.instructions:
        if kind == "input":
            values.append(inputs[value])
        elif kind in ("literal", "constant"):
            values.append(
                constant(value if kind == "literal" else np.frombuffer(constants)[value], dtype)
            )
        elif kind == "index":
            values.append(arange(math.prod(sizes)).reshape(*sizes))
        elif kind == "cast":
            values.append(values[args[0]].cast(dtype))
        else:
            refuse_if(kind not in _FUNCTIONS, f"ONNX has no function {kind}")
            values.append(_FUNCTIONS[kind](*(values[arg] for arg in args)))
    return [values[result] for result in formula.results]


def by_expression(op: Elementwise, dtype: DType, inputs: Sequence[Tensor]) -> Tensor:
    expression = op.scalar(*placeholders(len(inputs)))
    formula, constants, read = compile_expression([expression], [x.dtype for x in inputs], dtype)
    sizes = inputs[0].sizes if inputs else ()
    refuse_if(formula.reads_index and (op.broadcasts or not inputs), "it reads its position")
    (result,) = _evaluate(formula, constants, [inputs[at] for at in read], sizes)
    for at, unread in enumerate(inputs):
        if at not in read and (op.broadcasts or not read):
            result = result.expand(*unread.sizes)
    return result


@rule(Map)
def _map(op: Map, out: Result, *inputs: Tensor) -> list[Tensor]:
    reads_index = op.formula.reads_index
    results = _evaluate(op.formula, op.constants, inputs, out.sizes if reads_index else ())
    is_whole = reads_index or broadcast_shapes((), *(x.shape for x in inputs)) == out.shape
    # A result of several may read only the smaller inputs.
    return results if is_whole and len(results) == 1 else [x.expand(*out.sizes) for x in results]


# Runtimes fuse these nodes with their neighbours. Integers are left to the expressions.
_PLAIN = {
    **{"relu": "Relu", "sigmoid": "Sigmoid", "softsign": "Softsign", "ceil": "Ceil"},
    **{"_maximum broadcast_maximum": "Max", "_minimum broadcast_minimum": "Min"},
}
_ACTIVATIONS = {**_PLAIN, "tanh": "Tanh", "softrelu": "Softplus"}


def _plain(kind: str, op: Op, out: Result, *inputs: Tensor) -> Tensor | None:
    return node(kind, *inputs) if is_floating(out.dtype) else None


for _names, _kind in _PLAIN.items():
    rule(_names)(functools.partial(_plain, _kind))


@rule("Activation")
def _activation(op: Any, out: Result, x: Tensor) -> Tensor | None:
    return _plain(_ACTIVATIONS[op.act_type], op, out, x)


@rule("_maximum_scalar _minimum_scalar")
def _bounded(op: Any, out: Result, x: Tensor) -> Tensor | None:
    return _plain(op.name[1:4].title(), op, out, x, constant(op.scalar_, x.dtype))


@rule("clip")
def _clip(op: Any, out: Result, x: Tensor) -> Tensor | None:
    return x.clip(op.a_min, op.a_max) if is_floating(x.dtype) and op.a_min <= op.a_max else None


@rule("LeakyReLU")
def _leaky_relu(op: LeakyReLU, out: Result, x: Tensor, *gamma: Tensor) -> Tensor | None:
    x = x.widened()
    if op.act_type == "prelu":
        # One axis of gamma runs along the channels; several line up with the data's first axes.
        own = gamma[0].rank
        slopes = gamma[0].unsqueeze(*range(own, x.rank - (own == 1)))
        return node("PRelu", x, slopes.cast(x.dtype))
    if op.act_type in ("leaky", "elu"):
        return node("Elu" if op.act_type == "elu" else "LeakyRelu", x, alpha=float(op.slope))
    if op.act_type == "gelu":
        return x * _FUNCTIONS["normal_cdf"](x)
    return node("Selu", x) if op.act_type == "selu" else None


@rule("add_n")
def _add_n(op: Op, out: Result, *terms: Tensor) -> Tensor:
    return functools.reduce(operator.add, (x.cast(accumulator_type(x.dtype)) for x in terms))


@rule("where")
def _where(op: Op, out: Result, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    chosen = condition.cast(BOOL).unsqueeze(*range(condition.rank, x.rank))
    return where(chosen, *(each.cast(accumulator_type(x.dtype)) for each in (x, y)))


@rule("cast_storage MakeLoss make_loss amp_cast amp_multicast", DenseFallback)
def _unchanged(op: Op, out: Result, *inputs: Tensor) -> Sequence[Tensor]:
    return inputs


@rule("Dropout")
def _dropout(op: Any, out: Result, x: Tensor) -> Tensor | None:
    return x if op.mode == "training" else None


@dataclass(frozen=True)
class Draw(Op):
    """What a definition gets when it asks for uniform draws."""

    shape: Shape


@rule(Draw)
def _draw(op: Draw, out: Result) -> Tensor:
    return node("RandomUniformLike", constant(0, FLOAT32).expand(*out.sizes))


by_definition("_zeros _ones _full _arange _linspace _eye _contrib_arange_like")
by_definition("_random_uniform _random_normal _random_exponential _random_randint")
by_definition("_random_uniform_like _random_normal_like _random_exponential_like")
by_definition("_sample_uniform _sample_normal _sample_exponential")
