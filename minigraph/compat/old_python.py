"""Names and habits that NumPy and Python have dropped since MXNet's scripts were written."""

from __future__ import annotations

import base64
import collections
import collections.abc
import configparser
import ctypes
import fractions
import gc
import inspect
import math
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minigraph.base import Array, cached
from minigraph.ndarray.ndarray import NDArray

# Each of NumPy's present names, with its old ones.
_RENAMED = {
    "nan": "NaN NAN",
    "inf": "Inf Infinity infty PINF",
    "float64": "float_",
    "complex64": "singlecomplex",
    "complex128": "complex_ cfloat",
    "longdouble": "longfloat",
    "bool_": "bool8",
    "bytes_": "string_",
    "str_": "unicode_",
    "intp": "int0",
    "uintp": "uint0",
    "prod": "product",
    "cumprod": "cumproduct",
    "all": "alltrue",
    "any": "sometrue",
    "round": "round_",
    "vstack": "row_stack",
    "trapezoid": "trapz",
    "asmatrix": "mat",
}


class _ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[Any, ...] | None


@cached
def restore_old_names() -> None:
    _add(np, **{old: getattr(np, new) for new, names in _RENAMED.items() for old in names.split()})
    _add(np, int=int, float=float, complex=complex, object=object, str=str, unicode=str)
    _add(np, NINF=-np.inf, PZERO=0.0, NZERO=-0.0, math=math, warnings=warnings)
    _add(np, **{name: getattr(np.exceptions, name) for name in np.exceptions.__all__})
    _add(
        np,
        asscalar=lambda a: a.item(),
        alen=lambda a: len(np.atleast_1d(a)),
        msort=lambda a: np.sort(a, axis=0),
        in1d=lambda ar1, *args, **kwargs: np.isin(np.ravel(ar1), *args, **kwargs),
        asfarray=lambda a, dtype=float: np.asarray(
            a, dtype if np.dtype(dtype).kind in "fc" else float
        ),
    )
    _add(np.lib, pad=np.pad)
    vars(np)["fromstring"] = _with_binary_mode(np.fromstring)
    np.set_printoptions(legacy="1.25")  # scripts put str((np.int64(3), 4)) into attributes
    _add_tostring()
    _convert_single_numbers()

    _add(collections, **{name: getattr(collections.abc, name) for name in _abstract_classes()})
    _add(inspect, getargspec=lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4]))
    _add(base64, encodestring=base64.encodebytes, decodestring=base64.decodebytes)
    _add(configparser, SafeConfigParser=configparser.ConfigParser)
    _add(threading.Thread, isAlive=threading.Thread.is_alive)
    _add(time, clock=time.process_time)
    _add(fractions, gcd=math.gcd)


def _add(owner: Any, /, **members: Any) -> None:
    for name in members.keys() - vars(owner).keys():
        setattr(owner, name, members[name])


def _abstract_classes() -> list[str]:
    return [name for name in vars(collections.abc)["__all__"] if name != "ByteString"]


def _with_binary_mode(parse_text: Callable[..., Array]) -> Callable[..., Array]:
    def fromstring(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Array:
        if sep:
            return parse_text(string, dtype, count, sep=sep)
        return np.frombuffer(
            string.encode() if isinstance(string, str) else string, dtype, count
        ).copy()

    return fromstring


def _add_tostring() -> None:
    """A type that is written in C refuses setattr, so the method goes straight into its dict."""
    (members,) = gc.get_referents(vars(np.ndarray))
    members.setdefault("tostring", np.ndarray.tobytes)
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(np.ndarray))


class _Convertible(np.ndarray[Any, Any]):
    """An array whose last axis has one element. It, or a row of it, converts to a number."""

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def _number(self) -> Any:
        return self.item() if self.size == 1 else np.asarray(self)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else _convertible(np.asarray(array))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)  # so that it loads without minigraph


def _convertible(array: Array) -> Array:
    return array.view(_Convertible) if array.shape[-1:] == (1,) else array


def _convert_single_numbers() -> None:
    """MXNet's reductions have the shape (1,), which NumPy no longer takes for a number."""
    plain = NDArray.asnumpy
    NDArray.asnumpy = lambda self: _convertible(plain(self))  # type: ignore[method-assign]
