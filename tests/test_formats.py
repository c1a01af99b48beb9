"""Symbol JSON and .params. The files in samples/ were written by MXNet 1.9.1."""

import contextlib
import json
import os
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, array

import minigraph as mx

SAMPLES = ROOT / "tests/samples"
DENSE = np.array([[0, -1, 2], [0, 0, 0], [3, 0, -4]])
SYMBOL = (SAMPLES / "net-symbol.json").read_text()
ARRAYS = (SAMPLES / "arrays.params").read_bytes()


def assert_gives_mxnets_output(net, args):
    (output,) = net.eval(data=array(DENSE).reshape(1, 1, 3, 3), softmax_label=array([0]), **args)
    np.testing.assert_allclose(output, np.load(SAMPLES / "net-output.npy"), 1e-6)


def test_a_checkpoint_from_mxnet_runs_and_is_saved_again_as_it_was(tmp_path):
    net, args, aux = mx.model.load_checkpoint(SAMPLES / "net", 1)
    assert_gives_mxnets_output(net, args)
    mx.model.save_checkpoint(tmp_path / "net", 1, net, args, aux)
    assert (tmp_path / "net-0001.params").read_bytes() == (SAMPLES / "net-0001.params").read_bytes()
    ours, theirs = json.loads((tmp_path / "net-symbol.json").read_text()), json.loads(SYMBOL)
    assert ours == theirs


def test_every_type_and_storage_is_read_and_written_as_mxnet_does(tmp_path):
    arrays = mx.nd.load(SAMPLES / "arrays.params")
    assert len(arrays) == 10
    for name, value in arrays.items():
        assert name.split()[-1] in (value.stype, np.dtype(value.dtype).name)
        wanted = abs(DENSE) if value.stype == "default" else DENSE * ("empty" not in name)
        np.testing.assert_array_equal(value.asnumpy(), wanted)
    mx.nd.save(tmp_path / "again", {name: x for name, x in arrays.items() if name != "empty csr"})
    assert (tmp_path / "again").read_bytes()[24:600] == ARRAYS[24:600]


@pytest.mark.parametrize(
    "header", [struct.pack("<III", 2, 1, 2), struct.pack("<Iiqq", 0xF993FAC8, 2, 1, 2)]
)
def test_older_layouts_saved_from_a_gpu(header):
    content = struct.pack("<QQQ", 0x112, 0, 1) + header + struct.pack("<iiiffQ", 2, 3, 0, 5, 6, 0)
    (value,) = mx.nd.load_frombuffer(content)
    assert (value.asnumpy().tolist(), value.context) == ([[5, 6]], mx.cpu())


def test_lists_scalars_empty_arrays_and_names_survive(tmp_path):
    mx.nd.save(tmp_path / "a", [array(3), mx.nd.zeros((0, 2)), mx.nd.sparse.zeros("csr", (2, 2))])
    assert [value.shape for value in mx.nd.load(tmp_path / "a")] == [(), (0, 2), (2, 2)]
    mx.nd.save(tmp_path / "a", {"größe": array([1])})
    assert list(mx.nd.load(tmp_path / "a")) == ["größe"]


def old_form(text):
    graph = json.loads(text)
    for node in graph["nodes"]:
        node.update(
            param=node.pop("attrs", {}),
            attr={"lr_mult": "2", "weight_lr_mult": "3", "mood": "calm"},
        )
        node.update(inputs=[entry[:2] for entry in node["inputs"]], backward_source_id=-1)
    return json.dumps({"nodes": graph["nodes"], "heads": [graph["heads"][0][:2]]}).encode()


@pytest.mark.parametrize(
    "rewrite",
    [
        old_form,
        lambda text: text.replace('"attrs"', '"attr"').encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"(2, 2)"', "[2, 2]").replace('"2"', "2").encode(),
    ],
)
def test_other_forms_of_a_symbol_file(rewrite, tmp_path):
    (tmp_path / "net.json").write_bytes(rewrite(SYMBOL))
    net = mx.sym.load(tmp_path / "net.json")
    for each in net, mx.sym.load_json(net.tojson()):
        assert_gives_mxnets_output(each, mx.model.load_params(SAMPLES / "net", 1)[0])
        assert each.attr_dict()["conv"]["workspace"] == "64"


@pytest.mark.parametrize(
    "load, content, message",
    [
        *((load, b"", "empty") for load in (mx.sym.load, mx.nd.load)),
        (mx.nd.load, b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (mx.sym.load, b"\n<!DOCTYPE html>", "web page"),
        (mx.nd.load, SYMBOL.encode(), "swapped"),
        (mx.sym.load, ARRAYS, "swapped"),
        (mx.nd.load, ARRAYS[:250], "truncated"),
        (mx.sym.load, SYMBOL[:250].encode(), "truncated"),
        (
            mx.nd.load,
            struct.pack("<QQQIIiii", 0x112, 0, 1, 1, 1 << 31, 1, 0, 0),
            "claims 8589934592",
        ),
        (mx.sym.load, SYMBOL.replace("[3, 0, 0]", "[99, 0, 0]").encode(), "dangling or cyclic"),
        (
            mx.sym.load,
            SYMBOL.replace('"relu"', '"Foo"').replace('"Flatten"', '"Bar"').encode(),
            "lacks: Bar, Foo",
        ),
        (
            mx.sym.load,
            SYMBOL.replace('"workspace"', '"work_space"').encode(),
            "'conv'.*use 'workspace'",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_told_for_what_it_is(load, content, message, tmp_path):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(mx.MXNetError, match=f"file: .*{message}"):
        load(tmp_path / "file")


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3))
def test_damage_gives_an_error_or_a_value(changes):
    for load, content in (mx.nd.load_frombuffer, ARRAYS), (mx.sym.load_json, SYMBOL.encode()):
        damaged = bytearray(content)
        for position, byte in changes:
            damaged[position % len(damaged)] = byte
        with contextlib.suppress(mx.MXNetError):
            assert isinstance(load(bytes(damaged)), dict | list | mx.sym.Symbol)


def test_a_failed_save_leaves_the_old_checkpoint(tmp_path, monkeypatch):
    net, args, aux = mx.model.load_checkpoint(SAMPLES / "net", 1)
    mx.model.save_checkpoint(tmp_path / "net", 1, net, args, aux)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    room = iter([True, False])

    def fsync(descriptor):
        if not next(room):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match=r"No space.*net-symbol\.json"):
        mx.model.save_checkpoint(tmp_path / "net", 1, net * 2, {"other": array([1])}, {})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_old_file_sets_a_weights_factor_on_its_operator():
    attrs = mx.sym.load_json(old_form(SYMBOL)).attr_dict()
    assert (attrs["conv_weight"]["__lr_mult__"], attrs["conv_bias"]["__lr_mult__"]) == ("3", "2")
