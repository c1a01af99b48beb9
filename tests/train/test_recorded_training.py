"""The rarer optimizers, metrics, modules and stores give what they gave under MXNet 1.9.1."""

import numpy as np
import pytest
from recorded.training import PATH, SCRIPTS, run

import minigraph as mx


@pytest.fixture(scope="module")
def recorded():
    with np.load(PATH) as archive:
        return dict(archive)


@pytest.mark.parametrize("name", SCRIPTS)
def test_training_matches_mxnet(name, recorded, monkeypatch):
    """The rules run natively too, in test_rarer_optimizers.py."""
    monkeypatch.setenv("MINIGRAPH_CPU", "numpy")
    results = run(mx, name)
    assert len(results) == sum(key.startswith(f"{name}/") for key in recorded) > 0
    for number, found in enumerate(results):
        wanted = recorded[f"{name}/{number}"]
        assert (number, found.shape) == (number, wanted.shape)
        if wanted.dtype.kind == "f":
            scale = abs(wanted).max(initial=1)
            np.testing.assert_allclose(found, wanted, 0, 1e-5 * scale, False, f"value {number}")
        else:
            assert found.tolist() == wanted.tolist()
