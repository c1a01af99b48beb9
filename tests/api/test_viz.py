"""Plots and summaries."""

import shutil
from xml.etree import ElementTree

import pytest

import minigraph as mx

S = mx.sym
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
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


def texts(svg):
    return [
        text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")
    ]


def small_net():
    net = S.Convolution(S.Variable("data"), kernel=(3, 3), pad=(1, 1), num_filter=4, name="conv")
    return S.FullyConnected(S.relu(net * 2, name="act"), num_hidden=5, name="fc")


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
