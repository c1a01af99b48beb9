"""No name or attribute becomes code. test_viz.py has more names, and gpu/ the same for CUDA."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.text import HOSTILE, check_no_text_reaches_the_compiler

import minigraph as mx
from minigraph.codegen import cache
from minigraph.codegen.loader import Kernel
from minigraph.native.compiler import Compiler

S = mx.sym
needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def test_no_text_reaches_c(monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    check_no_text_reaches_the_compiler(mx.cpu(), monkeypatch)


def test_no_shell_sees_a_path(tmp_path, monkeypatch):
    folder = tmp_path / "a b; touch MARK $(touch MARK)"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setattr(cache, "directory", lambda: folder)
    assert all(Compiler().load([Kernel("void entry(void) {}", "entry")]).values())
    assert not (tmp_path / "MARK").exists()


@needs_dot
@settings(max_examples=25)
@given(st.text('\\"<>&;{}[]|=/*#\n\0 aNGl', min_size=1, max_size=8))
@example(HOSTILE)
@example("&" * 20_000)
def test_no_text_changes_what_is_drawn(text):
    def drawn(words):
        net = getattr(S, HOSTILE)(S.Variable(words), words=words, name=words)
        graph = json.loads(mx.viz.plot_network(net, title=words).pipe("dot_json"))
        return [sorted(part) for part in (*graph["objects"], *graph["edges"])]

    assert drawn(text) == drawn("plain")


def test_no_text_becomes_an_element_of_a_picture(backend):
    net = S.transpose(S.relu(S.Variable("x", shape=(64, 4)), name=HOSTILE + "\0\ud800"))
    svg = ElementTree.fromstring(mx.viz.plot_memory(net.simple_bind(mx.cpu(), "null")).encode())
    tags = {element.tag.partition("}")[2] for element in svg.iter()}
    assert tags <= {"svg", "rect", "text", "line", "path", "title"}
    assert "</text><script>" in "".join(svg.itertext())


@needs_dot
def test_a_title_is_no_option_to_dot(tmp_path):
    picture = mx.viz.plot_network(S.Variable("x"), "-V", "svg").render(directory=tmp_path)
    assert "<svg" in (tmp_path / picture).read_text()
