"""The Gluon benchmark runs, and its three ways agree. Nothing here asserts a time."""

import pytest
from support import ROOT, python


@pytest.mark.slow
def test_it_runs_without_mxnet(tmp_path):
    brief = [f"--mxnet={tmp_path / 'python'}", "--only=mlp", "--rounds=1", "--seconds=0"]
    printed = python(str(ROOT / "benchmarks/gluon.py"), *brief).stdout
    assert "Skipping mxnet eager: there is no Python at" in printed
    assert "| minigraph eager | Module / hybridized |\n" in printed
    assert "| mlp 64x784 |" in printed
