"""Sparse values live on the host, and the weights that they update may live on a GPU."""

import pytest
from support import array, assert_same_bits

import minigraph as mx


@pytest.mark.parametrize(
    "stype, dtype, lazy",
    [("default", "float16", True), ("row_sparse", "float32", True), ("default", "float32", False)],
)
def test_a_sparse_embedding_trains_as_on_the_cpu(stype, dtype, lazy):
    table, results = mx.sym.Variable("table_weight", stype=stype, dtype=dtype), []
    net = mx.sym.Embedding(mx.sym.Variable("data"), table, 5, 2, sparse_grad=True)
    settings = {"learning_rate": 0.1, "wd": 0.2, "lazy_update": lazy, "multi_precision": True}
    for ctx in mx.cpu(), mx.gpu():
        module = mx.mod.Module(mx.sym.MakeLoss(net), label_names=None, context=ctx)
        module.bind([("data", (3,))])
        module.init_params(mx.init.One())
        module.init_optimizer(optimizer="adam", optimizer_params=settings)
        for words in [0, 3, 3], [3, 4, 1]:
            module.forward_backward(mx.io.DataBatch([array(words)]))
            module.update()
        weight = module.get_params()[0]["table_weight"].asnumpy()
        results.append([weight, module.get_outputs()[0].asnumpy()])
        assert (weight[:, 0] == 1).tolist() == [False, False, lazy, False, False]
    assert_same_bits(*results)
