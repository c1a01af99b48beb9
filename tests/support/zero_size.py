"""Operators on arrays with no elements, beside what NumPy gives."""

import numpy as np

import minigraph as mx

nd = mx.nd
ROWS = np.arange(6.0).reshape(2, 3)
NONE, NO_COLUMNS, NO_INDEX = np.zeros((0, 3)), np.zeros((2, 0)), np.zeros(0)

# A function of arrays, their values, and the result.
CASES = {
    "map": (lambda a, b: nd.relu(a) + b, [NONE, ROWS[:1]], NONE),
    "sum": (nd.sum, [NONE], [0]),
    "sum of columns": (lambda a: a.sum(0), [NONE], [0, 0, 0]),
    "sum of rows": (lambda a: a.sum(1), [NONE], NO_INDEX),
    "prod": (lambda a: a.prod(1), [NO_COLUMNS], [1, 1]),
    "nanprod": (nd.nanprod, [NONE], [1]),
    "mean": (nd.mean, [NONE], [np.nan]),
    "variance": (lambda a: nd.moments(a, 1)[1], [NO_COLUMNS], [np.nan] * 2),
    "max": (nd.max, [NONE], [-np.inf]),
    "min of integers": (lambda a: a.astype("int8").min(), [NONE], [127]),
    "mean of integers": (lambda a: a.astype("int64").mean(), [NONE], [0]),
    "norm": (nd.norm, [NONE], [0]),
    "norm of float64": (lambda a: a.astype("float64").norm(), [NONE], [0]),
    "argmax of no rows": (lambda a: a.argmax(1), [NONE], NO_INDEX),
    "concat": (lambda a, b: nd.concat(a, b, a, b, dim=0), [NONE, ROWS], np.tile(ROWS, (2, 1))),
    "concat of nothing": (lambda a: nd.concat(a, a), [NONE], np.zeros((0, 6))),
    "stack": (lambda a: nd.stack(a, a), [NONE], np.zeros((2, 0, 3))),
    "split": (lambda a: nd.split(a, 3, axis=0)[2], [NONE], NONE),
    "pad": (lambda a: nd.pad(a, "constant", (1, 1, 0, 0), 7), [NONE], np.full((2, 3), 7)),
    "slice": (lambda a: nd.slice(a, (0, 1), (2, 3)), [NONE], NONE[:, 1:]),
    "slice_axis": (lambda a: a.slice_axis(1, 0, 2), [NONE], NONE[:, :2]),
    "reshape": (lambda a: nd.reshape(a, (0, -1, 1)), [NONE], NONE[..., None]),
    "reshape to a rest": (lambda a: nd.reshape(a, (-1, 11)), [NONE], np.zeros((0, 11))),
    "view with codes": (lambda a: a.reshape(0, 0, 1), [NO_COLUMNS], np.zeros((2, 0, 1))),
    "view with sizes": (lambda a: a.reshape(0, 4), [NO_COLUMNS], np.zeros((0, 4))),
    "diag": (nd.diag, [NONE], NO_INDEX),
    "split_v2": (lambda a: a.split_v2(11)[3], [NONE], NONE),
    "squeeze": (nd.squeeze, [NONE[None]], NONE),
    "flatten": (nd.flatten, [np.zeros((2, 0, 0))], NO_COLUMNS),
    "broadcast_like": (nd.broadcast_like, [ROWS[:1], NONE], NONE),
    "dot": (nd.dot, [NO_COLUMNS, NONE], np.zeros((2, 3))),
    "gemm": (nd.linalg.gemm, [NO_COLUMNS, NONE, ROWS], ROWS),
    "dense": (
        lambda a, w, b: nd.FullyConnected(a, w, b, 3),
        [NO_COLUMNS, NONE.T, ROWS[1]],
        ROWS[[1, 1]],
    ),
    "take": (nd.take, [ROWS, NO_INDEX], NONE),
    "gather_nd": (nd.gather_nd, [ROWS, NO_COLUMNS], NO_INDEX),
    "scatter_nd": (lambda a, at: nd.scatter_nd(a, at, (2, 3)), [NO_INDEX, NO_COLUMNS], 0 * ROWS),
    "index_copy": (nd.contrib.index_copy, [ROWS, NO_INDEX, NONE], ROWS),
    "boolean_mask": (nd.contrib.boolean_mask, [ROWS, np.zeros(2)], NONE),
    "sort": (nd.argsort, [NO_INDEX], NO_INDEX),
    "shape_array": (nd.shape_array, [NONE], [0, 3]),
    "histogram": (lambda a: nd.histogram(a, 2, (0, 1))[0], [NONE], [0, 0]),
    "cross-entropy": (nd.softmax_cross_entropy, [NONE, NO_INDEX], [0]),
    "all_finite": (nd.all_finite, [NONE], [1]),
    "det": (nd.linalg.det, [np.zeros((0, 0))], [1]),
    "draws": (lambda: nd.random.gamma(shape=(0, 3)), [], NONE),
    "draws for each": (lambda a: nd.random.normal(a, shape=3), [NO_INDEX], NONE),
}


def check_case(name):
    function, values, wanted = CASES[name]
    found = function(*map(nd.array, values)).asnumpy()
    np.testing.assert_array_equal(found.astype(float), np.asarray(wanted, float), strict=True)
