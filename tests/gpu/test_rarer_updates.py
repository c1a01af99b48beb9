"""The update rules that take norms, several rates or random numbers, on a GPU."""

import numpy as np
import pytest
from support.training import digits, parameters, ready_module

import minigraph as mx


@pytest.mark.parametrize("name", ["lamb", "lars", "nadam", "sgld"])
def test_a_rule_trains_as_on_the_cpu(name):
    results = []
    for ctx in mx.cpu(), mx.gpu():
        module = ready_module(name, context=ctx)
        for batch in digits():
            module.forward_backward(batch)
            module.update()
        results.append(parameters(module))
    np.testing.assert_allclose(*results, atol=1e-5)
