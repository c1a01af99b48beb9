"""Gluon's files go both ways with MXNet. samples/record_gluon.py has it write and read them."""

import json

import numpy as np
import pytest
from recorded.areas.gluon import nodes_of
from support import array
from support.blocks import IMAGES, load_each_way, network, save_each_way, values_of
from support.samples import SAMPLES

import minigraph as mx
from minigraph.gluon import nn

THEIRS = SAMPLES / "gluon"
OUTPUT = np.load(THEIRS / "output.npy")


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")


def loaded(name="net.params", **options):
    net = network()
    net.load_parameters(THEIRS / name, **options)
    return net


def test_what_mxnet_wrote_is_read():
    for output in *load_each_way(THEIRS), loaded("net-0007.params")(array(IMAGES)):
        np.testing.assert_allclose(output, OUTPUT, atol=1e-5)


def test_what_is_written_is_what_mxnet_wrote(tmp_path):
    save_each_way(loaded(), tmp_path)
    for path in THEIRS.glob("*.params"):
        ours, theirs = mx.nd.load(tmp_path / path.name), mx.nd.load(path)
        assert ours.keys() == theirs.keys()
        for name, values in theirs.items():
            np.testing.assert_array_equal(ours[name], values, strict=True)
    graphs, models = [], []
    for folder in tmp_path, THEIRS:
        graphs.append([node[:3] for node in nodes_of(mx.sym.load(folder / "net-symbol.json"))])
        model = json.loads((folder / "net-model.json").read_text())["hybridsequential0"]
        models.append({**model, "symbol": None, "inputs": len(model["inputs"])})
    assert graphs[0] == graphs[1] and models[0] == models[1]


def test_an_exported_network_runs_under_module(tmp_path):
    net = loaded()
    with pytest.raises(RuntimeError, match="hybridize it"):
        net.export(tmp_path / "net")
    save_each_way(net, tmp_path)
    module = mx.mod.Module.load(tmp_path / "net", 7, label_names=None)
    module.bind([("data", IMAGES.shape)], for_training=False)
    np.testing.assert_allclose(module.predict(array(IMAGES)), OUTPUT, atol=1e-5)


def test_a_block_without_children_loads_what_it_saved(tmp_path):
    blocks = [mx.gluon.Block(), mx.gluon.Block()]
    for block in blocks:
        block.w = block.params.get("weight", shape=1)
    blocks[0].initialize("ones")
    blocks[0].save_parameters(tmp_path / "a")
    blocks[1].load_parameters(tmp_path / "a")
    assert blocks[1].w.data().asscalar() == 1
    nn.Flatten().save_parameters(tmp_path / "a")
    nn.Flatten().load_parameters(tmp_path / "a")


@pytest.mark.parametrize(
    "change, message, option",
    [
        ({"2.bias": None}, "lacks '2.bias'", "allow_missing"),
        ({"9.bias": array([1])}, "also has '9.bias'", "ignore_extra"),
        ({"2.bias": array([0] * 4, "float16")}, "has type float32, not float16", "cast_dtype"),
        ({"2.bias": array([0] * 5)}, r"'net_dense0_bias' has shape \(4,\), not \(5,\)", None),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(change, message, option, tmp_path):
    net = loaded()
    before = values_of(net)
    arrays = {name: x * 0 for name, x in mx.nd.load(THEIRS / "net.params").items()} | change
    mx.nd.save(tmp_path / "a.params", {name: x for name, x in arrays.items() if x is not None})
    with pytest.raises(mx.MXNetError, match=f"a.params.*{message}") as caught:
        net.load_parameters(tmp_path / "a.params")
    assert isinstance(caught.value, AssertionError) and (values_of(net) == before).all()
    if option:
        net.load_parameters(tmp_path / "a.params", **{option: True})
        assert not values_of(net[0]).any() and net[2].bias.data().dtype == np.float32


def test_the_saved_type_and_the_contexts_can_be_chosen():
    net, contexts = network(), [mx.cpu(1), mx.cpu(2)]
    net.cast("float64")
    net.initialize(ctx=contexts)
    net.load_parameters(THEIRS / "net.params", cast_dtype=True, dtype_source="saved")
    np.testing.assert_allclose(net(array(IMAGES, ctx=contexts[1])), OUTPUT, atol=1e-5)
    assert net.collect_params().list_ctx() == contexts


def test_the_old_form_needs_a_common_prefix(tmp_path):
    net = nn.Sequential()
    net.add(nn.Dense(1, in_units=1))
    net.initialize()
    with pytest.raises(ValueError, match="'sequential0_' is not on 'dense0_weight'"):
        net.save_params(tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_a_saved_structure_must_be_this_networks():
    with pytest.raises(mx.MXNetError, match=r"net-model\.json .* another network: .*dense1"):
        network()[2:].load(THEIRS / "net")


def test_a_saved_structure_may_list_its_keys_in_any_order(tmp_path):
    model = json.loads((THEIRS / "net-model.json").read_text())
    (tmp_path / "a-model.json").write_text(json.dumps(model, sort_keys=True))
    (tmp_path / "a-model.params").write_bytes((THEIRS / "net-model.params").read_bytes())
    net = network()
    net.load(tmp_path / "a")
    np.testing.assert_allclose(net(array(IMAGES)), OUTPUT, atol=1e-5)
    assert net._active
