"""export_model's arguments, its files and its errors, and the command."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from support import python
from support.exported import (
    assert_matches,
    check_export,
    noise,
    onnx,
    open_session,
    random_params,
)

import minigraph as mx
from minigraph.cli import main
from minigraph.extend import Composed, NumPyOp, register

S = mx.sym
X = S.var("data")
SHAPE = (2, 3, 6, 6)
export_model = mx.onnx.export_model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


@pytest.fixture
def saved():
    """A classifier and its values, which are also in the checkpoint `net`."""
    net = S.BatchNorm(S.Convolution(X, kernel=(3, 3), num_filter=16, name="conv"), name="bn")
    net = S.Dropout(S.Pooling(S.Activation(net, act_type="relu"), global_pool=True))
    net = S.SoftmaxOutput(S.FullyConnected(net, num_hidden=4, name="fc"), name="softmax")
    params = random_params(net, data=SHAPE)
    states = {name: params[name] for name in net.list_auxiliary_states()}
    mx.model.save_checkpoint("net", 3, net, {n: params[n] for n in params.keys() - states}, states)
    return net, params


def ends(path="model.onnx"):
    return [[end[:2] for end in side] for side in mx.onnx.get_model_metadata(path).values()]


def test_every_form_of_the_arguments_writes_the_same_file(saved):
    net, params = saved
    assert export_model(net, params, [SHAPE]) == "model.onnx"
    assert_matches(open_session("model.onnx"), net, params, {"data": noise(SHAPE)})
    assert ends() == [[("data", SHAPE)], [("softmax", (2, 4))]]
    for args, kwargs in [
        (("net-symbol.json", "net-0003.params", [SHAPE], np.float32), {}),
        ((Path("net-symbol.json"), mx.nd.load("net-0003.params"), [list(SHAPE)], ["f4"]), {}),
        ((net, list(mx.model.load_params("net", 3)), {"data": SHAPE}), {}),
        ((net, params, [SHAPE, (2,)]), {}),
        ((net, params | {"softmax_label": mx.nd.zeros(7)}, [SHAPE]), {}),
        ((net, params), {"input_shape": [SHAPE], "input_type": np.float32}),
    ]:
        assert export_model(*args, **kwargs, onnx_file_path="other.onnx") == "other.onnx"
        assert Path("other.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_layers_become_onnx_s_own_and_weights_keep_their_names(saved, capsys):
    export_model(*saved, [SHAPE], verbose=True, run_shape_inference=True)
    assert capsys.readouterr().out == "input data: 2x3x6x6 float32\noutput softmax: 2x4 float32\n"
    graph = onnx.load("model.onnx").graph
    kinds = "Conv BatchNormalization Relu GlobalMaxPool Flatten Gemm Softmax"
    assert [node.op_type for node in graph.node] == kinds.split()
    assert graph.node[0].input == ["data", "conv_weight", "conv_bias"]
    shapes = {x.name: [n.dim_value for n in x.type.tensor_type.shape.dim] for x in graph.value_info}
    assert shapes["conv/Conv"] == [2, 16, 4, 4]


def test_mxnet_s_paths_lead_to_it(saved):
    script = """
import minigraph; minigraph.install_as_mxnet()
import mxnet as mx, mxnet.onnx
from mxnet.contrib import onnx as onnx_mxnet
assert onnx_mxnet.export_model is mx.contrib.onnx.export_model is mx.onnx.export_model
"""
    python("-c", script)


def test_outputs_have_mxnet_s_names_and_the_symbol_s_order():
    parts, twin = S.split(X, num_outputs=2, name="cut"), S.relu(X, name="twin")
    net = S.Group([parts[1], twin, S.tanh(X, name="twin"), twin, parts[0], X, S.ones(2, name="c")])
    session = check_export("model.onnx", net, (1, 4), (3, 4))
    names = ["cut1", "twin", "twin_1", "twin_2", "cut0", "data_1", "c"]
    assert [end.name for end in session.get_outputs()] == names


@register("onnx_own_loss")
class OwnLoss(Composed):
    def define(self, data, label):
        return S.SoftmaxOutput(data * 2, label)


def test_loss_heads_need_no_labels():
    """A label may have any name, and pass through operators that could not be exported."""
    heads = S.LinearRegressionOutput, S.LogisticRegressionOutput, S.MAERegressionOutput
    net = S.Group([S.SoftmaxOutput(X, S.onnx_host(S.var("y"))), *(head(X) for head in heads)])
    export_model(net, {}, [(2, 3)])
    outputs = open_session("model.onnx").run(None, {"data": np.zeros((2, 3), "float32")})
    assert [x[0, 0] for x in outputs] == pytest.approx([1 / 3, 0, 0.5, 0])
    check_export("model.onnx", S.onnx_own_loss(X), (2, 3), (4, 3))
    assert ends()[0] == [("data", (0, 3))]


def test_an_output_that_reads_a_label_is_left_out_unless_that_has_a_shape():
    loss = S.MakeLoss(S.square(X - S.var("label")), name="loss")
    net = S.Group([loss, S.BlockGrad(X, name="guess")])
    with pytest.warns(UserWarning, match="left out: 'loss_output'"):
        export_model(net, {}, [(2, 3)])
    assert ends() == [[("data", (2, 3))], [("guess", (2, 3))]]
    check_export("model.onnx", net, {"data": (2, 3), "label": (2, 3)})
    with pytest.raises(mx.MXNetError, match="the model needs 'label'"):
        export_model(loss, {}, [(2, 3)])


@register("onnx_host")
class Host(NumPyOp):
    def forward(self, data):
        return data


@mx.operator.register("onnx_softmax")
class Softmax(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["data", "label"]

    def infer_shape(self, shapes):
        return [shapes[0], shapes[0][:1]], shapes[:1], []

    def create_operator(self, ctx, shapes, dtypes):
        return mx.operator.CustomOp()


def test_one_error_lists_every_operator_and_the_old_file_stays():
    net = S.onnx_host(S.onnx_host(S.relu(X), name="first"))
    net = S.sgd_mom_update(net, X, S.var("momentum"), lr=0.1, name="step")
    Path("model.onnx").write_text("old")
    with pytest.raises(mx.MXNetError) as caught:
        export_model(S.Custom(net, op_type="onnx_softmax", name="head"), {}, [(2, 3), (2, 3)])
    assert str(caught.value).startswith(
        "these operators cannot be exported: onnx_host (node 'first' and 1 more), "
        "sgd_mom_update (node 'step': it changes a state), Custom (node 'head')."
    )
    assert Path("model.onnx").read_text() == "old"


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"sym": 3}, "sym must be a Symbol"),
        ({"params": None}, "params must be a path"),
        ({"params": {"conv_weight": np.ones(2)}}, "'conv_weight' must be an NDArray"),
        ({"params": {}}, "has 1 items, but the inputs that params lacks are 'data', 'conv_weight'"),
        ({"params": {}, "in_shapes": {"data": SHAPE}}, "the model needs 'conv_weight'"),
        ({"in_shapes": None}, "in_shapes must be a list"),
        ({"in_shapes": SHAPE}, "in_shapes has 4 items"),
        ({"in_shapes": [(None, 3, 6, 6)]}, "is not a whole shape for 'data'"),
        ({"in_shapes": [(2, 5, 6, 6)]}, r"node 'conv'.*to go with data \(2, 5, 6, 6\)"),
        ({"in_shapes": {"dta": SHAPE}}, "no input 'dta'. To fix: use 'data'"),
        ({"in_types": "text"}, "not a supported type"),
        ({"in_types": np.float64}, "has type float32, but must have float64"),
        ({"in_types": ["f4", "f4"]}, "in_types has 2 items"),
        ({"dynamic_input_shapes": [(None, 3, 6, 6)]}, "add dynamic=True"),
        ({"dynamic": True, "dynamic_input_shapes": [(None, 3)]}, "with None for each size"),
        ({"dynamic": True, "dynamic_input_shapes": [(None, 3, 6, 7)]}, "with None for each size"),
        ({"dynamic": True, "dynamic_input_shapes": [(2, None, 6, 6)]}, "axis 1 of 'data' cannot"),
        ({"onnx_file_path": "absent/model.onnx"}, "absent/model.onnx"),
    ],
)
def test_a_mistake_is_named(saved, changes, message):
    with pytest.raises((mx.MXNetError, TypeError, OSError), match=message):
        export_model(**{"sym": saved[0], "params": saved[1], "in_shapes": [SHAPE], **changes})


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float16", "float64"])
def test_other_types(dtype):
    ends = S.max(X, axis=1, keepdims=True), S.mean(X, axis=0), S.argmax(X, axis=1), S.sort(X)
    arithmetic = S.relu(X) * 3 - 1, X / 2, X * 0.5, X % (X - 1), S.clip(X, 1, 4), X > 2, S.round(X)
    net = S.Group([*ends, *arithmetic, S.where(X, X, X + 1), S.cast(X * 50, "uint8")])
    values = np.array([[1, 7, 3, 0], [4, 4, 2, 9]], dtype)
    check_export("model.onnx", net, values, values[:1])


def test_a_network_in_float16():
    net = S.BatchNorm(S.Convolution(X, kernel=(2, 2), num_filter=3, name="conv"), name="bn")
    params = random_params(net := S.softmax(S.relu(net)), data=SHAPE)
    params = {n: x.astype("float16") if n.startswith("conv") else x for n, x in params.items()}
    export_model(net, params, [SHAPE], np.float16)
    inputs = {"data": noise(SHAPE).astype("float16")}
    assert_matches(open_session("model.onnx"), net, params, inputs, 2e-3)


def test_small_and_large_values_keep_their_precision():
    values = np.array([1e-30, -1e-9, 1e-4, -0.5, 30, 1e30, np.inf, np.nan], "float32")
    net = S.Group([S.log1p(X), S.expm1(X), S.hypot(X, X * 2), S.cbrt(X), S.trunc(X)])
    export_model(net, {}, [values.shape])
    with np.errstate(over="ignore"):
        wanted = [
            f(values) for f in (np.log1p, np.expm1, lambda x: np.hypot(x, 2 * x), np.cbrt, np.trunc)
        ]
    np.testing.assert_allclose(open_session("model.onnx").run(None, {"data": values}), wanted, 2e-6)


def test_random_operators_draw_anew_at_each_run():
    draws = [S.random.normal(3, 2, shape=(0, 500)) + X for _ in range(2)]
    export_model(
        S.Group([*draws, S.Dropout(X + 1, p=0.25, mode="always")]), {}, [(1, 500)], dynamic=True
    )
    session, zeros = open_session("model.onnx"), {"data": np.zeros((40, 500), "float32")}
    first, second, dropped = session.run(None, zeros)
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.1)
    assert ((dropped == 0).mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.03)
    for other in second, session.run(None, zeros)[0], np.roll(first, 1, 0):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.05


def test_a_deep_network_needs_no_recursion():
    net = X
    for _ in range(1500):
        net = -net
    assert export_model(net, {}, [(2,)]) and len(onnx.load("model.onnx").graph.node) == 1500


def test_weights_too_large_for_one_file_lie_beside_it(saved, monkeypatch):
    monkeypatch.setattr("minigraph.onnx.files._MAX_BYTES", 100)
    monkeypatch.setattr("minigraph.onnx.files._SMALL", 20)
    Path("out").mkdir()
    export_model(*saved, [SHAPE], onnx_file_path="out/big.onnx")
    assert Path("out/big.onnx.data").stat().st_size == 4 * (16 * 27 + 4 * 16)
    assert_matches(open_session("out/big.onnx"), *saved, {"data": noise(SHAPE)})


@pytest.mark.parametrize("content", [b"", b"{}", b"\x08\x08:\xff"])
def test_metadata_of_what_is_no_model(content):
    Path("bad.onnx").write_bytes(content)
    with pytest.raises(mx.MXNetError, match="is not an ONNX model"):
        mx.onnx.get_model_metadata("bad.onnx")


def test_the_missing_extra_is_named(saved, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(mx.MXNetError, match="install minigraph's extra 'onnx'"):
        export_model(*saved, [SHAPE])
    assert main(["export", "net"]) == 1
    assert "extra 'onnx'" in capsys.readouterr().err


def test_the_command_compares_at_the_given_sizes_and_at_larger_ones(saved, capsys):
    assert (
        main(
            [
                "export",
                "net",
                "--output",
                "model.onnx",
                "--shape",
                "data=2,3,6,6",
                "--free",
                "data=0,2",
            ]
        )
        == 0
    )
    printed = capsys.readouterr().out
    assert printed.startswith(
        "input data: ?x3x?x6 float32\noutput softmax: ?x4 float32\nWrote model"
    )
    found = re.findall(
        r"With data (\S+), the largest difference from ONNX Runtime is (\S+),", printed
    )
    assert [shape for shape, _ in found] == ["2x3x6x6", "5x3x13x6"]
    assert all(float(difference) < 1e-6 for _, difference in found)
    assert "more than rounding" not in printed


def test_the_command_compares_on_given_values_and_tells_of_a_difference(capsys):
    mx.model.save_checkpoint("dice", 0, S.Dropout(S.cast(X, "f4"), mode="always"), {}, {})
    for value, words in (0, "is 0, which is 0 of"), (3, "is 6, which is 1 of"):
        np.save("x.npy", np.full(99, value))
        assert (
            main(
                [
                    "export",
                    "dice",
                    "--input",
                    "data=x.npy",
                    "--type",
                    "data=int32",
                    "--free",
                    "data=0",
                ]
            )
            == 0
        )
        printed = capsys.readouterr().out
        assert printed.count(words) == 2 and ("more than rounding" in printed) == bool(value)
    assert mx.onnx.get_model_metadata("dice.onnx")["input_tensor_data"] == [("data", (0,), 6)]


@pytest.mark.parametrize(
    "flags, last", [([], "install onnxruntime."), (["--no-compare"], ".onnx.")]
)
def test_the_command_works_without_onnx_runtime(saved, monkeypatch, capsys, flags, last):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["export", "net", "--shape", "data=2,3,6,6", *flags]) == 0
    assert capsys.readouterr().out.endswith(f"{last}\n")
    assert ends("net.onnx")[1] == [("softmax", (2, 4))]


@pytest.mark.parametrize(
    "flags, message",
    [
        ("", "needs 'data'. To fix: add --shape data="),
        ("--shape dta=1,3,6,6", "use 'data'"),
        ("--shape data=1,3,6,6 --free data=1", "axis 1 of 'data' cannot be left free"),
        ("--shape data=1,3,6,6 --free data=4", "has no axis 4"),
        ("--shape data=1,3,6,6 --free fc_weight=0", "'fc_weight'"),
        ("--shape data=1,3,6,6 --epoch 1", "net-0001.params: No such file"),
    ],
)
def test_the_command_names_a_mistake(saved, capsys, flags, message):
    assert main(["export", "net", *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not Path("net.onnx").exists()


@pytest.mark.parametrize("has_run", [False, True])
def test_a_gluon_block(has_run):
    nn, data = mx.gluon.nn, noise((5, *SHAPE[1:]))
    block = nn.HybridSequential()
    block.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.PReLU(), nn.GlobalAvgPool2D(), nn.Dense(2))
    block.initialize(mx.init.Xavier())
    if has_run:
        block.hybridize()
        with mx.autograd.record():  # which moves the running statistics
            block(mx.nd.array(data))
    export_model(block, in_shapes=[SHAPE], dynamic=True)
    assert ends()[0] == [("data", (0, 3, 0, 0))]
    (found,) = open_session("model.onnx").run(None, {"data": data})
    np.testing.assert_allclose(found, block(mx.nd.array(data)).asnumpy(), 1e-4, 1e-6)
    with pytest.raises(TypeError, match="params must be None for a block"):
        export_model(block, [SHAPE], [SHAPE])


def test_a_block_s_inputs_keep_their_order_and_may_have_names():
    block = mx.gluon.nn.HybridLambda(lambda F, a, unread, b: F.take(b, a))
    export_model(block, None, [(1,), (2,), (3,)], ["int32", "f4", "f4"], dynamic=True)
    assert ends()[0] == [("data0", (0,)), ("data2", (0,))]
    export_model(block, in_shapes={"at": (1,), "unread": (2,), "table": (3,)})
    assert ends()[0] == [("at", (1,)), ("table", (3,))]
