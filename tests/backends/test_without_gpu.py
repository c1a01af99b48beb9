"""What a machine that cannot use a GPU is told."""

import pytest
from support import python

NO_DEVICE = """
class Error(Exception): pass
def init(): raise Error("cuInit failed: no CUDA-capable device is detected")
"""


@pytest.mark.parametrize(
    "driver, message",
    [
        ("raise ModuleNotFoundError('pycuda')", "needs PyCUDA, which is not installed. To fix"),
        ("raise ImportError('libcuda.so.1: cannot open')", "driver could not be loaded: libcuda"),
        (NO_DEVICE, "no GPU can be used: cuInit failed"),
    ],
    ids=["no PyCUDA", "no driver", "no device"],
)
def test_the_missing_part_is_named(driver, message, tmp_path):
    (tmp_path / "pycuda").mkdir()
    (tmp_path / "pycuda/__init__.py").touch()
    (tmp_path / "pycuda/driver.py").write_text(driver)
    script = "import minigraph as mx; print(mx.context.num_gpus()); mx.nd.ones(1, mx.gpu())"
    result = python("-c", script, cwd=tmp_path, check=False)
    assert result.stdout == "0\n"
    assert message in result.stderr.splitlines()[-1] and "MXNetError" in result.stderr
