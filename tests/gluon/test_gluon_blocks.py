"""Blocks: children, hooks, tracing, nested arguments, and SymbolBlock."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from recorded.areas.gluon import each_layer
from support import array
from support.blocks import IMAGES, network, take_steps, values_of
from support.samples import SAMPLES

import minigraph as mx
from minigraph import autograd, gluon
from minigraph.gluon import SymbolBlock, nn

pytestmark = pytest.mark.filterwarnings("error")
S = mx.sym


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    """These tests are about plumbing. The recorded ones run Gluon on every back end."""
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


@pytest.fixture(params=[False, True], ids=["eager", "hybridized"])
def hybrid(request):
    return request.param


def ready(net, hybrid=False, init="xavier", **settings):
    net.initialize(init, **settings)
    net.hybridize(hybrid)
    return net


def test_every_layer_gives_the_same_eagerly_and_hybridized():
    for source, layer, shape in each_layer(mx):
        x, results = array(np.random.rand(*shape) * 4), []
        x.attach_grad()
        layer.initialize()
        for hybrid in False, True:
            layer.hybridize(hybrid)
            with autograd.record(train_mode="Dropout" not in source):
                y = layer(x)
            y.backward(mx.nd.arange(y.size, dtype=y.dtype).reshape(y.shape) / y.size)
            grads = [p.grad() for p in layer.collect_params().values() if p.grad_req != "null"]
            results.append([each.asnumpy() for each in (y, x.grad, *grads)])
        for eager, compiled in zip(*results, strict=True):
            np.testing.assert_allclose(eager, compiled, 1e-4, 1e-5, err_msg=source)


@pytest.mark.parametrize(
    "source, message",
    [
        ("Conv2D(1, (3, 3, 3))", "kernel_size must be one number or 2"),
        ("Conv1D(1, 3, layout='NCHW')", "layout cannot be 'NCHW'"),
        ("Conv2D(3, 3, groups=2)", "group"),
        ("MaxPool3D(2, (1, 1))", "strides must be one number or 3"),
        ("ReflectionPad2D((1, 1))", "padding must be one number or 8"),
        ("Dense(1, Activation('relu'))", "activation must be a name"),
        ("LeakyReLU(-1)", "must not be negative"),
        ("Lambda('tanhh')", "neither a function nor"),
        ("Sequential().add([Dense(1)])", "must be a Block, not list"),
        ("HybridSequential().add(Sequential())", "use the hybrid kind"),
        ("Dense(1, params=Dense(1))", "params must be a ParameterDict"),
        ("Dense(1)([1.0])", "either NDArrays or Symbols, and was given: list"),
    ],
)
def test_a_mistake_is_named(source, message):
    with pytest.raises((ValueError, TypeError, mx.MXNetError), match=message):
        eval(source, dict(vars(nn)))


def test_a_sequence_can_be_indexed_sliced_and_mixed_with_plain_functions():
    net = nn.Sequential()
    net.add(nn.Lambda("negative"), nn.Lambda(lambda x: x + x.asscalar()), nn.HybridLambda("abs"))
    net.hybridize(static_alloc=True)
    assert [part(array([2])).asscalar() for part in (net, net[:2], net[-1], net[::2])] == [
        4,
        -4,
        2,
        2,
    ]
    assert list(net) == [net[n] for n in range(len(net))] and repr(net[0]) == "Lambda(negative)"


def test_attributes_become_children_and_parameters():
    net = gluon.Block()
    net.layer, net.weight = nn.Dense(1), gluon.Parameter("w")
    net.layer = nn.Dense(2)
    assert list(net._collect_params_with_prefix()) == ["weight", "layer.weight", "layer.bias"]
    assert list(net.collect_params()) == ["dense1_weight", "dense1_bias"]
    with pytest.raises(TypeError, match="'layer' is a Dense, and cannot become a NoneType"):
        net.layer = None
    with pytest.raises(mx.MXNetError, match="params="):
        net.weight = gluon.Parameter("w")
    net.known, net.hidden = [net.layer], {"a": [nn.Dense(1)]}
    with pytest.warns(UserWarning, match="Block.hidden holds blocks that are not registered"):
        net.collect_params()
    with pytest.raises(AttributeError, match=r"super\(\).__init__"):
        gluon.Block.__new__(gluon.Block).layer = net


def test_a_name_scope_is_reentrant_and_belongs_to_its_thread():
    net, names = gluon.Block("net_"), []
    with net.name_scope(), net.name_scope():
        thread = threading.Thread(target=lambda: names.append(nn.Dense(1, prefix="a_").prefix))
        thread.start(), thread.join()
        names.append(nn.Dense(1).prefix)
    assert [*names, nn.Dense(1).prefix] == ["a_", "net_dense0_", "dense0_"]


class Nested(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.scale, self.traces = self.params.get("scale", shape=0, allow_deferred_init=True), []

    def hybrid_forward(self, F, nothing, pair, unused, extra=None, scale=None):
        self.traces.append(F)
        total = F.elemwise_mul(pair[0] + pair[1][0], scale)
        return total, [None, F.split(total, 2, 0), pair[0]]


def test_arguments_and_results_may_be_nested_or_none(hybrid):
    net, x = ready(Nested(), hybrid, "ones"), array([1, 2])
    for extra in (), (None,):
        total, (nothing, halves, same) = net(None, (x, [x * 2]), array([0]), *extra)
        assert [y.asnumpy().tolist() for y in (total, *halves, same)] == [[3, 6], [3], [6], [1, 2]]
        assert nothing is None and net.scale.shape == (2,)
    assert net.traces == ([mx.sym] if hybrid else [mx.sym, mx.nd, mx.nd])
    if hybrid:
        with pytest.raises(ValueError, match="call hybridize again"):
            net(None, (x, [x]), x, x)
        with pytest.raises(ValueError, match="not int"):
            net(None, (x, [x]), 3)


def test_a_graph_serves_any_batch_and_follows_changes(hybrid):
    net = ready(nn.HybridSequential(), hybrid)
    net.add(ready(nn.Dense(1), init="ones"))
    for rows in 1, 3:
        assert net(mx.nd.ones((rows, 2))).asnumpy().tolist() == [[2]] * rows
    net[0].weight.data()[:] = 3
    assert net(mx.nd.ones((1, 2))).asscalar() == 6
    net.add(nn.HybridLambda("negative"))
    net.initialize("ones", mx.cpu(1), force_reinit=True)
    net.cast("float64")
    y = net(mx.nd.ones((1, 2), mx.cpu(1), "float64"))
    assert (y.asscalar(), y.dtype, y.context) == (-2, np.float64, mx.cpu(1))


def test_a_layer_can_be_frozen_after_it_has_run(hybrid):
    net = ready(network(), hybrid)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    take_steps(net, trainer, 1)
    net[0].collect_params().setattr("grad_req", "null")
    before = values_of(net[0]), values_of(net[2])
    take_steps(net, trainer, 1)
    assert (values_of(net[0]) == before[0]).all() and (values_of(net[2]) != before[1]).any()


def test_in_float16_batch_norm_keeps_float32(hybrid, tmp_path):
    net = ready(network(), True)
    wanted = net(array(IMAGES)).asnumpy()
    net.export(tmp_path / "a")
    loaded = SymbolBlock.imports(tmp_path / "a-symbol.json", "data", tmp_path / "a-0000.params")
    for each in net, loaded:
        each.hybridize(hybrid)
        each.cast("float16")
        np.testing.assert_allclose(each(array(IMAGES, "float16")), wanted, atol=0.01)
        for name, param in each.collect_params().items():
            assert param.data().dtype == (np.float32 if "batchnorm" in name else np.float16)


def test_a_shape_that_no_input_decides_is_named(hybrid):
    net = Nested()
    net.hybrid_forward = lambda F, x, scale: F.broadcast_mul(x, scale)
    with pytest.raises(ValueError, match="'nested0_scale' cannot be initialized"):
        ready(net, hybrid)(array([1]))


def test_a_variable_that_is_no_parameter_is_named():
    net = ready(
        nn.HybridLambda(lambda F, x: F.FullyConnected(x, num_hidden=1, name="fc"), ""), True
    )
    with pytest.raises(mx.MXNetError, match="reads 'fc_weight', 'fc_bias', which it neither"):
        net(array([[1]]))


def test_the_engines_options_reach_a_hybridized_child(capsys):
    net = nn.Sequential()
    net.add(nn.HybridLambda("exp"))
    net.hybridize(options=mx.BindOptions(print_passes=True))
    net(array([1]))
    assert "After fuse" in capsys.readouterr().out


def test_hooks_run_in_order_until_they_are_detached():
    net, calls = nn.HybridSequential(), []
    net.add(nn.HybridLambda("negative"))
    before = net[0].register_forward_pre_hook(lambda _, x: calls.append(x[0].asscalar()))
    with net.register_forward_hook(lambda block, x, y: calls.append((block, y.asscalar()))):
        net(array([1]))
        with pytest.warns(UserWarning, match="hooks of hybridlambda0"):
            net.hybridize()
        before.detach()
        net(array([2]))
    net(array([3]))
    assert calls == [1, (net, -1), (net, -2)]


@pytest.mark.parametrize("everything", [False, True])
def test_an_operator_hook_sees_inside_a_compiled_graph(everything):
    net, seen = ready(nn.Dense(1, "relu", False, prefix="d_"), True, mx.init.Constant(-2)), []
    net(array([[1]]))
    net.register_op_hook(lambda *call: seen.append((*call[:2], call[2].asscalar())), everything)
    assert net(array([[3]])).asscalar() == 0
    dense, relu = "FullyConnected", "Activation"
    wanted = [("d_fwd_data", dense, 3), ("d_fwd_weight", dense, -2), ("d_fwd_output", dense, -6)]
    wanted += [("d_relu_fwd_data", relu, -6), ("d_relu_fwd_output", relu, 0)]
    assert seen == (wanted if everything else wanted[2::2])


def test_a_summary_works_before_shapes_are_known_and_when_hybridized(hybrid, capsys):
    net = ready(network(), hybrid)
    net.summary(array(IMAGES))
    printed = capsys.readouterr().out
    assert "Dense-6" in printed and "-7" not in printed and "in model: 198\n" in printed
    assert net._active == hybrid and not net[0]._forward_hooks


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_network_trains_alike_but_apart(clone, hybrid):
    net = ready(network(), hybrid)
    net(array(IMAGES))
    other, start = clone(net), values_of(net)
    for each in other, net:
        np.testing.assert_array_equal(values_of(net), start)
        take_steps(each, gluon.Trainer(each.collect_params(), "sgd"), 1)
    assert (values_of(net) == values_of(other)).all() and (values_of(net) != start).any()


def test_a_network_is_freed_without_the_collector(hybrid):
    net = ready(network(), hybrid)
    gc.disable()
    try:
        take_steps(net, gluon.Trainer(net.collect_params(), "adam"), 1)
        references = weakref.ref(net), weakref.ref(net[0].weight.data())
        del net
        assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_an_imported_network_trains_as_the_original_does(hybrid, tmp_path):
    net = ready(network())
    net.optimize_for(array(IMAGES), backend="MKLDNN")
    net.export(tmp_path / "a")
    outer = nn.HybridSequential()
    outer.add(SymbolBlock.imports(tmp_path / "a-symbol.json", "data", tmp_path / "a-0000.params"))
    outer.hybridize(hybrid)
    for each in net, outer:
        take_steps(each, gluon.Trainer(each.collect_params(), "sgd", {"momentum": 0.5}), 2)
    for name, param in net.collect_params().items():
        np.testing.assert_allclose(outer.collect_params()[name].data(), param.data(), atol=1e-6)


def test_a_symbol_block_shares_some_parameters_and_makes_the_others(hybrid):
    net, data = ready(network()), S.var("data")
    features = net(data).get_internals()["net_conv0_fwd_output"]
    outputs = [features, [S.BatchNorm(features, name="bn")]]
    outer = nn.HybridSequential()
    outer.add(block := SymbolBlock(outputs, data, net.collect_params()))
    block.collect_params("bn").initialize()
    outer.hybridize(hybrid)
    first, (second,) = outer(array(IMAGES))
    np.testing.assert_allclose(first, net[0](array(IMAGES)), atol=1e-6)
    assert second.shape == first.shape and block.params["net_conv0_weight"] is net[0].weight
    assert block.params["bn_moving_var"].data().asnumpy().tolist() == [1] * 3


def test_a_symbol_block_takes_a_group_of_inputs_and_counts_them():
    a, b = S.var("a"), S.var("b")
    block = SymbolBlock(S.Group([a + b, a - b]), S.Group([a, b]))
    assert [y.asscalar() for y in block.forward(array([3]), array([1]))] == [4, 2]
    with pytest.raises(TypeError, match=r"\['a', 'b'\], but got 1"):
        block(array([3]))
    with pytest.raises(mx.MXNetError, match="is not a variable"):
        SymbolBlock(a + b, [a + b])


def test_a_modules_checkpoint_needs_no_labels(hybrid):
    graph, params = SAMPLES / "net-symbol.json", SAMPLES / "net-0001.params"
    with pytest.raises(mx.MXNetError, match=r"no input 'data0'\. To fix: use 'data'"):
        SymbolBlock.imports(graph, ["data0"], params)
    outer = nn.HybridSequential()
    outer.add(block := SymbolBlock.imports(graph, "data"))
    outer.hybridize(hybrid)
    with pytest.raises(mx.MXNetError, match="load_parameters"):
        outer(mx.nd.ones((1, 1, 3, 3)))
    for ctx in mx.cpu(0), mx.cpu(1):
        block.load_parameters(params, ctx)
        for rows in 1, 3:
            images = array([[[[0, -1, 2], [0, 0, 0], [3, 0, -4]]]] * rows, ctx=ctx)
            wanted = np.load(SAMPLES / "net-output.npy").repeat(rows, 0)
            np.testing.assert_allclose(outer(images), wanted, 1e-5)
    with autograd.record(), pytest.raises(mx.MXNetError, match="no values for 'softmax_label'"):
        outer(images)


def test_a_symbol_block_takes_its_types_and_even_a_label_from_the_file(tmp_path):
    values = {"arg:a.b": array([2], "float64"), "arg:c_label": array([3], "float64")}
    mx.nd.save(tmp_path / "a", values)
    block = SymbolBlock(S.var("x") * S.var("a.b") + S.var("c_label"), [S.var("x")])
    block.load_parameters(tmp_path / "a")
    assert block(array([5], "float64", mx.cpu(1))).asscalar() == 13
