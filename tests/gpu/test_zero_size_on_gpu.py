"""Arrays with no elements, which have no memory on a GPU."""

import pytest
from support.zero_size import CASES, check_case

import minigraph as mx


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    with mx.gpu():
        check_case(name)


def test_an_empty_gradient():
    nothing = mx.nd.zeros((0, 3), mx.gpu())
    nothing.attach_grad()
    with mx.autograd.record():
        total = (nothing * 2).sum()
    total.backward()
    assert total.asscalar() == 0 and nothing.grad.asnumpy().shape == (0, 3)
