"""Ways to compare one back end's kernels with another's."""

import numpy as np

from minigraph.test_utils import environment
from support import bind, train_step


def on_both(net, values, grad_req="write", **switches):
    results = []
    for backend in "native", "numpy":
        with environment("MINIGRAPH_CPU", backend):
            results.append(train_step(bind(net, values, grad_req, poison=True, **switches)))
    return results


def whole_numbers(shapes, dtype):
    """Their products and sums are exact, in any order."""
    return {name: np.random.randint(-3, 4, shape).astype(dtype) for name, shape in shapes.items()}
