import os

import pytest

import minigraph as mx


@pytest.fixture(autouse=True, scope="module")
def needs_a_gpu():
    """MX_CTX=gpu asks for these tests, so then a missing GPU is a failure and not a skip."""
    if os.environ.get("MX_CTX") != "gpu" and not mx.context.num_gpus():
        pytest.skip("there is no GPU")
