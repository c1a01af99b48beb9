"""The plots, the memory plan, the profile and the gradient check take a Gluon block."""

import shutil

import numpy as np
import pytest

import minigraph as mx
from minigraph.extend import Elementwise, register
from minigraph.gluon import nn

SHAPE = {"image": (2, 3, 6, 6)}


@pytest.fixture(autouse=True)
def reference_kernels(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


@pytest.fixture(params=["deferred", "hybridized", "plain", "imported"])
def net(request, tmp_path):
    """The same network, as each kind of block."""
    block = (nn.Sequential if request.param == "plain" else nn.HybridSequential)(prefix="net_")
    with block.name_scope():
        block.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("tanh"), nn.Dense(5))
    block.initialize(mx.init.Xavier())
    if request.param in ("hybridized", "imported"):
        block.hybridize()
        block(mx.nd.ones((1, 3, 6, 6)))
    if request.param == "imported":
        block.export(tmp_path / "net")
        files = tmp_path / "net-symbol.json", tmp_path / "net-0000.params"
        return mx.gluon.SymbolBlock.imports(files[0], "data", files[1])
    return block


class Pair(nn.HybridBlock):
    """It has two inputs, one that it does not read, a constant, and two outputs."""

    def __init__(self):
        super().__init__(prefix="pair_")
        self.scale = self.params.get("scale", shape=(3,), init=mx.init.Uniform(1))
        self.offset = self.params.get_constant("offset", [1.0, 2, 3])

    def hybrid_forward(self, F, a, b, unread, scale, offset):
        return F.broadcast_mul(a, scale), [F.broadcast_add(a * b, offset)]


def test_the_summary_counts_its_parameters(net, capsys):
    mx.viz.print_summary(net, SHAPE)
    printed = capsys.readouterr().out
    assert "net_conv0_fwd(Convolution)" in printed and "4x4x4" in printed
    assert f"Total params: {4 * 27 + 4 + 2 * 4 + 5 * 64 + 5}\nAuxiliary values: 8" in printed


def test_the_plot_has_its_layers_and_shapes(net):
    source = mx.viz.plot_network(net, shape=SHAPE).source
    assert all(word in source for word in ("image", "net_dense0_fwd", "3x6x6", "4x4x4"))
    assert "weight" not in source
    assert "net_dense0_fwd" in mx.viz.plot_network(net).source


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_the_explorer_shows_it_and_its_executor(net, tmp_path):
    executor = net.simple_bind(mx.cpu(), **SHAPE)
    for page, has_run in (mx.viz.explore(net, SHAPE), False), (mx.viz.explore(executor), True):
        page.save(tmp_path / "page.html")
        text = (tmp_path / "page.html").read_text()
        assert "net_batchnorm0_fwd" in text and ('"run":null' not in text) == has_run


def test_its_executor_has_a_plan_and_a_profile_and_leaves_it_alone(net):
    data = mx.nd.array(np.random.rand(*SHAPE["image"]))
    training, inference = (net.simple_bind(mx.cpu(), req, **SHAPE) for req in ("write", "null"))
    assert "backward" in {step.phase for step in training.memory_plan.steps}
    assert 0 < inference.memory_plan.arena_size < training.memory_plan.arena_size
    assert "net_conv0_fwd" in str(training.profile(runs=1))
    assert "net_conv0_fwd" in mx.viz.plot_executor(training).source
    trained = {name for name, x in net.collect_params().items() if x.grad_req != "null"}
    assert {name for name, x in training.grad_dict.items() if x is not None} == trained

    training.forward(is_train=True, image=data)  # which moves its own running statistics
    found = inference.forward(image=data)[0].asnumpy()
    np.testing.assert_allclose(found, net(data).asnumpy(), 1e-5, 1e-6)


def test_its_gradients_are_checked(net):
    mx.test_utils.check_numeric_gradient(net, [np.random.rand(*SHAPE["image"])], samples=2)


def test_a_wrong_gradient_is_blamed_on_a_parameter():
    @register("wrong_in_a_block")
    class Wrong(Elementwise):
        def scalar(self, x):
            return x * x

        def derivative(self, grad, x, y):
            return grad * x

    block = nn.HybridSequential()
    block.add(nn.Embedding(4, 2, prefix="table_"), nn.HybridLambda("wrong_in_a_block"))
    block.initialize(mx.init.One())
    with pytest.raises(AssertionError, match="the gradient of table_weight differs"):
        mx.test_utils.check_numeric_gradient(block, [mx.nd.array([1, 3], dtype="int32")])


def test_several_inputs_and_outputs(capsys):
    block, shapes = Pair(), {"a": (2, 3), "b": (2, 3), "c": (1,)}
    mx.viz.print_summary(block, shapes)  # which needs no values
    assert "Total params: 6" in capsys.readouterr().out
    block.initialize()
    executor = block.simple_bind(mx.cpu(), **shapes)
    assert [name for name, x in executor.grad_dict.items() if x is not None] == ["pair_scale"]
    assert executor.forward(a=np.ones((2, 3)), b=np.ones((2, 3)))[1][0].asnumpy().tolist() == [
        2,
        3,
        4,
    ]
    mx.test_utils.check_numeric_gradient(block, [np.random.rand(*x) for x in shapes.values()])


def test_a_block_that_has_run_may_take_nested_inputs():
    block = nn.HybridLambda(lambda F, x, pair: x * pair[0] - pair[1])
    block.hybridize()
    block(one := mx.nd.ones(2), [one, one])
    executor = block.simple_bind(mx.cpu(), x=(1,), y=(1,), z=(1,))
    assert executor.forward(x=np.array([2]), y=np.array([3]), z=np.array([4]))[0].asscalar() == 2


def test_what_cannot_be_traced_is_named():
    eager = nn.Lambda(lambda x: x * x.shape[0], prefix="eager_")
    with pytest.raises(mx.MXNetError, match="eager cannot be called on the symbols 'data'"):
        mx.viz.plot_network(eager)
    with pytest.raises(mx.MXNetError, match="give a shape for each of its inputs"):
        mx.viz.print_summary(Pair(), {"a": (2, 3)})
    with pytest.raises(RuntimeError, match="initialize"):
        nn.Dense(2).simple_bind(mx.cpu(), data=(1, 2))
