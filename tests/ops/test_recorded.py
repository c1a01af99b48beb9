"""Operators and scripts give what they gave under MXNet 1.9.1."""

import numpy as np
import pytest
from recorded.record import PATH, SCENARIOS

import minigraph as mx


@pytest.fixture(scope="module")
def recorded():
    with np.load(PATH) as archive:
        return dict(archive)


@pytest.mark.parametrize("name", SCENARIOS)
def test_matches_mxnet(name, recorded, backend):
    results = SCENARIOS[name](mx)
    assert len(results) == sum(key.startswith(f"{name}/") for key in recorded)
    for number, found in enumerate(results):
        wanted = recorded[f"{name}/{number}"]
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted, strict=True)
        else:
            assert (number, found.shape) == (number, wanted.shape)
            scale = np.nanmax(abs(wanted), initial=1)
            np.testing.assert_allclose(found, wanted, 0, 1e-5 * scale, err_msg=f"value {number}")
