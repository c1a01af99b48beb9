"""Symbol JSON, .params and CSV. The files in samples/ were written by MXNet 1.9.1."""

import gzip
import io
import json
import pickle
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
from support import array
from support.samples import ARRAYS, SAMPLES, STATE, SYMBOL

import minigraph as mx

DENSE = np.array([[0, -1, 2], [0, 0, 0], [3, 0, -4]])


def with_node(number, **fields):
    graph = json.loads(SYMBOL)
    graph["nodes"][number].update(fields)
    return json.dumps(graph).encode()


def read_csv(path, shape=2):
    return mx.io.CSVIter(path, shape).data[0][1].tolist()


def archives():
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("net.json", SYMBOL)
    with tarfile.open(fileobj=tarred, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("net.json"))
    return [(zipped.getvalue(), "zip archive"), (tarred.getvalue(), "tar archive")]


STRANGERS = [
    (b"", "empty"),
    (bytes(4096), "unfinished download"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "Git LFS pointer"),
    (b"\n<!DOCTYPE html>", "web page"),
    (gzip.compress(ARRAYS), "gzip archive"),
    (pickle.dumps({}), "pickle, which is never loaded"),
    *archives(),
]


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
        lambda text: text.encode("utf-16-be"),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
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
        (mx.nd.load, SYMBOL.encode(), "swapped"),
        (mx.nd.load, SYMBOL.encode("utf-16"), "swapped"),
        (mx.sym.load, ARRAYS, "swapped"),
        (mx.nd.load, STATE, "optimizer's state"),
        (mx.nd.load, ARRAYS[:5], "truncated"),
        (mx.sym.load, SYMBOL.replace("conv", "größe").encode("cp1252"), "not UTF-8"),
        (mx.sym.load, b'{"error": "not found"}', "not a symbol"),
        (mx.sym.load, b"[" * 100_000, "nested over the limit"),
        (mx.sym.load, with_node(2, attrs={"a": json.loads("[" * 99 + "]" * 99)}), "nested over"),
        (mx.sym.load, with_node(4, inputs=[[4, 0, 0]]), "dangling or cyclic"),
        (mx.sym.load, with_node(4, inputs=[[-1, 0, 0]]), "dangling or cyclic"),
        (mx.sym.load, with_node(4, inputs=[[3, 1, 0]]), "output 1 of node 'conv'"),
        (mx.sym.load, with_node(4, op="add_n", attrs={"num_args": 10**12}), "has 1 inputs"),
        *(
            (load, content, message)
            for load in (mx.sym.load, mx.nd.load, read_csv)
            for content, message in STRANGERS
        ),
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


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("name", ["größe 层 🙂", "\ud800"])
def test_names_in_any_script_survive(name, escaped, tmp_path):
    text = SYMBOL.replace('"data"', json.dumps(name, ensure_ascii=escaped))
    mx.sym.load_json(text.encode(errors="surrogatepass")).save(tmp_path / "net.json")
    assert mx.sym.load(tmp_path / "net.json").list_arguments()[0] == name


@pytest.mark.parametrize(
    "kernel, flag, count",
    [("(3L, 3L)", "true", "2L"), ("[3,3]", "1", 2), ([3, 3], True, 2.0), (" ( 3,3, ) ", 1, " 2")],
)
def test_any_spelling_of_an_attribute_means_the_same(kernel, flag, count):
    x = mx.sym.Variable("x")
    net = mx.sym.Convolution(x, kernel=(3, 3), num_filter=2, no_bias=True)
    net = mx.sym.norm(mx.sym.Crop(net, net), ord=2)
    graph = json.loads(net.tojson())
    convolution, crop, norm = (node["attrs"] for node in graph["nodes"][2:])
    convolution.update(kernel=kernel, no_bias=flag, num_filter=count)
    crop["num_args"] = norm["ord"] = count
    loaded = mx.sym.load_json(json.dumps(graph))
    ours, theirs = ([y._outputs[0].node.op for y in s.get_internals()] for s in (loaded, net))
    assert ours == theirs


def test_no_attribute_is_evaluated(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(mx.MXNetError, match="must be a tuple"):
        mx.sym.load_json(with_node(3, attrs={"kernel": code, "num_filter": "2"}))
    with pytest.raises(mx.MXNetError, match="__shape__ cannot be"):
        mx.sym.load_json(with_node(0, attrs={"__shape__": code})).infer_shape()
    with pytest.raises(ValueError, match="initializer cannot be"):
        mx.init.Zero()(mx.init.InitDesc("w", {"__init__": f"[{code}]"}), array([1]))
    assert not (tmp_path / "ran").exists()


def sparse_file(rows, indptr, indices):
    """One csr array of two columns."""
    count = len(indices)
    header = struct.pack("<QQQIiiqiqq", 0x112, 0, 1, 0xF993FAC9, 2, 1, count, 2, rows, 2)
    header += struct.pack("<iiiiiqiiq", 1, 0, 0, 6, 1, len(indptr), 6, 1, count)
    return header + bytes(4 * count) + np.array([*indptr, *indices, 0], "<i8").tobytes()


def test_nothing_is_allocated_on_a_headers_word(tmp_path):
    tracemalloc.start()
    try:
        assert mx.nd.load_frombuffer(sparse_file(1 << 27, [], []))[0].shape == (1 << 27, 2)
        for content in (
            struct.pack("<QQQ", 0x112, 0, 1 << 27),
            struct.pack("<QQQIIiii", 0x112, 0, 1, 1, 1 << 27, 1, 0, 0),
            struct.pack("<QQQIIiiifQQ", 0x112, 0, 1, 1, 1, 1, 0, 0, 0, 1, 1 << 27),
            sparse_file(3, [0, 2**63 - 1, -2, 1], [0]),
        ):
            (tmp_path / "file").write_bytes(content)
            with pytest.raises(mx.MXNetError, match=r"claims|indptr must rise"):
                mx.nd.load(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text, encoding",
    [
        ("1.5,2\n3,4\n", "utf-8"),
        ("a,b\r\n1.5, 2,\r\n\r\n3,4,", "utf-8-sig"),
        ("1,5;2\n3;4\n;\n", "utf-16"),
        ('"1.5"\t"2"\n3\t4', "utf-8"),
        ("a,b\nm,-\n1.5,2\n3,4\n", "utf-8"),
        ("# note\n1.5  2\n 3 4\n", "utf-8"),
        ("Maße 2024\r\rgröße;höhe\r1,5;2\r3;4\r", "cp1252"),
    ],
)
def test_csv_files_as_people_have_them(text, encoding, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    assert read_csv(tmp_path / "a.csv") == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize(
    "text, message",
    [
        ("1,2\n3,x\n", "line 2, column 2: 'x'"),
        ("1,2\n3,4,5\n", "line 2: it has 3"),
        ("a,b\n", "only text"),
        ("1,2\n#DIV/0!,4\n", "line 2, column 1"),  # not a comment
        ("NA,NA\n3,4\n", "line 1, column 1"),  # not a header
        ("\t2\n3\t4\n", "line 1, column 1"),
        ("1,234\t2\n3\t4\n", "line 1: .*comma in '1,234'"),
        ("1.234;2\n3;4,5\n", "line 2: .*comma in '4,5'"),
        pytest.param("1," + "2" * 200_000, "line 1: field larger", id="long"),
    ],
)
def test_a_bad_csv_line_is_named_and_never_dropped(text, message, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(mx.MXNetError, match=f"a.csv: .*{message}"):
        read_csv(tmp_path / "a.csv")


def test_every_path_may_be_a_path(tmp_path):
    prefix, (net, args, _) = tmp_path / "größe", mx.model.load_checkpoint(SAMPLES / "net", 1)
    mx.callback.do_checkpoint(prefix)(0, net, args, {})
    params, image = tmp_path / "größe-0001.params", array(DENSE).reshape(1, 1, 3, 3)
    block = mx.gluon.SymbolBlock.imports(tmp_path / "größe-symbol.json", "data", params)
    mx.model.FeedForward.load(prefix, 1).save(prefix, 2)
    module = mx.mod.Module(net)
    module.bind([("data", image.shape)])
    module.init_params(mx.init.Load(tmp_path / "größe-0002.params"))
    module.save_params(params)
    module.load_params(params)
    for output in block(image), module.predict(image):
        np.testing.assert_allclose(output, np.load(SAMPLES / "net-output.npy"), 1e-6)


def test_an_old_file_sets_a_weights_factor_on_its_operator():
    attrs = mx.sym.load_json(old_form(SYMBOL)).attr_dict()
    assert (attrs["conv_weight"]["__lr_mult__"], attrs["conv_bias"]["__lr_mult__"]) == ("3", "2")
