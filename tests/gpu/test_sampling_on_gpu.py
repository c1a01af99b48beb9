"""The sample family gives the same bits on a GPU as natively, with no step on the host."""

import pytest
from support import assert_same_bits, bind, train_step
from support.sampling import sampling_network

import minigraph as mx


@pytest.mark.parametrize("wild", [False, True])
def test_the_kernels_give_the_native_bits(wild):
    net, values = sampling_network(wild)
    executor = bind(net, values, ctx=mx.gpu())
    assert_same_bits(train_step(executor), train_step(bind(net, values)))
    assert "numpy" not in executor.debug_str()
