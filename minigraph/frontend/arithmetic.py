"""Python's operators, and the methods named after operators, for both Symbol and NDArray."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from minigraph.base import numeric_types, require_type
from minigraph.graph.registry import OPERATORS
from minigraph.graph.spec import normalise_axis


class Binary(NamedTuple):
    """The operators behind one function. The spellings decide a node's automatic name."""

    on_numbers: Callable[[Any, Any], Any]
    same_shape: str
    broadcast: str
    scalar: str
    scalar_first: str


def _binary(on_numbers: Callable[[Any, Any], Any], old: str, new: str, commutes: bool) -> Binary:
    first = f"_{'' if commutes else 'R'}{old}Scalar"
    return Binary(on_numbers, f"_{old}", f"broadcast_{new}", f"_{old}Scalar", first)


def _test(on_numbers: Callable[[Any, Any], Any], name: str, mirror: str) -> Binary:
    names = f"_{name}", f"broadcast_{name}", f"_{name}_scalar", f"_{mirror}_scalar"
    return Binary(lambda a, b: int(on_numbers(a, b)), *names)


BINARY = {
    "add": _binary(operator.add, "Plus", "add", commutes=True),
    "subtract": _binary(operator.sub, "Minus", "sub", commutes=False),
    "multiply": _binary(operator.mul, "Mul", "mul", commutes=True),
    "divide": _binary(operator.truediv, "Div", "div", commutes=False),
    "power": _binary(operator.pow, "Power", "power", commutes=False),
    "modulo": _binary(operator.mod, "Mod", "mod", commutes=False),
    "hypot": _binary(math.hypot, "Hypot", "hypot", commutes=True),
    "maximum": _binary(lambda a, b: a if a >= b or a != a else b, "Maximum", "maximum", True),
    "minimum": _binary(lambda a, b: a if a <= b or a != a else b, "Minimum", "minimum", True),
    "logical_and": _test(lambda a, b: bool(a and b), "logical_and", "logical_and"),
    "logical_or": _test(lambda a, b: bool(a or b), "logical_or", "logical_or"),
    "logical_xor": _test(lambda a, b: bool(a) != bool(b), "logical_xor", "logical_xor"),
    "equal": _test(operator.eq, "equal", "equal"),
    "not_equal": _test(operator.ne, "not_equal", "not_equal"),
    "greater": _test(operator.gt, "greater", "lesser"),
    "greater_equal": _test(operator.ge, "greater_equal", "lesser_equal"),
    "lesser": _test(operator.lt, "lesser", "greater"),
    "lesser_equal": _test(operator.le, "lesser_equal", "greater_equal"),
}


def _method(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Arithmetic, other: Any) -> Any:
        if not isinstance(other, (self._family, *numeric_types)):
            return NotImplemented
        return self._combine(name, other, self) if reflected else self._combine(name, self, other)

    return method


class Arithmetic:
    __slots__ = ()
    __array_priority__ = 1000.0  # so that NumPy's scalars defer to us
    _family: ClassVar[type[Arithmetic]]

    @classmethod
    def _call(cls, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Apply the operator `name`."""
        raise NotImplementedError

    def _needs_broadcast(self, other: Self) -> bool:
        return False

    @classmethod
    def _combine(cls, name: str, left: Any, right: Any, **extras: Any) -> Any:
        forms = BINARY[name]
        for operand in left, right:
            if not isinstance(operand, (cls._family, *numeric_types)):
                raise TypeError(
                    f"{name} takes {cls._family.__name__}s or numbers, not {type(operand).__name__}"
                )
        if not isinstance(right, cls._family):
            if not isinstance(left, cls._family):
                return forms.on_numbers(left, right)
            return cls._call(forms.scalar, left, scalar=right, **extras)
        if not isinstance(left, cls._family):
            return cls._call(forms.scalar_first, right, scalar=left, **extras)
        form = forms.broadcast if left._needs_broadcast(right) else forms.same_shape
        return cls._call(form, left, right, **extras)

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", True)
    __mod__, __rmod__ = _method("modulo"), _method("modulo", True)
    __pow__, __rpow__ = _method("power"), _method("power", True)
    __eq__, __ne__ = _method("equal"), _method("not_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __lt__, __le__ = _method("lesser"), _method("lesser_equal")
    __hash__ = object.__hash__

    def as_nd_ndarray(self) -> Self:
        """Itself, since there is no other kind."""
        return self

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Cut an axis into so many equal parts, or before each of a tuple of indices."""
        shape = getattr(self, "shape", None)  # which a symbol lacks
        size = shape[normalise_axis(axis, len(shape))] if shape else 0
        if isinstance(indices_or_sections, tuple | list):
            starts = [0, *indices_or_sections]
            spans = [*map(slice, starts, [*starts[1:], size])]
            if shape and not squeeze_axis and not all(range(size)[span] for span in spans):
                # An operator cannot give an empty part of an axis that has a size.
                before = (slice(None),) * (axis % len(shape))
                return [self.__getitem__((*before, span)).copy() for span in spans]
            return self._call("_split_v2", self, starts, axis, squeeze_axis)
        if not isinstance(count := indices_or_sections, numbers.Integral) or int(count) < 1:
            raise ValueError(f"split_v2 needs a positive count or a tuple, not {count!r}")
        if size % int(count):
            raise ValueError(f"axis {axis} of {shape} does not cut into {count} equal parts")
        return self._call("_split_v2", self, (), axis, squeeze_axis, count)

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Any:
        return self._call("abs", self)

    def __getattr__(self, name: str) -> Any:
        """`x.relu()` is `relu(x)`, for each operator that has a lower-case name."""
        if name[:1].islower() and name in OPERATORS and OPERATORS[name].arguments:
            return functools.partial(self._call, name, self)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def binary_function(family: type[Arithmetic], name: str) -> Callable[..., Any]:
    """A function such as `maximum`, which takes arrays or symbols, and numbers."""

    def function(lhs: Any = None, rhs: Any = None, *, left: Any = None, right: Any = None) -> Any:
        # MXNet names the operands differently in its two interfaces.
        return family._combine(name, left if lhs is None else lhs, right if rhs is None else rhs)

    def power(*args: Any, base: Any = None, exp: Any = None, **kwargs: Any) -> Any:
        return function(*args, **{"left": base, "right": exp, **kwargs})

    chosen: Callable[..., Any] = power if name == "power" else function
    chosen.__name__ = chosen.__qualname__ = name
    chosen.__doc__ = f"Elementwise {name}. Either operand may be a number."
    return chosen


def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Cut an axis into so many equal parts, or before each of a tuple of indices."""
    require_type(ary, Arithmetic, "ary", "an NDArray or a Symbol")
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)
