"""Print minigraph/codegen/polynomials.h. Needs mpmath."""

import textwrap
from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 60
HALF_LN2 = mp.log(2) / 2 * 1.001
TINY = mp.mpf(10) ** -18  # keeps the fits off their removable singularities


def exp_rest(r: Any) -> Any:
    r += TINY
    return (mp.expm1(r) - r) / r**2


def tanh_rest(z: Any) -> Any:
    h = mp.sqrt(z + TINY)
    return (mp.tanh(h) - h) / h**3


def log_rest(z: Any) -> Any:
    s = mp.sqrt(z + TINY)
    return (2 * mp.atanh(s) - 2 * s) / s**3


def log1p_rest(t: Any) -> Any:
    t += TINY
    return (mp.log1p(t) - t) / t**2


def normal_log_tail(x: Any) -> Any:
    return mp.log(mp.ncdf(-x - TINY) * 2, 2) / (x + TINY)


def erf_near(z: Any) -> Any:
    x = mp.sqrt(z + TINY)
    return mp.erf(x) / x - 1


def erf_far_single(t: Any) -> Any:
    return mp.log(mp.erfc(t + 1))


def erf_far_double(t: Any) -> Any:
    x = 2 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x)


# name: (function, interval, coefficients for float, coefficients for double)
FITS: dict[str, tuple[Callable[[Any], Any], list[Any], int, int]] = {
    "EXP": (exp_rest, [-HALF_LN2, HALF_LN2], 5, 11),
    "EXP2": (lambda r: (2 ** (r + TINY) - 1) / (r + TINY), [-0.5, 0.5], 6, 0),
    "TANH": (tanh_rest, [0, (HALF_LN2 / 2) ** 2], 3, 7),
    "LOG": (log_rest, [0, 0.0295], 3, 7),
    "LOG1P": (log1p_rest, [0, 1], 9, 21),
    "NORMAL_LOG_TAIL": (normal_log_tail, [0, 6], 10, 0),
    "ERF_NEAR": (erf_near, [0, 1], 7, 12),
    "ERF_LOG_TAIL": (erf_far_single, [0, 3], 9, 0),
    "ERF_SCALED_TAIL": (erf_far_double, [-1 / 3, 0.5], 0, 17),
}

print("/* Made by tools/fit_polynomials.py: Chebyshev fits, highest power first. */")
for name, (function, interval, *counts) in FITS.items():
    for suffix, digits, mark, count in zip(("f32", "f64"), (9, 17), ("f", ""), counts, strict=True):
        if count:
            terms = [f"{float(c):.{digits}e}{mark}" for c in mp.chebyfit(function, interval, count)]
            lines = textwrap.wrap(", ".join(terms), 92)
            print(f"\n#define {name}_{suffix} \\\n    " + " \\\n    ".join(lines))
