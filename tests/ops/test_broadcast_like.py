"""broadcast_like adds leading axes, as MXNet's method of that name does."""

import numpy as np
import pytest
from support import array

import minigraph as mx


@pytest.mark.parametrize("width", [3, 20])
def test_leading_axes_are_added_and_summed_over(width, backend):
    row, like = array(np.arange(width)), mx.nd.ones((4, 2, width))
    np.testing.assert_array_equal(row.broadcast_like(like).asnumpy(), np.indices(like.shape)[-1])
    net, gradient = mx.sym.broadcast_like(mx.sym.var("a"), mx.sym.var("b")), mx.nd.zeros(width)
    executor = net.bind(mx.cpu(), [row, like], {"a": gradient})
    executor.forward(is_train=True)
    executor.backward(like)
    np.testing.assert_array_equal(gradient.asnumpy(), [8] * width)


def test_axes_are_never_dropped():
    with pytest.raises(mx.MXNetError, match="1 sizes do not go with 2 axes"):
        mx.nd.ones((1, 3)).broadcast_like(mx.nd.ones(3))
