"""Other people's scripts, and the traps next to the reported ones."""

import json

import numpy as np
import pytest
from support import array, bind, python, train_step

import minigraph as mx

S = mx.sym
x = S.Variable("x")

SCRIPT = """
import sys
import mxnet as mx, mxnet.ndarray as F, mxnet.gluon.model_zoo.vision, mxnet.test_utils
from mxnet import autograd, gluon, nd
from mxnet.io import DataBatch
from mxnet.module import Module
from mxnet.symbol import Variable, relu
from mxnet.contrib.amp import amp
import minigraph, sibling
assert not amp._amp_initialized
assert F is nd is minigraph.nd and Module is mx.mod.Module and mx.__version__ == "1.9.1"
print(relu(Variable("x")).eval(x=nd.array([-1, 2]))[0].asnumpy(), sys.argv[1:], __name__)
for use in (autograd.record, gluon.HybridBlock, mx.np.ones, mx.npx.set_np):
    try:
        use()
    except mx.MXNetError as error:
        print(str(error).split(". ")[0])
"""


def test_a_script_runs_without_an_edit(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "sibling.py").write_text(
        "import mxnet; import minigraph.mod; minigraph.install_as_mxnet()"
    )
    assert python("-m", "minigraph", tmp_path / "script.py", "--flag").stdout.splitlines() == [
        "[0. 2.] ['--flag'] __main__",
        *(f"minigraph does not offer mx.{name}" for name in ("np.ones", "npx.set_np")),
    ]


def test_an_old_batch_norm_gets_its_auxiliary_inputs():
    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data", "bn_gamma", "bn_beta")]
    nodes.append(
        {"op": "CuDNNBatchNorm", "name": "bn", "param": {}, "inputs": [[0, 0], [1, 0], [2, 0]]}
    )
    net = S.load_json(json.dumps({"nodes": nodes, "heads": [[3, 0]]}))
    assert net.list_auxiliary_states() == ["bn_moving_mean", "bn_moving_var"]
    assert json.loads(net.tojson())["nodes"][-1]["op"] == "BatchNorm"


def test_batch_norm_keeps_float32_statistics_of_float16_data_far_from_zero(backend):
    executor = S.BatchNorm(x, momentum=0, name="bn").simple_bind(
        mx.cpu(), x=(4096, 1), type_dict={"x": "float16"}
    )
    output = executor.forward(True, x=np.tile([[1000.0], [1004.0]], (2048, 1)))[0].asnumpy()
    assert [state.asnumpy().tolist() for state in executor.aux_arrays] == [[1002], [4]]
    assert executor.aux_arrays[0].dtype == np.float32 and set(output.ravel()) == {-1, 1}


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda data: S.concat(data, data), (0, 8, 6, 6)),
        (lambda data: S.split(data, 2)[0], (0, 2, 6, 6)),
        (lambda data: S.BatchNorm(data), (0, 4, 6, 6)),
        (
            lambda data: S.Deconvolution(data, kernel=(2, 2), stride=(2, 2), num_filter=1),
            (0, 1, 12, 12),
        ),
        (lambda data: S.UpSampling(data, scale=2, sample_type="nearest"), (0, 4, 12, 12)),
        (lambda data: S.pad(data, "edge", (0, 0, 0, 0, 1, 1, 1, 1)), (0, 4, 8, 8)),
        (lambda data: S.slice(data, (None, 1), (None, 3)), (0, 2, 6, 6)),
        (lambda data: S.transpose(S.expand_dims(data, 1)), (6, 6, 4, 1, 0)),
        (lambda data: S.sum(S.broadcast_mul(data, data), axis=1), (0, 6, 6)),
        (lambda data: S.tile(S.repeat(data, 2, 1), (2, 1)), (0, 8, 12, 6)),
        (lambda data: S.contrib.AdaptiveAvgPooling2D(data, 2), (0, 4, 2, 2)),
    ],
)
def test_an_unknown_batch_size_erases_nothing_else(make, shape):
    assert make(S.Variable("x", shape=(0, 4, 6, 6))).infer_shape_partial()[1] == [shape]


@pytest.mark.parametrize(
    "net, values, slopes",
    [
        (S.prod(x), [0, 2, 3], [6, 0, 0]),
        (S.norm(x), [0, 0], [0, 0]),
        (S.hypot(x, 0), [0], [0]),
        (S.sqrt(S.BlockGrad(x)) + x, [0], [1]),
        (x**0, [0], [0]),
        (S.norm(x), [3e30, 4e30], [0.6, 0.8]),
    ],
)
def test_gradients_at_zeros_and_large_values(net, values, slopes, backend):
    executor = bind(net, {"x": np.array(values, "float32")})
    executor.forward(is_train=True)
    executor.backward(mx.nd.ones(1))
    np.testing.assert_allclose(executor.grad_dict["x"], slopes, 1e-6)


def test_no_index_reads_outside_its_array(backend):
    table, wild = array([[1, 2], [3, 4]]), array([np.nan, np.inf, -np.inf, 1e30, -7])
    assert mx.nd.Embedding(wild, table, 2, 2)[:, 0].asnumpy().tolist() == [1, 3, 1, 3, 1]
    assert set(mx.nd.take(table, wild, mode="wrap").asnumpy().ravel()) <= {1, 2, 3, 4}
    with pytest.raises(mx.MXNetError, match="index 2 is out of range"):
        mx.nd.take(table, array([0, 2]), mode="raise")


def test_a_nan_in_an_image_stays_near_where_it_was(backend):
    image = np.zeros((1, 1, 5, 5), "float32")
    image[..., 0, 0] = np.nan
    for net, count in (
        (S.contrib.BilinearResize2D(x, height=9, width=9), 4),
        (S.contrib.AdaptiveAvgPooling2D(x, 3), 1),
    ):
        assert np.isnan(train_step(bind(net, {"x": image}))[0]).sum() == count


def test_arrays_with_no_dimensions(backend):
    number = mx.nd.array(3)
    number += 1
    assert (
        number.shape,
        (number * array([1, 2])).asnumpy().tolist(),
        float(mx.nd.exp(number * 0)),
    ) == ((), [4, 8], 1)
