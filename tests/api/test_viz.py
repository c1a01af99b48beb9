"""Plots and summaries."""

import json
import math
import re
from xml.etree import ElementTree

import pytest
from networks import load_network
from support.pictures import needs_dot, save_with_missing_operators, small_net, texts

import minigraph as mx
from minigraph.viz.style import text_width

S = mx.sym
ODD_NAMES = [
    'a"b',
    "back\\",
    "\\N\\n",
    "<b>x</b>",
    "&amp;",
    "a:b",
    "node",
    "größe 层",
    '"]; x -> y',
]


def test_edges_have_their_shape_once_and_their_type():
    source = mx.viz.plot_network(
        small_net(), shape={"data": (1, 3, 224, 224)}, dtype={"data": "float16"}
    ).source
    assert (source.count("3x224x224"), source.count("float16"), source.count("->")) == (1, 4, 4)
    assert "kernel 3x3, pad 1x1" in source and "conv_weight" not in source
    source = mx.viz.plot_network(
        small_net(), shape={"data": (0, 3, 0, 8)}, hide_weights=False
    ).source
    assert "3x?x8" in source and "4x3x3x3" in source


def test_an_operator_with_several_outputs_names_them():
    output, mask = S.LeakyReLU(S.Variable("x", shape=(2, 7)), act_type="rrelu")
    source = mx.viz.plot_network(output * mask, node_attrs={"fillcolor": "white"}).source
    assert "output\\n 7" in source and "mask\\n 7" in source and "#fdf3b8" not in source


@needs_dot
@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_is_drawn_as_written(name):
    net = S.transpose(S.relu(S.Variable(name, shape=(64, 4)), name=name), name="t")
    assert texts(mx.viz.plot_network(net, title=name).pipe("svg")).count(name) == 2
    executor = net.simple_bind(mx.cpu(), "null")
    assert texts(mx.viz.plot_executor(executor).pipe("svg")).count(name) == 2
    assert f"{name}_output" in texts(mx.viz.plot_memory(executor))


@needs_dot
def test_a_plot_shows_in_a_notebook():
    assert "<svg" in mx.viz.plot_network(small_net())._repr_mimebundle_()["image/svg+xml"]


def test_an_executor_shows_backward_fusion_and_in_place():
    source = mx.viz.plot_executor(small_net().simple_bind(mx.cpu(), data=(2, 3, 8, 8))).source
    assert "fc_backward" in source and "_mulscalar0\\nact" in source
    assert "in place" in source and "dashed" in source and "peripheries=2" in source


def test_the_memory_picture_has_a_box_for_each_value_and_marks_the_peak(tmp_path):
    plan = small_net().simple_bind(mx.cpu(), data=(2, 3, 8, 8)).memory_plan
    mx.viz.plot_memory(plan).save(tmp_path / "plan.svg")
    svg = (tmp_path / "plan.svg").read_text(encoding="utf-8")
    assert svg.count("<title>") == sum(tensor.home == "arena" for tensor in plan.tensors)
    assert any(
        text.startswith("peak:") and plan.steps[plan.peak_step].name in text for text in texts(svg)
    )
    assert "Nothing needs" in mx.viz.plot_memory(
        S.relu(S.Variable("x")).simple_bind(mx.cpu(), x=(1,))
    )


def test_summary_counts_parameters_and_flops(capsys):
    mx.viz.print_summary(small_net(), {"data": (2, 3, 8, 8)})
    lines = capsys.readouterr().out.splitlines()
    assert lines[4].split() == ["conv(Convolution)", "4x8x8", "112", str(512 * 55), "data"]
    assert f"Total params: {112 + 256 * 5 + 5}" in lines
    assert f"Total FLOPs: {512 * 55 + 2 * 512 + 10 * 513}" in lines


def test_summary_counts_a_shared_weight_once_and_admits_what_it_does_not_know(capsys):
    shared = {"weight": S.Variable("w"), "num_hidden": 4, "no_bias": True}
    net = S.FullyConnected(S.FullyConnected(S.Variable("data"), **shared), **shared)
    mx.viz.print_summary(net, {"data": (1, 4)})
    assert "Total params: 16\n" in capsys.readouterr().out
    mx.viz.print_summary(small_net())
    assert "Total params: ?\n" in capsys.readouterr().out


def test_an_executor_has_a_legend_and_names_kernels_layouts_and_packed_weights(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    executor = small_net().simple_bind(mx.cpu(), "null", data=(2, 3, 8, 8))
    source = mx.viz.plot_executor(executor, hide_weights=False).source
    assert ">prologue<" in source and ">forward<" in source and ">backward<" not in source
    assert "Convolve" in source and "packed weights" in source
    assert '2x3x8x8"' in source and "2x8x8x4†" in source
    assert "packed" not in mx.viz.plot_executor(executor).source


@needs_dot
@pytest.mark.parametrize("name", ["resnet-50", "inception-bn", "mobilenet"])
def test_a_large_network_is_folded_to_a_few_screens(name):
    net = load_network(name)
    picture = json.loads(mx.viz.plot_network(net, shape={"data": (1, 3, 224, 224)}).pipe("json0"))
    assert float(picture["bb"].split(",")[3]) < 2500
    source = mx.viz.plot_network(net, fold=False).source
    assert source.count("\\nConvolution") == net.tojson().count('"Convolution"')
    assert "cluster" not in source


@needs_dot
def test_a_large_executor_is_folded_with_backward_beside_forward(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    executor = load_network("resnet-50").simple_bind(mx.cpu(), data=(2, 3, 32, 32))
    picture = json.loads(mx.viz.plot_executor(executor).pipe("json0"))
    assert float(picture["bb"].split(",")[3]) < 2500
    pair = [box for box in picture["objects"] if "(5 copies)" in box["label"] and "pos" in box]
    forward, backward = ([*map(float, box["pos"].split(","))] for box in pair)
    assert forward[1] == backward[1] and forward[0] != backward[0]


@needs_dot
def test_a_file_with_missing_operators_is_drawn_with_them_marked(tmp_path):
    path = save_with_missing_operators(tmp_path / "net.json")
    dot = mx.viz.plot_network(path, shape={"data": (2, 3)})
    words = texts(dot.pipe("svg"))
    assert words.count("not in minigraph") == dot.source.count("filled,dashed") == 2
    assert {"_contrib_Regions", "Custom not_registered"} <= set(words)
    assert " output1" in dot.source and 'label=" 4"' in dot.source
    with pytest.raises(mx.MXNetError, match="lacks: _contrib_Regions"):
        S.load(path)


def test_a_folded_block_says_which_operator_is_missing(tmp_path):
    text = load_network("mobilenet").tojson().replace('"op": "BatchNorm"', '"op": "NewNorm"')
    (tmp_path / "net.json").write_text(text)
    source = mx.viz.plot_network(tmp_path / "net.json").source
    assert "NewNorm is not in minigraph" in source and "moving_mean" not in source


@pytest.mark.parametrize("name", ["plan.png", "plan.PDF", "plan.svgz", "plan.html"])
def test_a_picture_is_in_the_format_that_its_name_says(name, tmp_path):
    picture = mx.viz.plot_memory(S.relu(S.exp(S.Variable("x")) + 1).simple_bind(mx.cpu(), x=(4, 8)))
    with pytest.raises(mx.MXNetError, match=r"end it in \.svg"):
        picture.save(tmp_path / name)
    picture.save(tmp_path / "plan.SVG")
    assert [path.name for path in tmp_path.iterdir()] == ["plan.SVG"]


def test_the_memory_picture_sets_the_prologue_apart_and_clips_no_label(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    with mx.name.Prefix("a_prefix_as_long_as_some_that_gluon_makes_" * 2):
        net = small_net()
    plan = net.simple_bind(mx.cpu(), "null", data=(2, 3, 8, 8)).memory_plan
    svg = ElementTree.fromstring(mx.viz.plot_memory(plan))
    first = sum(step.phase == "prologue" for step in plan.steps)
    assert first and f"prologue: {first} steps" in svg.itertext()
    ticks = [text for text in svg.iter() if "rotate(-55)" in text.get("transform", "")]
    assert len(ticks) == len(plan.steps) - first
    for at, tick in enumerate(ticks, first):
        assert tick.text.startswith(plan.steps[at].nodes[0]) and tick.text.endswith(f"({at})")
        x, y, slant = map(float, re.findall(r"[\d.]+", tick.get("transform")))
        length, slant = text_width(tick.text, 10), math.radians(slant)
        assert x > length * math.cos(slant) and y + length * math.sin(slant) < int(
            svg.get("height")
        )


def test_an_executor_keeps_nodes_of_one_name_apart():
    net = S.transpose(S.softmax(S.transpose(S.Variable("x"), name="twin")), name="twin")
    source = mx.viz.plot_executor(net.simple_bind(mx.cpu(), "null", x=(4, 8))).source
    assert source.count("twin") == 2 and source.count("->") == 3
