"""The results recorded from MXNet 1.9.1."""

import pytest
from conformance import check
from support.corpus import CASES

import minigraph as mx


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_matches_mxnet(case, backend):
    assert check.failure(mx, mx.cpu(), case) is None
