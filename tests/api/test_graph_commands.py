"""The commands plot, view, summary, plan and ops, on symbol files."""

import re

import pytest
from support.pictures import needs_dot, save_with_missing_operators

import minigraph as mx
from minigraph.cli import main

S = mx.sym
PLAN = "plan deep.json --shape data=512,8 --train"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    save_with_missing_operators(tmp_path / "lacking.json")
    net = S.Variable("data")
    for layer in range(25):
        net = S.tanh(S.FullyConnected(net, num_hidden=8, name=f"a_long_name_for_layer{layer}"))
    net.save("deep.json")
    S.reshape(net, (512, 2, 4)).save("fixed.json")


@pytest.fixture
def run(capsys):
    def printed(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    return printed


def test_ops_and_summary_mark_what_is_missing(run):
    assert [line.split(maxsplit=1) for line in run("ops lacking.json").splitlines()] == [
        ["_contrib_Regions", "1  (not in minigraph)"],
        ["Custom", "not_registered         1  (not in minigraph)"],
        ["elemwise_add", "1"],
        ["FullyConnected", "1"],
    ]
    summary = run("summary lacking.json --shape data=2,3")
    assert "boxes(_contrib_Regions) *" in summary and "Total params: 16\n" in summary
    assert "Total FLOPs: 56 + ?" in summary and "minigraph lacks these operators" in summary
    assert "not in minigraph" in run("plot lacking.json")


@pytest.mark.parametrize("command", ["plan", "plot --bound", "view --train"])
def test_what_is_missing_cannot_be_bound(run, command):
    assert "lacks: _contrib_Regions" in run(f"{command} lacking.json --shape data=2,3", 1)


def test_plot_folds_unless_told_not_to(run):
    assert run("plot deep.json").count("->") < 5
    assert run("plot deep.json --no-fold").count("->") == 50


@needs_dot
@pytest.mark.parametrize(
    "name, start", [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.dot", b"di")]
)
def test_plot_writes_the_format_that_the_name_says(run, tmp_path, name, start):
    run(f"plot deep.json --output {name}")
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize("command", [f"{PLAN} --output a.png", "view deep.json --output a.png"])
def test_no_file_gets_another_format_than_its_name_says(run, tmp_path, command):
    assert "not what its name says" in run(command, 1)
    assert not (tmp_path / "a.png").exists()


@needs_dot
@pytest.mark.parametrize(
    "flags, mark",
    [("", '"run":null'), ("--train", '"seconds"'), ("--bound --no-profile", '"timed":false')],
)
def test_view_writes_a_page_named_after_the_file(run, tmp_path, flags, mark):
    assert "deep.html" in run(f"view deep.json --shape data=4,8 {flags}")
    assert mark in (tmp_path / "deep.html").read_text("utf-8")


@pytest.mark.parametrize("command", ["view deep.json", "plot deep.json --output a.svg"])
def test_without_graphviz_the_error_says_so(run, monkeypatch, tmp_path, command):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "dot is not installed" in run(command, 1)


def test_what_plan_advises_comes_true(run):
    advice = dict(x[::-1] for x in re.findall(r"^ +(\S+ \w+)  (with.*) \(", run(PLAN), re.M))
    assert set(advice) == {"with --recompute all", "with a batch of 256"}
    assert run(f"{PLAN} --recompute all").startswith(f"Arena {advice['with --recompute all']},")
    assert run(PLAN.replace("512", "256")).startswith(f"Arena {advice['with a batch of 256']},")
    assert "without --no-reuse" in run(f"{PLAN} --no-reuse")
    assert "with a batch" not in run(PLAN.replace("deep", "fixed"))


def test_plan_fits_the_terminal_and_prints_passes_once(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(len, run(PLAN).splitlines())) <= 60
    assert run(f"{PLAN} --passes").count("The graph:") == 1
