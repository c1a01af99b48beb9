import os

import pytest


@pytest.fixture(autouse=True)
def on_each_backend(backend):
    """The reports know nothing of back ends, so that MXNet can run them too."""
    if os.environ.get("MX_CTX") == "gpu" and backend == "numpy":
        pytest.skip("the CPU's back end makes no difference on a GPU")
