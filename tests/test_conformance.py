"""The results recorded from MXNet 1.9.1, for every case whose operators are registered."""

import pytest
from conformance import check
from support import ROOT

import minigraph as mx

REGISTERED = set(mx.operator.get_all_registered_operators())
CASES = [
    case
    for case in check.load(ROOT / "tests/conformance/corpus.npz")
    if case["group"] == "core" or REGISTERED.issuperset(case["ops"])
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_mxnet(case, backend):
    assert check.failure(mx, mx.cpu(), case) is None
