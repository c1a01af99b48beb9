"""For tests and benchmarks of training."""

from __future__ import annotations

from typing import Any

from minigraph import random
from minigraph.graph.spec import StorageType
from minigraph.test_utils.compare import assert_almost_equal, compare_ndarray_tuple
from minigraph.test_utils.samples import rand_ndarray
from minigraph.train.io import DataBatch, DataIter
from minigraph.train.optimizer import Optimizer


class DummyIter(DataIter):
    """Another iterator's first batch, again and again without end."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.real_iter, self.the_batch = real_iter, next(real_iter)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label

    def next(self) -> DataBatch:
        batch: DataBatch = self.the_batch
        return batch


def compare_optimizer(
    opt1: Optimizer,
    opt2: Optimizer,
    shape: Any,
    dtype: Any,
    w_stype: StorageType = "default",
    g_stype: StorageType = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """Check that both take the same step from random values. The first is given dense arrays.

    `shape` may be a list, of which the first `ntensors` are used.
    """
    for index, sizes in enumerate(shape[:ntensors] if isinstance(shape, list) else [shape]):
        weight = random.uniform(shape=sizes, dtype=dtype).tostype(w_stype)
        grad = rand_ndarray(sizes, g_stype, dtype=dtype)
        results = []
        dense = weight.tostype("default"), grad.tostype("default")
        for optimizer, (own, slope) in (opt1, dense), (opt2, (weight, grad)):
            state = optimizer.create_state_multi_precision(index, own)
            optimizer.update_multi_precision(index, own, slope, state)
            results.append((own, state))
        if compare_states:
            compare_ndarray_tuple(results[0][1], results[1][1], rtol, atol)
        assert_almost_equal(results[0][0], results[1][0], rtol, atol)
