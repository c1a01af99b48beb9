import numpy as np
import pytest
from hypothesis import settings

import minigraph as mx

# The shared checks then show their values when they fail, as tests do.
pytest.register_assert_rewrite("support")

# Seeded, and without deadlines, since a first run compiles kernels.
settings.register_profile("minigraph", deadline=None, derandomize=True, database=None)
settings.load_profile("minigraph")


@pytest.fixture(autouse=True)
def fresh_state():
    np.random.seed(0)
    mx.random.seed(0)
    with mx.name.NameManager():
        yield


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", request.param)
    return request.param
