"""The scenarios of recorded/areas give on a GPU what they gave under MXNet 1.9.1."""

import pytest
from support.recorded import CASES, check_recorded

import minigraph as mx


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("mxnet:")])
def test_matches_mxnet(case):
    with mx.gpu():
        check_recorded(case)
