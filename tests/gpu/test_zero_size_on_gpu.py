"""Arrays with no elements, which have no memory on a GPU."""

import pytest
from support.zero_size import CASES, check_case

import minigraph as mx


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    with mx.gpu():
        check_case(name)
