"""The tape on a GPU, and across devices."""

import numpy as np
import pytest
from support.taped import check_against_executor, slow_unless_common

import minigraph as mx
from minigraph import autograd


@pytest.mark.parametrize("key", slow_unless_common())
def test_a_recorded_call_equals_the_executor(key):
    with mx.gpu():
        check_against_executor(key)


def test_gradients_go_back_across_devices():
    x, w = mx.nd.array([1, 2, 3]), mx.nd.array([4, 5, 6], mx.gpu())
    x.attach_grad()
    w.attach_grad("add")
    with autograd.record():
        product = x.as_in_context(mx.gpu()) * w
        product[1:] = x[:2]
        total = (product.copyto(mx.cpu()) * x).sum()
    total.backward()
    assert (x.grad.context, w.grad.context) == (mx.cpu(), mx.gpu())
    np.testing.assert_array_equal(x.grad.asnumpy(), [10, 4, 2])
    np.testing.assert_array_equal(w.grad.asnumpy(), [1, 0, 0])
