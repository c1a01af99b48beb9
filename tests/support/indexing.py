"""Subscripts and indices that every device must treat alike."""

import numpy as np

import minigraph as mx
from support import array, bind, train_step

S, nd = mx.sym, mx.nd
x, y = S.Variable("x"), S.Variable("y")
VALUES = np.arange(24, dtype="float32").reshape(2, 3, 4)
KEYS = [
    *(
        1,
        -1,
        (0, 2),
        np.s_[1:],
        np.s_[:, 1],
        np.s_[..., ::-2],
        np.s_[None, 1, :, 1:3],
        np.s_[1, 5:],
    ),
    *([1, 0], np.s_[:, [0, 2], 1], VALUES > 20),
]


def check_wild_indices(ctx):
    """Forward and backward, each acts as the nearest legal index, or matches nothing."""
    table = np.arange(6, dtype="float32").reshape(3, 2)
    nets = [
        S.Embedding(y, x, 3, 2),
        S.take(x, y),
        S.pick(S.tile(S.transpose(x), (2, 1)), y),
        S.softmax(S.tile(S.transpose(x), (2, 1)) * 0, S.minimum(y, 2), use_length=True),
    ]
    for wild in np.float32([np.inf, -np.inf, 1e30, -7]), np.int64([2**62, -(2**63), 3, -1]):
        tame = np.array([2, 0, 2, 0], wild.dtype)
        for net in nets:
            found, wanted = (
                train_step(bind(net, {"x": table, "y": each}, {"x": "write"}, ctx))
                for each in (wild, tame)
            )
            np.testing.assert_equal(found, wanted)
        assert not nd.one_hot(array(wild, wild.dtype, ctx), 3).asnumpy().any()
