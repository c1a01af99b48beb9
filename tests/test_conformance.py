"""The results recorded from MXNet 1.9.1."""

import pytest
from conformance import check
from support import ROOT

import minigraph as mx

CASES = check.load(ROOT / "tests/conformance/corpus.npz")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_mxnet(case, backend):
    assert check.failure(mx, mx.cpu(), case) is None
