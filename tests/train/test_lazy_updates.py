"""row_sparse gradients of Embedding, and the updates that touch only their rows."""

import tracemalloc

import numpy as np
import pytest
from support import FLOATS, array, assert_same_bits

import minigraph as mx

S, nd = mx.sym, mx.nd
STORAGE = ["default", "row_sparse"]
LAZY = [("sgd", {}), ("sgd", {"momentum": 0.9}), ("nag", {}), ("adam", {}), ("adagrad", {"wd": 0})]
NOT_LAZY = [
    *[(name, {**settings, "lazy_update": False}) for name, settings in LAZY[:4]],
    *[("nag", {"momentum": 0.9}), ("adagrad", {}), ("rmsprop", {}), ("adadelta", {})],
]
OPERATORS = [("sgd_update", 0), ("sgd_mom_update", 1), ("adam_update", 2)]


def rows_of(values, rows, dtype="float32", height=5):
    values = np.array(values, dtype)
    return nd.sparse.row_sparse_array((values, rows), (height, values.shape[1]))


def updater(name, settings, **more):
    settings = {"learning_rate": 0.5, "wd": 0.2, **settings, **more}
    return mx.optimizer.get_updater(mx.optimizer.create(name, **settings))


def embedding(weight, data="x", height=5, sparse_grad=True):
    return S.Embedding(
        S.Variable(data), weight, input_dim=height, output_dim=2, sparse_grad=sparse_grad
    )


def table_module(optimizer, settings, height=5, stype="default", dtype="float32", **more):
    table = S.Variable("table_weight", stype=stype, dtype=dtype)
    module = mx.mod.Module(S.MakeLoss(embedding(table, height=height)), ["x"], None, **more)
    module.bind([("x", (4,))])
    module.init_params(mx.init.One())
    settings = {"learning_rate": 0.5, "wd": 0.2, "rescale_grad": 1, **settings}
    module.init_optimizer(optimizer=optimizer, optimizer_params=settings)
    return module


def train(module, words):
    module.forward_backward(mx.io.DataBatch([array(words)]))
    module.update()


@pytest.mark.parametrize("stype", STORAGE)
@pytest.mark.parametrize(
    "name, settings, expected",
    [
        ("sgd", {}, [0.4, -0.14, 0.36, 0.4]),
        ("sgd", {"momentum": 0.9}, [0.4, -0.68, -0.18, 0.4]),
        ("sgd", {"momentum": 0.9, "lazy_update": False}, [-0.18, -0.68, -0.18, -0.18]),
        ("nag", {}, [0.4, -0.14, 0.36, 0.4]),
        ("adam", {}, [0.4999968, 0.0015978, 0.13521, 0.4999968]),
        ("adam", {"lazy_update": False}, [0.13521, 0.0015978, 0.13521, 0.13521]),
        ("adagrad", {"wd": 0}, [0.5, 0.1464466, 0.5, 0.5]),
    ],
)
def test_the_values_that_mxnet_gives(name, settings, expected, stype):
    """Row 2 is stored as zeros, which is not the same as absent."""
    update, weight = updater(name, settings), nd.ones((4, 2)).tostype(stype)
    update(0, nd.ones((4, 2)).tostype("row_sparse"), weight)
    update(0, rows_of([[1, 1], [0, 0]], [1, 2], height=4), weight)
    np.testing.assert_allclose(weight.asnumpy()[:, 0], expected, 0, 1e-5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("stype", STORAGE)
@pytest.mark.parametrize("dtype, wide", [*((dtype, False) for dtype in FLOATS), ("float16", True)])
@pytest.mark.parametrize("name, settings", LAZY)
def test_stored_rows_get_the_bits_of_a_dense_update(name, settings, dtype, wide, stype, backend):
    lazy, dense = (updater(name, settings, multi_precision=wide, clip_gradient=1) for _ in "ab")
    start = np.random.randn(5, 2).astype(dtype)
    start[3] = 0  # a row_sparse weight lacks this row at first
    weight, part = array(start, dtype).tostype(stype), array(start[[1, 3]], dtype)
    copy = weight.copy()
    for values in np.random.randn(3, 2, 2):
        lazy(0, rows_of(values, [1, 3], dtype), weight)
        dense(0, array(values.astype(dtype), dtype), part)
    lazy(0, nd.zeros((5, 2), dtype=dtype, stype="row_sparse"), weight)
    assert_same_bits([copy.asnumpy()], [start])
    start[[1, 3]] = part.asnumpy()
    assert_same_bits([weight.asnumpy()], [start])


@pytest.mark.parametrize("name, settings", NOT_LAZY)
def test_other_updates_take_absent_rows_for_zeros(name, settings):
    gradient, weights = rows_of([[1, 2]], [3]), [nd.ones((5, 2)) for _ in range(2)]
    updater(name, settings)(0, gradient, weights[0])
    updater(name, settings)(0, gradient.tostype("default"), weights[1])
    assert_same_bits([weights[0].asnumpy()], [weights[1].asnumpy()])
    assert (weights[0].asnumpy() != 1).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("way", ["in place", "new array", "symbol"])
@pytest.mark.parametrize("stype", STORAGE)
@pytest.mark.parametrize("name, count", OPERATORS)
def test_operators_are_lazy(name, count, stype, way, backend):
    weight, *states = (nd.ones((5, 2)).tostype(stype) for _ in range(1 + count))
    inputs, expected = [weight, rows_of([[1, 2]], [3]), *states], np.ones((1 + count, 5, 2), "f4")
    row, *row_states = (nd.ones((1, 2)) for _ in range(1 + count))
    getattr(nd, name)(row, array([[1, 2]]), *row_states, lr=0.5, wd=0.2, out=row)
    expected[:, 3:4] = [each.asnumpy() for each in (row, *row_states)]
    if way == "symbol":
        net = getattr(S, name)(lr=0.5, wd=0.2)
        (result,) = net.bind(mx.cpu(), inputs[:2], aux_states=states).forward()
    else:
        out = weight if way == "in place" else None
        result = getattr(nd, name)(*inputs, lr=0.5, wd=0.2, out=out)
    assert_same_bits([each.asnumpy() for each in (result, *states)], expected)
    assert result.stype == stype and (way == "in place" or (weight.asnumpy() == 1).all())


def test_a_master_weight_and_adagrad_are_lazy_too():
    weight, master = nd.ones((5, 2), dtype="float16"), nd.ones((5, 2))
    nd.mp_sgd_update(weight, rows_of([[1, 1]], [3], "float16"), master, lr=0.5, wd=0.5, out=weight)
    assert weight.asnumpy()[:, 0].tolist() == master.asnumpy()[:, 0].tolist() == [1, 1, 1, 0.25, 1]
    history = nd.zeros((5, 2))
    nd.sparse.adagrad_update(master, rows_of([[4, 4]], [0]), history, lr=0.5, out=master)
    assert master.asnumpy()[:, 0].tolist() == [0.5, 1, 1, 0.25, 1] and history.asnumpy().max() == 16


@pytest.mark.filterwarnings("ignore:.*made dense")
@pytest.mark.parametrize("weight_stype, lazy", [("row_sparse", False), ("default", True)])
def test_a_sparse_state_in_an_update_of_every_row(weight_stype, lazy, backend):
    """As in MXNet, an operator is lazy only if its states are stored as its weight is."""
    weight, state = nd.ones((5, 2)).tostype(weight_stype), nd.zeros((5, 2), stype="row_sparse")
    gradient = rows_of([[1, 1]], [3])
    nd.sgd_mom_update(weight, gradient, state, lr=0.5, wd=0.5, lazy_update=lazy, out=weight)
    assert state.asnumpy()[:, 0].tolist() == [-0.25, -0.25, -0.25, -0.75, -0.25]
    np.testing.assert_array_equal(weight, 1 + state.asnumpy())


@pytest.mark.filterwarnings("ignore:.*made dense")
def test_a_module_updates_a_sparse_state_of_a_dense_weight(backend):
    class SparseState(mx.optimizer.SGD):
        def create_state(self, index, weight):
            return nd.zeros(weight.shape, stype="row_sparse")

    net = S.MakeLoss(embedding(S.Variable("table_weight"), sparse_grad=False))
    module = mx.mod.Module(net, ["x"], None)
    module.bind([("x", (1,))])
    module.init_params(mx.init.One())
    module.init_optimizer(optimizer=SparseState(momentum=0.5, learning_rate=1))
    for words in [3], [0]:
        train(module, words)
    assert module.get_params()[0]["table_weight"].asnumpy()[:, 0].tolist() == [0, 1, 1, -0.5, 1]


def test_lazy_update_is_warned_of_where_there_is_none():
    ones = [nd.ones(1) for _ in range(3)]
    for call in (
        lambda: mx.optimizer.NAG(momentum=0.9, lazy_update=True),
        lambda: nd.nag_mom_update(*ones, lr=1, lazy_update=True),
        lambda: nd.rmsprop_update(*ones, lr=1, lazy_update=True),
    ):
        with pytest.warns(UserWarning, match="takes no notice of lazy_update"):
            call()


def test_a_lazy_update_refuses_a_gradient_of_another_shape():
    with pytest.raises(mx.MXNetError, match="shape"):
        updater("sgd", {})(0, rows_of([[1, 1]], [3]), nd.ones((6, 2)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("grad_req", ["write", "add"])
@pytest.mark.parametrize("stype", STORAGE)
@pytest.mark.parametrize("dtype", FLOATS)
def test_a_sparse_gradient_has_the_bits_of_the_dense_one(dtype, stype, grad_req, backend):
    table, head = np.random.randn(5, 2), array(np.random.randn(2, 3, 2), dtype)
    table[1], results = 0, []
    for own, sparse_grad in ("default", False), (stype, False), (stype, True):
        net = embedding(S.Variable("w", stype=own, dtype=dtype), sparse_grad=sparse_grad)
        executor = net.simple_bind(mx.cpu(), {"w": grad_req}, x=(2, 3))
        for words in [[3, 1, 3], [3, 9, 1]], [[-1, 3, 3], [3, 3, 3]]:
            executor.forward(True, x=array(words), w=table)
            executor.backward(head)
        gradient = executor.grad_dict["w"]
        assert gradient.stype == STORAGE[sparse_grad]
        results.append([executor.outputs[0].asnumpy(), gradient.asnumpy()])
        assert_same_bits(results[-1], results[0])
    assert gradient.indices.asnumpy().tolist() == ([0, 1, 3, 4] if grad_req == "add" else [0, 3])


@pytest.mark.filterwarnings("ignore:.*made dense")
@pytest.mark.parametrize("sparse_too", [True, False])
def test_a_shared_table_has_a_sparse_gradient_if_every_reader_gives_one(sparse_too):
    table = S.Variable("w")
    net = embedding(table) - embedding(table, "y", sparse_grad=sparse_too)
    executor = net.simple_bind(mx.cpu(), {"w": "write"}, x=(2,), y=(2,))
    executor.forward(True, x=array([0, 2]), y=array([2, 4]))
    executor.backward(nd.ones((2, 2)))
    gradient = executor.grad_dict["w"]
    assert gradient.stype == STORAGE[sparse_too]
    assert gradient.asnumpy()[:, 0].tolist() == [1, 0, 0, 0, -1]
    assert not sparse_too or gradient.indices.asnumpy().tolist() == [0, 2, 4]


@pytest.mark.filterwarnings("ignore:.*made dense")
def test_a_sparse_gradient_reaches_a_dense_array_and_a_computed_table():
    for table, factor in (S.Variable("w"), 1), (S.reshape(S.Variable("w") * 2, (5, 2)), 2):
        args, gradient = {"x": array([1, 1]), "w": nd.ones((5, 2))}, nd.ones((5, 2))
        executor = embedding(table).bind(mx.cpu(), args, {"w": gradient})
        executor.forward(True)
        executor.backward(nd.ones((2, 2)))
        assert gradient.asnumpy()[:, 0].tolist() == [0, 2 * factor, 0, 0, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("contexts", [1, 2])
@pytest.mark.parametrize(
    "name, settings, stype",
    [
        *((*rule, "row_sparse") for rule in LAZY),
        *((*rule, "default") for rule in LAZY + NOT_LAZY[:2]),
    ],
)
def test_a_module_trains_as_an_updater_does(name, settings, stype, contexts):
    module = table_module(name, settings, stype=stype, context=[*map(mx.cpu, range(contexts))])
    update, expected = updater(name, settings), nd.ones((5, 2))
    for words in [0, 3, 3, 1], [1, 1, 1, 1], [3, 4, 0, 0]:
        before = module.get_params()[0]["table_weight"]
        train(module, words)
        assert_same_bits([before.asnumpy()], [expected.asnumpy()])
        update(0, rows_of(np.ones((4, 2)), words), expected)
    for executor in module._exec_group.execs:
        assert_same_bits([executor.arg_dict["table_weight"].asnumpy()], [expected.asnumpy()])
    assert (expected[2, 0].asscalar() == 1) == ("lazy_update" not in settings)


def test_inference_sees_a_lazy_update():
    table = S.Variable("w")
    net = S.FullyConnected(S.Variable("x"), table, num_hidden=5, no_bias=True)
    executor = net.bind(mx.cpu(), [nd.ones((1, 2)), weight := nd.ones((5, 2))])
    executor.forward()
    nd.sgd_update(weight, rows_of([[1, 1]], [3]), lr=1, out=weight)
    assert executor.forward()[0].asnumpy().tolist() == [[2, 2, 2, 0, 2]]


@pytest.mark.parametrize(
    "stype, dtype, contexts",
    [("default", "float32", 1), ("row_sparse", "float32", 2), ("default", "float16", 2)],
)
@pytest.mark.parametrize("name, settings", LAZY)
def test_a_step_does_no_work_for_the_other_rows(
    name, settings, stype, dtype, contexts, monkeypatch
):
    """It neither allocates nor copies anything as large as the table."""
    height, settings = 1 << 18, {**settings, "multi_precision": True}
    module = table_module(name, settings, height, stype, dtype, context=[mx.cpu()] * contexts)
    train(module, [0, 1, 2, 3])
    tensor = mx.runtime.tensor.Tensor
    write = tensor.write
    monkeypatch.setattr(
        tensor, "write", lambda self, x: write(self, x) if self.spec.size < 99 else pytest.fail()
    )
    tracemalloc.start()
    train(module, [7, 7, 9, height - 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    monkeypatch.undo()
    assert peak < height / 2
    assert module._exec_group.execs[0].memory_plan.arena_size < 4096
    changed = np.flatnonzero(module.get_params()[0]["table_weight"].asnumpy()[:, 0] != 1)
    assert changed.tolist() == [0, 1, 2, 3, 7, 9, height - 1]
