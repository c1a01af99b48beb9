"""Loops and branches over arrays."""

import numpy as np


def foreach(mx):
    rows = mx.nd.arange(6).reshape((3, 2))

    def step(pair, states):
        total = states[0] + pair[0] * pair[1]
        return [total, [pair[0].sum(), pair[1]]], [total]

    (totals, (sums, copies)), (last,) = mx.nd.contrib.foreach(step, [rows, -rows], [rows[0]])
    doubled, none = mx.nd.contrib.foreach(lambda row, states: (2 * row, states), rows[:, 0], [])
    return [x.asnumpy() for x in (totals, sums, copies, last, doubled)] + [np.array(len(none))]


def while_loop(mx):
    start, loop = (mx.nd.array([0]), mx.nd.array([1])), mx.nd.contrib.while_loop
    (sums,), ends = loop(lambda i, s: i <= 3, lambda i, s: ([i + s], [i + 1, s + i]), start, 7)
    none, cut = loop(lambda x: x < 99, lambda x: (None, x * 2), start[1], mx.nd.array([3]))
    never, _ = loop(lambda i, s: i < 0, None, start, 2)
    sizes = np.array([*sums.shape, len(none), len(never)])
    return [sizes, *(x.asnumpy() for x in (sums[:4], *ends, cut))]  # MXNet's padding is undefined


def cond(mx):
    tests = mx.nd.array([0]), mx.nd.array([0.5])
    return [np.array([mx.nd.contrib.cond(test, lambda: 1, lambda: 2) for test in tests])]


SCENARIOS = {"foreach": foreach, "while_loop": while_loop, "cond": cond}
