"""Linear algebra, on single matrices and on stacks of them."""

import itertools

import numpy as np
from recorded.operators import scenarios

FLAGS = (False, True)


def _stack(d):
    return d.pick((), (2,), (2, 2))


def _square(d, size=3, stack=None):
    """Far from singular, and so is each of its triangles."""
    stack = _stack(d) if stack is None else stack
    return d.random.uniform(-1, 1, (*stack, size, size)) + 3 * np.eye(size)


def _positive_definite(d):
    factor = _square(d)
    return d.given(factor @ factor.swapaxes(-1, -2))


def _symmetric(d):
    values = d.random.uniform(-1, 1, (*_stack(d), 3, 3))
    return d.given(values + values.swapaxes(-1, -2) + np.diag([-4, 0, 4]))


def _gemm(flags, adds):
    def recipe(S, d):
        stack, (rows, summed, columns) = _stack(d), d.shape(3)
        at = d.int(0, len(stack))

        def matrices(first, second):
            return d.var((*stack[:at], first, *stack[at:], second))

        a = matrices(*(rows, summed)[:: -1 if flags[0] else 1])
        b = matrices(*(summed, columns)[:: -1 if flags[1] else 1])
        attrs = {"transpose_a": flags[0], "transpose_b": flags[1], "alpha": d.pick(1, -0.5)}
        if adds:
            return S.linalg.gemm(a, b, matrices(rows, columns), beta=d.pick(1, 2), axis=at, **attrs)
        return S.linalg_gemm2(a, b, axis=at, **attrs)

    return recipe


def _triangular(name, transpose, rightside, lower):
    def recipe(S, d):
        stack = _stack(d)
        a, b = d.given(_square(d, 2 if rightside else 3, stack)), d.var((*stack, 3, 2))
        return getattr(S.linalg, name)(a, b, transpose, rightside, lower, d.pick(1, -2))

    return recipe


def _triangles(S, d):
    attrs = [{"lower": True}, {"lower": False}, {"offset": 1}, {"offset": -1, "lower": False}]
    packed = [S.linalg.extracttrian(d.given(_square(d)), **each) for each in attrs]
    return S.Group(packed + [S.linalg.maketrian(d.var((*_stack(d), 3)), **x) for x in attrs])


RECIPES = {
    "potrf": lambda S, d: S.linalg.potrf(_positive_definite(d)),
    "potri": lambda S, d: S.linalg_potri(d.given(np.tril(_square(d)))),
    "sumlogdiag": lambda S, d: S.linalg_sumlogdiag(d.given(_square(d))),
    "syrk": lambda S, d: S.linalg.syrk(d.var(d.int(2, 3)), d.pick(*FLAGS), d.pick(1, 1.5)),
    "gelqf": lambda S, d: S.linalg.gelqf(d.given(_square(d, 4)[..., : d.int(2, 4), :])),
    "syevd": lambda S, d: S.linalg.syevd(_symmetric(d)),
    "inverse": lambda S, d: S.linalg.inverse(d.given(_square(d))),
    "det": lambda S, d: S.linalg.det(d.given(_square(d) * d.pick(1, -1))),
    "slogdet": lambda S, d: S.linalg.slogdet(d.given(_square(d) * d.pick(1, -1))),
    "extractdiag": lambda S, d: S.linalg.extractdiag(d.given(_square(d)), d.int(-2, 2)),
    "makediag": lambda S, d: S.linalg.makediag(d.var(d.int(1, 2)), d.int(-1, 1)),
    "triangles": _triangles,
}
WITH_FLAGS = {
    **{
        f"{name} {flags}": _gemm(flags, name == "gemm")
        for name in ("gemm", "gemm2")
        for flags in itertools.product(FLAGS, repeat=2)
    },
    **{
        f"{name} {flags}": _triangular(name, *flags)
        for name in ("trmm", "trsm")
        for flags in itertools.product(FLAGS, repeat=3)
    },
}
SCENARIOS = {**scenarios(RECIPES), **scenarios(WITH_FLAGS, draws=1)}
