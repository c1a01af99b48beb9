"""Operators and scripts give what they gave under MXNet 1.9.1."""

import pytest
from support.recorded import CASES, check_recorded


@pytest.mark.parametrize("case", CASES)
def test_matches_mxnet(case, backend):
    check_recorded(case)
