"""Other tests again under AddressSanitizer and UBSan: a stray read changes no result."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import python

# -O1 comes last so that it wins; instrumented kernels are slow to optimise.
COMPILER = """#!/bin/sh
exec gcc "$@" -fsanitize=address,undefined -fno-sanitize-recover=all -O1 -g
"""


def sanitizer_library():
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs gcc on Linux")
    found = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    if not Path(found).is_absolute():
        pytest.skip("needs gcc's sanitizers")
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, chosen, flags",
    [
        ("backends/test_kernels.py", "pooling", ""),
        ("backends/test_kernels.py", "not pooling", ""),
        (
            "backends/test_kernels.py",
            "convolution or winograd",
            "-DVECTOR_BYTES=64 -DVECTOR_REGISTERS=32",
        ),
        ("engine/test_networks.py", "bit or agrees or growing", ""),
        ("backends/test_bands.py", "", ""),
        ("backends/test_bfloat16.py", "own", ""),
        ("backends/test_reuse.py", "not numpy", ""),
        ("ops/test_conformance.py", "native", ""),
        ("ops/test_rnn_operator.py", "blocks or native and everything", ""),
        ("ops/test_detection.py", "native", ""),
    ],
)
def test_kernels_stay_inside_their_buffers(name, chosen, flags, tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    finished = python(
        *("-m", "pytest", "-q", "-x", "-s", f"tests/{name}", "-k", chosen),
        check=False,
        CC=f"{compiler} {flags}",
        MINIGRAPH_NUM_THREADS=1,  # so that no thread's scratch lies past another's
        XDG_CACHE_HOME=str(tmp_path),
        LD_PRELOAD=sanitizer_library(),
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    built = (tmp_path / "minigraph").iterdir()
    assert any(b"__asan_report" in path.read_bytes() for path in built if path.is_file())
