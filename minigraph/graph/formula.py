"""Formulas: expressions with types, as flat lists of instructions, and their NumPy meaning."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import (
    ELEMENT_TYPES,
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    fits_int64,
    is_floating,
    is_storage_only,
)
from minigraph.graph.expr import Expr, Operand, constant
from minigraph.graph.spec import Shape

BOOL = np.dtype(bool)


def _from_math(function: Callable[[float], float]) -> Callable[[Array], Array]:
    each = np.frompyfunc(function, 1, 1)
    return lambda x: np.asarray(each(x), x.dtype)


def _gamma(x: float) -> float:
    """Python raises errors where C gives these values."""
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.copysign(math.inf, x) if x > -1 else math.nan


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _uniform(key: Array, stream: Array, index: Array) -> Array:
    """The counter-based generator of `scalar.h`: 24 bits of a SplitMix64 sequence."""

    def mix(state: Array, steps: Array) -> Array:
        bits = state + (steps.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        return np.asarray(bits ^ (bits >> np.uint64(31)))

    bits = mix(mix(key.astype(np.uint64), stream), index)
    return (bits >> np.uint64(40)).astype(np.float32) * np.float32(2**-24)


def _quotient(a: Array, b: Array) -> Array:
    """Rounded towards zero. A result beyond int64 saturates, as a float does when it is cast."""
    fits = (b != 0) & ((b != -1) | (a != -(1 << 63)))
    return np.where(fits, (a - np.fmod(a, b)) // b, cast_array(a / b, INT64))


def _power(a: Array, b: Array) -> Array:
    """It wraps round, as products do. A negative power of -1 depends only on its parity."""
    inverse = _quotient(np.ones_like(a), a)
    return np.where(b < 0, np.where(b % 2, inverse, abs(inverse)), np.power(a, b.clip(0)))


# Compiled kernels call these for every element, never as vector functions, so that no result
# depends on its position. Their last bits may differ between back ends.
FROM_LIBM = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("log2", "log10", "pow", "fmod", "hypot", "erfc", "tgamma", "lgamma"),
)
# What each instruction means. Renderers give the same names a meaning in C.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("add", "subtract", "multiply", "divide", "negative", "abs", "where"),
            *("less", "less_equal", "equal", "not_equal"),
            *("exp", "expm1", "log", "log1p", "tanh", "sqrt", "cbrt", "floor", "trunc"),
        )
    },
    **{name: getattr(np, name) for name in FROM_LIBM if hasattr(np, name)},
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    # numpy.power takes a square root for an exponent of 0.5, which differs at -inf and -0.
    "pow": lambda base, exponent: np.float_power(base, exponent).astype(base.dtype),
    "erf": _from_math(math.erf),
    "erfc": _from_math(math.erfc),
    "tgamma": _from_math(_gamma),
    "lgamma": _from_math(_log_gamma),
    "decay": lambda x: np.exp(-x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(x, 0),
    "normal_cdf": _from_math(lambda x: math.erfc(-x * math.sqrt(0.5)) / 2),
    "uniform": _uniform,
}
# Where the meaning differs on int64.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {**FUNCTIONS, "divide": _quotient, "pow": _power}
_ON_INTEGERS |= {"floor": np.copy, "trunc": np.copy}
_COMPARISONS = {"less", "less_equal", "equal", "not_equal"}
_LOGIC = {"and", "or", "not"}
_EXACT_ON_INTEGERS = {
    *("input", "literal", "constant", "index", "rounded", "floor", "trunc", "fmod"),
    *("add", "subtract", "multiply", "negative", "abs", "where", *_COMPARISONS, *_LOGIC),
}
_CHEAP = {*_EXACT_ON_INTEGERS, "cast", "divide", "sqrt"} - {"fmod"}


class Instruction(NamedTuple):
    """`args` number earlier instructions. `value` is a literal, or numbers an input or constant."""

    kind: str
    dtype: DType
    args: tuple[int, ...] = ()
    value: int = 0


class Formula(NamedTuple):
    """All that a map kernel is specialised on. The values of its constants are kept apart."""

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @property
    def is_cheap(self) -> bool:
        """Whether it is all single instructions, so that memory sets its speed."""
        return all(step.kind in _CHEAP for step in self.instructions)

    @property
    def is_polynomial(self) -> bool:
        """Whether it only adds and multiplies floats, and divides them by constants."""
        steps = self.instructions
        return all(
            step.kind in ("input", "literal", "constant", "add", "subtract", "multiply", "negative")
            or (step.kind == "divide" and steps[step.args[1]].kind in ("literal", "constant"))
            or (step.kind == "cast" and step.dtype in (FLOAT32, FLOAT64))
            for step in steps
        )

    @property
    def reads_index(self) -> bool:
        return any(step.kind == "index" for step in self.instructions)

    def evaluate(self, inputs: Sequence[Array], constants: bytes, shape: Shape) -> list[Array]:
        """The reference meaning, for inputs that broadcast to `shape`."""
        last_reader = {arg: at for at, step in enumerate(self.instructions) for arg in step.args}
        values: dict[int, Array] = {}
        for at, (kind, dtype, args, value) in enumerate(self.instructions):
            if kind == "input":
                values[at] = inputs[value]
            elif kind == "literal":
                values[at] = np.asarray(value, dtype)
            elif kind == "constant":
                values[at] = cast_array(np.frombuffer(constants)[value], dtype)
            elif kind == "index":
                values[at] = np.arange(math.prod(shape), dtype=dtype).reshape(shape)
            elif kind == "cast":
                values[at] = cast_array(values[args[0]], dtype)
            else:
                function = (_ON_INTEGERS if dtype == INT64 else FUNCTIONS)[kind]
                values[at] = np.asarray(function(*[values[arg] for arg in args]))
            for arg in set(args):
                if last_reader[arg] == at and arg not in self.results:
                    del values[arg]
        return [values[result] for result in self.results]


def cast_array(values: Any, dtype: DType) -> Array:
    """Cast as every back end does: to float16 through float32, and to integers through int64."""
    array = np.asarray(values)
    if array.dtype.kind == "f" and not is_floating(dtype) and dtype != BOOL:
        limit = 2.0**63 - 1024  # the largest float64 that is an int64
        wide = np.nan_to_num(array.astype(FLOAT64))
        array = np.where(wide == -(2.0**63), wide, wide.clip(-limit, limit)).astype(INT64)
    elif is_storage_only(dtype) and array.dtype != dtype:
        array = array.astype(FLOAT32, copy=False)
    return np.asarray(array.astype(dtype, copy=False))


def working_type(*dtypes: DType) -> DType:
    """The floating-point type in which arithmetic on these types is done."""
    return FLOAT64 if any(ELEMENT_TYPES[d].working == FLOAT64 for d in dtypes) else FLOAT32


class FormulaBuilder:
    """Collects instructions, each once."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._numbers: dict[Instruction, int] = {}
        self._constants = bytearray()

    def add(self, kind: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> int:
        instruction = Instruction(kind, dtype, args, value)
        number = self._numbers.setdefault(instruction, len(self.instructions))
        if number == len(self.instructions):
            self.instructions.append(instruction)
        return number

    def add_constant(self, packed: bytes, dtype: DType) -> int:
        # Equal constants stay apart, or the kernel would depend on their values.
        self._constants += packed
        return self.add("constant", dtype, value=len(self._constants) // 8 - 1)

    def add_number(self, value: float, dtype: DType) -> int:
        """A constant is a float64, so an int64 that needs more bits is the sum of two."""
        if dtype != INT64 or float(value) == value:
            return self.add_constant(struct.pack("d", value), dtype)
        parts = [self.add_number(part, dtype) for part in (value - value % 2048, value % 2048)]
        return self.add("add", dtype, tuple(parts))

    def cast(self, number: int, dtype: DType) -> int:
        source = self.instructions[number].dtype
        if source == dtype:
            return number
        if (is_storage_only(source) or is_storage_only(dtype)) and FLOAT32 not in (source, dtype):
            number = self.add("cast", FLOAT32, (number,))
        return self.add("cast", dtype, (number,))

    def inline(self, formula: Formula, constants: bytes, inputs: Sequence[int]) -> list[int]:
        """Append `formula`, reading the instructions `inputs`, and return its results."""
        numbers: list[int] = []
        for kind, dtype, args, value in formula.instructions:
            if kind == "input":
                numbers.append(inputs[value])
            elif kind == "constant":
                numbers.append(self.add_constant(constants[8 * value : 8 * value + 8], dtype))
            else:
                numbers.append(self.add(kind, dtype, tuple([numbers[a] for a in args]), value))
        return [numbers[result] for result in formula.results]

    def finish(self, results: Sequence[int]) -> tuple[Formula, bytes]:
        return Formula(tuple(self.instructions), tuple(results)), bytes(self._constants)


def placeholders(count: int) -> list[Expr]:
    """Expressions that stand for an element of each input."""
    return [Expr("input", value=number) for number in range(count)]


def compile_expression(
    results: Sequence[Operand], input_types: Sequence[DType], output_type: DType
) -> tuple[Formula, bytes, list[int]]:
    """Type some expressions. Return their formula, its constants, and the inputs that it reads."""
    roots = [constant(result) for result in results]
    order = post_order(roots)
    read = sorted({node.value for node in order if node.kind == "input"})
    dtypes = [output_type, *(input_types[number] for number in read)]
    work = INT64 if _stays_integral(order, roots, dtypes) else working_type(*dtypes)

    builder = FormulaBuilder()
    numbers: dict[int, int] = {}
    for node in order:
        kind, args = node.kind, [numbers[id(arg)] for arg in node.args]
        if kind == "input":
            number = builder.add(kind, input_types[node.value], value=read.index(node.value))
        elif kind == "literal":
            number = builder.add(kind, work, value=node.value)
        elif kind == "constant":
            number = builder.add_number(node.value, work)
        elif kind == "index":
            number = builder.add(kind, INT64)
        elif kind == "rounded":
            number = builder.cast(args[0], output_type)
        else:
            argument_types, result_type = _signature(kind, len(args), work)
            typed = tuple(map(builder.cast, args, argument_types))
            number = builder.add(kind, result_type, typed)
        numbers[id(node)] = number
    return *builder.finish([builder.cast(numbers[id(root)], output_type) for root in roots]), read


def _signature(kind: str, count: int, work: DType) -> tuple[list[DType], DType]:
    if kind in _LOGIC:
        return [BOOL] * count, BOOL
    if kind == "where":
        return [BOOL, work, work], work
    if kind == "uniform":
        return [INT64] * count, FLOAT32
    return [work] * count, BOOL if kind in _COMPARISONS else work


def _stays_integral(order: Sequence[Expr], roots: Sequence[Expr], dtypes: Sequence[DType]) -> bool:
    """A quotient or a power may have a fraction, so it must come last, where that is dropped."""
    is_truncated = len(roots) == 1 and roots[0].kind in ("divide", "pow")
    return not any(map(is_floating, dtypes)) and all(
        node.kind in _EXACT_ON_INTEGERS and (node.kind != "constant" or fits_int64(node.value))
        for node in (order[:-1] if is_truncated else order)
    )


def post_order(roots: Sequence[Expr]) -> list[Expr]:
    order: list[Expr] = []
    seen: set[int] = set()  # by id, since == on expressions builds an expression
    stack = [(root, False) for root in roots]
    while stack:
        node, args_done = stack.pop()
        if args_done:
            order.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            stack.append((node, True))
            stack.extend([(arg, False) for arg in reversed(node.args)])
    return order
