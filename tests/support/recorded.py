"""The comparison of a scenario's results with MXNet's."""

import numpy as np
from recorded.record import AREAS

import minigraph as mx

CASES = [f"{area}: {name}" for area in AREAS for name in AREAS[area].scenarios]


def check_recorded(case):
    area, name = case.split(": ", 1)
    results = AREAS[area].scenarios[name](mx)
    with np.load(AREAS[area].path) as archive:
        recorded = {key: archive[key] for key in archive if key.rpartition("/")[0] == name}
    assert len(results) == len(recorded)
    for number, found in enumerate(results):
        wanted = recorded[f"{name}/{number}"]
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(found, wanted, strict=True)
        else:
            assert (number, found.shape) == (number, wanted.shape)
            scale = np.nanmax(abs(wanted[np.isfinite(wanted)]), initial=1)
            np.testing.assert_allclose(found, wanted, 0, 1e-5 * scale, err_msg=f"value {number}")
