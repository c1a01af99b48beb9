"""What GluonCV relies on. tests/clients/compare_vision.py runs the library itself."""

import pytest

import minigraph as mx


def test_moving_a_parameter_that_has_no_values_is_a_value_error():
    """Its detectors move every parameter, and skip those that raise this."""
    with pytest.raises(ValueError, match="'weight' has not been initialized"):
        mx.gluon.Parameter("weight", shape=(2,)).reset_ctx(mx.cpu())
