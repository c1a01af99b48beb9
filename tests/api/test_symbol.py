"""Building symbols, their names and attributes, and inference."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from support import array

import minigraph as mx

S = mx.sym
x, y = S.Variable("x"), S.Variable("y")


def test_automatic_names_are_mxnets():
    made = [
        x + y,
        x + 1,
        1 - x,
        x * y,
        2 / x,
        -x,
        x**2,
        x > y,
        x <= 1,
        S.maximum(x, 1),
        abs(x),
        x.reshape((1, 2)),
    ]
    assert " ".join(symbol.name for symbol in made) == (
        "_plus0 _plusscalar0 _rminusscalar0 _mul0 _rdivscalar0 _mulscalar0 _powerscalar0 "
        "_greater0 _lesser_equal_scalar0 _maximumscalar0 abs0 reshape0"
    )
    net = S.SoftmaxOutput(S.LeakyReLU(S.Convolution(kernel=(1, 1), num_filter=1), act_type="prelu"))
    assert " ".join(net.list_arguments()) == (
        "convolution0_data convolution0_weight convolution0_bias "
        "leakyrelu0_gamma softmaxoutput0_label"
    )
    assert S.LeakyReLU(x, act_type="rrelu", name="r").list_outputs() == ["r_output", "r_mask"]
    with mx.name.Prefix("net_"):
        assert S.relu(x).name == "net_relu0"


def test_signatures_come_from_the_declaration():
    names = ["data", "gamma", "act_type", "slope", "lower_bound", "upper_bound"]
    assert list(inspect.signature(S.LeakyReLU).parameters) == [
        *names,
        "name",
        "attr",
        "out",
        "kwargs",
    ]
    assert list(inspect.signature(mx.nd.LeakyReLU).parameters) == [*names, "out", "name", "kwargs"]
    assert "slope: a number; default 0.25." in S.LeakyReLU.__doc__
    assert mx.symbol is S and mx.ndarray is mx.nd and "Pooling" in dir(S)


def test_groups_internals_and_children():
    hidden = S.FullyConnected(x, num_hidden=2, no_bias=True, name="fc")
    group = S.Group([S.relu(hidden, name="act"), y])
    assert (len(group), group.name, repr(group)) == (2, None, "<Symbol group [act, y]>")
    assert group.get_internals().list_outputs() == [
        "x",
        "fc_weight",
        "fc_output",
        "act_output",
        "y",
    ]
    assert group.get_internals()["fc_output"].name == group[0].get_children().name == "fc"
    assert [member.name for member in group[::-1]] == ["y", "act"] and x.get_children() is None
    with pytest.raises(ValueError, match="use 'act_output'"):
        group["act_outptu"]
    with pytest.raises(mx.MXNetError, match="has 2 outputs"):
        S.relu(group)
    with pytest.raises(mx.base.NotImplementedForSymbol):
        bool(x)


@pytest.mark.parametrize(
    "kernel", [(3, 3), [3, 3], "(3,3)", "[3, 3]", "(3L, 3L)", np.array([3, 3]), (np.int64(3), 3.0)]
)
@pytest.mark.parametrize("no_bias", [True, "True", "true", "1", 1])
def test_attributes_parse_from_values_and_strings(kernel, no_bias):
    net = S.Convolution(x, kernel=kernel, num_filter="4", no_bias=no_bias, cudnn_tune="None")
    for each in net, S.load_json(net.tojson()):
        assert each.infer_shape(x=(1, 2, 5, 5))[:2] == (
            [(1, 2, 5, 5), (4, 2, 3, 3)],
            [(1, 4, 3, 3)],
        )


@pytest.mark.parametrize(
    "make, message",
    [
        (
            lambda: S.Activation(x, act_type="rellu", name="a"),
            r"node 'a' \(Activation\).*use 'relu'",
        ),
        (lambda: S.Pooling(x, kernal=(2, 2)), "no attribute 'kernal'. To fix: use 'kernel'"),
        (lambda: S.FullyConnected(x, wieght=y, num_hidden=1), "use 'weight'"),
        (lambda: S.FullyConnected(x), "'num_hidden' is missing"),
        (lambda: S.FullyConnected(x, num_hidden=2.5), "must be an integer, not 2.5"),
        (lambda: S.FullyConnected(x, bias=y, num_hidden=1, no_bias=True), "no input 'bias'"),
        (lambda: S.Pooling(x, kernel=(2, 2), stride=(0, 1)), "stride .* must be at least 1"),
        (lambda: S.Pooling(x, kernel=(2, 2), pad=(1,)), "one number for each axis"),
        (lambda: S.Pooling(x, kernel=(2, 2), layout="NWC"), "does not go with kernel"),
        (lambda: S.Pooling(x, kernel=2, pool_type="lp"), "p_value"),
        (lambda: S.Pooling(x, kernel="__import__('os')"), "must be a tuple"),
        (lambda: S.Cast(x, dtype="flaot32"), "use 'float32'"),
        (lambda: S.Pooling(x, kernel=(3, 3)).infer_shape(x=(1, 1, 2, 9)), "larger than the padded"),
        (lambda: S.Pooling(x, kernel=(3, 3)).infer_shape(x=(9, 9)), "4 dimensions"),
        (lambda: S.reshape(x, (5, -1)).infer_shape(x=(2, 3)), "sizes differ"),
        (
            lambda: (x + y).infer_type(x="float16", y="float32"),
            "'y'.*float32, but must have float16",
        ),
        (lambda: S.relu(x).infer_shape(z=(1,)), "no argument 'z'"),
        (
            lambda: S.FullyConnected(x, y, num_hidden=64, name="fc1").infer_shape(
                x=(32, 784), y=(64, 100)
            ),
            r"node 'fc1' \(FullyConnected\): weight \('y'\) has shape \(64, 100\), "
            r"but must have \(64, 784\)",
        ),
    ],
)
def test_a_mistake_names_its_cause(make, message):
    with pytest.raises(mx.MXNetError, match=message):
        make()


def test_shapes_flow_both_ways():
    net = S.FullyConnected(S.relu(x), num_hidden=3, name="fc") + y
    assert net.infer_shape(x=(0, 0), fc_weight=(3, 7), y=(5, 0)) == (
        [(5, 7), (3, 7), (3,), (5, 3)],
        [(5, 3)],
        [],
    )
    net = S.Convolution(x, kernel=(3, 3), num_filter=2, name="c") + y
    assert net.infer_shape(y=(4, 2, 6, 6), c_weight=(2, 5, 3, 3))[0][0] == (4, 5, 8, 8)


def test_known_dimensions_survive_unknown_ones():
    data = S.Variable("data", shape=(0, 3, 0, 8))
    pooled = S.Pooling(
        S.Convolution(data, kernel=(3, 3), num_filter=4), kernel=(2, 2), stride=(2, 2)
    )
    assert pooled.infer_shape_partial()[:2] == ([(0, 3, 0, 8), (4, 3, 3, 3), (4,)], [(0, 4, 0, 3)])
    flat = S.reshape(S.Variable("data", shape=(0, 2, 6)), (0, -1))
    assert S.SoftmaxOutput(flat).infer_shape_partial()[:2] == ([(0, 2, 6), (0,)], [(0, 12)])
    assert S.relu(x).infer_shape_partial() == ([()], [()], [])
    with pytest.warns(UserWarning, match="shape of 'data'"):
        assert pooled.infer_shape() == (None, None, None)


def test_types_flow_both_ways():
    net = S.FullyConnected(S.Cast(x, "float16"), num_hidden=1) + y
    assert net.infer_type(x=np.uint8) == ([np.uint8, *[np.float16] * 3], [np.float16], [])
    assert net.infer_type_partial()[0][0] is None
    assert net.simple_bind(mx.cpu(), x=(1, 2)).arg_dict["x"].dtype == np.float32


def test_attributes_and_scopes():
    with mx.AttrScope(ctx_group="a"), mx.AttrScope(mood="calm"):
        data = S.Variable("data", lr_mult=2, attr={"mood": "glad"})
        net = S.FullyConnected(data, num_hidden=1, name="fc", wd_mult=0.5)
    for each in net, S.load_json(net.tojson()):
        attrs = each.attr_dict()
        assert (attrs["data"]["mood"], attrs["data"]["__lr_mult__"]) == ("glad", "2")
        assert attrs["fc_weight"]["wd_mult"] == "0.5" and each.attr("ctx_group") == "a"


def test_composition_copies_and_pickles():
    net = S.relu(x) * y
    composed = net(x=S.Variable("z") - 1, name="top")
    assert (net.list_arguments(), composed.name) == (["x", "y"], "top")
    for each in composed, copy.deepcopy(composed), pickle.loads(pickle.dumps(composed)):
        assert each.eval(z=array([0, 3]), y=array([5, 5]))[0].asnumpy().tolist() == [0, 10]


def test_to_networkx():
    graph = S.relu(x * x, name="act").to_networkx()
    assert dict(graph.nodes(data="op")) == {0: "null", 1: "elemwise_mul", 2: "relu"}
    assert list(graph.edges(data="input")) == [(0, 1, 0), (0, 1, 1), (1, 2, 0)]
    assert graph.graph["outputs"] == [(2, 0)]
