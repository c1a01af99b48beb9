import pytest


@pytest.fixture(autouse=True)
def on_each_backend(backend):
    """The reports know nothing of back ends, so that MXNet can run them too."""
