"""Parameters: their first values, shapes, contexts, gradients and sharing."""

import copy
import pickle

import numpy as np
import pytest
from support import array

import minigraph as mx
from minigraph import autograd, gluon
from minigraph.gluon import Parameter, ParameterDict, nn

pytestmark = pytest.mark.filterwarnings("error")
TWO = [mx.cpu(0), mx.cpu(1)]


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def ready(name="w", shape=2, init="ones", ctx=None, **settings):
    param = Parameter(name, shape=shape, **settings)
    param.initialize(init, ctx)
    return param


def listed(x):
    return x.asnumpy().tolist()


def backward_through(param, factor=3):
    with autograd.record():
        y = param.data() * factor
    y.backward()


def test_an_initializer_that_is_given_comes_first_then_its_own_then_the_default():
    own, plain = Parameter("a_bias", shape=1, init="ones"), Parameter("b_bias", shape=1)
    for param in own, plain:
        param.initialize(default_init=mx.init.Constant(2))
    assert (listed(own.data()), listed(plain.data())) == ([1], [2])
    with pytest.warns(UserWarning, match="force_reinit"):
        own.initialize(mx.init.Constant(3))
    assert listed(own.data()) == [1]
    own.initialize(mx.init.Constant(3), force_reinit=True)
    assert listed(own.data()) == [3]
    assert 0.06 < abs(ready(shape=200, init=None).data().asnumpy()).max() <= 0.07


def test_a_failed_initialization_keeps_the_old_values():
    param = ready()
    for wrong, message in (mx.cpu(), "an initializer or its name"), ("xavier", "two axes"):
        with pytest.raises((TypeError, ValueError), match=message):
            param.initialize(wrong, force_reinit=True)
        assert listed(param.data()) == [1, 1]


def test_initializers_that_go_by_names():
    net = nn.Dense(1, in_units=1, prefix="d_")
    net.initialize(mx.init.Mixed([".*weight", ".*"], [mx.init.Constant(5), mx.init.One()]))
    assert (listed(net.weight.data()), listed(net.bias.data())) == ([[5]], [0])
    net.initialize(mx.init.Load({"d_weight": array([[6]]), "d_bias": array([7])}), force_reinit=1)
    assert (listed(net.weight.data()), listed(net.bias.data())) == ([[6]], [7])


def test_a_deferred_parameter_keeps_its_contexts_and_values_until_it_has_a_shape():
    net = nn.Dense(2)
    with pytest.raises(RuntimeError, match="'dense0_weight' has not been initialized"):
        net(mx.nd.ones((1, 3)))
    with pytest.raises(ValueError, match="has not been initialized"):  # GluonCV catches this
        net.weight.reset_ctx(TWO)
    net.initialize()
    with pytest.raises(gluon.DeferredInitializationError, match="dense0_weight"):
        net.weight.data()
    net.collect_params().reset_ctx(TWO)
    net.weight.set_data(np.ones((2, 3)))
    assert listed(net(mx.nd.ones((1, 3), TWO[1]))) == [[3, 3]]
    assert [(x.context, x.dtype) for x in net.weight.list_data()] == [(c, np.float32) for c in TWO]


def test_shapes_only_ever_become_better_known():
    param = Parameter("w", shape=(2, 0, -1))
    with pytest.raises(ValueError, match=r"'w' cannot be initialized with the shape \(2, 0, 0\)"):
        param.initialize()
    with pytest.raises(RuntimeError, match="has not been initialized"):
        param.data()
    param.shape = (0, 3, 4)
    assert param.shape == (2, 3, 4)
    for wrong in (2, 3), (2, 3, 5):
        with pytest.raises(AssertionError, match=r"'w' has shape \(2, 3, 4\), not"):
            param.shape = wrong


def test_each_context_has_its_own_copy():
    param = ready(ctx=TWO)
    param.data(TWO[1])[:] = 3
    assert [listed(param.data()), listed(param.data(mx.cpu_pinned(1)))] == [[1, 1], [3, 3]]
    with pytest.raises(RuntimeError, match=r"not initialized on cpu\(2\)"):
        param.data(mx.cpu(2))
    param.reset_ctx(mx.cpu(2))
    assert (param.list_ctx(), listed(param.data())) == ([mx.cpu(2)], [2, 2])
    backward_through(param)
    assert (listed(param.grad()), param.grad().context) == ([3, 3], mx.cpu(2))


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_the_mean_of_equal_copies_is_exact(dtype):
    values = (np.random.rand(50) * 2**60).astype(dtype)
    param = ready(shape=50, dtype=dtype, ctx=[*TWO, mx.cpu(2)], grad_req="null")
    param.set_data(array(values, dtype))
    np.testing.assert_array_equal(param._reduce(), values, strict=True)


def test_grad_req_may_change_at_any_time():
    param = ready(grad_req="null")
    with pytest.raises(RuntimeError, match="grad_req is 'null'"):
        param.grad()
    for request, total in ("add", 6), ("write", 3):
        param.grad_req = request
        backward_through(param), backward_through(param)
        assert listed(param.grad()) == [total] * 2
    param.zero_grad()
    assert listed(param.grad()) == [0, 0]
    param.grad_req = "null"
    assert param.data().grad is None and listed(param.data()) == [1, 1]
    with pytest.raises(ValueError, match="use 'write'"):
        param.grad_req = "wirte"
    assert Parameter("w", "write", differentiable=False).grad_req == "null"


def test_a_cast_changes_values_gradients_and_the_variable():
    param = ready()
    assert param.var() is param.var()
    param.cast("float64")
    backward_through(param)
    assert param.data().dtype == param.grad().dtype == param.var().infer_type()[0][0] == np.float64
    assert listed(param.grad()) == [3, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_gradient(clone):
    param = ready()
    backward_through(other := clone(param))
    assert (listed(other.grad()), listed(param.grad())) == ([3, 3], [0, 0])


def test_a_subclass_can_wrap_a_parameter_through_its_private_members():
    class Doubled(Parameter):
        def __init__(self, inner):
            super().__init__(inner.name, inner.grad_req, inner._shape)
            for name in "_var", "_data", "_grad", "_ctx_list", "_ctx_map", "_trainer":
                setattr(self, name, getattr(inner, name))

        def data(self, ctx=None):
            return self._check_and_get(self._data, ctx) * 2

    net = nn.Dense(1, use_bias=False, in_units=1)
    net.initialize("ones", TWO)
    net.params._params[net.weight.name] = net._reg_params["weight"] = Doubled(net.weight)
    for hybrid in False, True:
        net.hybridize(hybrid)
        with autograd.record():
            y = net(array([[3 + hybrid]], ctx=TWO[1]))
        y.backward()
        assert y.asscalar() == net.weight.grad(TWO[1]).asscalar() == 6 + 2 * hybrid


def test_a_constant_ignores_initializers_and_requests():
    params = ParameterDict("p_")
    constant = params.get_constant("c", [[1, 2]])
    params.initialize(mx.init.Zero())
    params.setattr("grad_req", "write")
    assert (listed(constant.data()), constant.grad_req) == ([[1, 2]], "null")
    assert params.get_constant("c") is params.get_constant("c", array([[1, 2]])) is constant
    with pytest.raises(AssertionError, match="not a constant with this value"):
        params.get_constant("c", [[1, 3]])
    with pytest.raises(KeyError, match="p_d"):
        params.get_constant("d")


def test_a_dict_shares_what_agrees():
    first = ParameterDict("a_")
    weight = first.get("w", shape=(2, 0))
    second = ParameterDict("a_", first)
    assert second.get("w", shape=(0, 3), dtype="float32", init="ones") is weight
    assert (weight.shape, weight.init, list(second)) == ((2, 3), "ones", ["a_w"])
    for wrong in {"shape": (3, 3)}, {"dtype": "int32"}, {"grad_req": "add"}:
        with pytest.raises(AssertionError, match="a_w"):
            second.get("w", **wrong)
    with pytest.raises(AssertionError, match="same name: 'a_w'"):
        second.update({"b": Parameter("b"), "a_w": Parameter("a_w")})
    assert "b" not in second


def test_a_sparse_parameter_gives_and_trains_only_some_rows(tmp_path):
    params = ParameterDict()
    table = params.get("table", shape=(4, 1), stype="row_sparse", grad_stype="row_sparse")
    params.initialize("ones", TWO)
    trainer = gluon.Trainer(params, "sgd", {"learning_rate": 0.5, "wd": 0.5})
    with pytest.raises(RuntimeError, match="use row_sparse_data"):
        table.data()
    for ctx, words in zip(TWO, ([2, 2], [0]), strict=True):
        words = array(words, ctx=ctx)
        with autograd.record():
            rows = table.row_sparse_data(words)
            vectors = mx.nd.Embedding(words, rows, 4, 1, sparse_grad=True)
        vectors.backward()
        assert (listed(rows.indices), rows.context) == (listed(words[0]), ctx)
    trainer.step(1)
    wanted = [[0.25], [1], [-0.25], [1]]
    assert [listed(x) for x in table.list_row_sparse_data(mx.nd.arange(4))] == [wanted] * 2
    params.save(tmp_path / "a")
    table.set_data(mx.nd.zeros((4, 1)))
    params.load(tmp_path / "a")
    assert listed(table.row_sparse_data(mx.nd.arange(4))) == wanted
    params.zero_grad()
    assert table.grad(TWO[0]).indices.size == 0
