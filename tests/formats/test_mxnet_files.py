"""Reading all that MXNet writes, and writing what it reads. Right values are MXNet 1.9.1's."""

import copy
import io
import json
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import array
from support.samples import SAMPLES

import minigraph as mx

S = mx.sym
X = S.Variable("x")
DENSE = [[0, -1, 2], [0, 0, 0], [3, 0, -4]]
NPZ = (SAMPLES / "mxnet2.params").read_bytes()


def one_node(op, attrs, inputs=1, version=10901, variable=None):
    nodes = [{"op": "null", "name": f"x{n}", "attrs": variable} for n in range(inputs)]
    references = [[n, 0, 0] for n in range(inputs)]
    nodes.append({"op": op, "name": "y", "attrs": attrs, "inputs": references})
    stamp = {"attrs": {"mxnet_version": ["int", version]}} if version else {}
    return S.load_json(json.dumps({"nodes": nodes, "heads": [[inputs, 0, 0]], **stamp}))


def evaluate(net, values):
    return net.eval(**{name: array(values) for name in net.list_arguments()})[0].asnumpy().tolist()


def saved(net, **options):
    return json.loads(net.tojson(**options))["nodes"]


def shape_bytes(*sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def load_sparse(storage, stored_shape, shape, values, *indices):
    """Read a .params file that holds one sparse float32 array."""
    parts = [struct.pack("<QQQIi", 0x112, 0, 1, 0xF993FAC9, storage)]
    parts += [shape_bytes(*stored_shape), shape_bytes(*shape), struct.pack("<iii", 1, 0, 0)]
    parts += [struct.pack("<i", 6) + shape_bytes(len(each)) for each in indices]
    parts += [np.array(values, "<f4").tobytes(), *(np.array(x, "<i8").tobytes() for x in indices)]
    (loaded,) = mx.nd.load_frombuffer(b"".join(parts) + bytes(8))
    loaded.check_format()
    return loaded.asnumpy().tolist()


def load_npz(save=np.savez, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return mx.nd.load_frombuffer(file.getvalue())


# Symbols


@pytest.mark.parametrize(
    "op, attrs, inputs, result",
    [
        ("relu", {}, 1, 1),
        ("Flatten", {}, 1, 1),
        ("elemwise_add", {}, 2, 2),
        ("make_loss", {}, 1, 1),
        ("LinearRegressionOutput", {}, 2, 1),
        ("_mul_scalar", {"scalar": "3"}, 1, 3),
        ("smooth_l1", {"scalar": "1"}, 1, 0.5),
    ],
)
def test_a_plain_note_loads_where_mxnet_checks_no_keys(op, attrs, inputs, result):
    net = one_node(op, {**attrs, "group": "4"}, inputs)
    for each in net, S.load_json(net.tojson()):
        assert (evaluate(each, [[1]]), each.attr("group")) == ([[result]], "4")


@pytest.mark.parametrize("op, old, new", [("argmax", [2], [1, 0]), ("argmin", [0], [0, 1])])
def test_minus_one_meant_all_axes_before_0_9_5(op, old, new):
    for version, wanted in (None, old), (904, old), (905, new), (10901, new):
        net = one_node(op, {"axis": "-1"}, version=version)
        for each in net, S.load_json(net.tojson()):
            assert evaluate(each, [[1, 2], [4, 3]]) == wanted


@pytest.mark.parametrize(
    "op, attrs, inputs, word",
    [
        ("LeakyReLU", {"act_type": "prelu"}, 2, "0.25"),
        ("BatchNorm", {}, 5, "one"),
        ("UpSampling", {"scale": "2", "sample_type": "bilinear", "num_args": "1"}, 2, "bilinear"),
    ],
)
def test_files_before_0_9_4_get_their_initializers(op, attrs, inputs, word):
    def initializer(**options):
        return one_node(op, attrs, inputs, **options).get_children()[-1].attr("__init__")

    assert word in initializer(version=903) and initializer(version=904) is None
    assert initializer(version=903, variable={"__init__": "own"}) == "own"


@pytest.mark.parametrize(
    "make, key, text",
    [
        (lambda: S.FullyConnected(X, num_hidden=4 / 2), "num_hidden", "2"),
        (lambda: S.FullyConnected(X, num_hidden=1, no_bias=" TRUE"), "no_bias", "True"),
        (lambda: S.cast(X, dtype="f2"), "dtype", "float16"),
        (lambda: S.Pooling(X, kernel=np.ones(2)), "kernel", "(1, 1)"),
        (lambda: S.Pooling(X, kernel="2, 2"), "kernel", "(2, 2)"),
        (lambda: S.norm(X, ord=1.0), "ord", "1"),
        (lambda: S.clip(X, "1_0", 20), "a_min", "10.0"),
        (lambda: S.clip(X, 1, 20), "a_min", "1"),
        (lambda: S.sum(X, axis=1), "axis", "1"),
        (lambda: S.Embedding(X, input_dim=1, output_dim=1, dtype=None), "dtype", None),
        (lambda: S.contrib.SyncBatchNorm(X, name="bn"), "key", "bn"),
        (lambda: S.contrib.SyncBatchNorm(X, axis=1), "axis", None),
        (lambda: S.contrib.SyncBatchNorm(X, axis=2), "axis", "2"),
    ],
)
def test_attributes_are_saved_as_mxnet_can_parse_them(make, key, text):
    assert saved(make())[-1]["attrs"].get(key) == text


def test_a_bool_is_saved_as_a_number_and_read_as_the_first_release_saved_it():
    assert float(saved(X + True)[-1]["attrs"]["scalar"]) == 1
    assert evaluate(one_node("_plus_scalar", {"scalar": "True"}), [2]) == [3]


def test_the_first_releases_names_for_pooling_v1_and_amp_cast_keep_their_meaning():
    """It saved them as Pooling and Cast, and the sample is its work."""
    net = S.load(SAMPLES / "aliases-v0.1-symbol.json")
    for each in net, S.load_json(net.tojson()):
        pooled, cast = each.eval(x=array([[[[-1]]]]), n=array([4097], "int32"))
        assert (pooled.asscalar(), cast.asscalar()) == (-1, 4096)


@pytest.mark.parametrize(
    "kind, window, wanted",
    [
        ("max", {"kernel": (3, 3), "pad": (1, 1)}, [[0, 0, 0], [0, -7, 0], [0, 0, 0]]),
        ("max", {"kernel": (2, 2)}, [[-1, -3, -5], [-11, -13, -15], [-21, -23, -25]]),
        ("avg", {"kernel": (2, 2)}, [[-4, -6, -3.75], [-14, -16, -8.75], [-10.75, -11.75, -6.25]]),
        ("sum", {"kernel": (2, 2)}, [[-16, -24, -15], [-56, -64, -35], [-43, -47, -25]]),
        ("max", {"pad": (1, 1), "global_pool": True}, [[-1]]),
    ],
)
def test_pooling_v1_has_rules_of_its_own(kind, window, wanted):
    net = S.Pooling_v1(X, pool_type=kind, stride=(2, 2), pooling_convention="full", **window)
    values = -np.arange(1, 26).reshape(1, 1, 5, 5)
    assert evaluate(S.load_json(net.tojson()), values) == [[wanted]]


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_amp_cast_leaves_other_types_alone(dtype):
    result = mx.nd.amp_cast(array([4097], dtype), dtype="float16")
    assert (result.dtype, result.asscalar()) == (np.dtype(dtype), 4097)
    assert mx.nd.amp_cast(array([4097]), dtype="float16").asscalar() == 4096


@pytest.mark.parametrize("narrow, dtype", [(False, np.float32), (True, np.float16)])
def test_amp_multicast_brings_floats_to_one_type(narrow, dtype):
    inputs = [array([3], each) for each in ("float16", "int32", "float32")]
    results = mx.nd.amp_multicast(*inputs, num_outputs=3, cast_narrow=narrow)
    assert [(x.dtype, x.asscalar()) for x in results] == [(dtype, 3), (np.int32, 3), (dtype, 3)]


def mixed_network():
    half = S.amp_cast(S.amp_cast(S.Variable("data"), dtype="float32"), dtype="float16")
    first, second = S.amp_multicast(half, S.Variable("w", shape=(1, 2)), num_outputs=2)
    return S.amp_cast(second - first, dtype="float32")


@pytest.mark.parametrize("way", ["save", "checkpoint", "Module", "FeedForward"])
@pytest.mark.parametrize("options, casts", [({}, 1), ({"remove_amp_cast": False}, 4)])
def test_every_way_of_saving_removes_amp_casts_but_for_an_output(way, options, casts, tmp_path):
    net, prefix, weights = mixed_network(), tmp_path / "net", {"w": array([[5, 7]])}
    if way == "save":
        net.save(tmp_path / "net-symbol.json", **options)
    elif way == "checkpoint":
        mx.model.save_checkpoint(prefix, 0, net, weights, {}, **options)
    elif way == "FeedForward":
        mx.model.FeedForward(net, arg_params=weights).save(prefix, 0, **options)
    else:
        module = mx.mod.Module(net, label_names=None)
        module.bind([("data", (1, 2))], for_training=False)
        module.set_params(weights, {})
        module.save_checkpoint(prefix, 0, **options)
    assert (tmp_path / "net-symbol.json").read_text().count('"op": "amp_') == casts
    loaded = S.load(tmp_path / "net-symbol.json")
    assert loaded.list_outputs() == net.list_outputs()
    assert loaded.eval(data=array([[1, 2]]), **weights)[0].asnumpy().tolist() == [[4, 5]]


def test_a_copy_keeps_its_amp_casts():
    net = mixed_network()
    assert copy.deepcopy(net).debug_str() == net.debug_str()


def test_a_graph_in_bfloat16_runs_in_float32():
    net = one_node("amp_cast", {"dtype": "bfloat16"}, variable={"__dtype__": "12"})
    assert net.infer_type()[:2] == ([np.float32], [np.float32])


# Arrays


@pytest.mark.parametrize("name", ["other-types.params", "mxnet2.params"])
def test_bool_and_bfloat16_load_without_loss(name):
    flags, halves = (mx.nd.load(SAMPLES / name)[key] for key in ("bool", "bfloat16"))
    assert (flags.dtype, flags.asnumpy().tolist()) == (np.uint8, [1, 0, 1])
    assert (halves.dtype, halves.asnumpy().tolist()) == (np.float32, [1, -2.5, 2.0**127])


def test_every_storage_loads_from_mxnet_2():
    arrays = mx.nd.load_frombuffer(NPZ)
    found = {name: (x.stype, x.asnumpy().tolist()) for name, x in list(arrays.items())[2:]}
    assert found == {
        "csr": ("csr", DENSE),
        "row_sparse": ("row_sparse", DENSE),
        "empty csr": ("csr", [[0] * 3] * 3),
        "arg:block/weight": ("default", DENSE),
        "scalar": ("default", 7),
    }


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", ["int16", "uint16", "uint32", "uint64", ">i4"])
def test_npz_files_load_in_any_order_and_integer_type(save, dtype):
    values = np.asfortranarray([[0, 1], [2, min(np.iinfo(dtype).max, 2**63 - 1)]], dtype)
    assert load_npz(save, w=values)["w"].asnumpy().tolist() == values.tolist()


@pytest.mark.parametrize(
    "values, message",
    [([2**64 - 1], "too large"), ([1j], "not a supported type"), ([{}], "pickle")],
)
def test_an_npz_array_that_cannot_be_held_is_named(values, message):
    with pytest.raises(mx.MXNetError, match=f"array 'w': .*{message}"):
        load_npz(w=np.array(values))


def test_nothing_is_allocated_on_the_word_of_an_npz_header():
    file, header = io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (1 << 27,)}
    with zipfile.ZipFile(file, "w") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    tracemalloc.start()
    try:
        with pytest.raises(mx.MXNetError, match="truncated"):
            mx.nd.load_frombuffer(file.getvalue())
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@given(st.integers(0, len(NPZ) - 1), st.binary(max_size=2))
def test_a_damaged_npz_file_is_refused_or_gives_right_values(place, patch):
    try:
        arrays = mx.nd.load_frombuffer(NPZ[:place] + patch + NPZ[place + 1 :])
    except mx.MXNetError:
        return
    assert list(arrays) == list(mx.nd.load_frombuffer(NPZ))
    assert arrays["csr"].asnumpy().tolist() == DENSE


def test_a_header_that_counts_too_many_arrays_is_called_that():
    with pytest.raises(mx.MXNetError, match="claims 1000 arrays, which is more than the 64 bytes"):
        mx.nd.load_frombuffer(struct.pack("<QQQ", 0x112, 0, 1000) + bytes(64))


def test_a_file_with_a_scalar_is_in_one_layout(tmp_path):
    """MXNet reads the two newest layouts in different modes, so it cannot read a mixture."""
    mx.nd.save(tmp_path / "both.params", [mx.nd.ones(2), array(3)])
    content = (tmp_path / "both.params").read_bytes()
    assert [content.count(struct.pack("<I", x)) for x in (0xF993FAC9, 0xF993FACA)] == [0, 2]


def test_a_stored_shape_of_no_rows_follows_the_indices():
    assert load_sparse(1, (0, 2), (2, 2), [1, 2], [1]) == [[0, 0], [1, 2]]
    assert load_sparse(2, (0,), (1, 2), [5], [0, 1], [1]) == [[0, 5]]


def test_unsorted_indices_load():
    wanted = [[2, 0, 1], [0, 0, 0], [4, 3, 0]]
    assert load_sparse(2, (4,), (3, 3), [1, 2, 3, 4], [0, 2, 2, 4], [2, 0, 1, 0]) == wanted
    assert load_sparse(1, (2, 1), (3, 1), [1, 2], [2, 0]) == [[2], [0], [1]]


def test_repeated_indices_are_refused():
    """Some of MXNet's operators add such values, and others take the last."""
    with pytest.raises(mx.MXNetError, match="without repeats"):
        load_sparse(2, (2,), (1, 3), [1, 2], [0, 2], [1, 1])
