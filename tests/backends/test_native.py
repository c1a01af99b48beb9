"""The native back end beside its surroundings: compilers, processors, the cache and threads."""

import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import python

import minigraph as mx
from minigraph.codegen.render import HEADERS
from minigraph.native.compiler import KERNELS, Compiler
from minigraph.native.constants import DEFINES

RELU = """import minigraph as mx
print(mx.nd.relu(mx.nd.array([-1, 2])).asnumpy(), (mx.nd.ones(1) * 3).asscalar())"""
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these flags are x86's")

# Prints a digest of activations and pooling, having checked the contractions against NumPy.
FINGERPRINT = """
import hashlib, numpy as np, minigraph as mx
from support import bind, train_step, with_specials
from support.kernels import on_both, whole_numbers
S, x, digest = mx.sym, mx.sym.Variable("x"), hashlib.sha256()
nets = [S.Activation(x, kind) for kind in ("sigmoid", "tanh", "softrelu")]
nets += [S.LeakyReLU(x, act_type=kind) for kind in ("elu", "gelu")]
nets += [S.Pooling(x, (3, 3), kind, stride=(2, stride), pad=(1, 1), layout=layout)
         for kind, stride in (("max", 2), ("avg", 3)) for layout in ("NCHW", "NHWC")]
for dtype in "float16", "float32", "float64":
    for net in nets:
        for result in train_step(bind(net, {"x": with_specials((2, 5, 9, 83), dtype, 0.02)})):
            digest.update(np.where(np.isnan(result), np.nan, result).tobytes())
for channels, filters, groups in (3, 70, 1), (20, 3, 1), (48, 80, 1), (70, 70, 70):
    net = S.Convolution(x, kernel=(3, 3), pad=(1, 0), num_filter=filters, num_group=groups)
    shapes = dict(zip(net.list_arguments(), net.infer_shape(x=(2, channels, 9, 17))[0]))
    for found, wanted in zip(*on_both(net, whole_numbers(shapes, "float32"))):
        np.testing.assert_allclose(found, wanted, 0, 1e-5 * abs(wanted).max())
print(digest.hexdigest())
"""


@pytest.fixture(scope="module")
def usual_fingerprint():
    return python("-W", "error", "-c", FINGERPRINT, MINIGRAPH_CPU="native").stdout


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param("clang", marks=pytest.mark.slow),
        pytest.param("gcc -mno-avx512f", marks=on_x86),
        pytest.param("gcc -march=x86-64", marks=[on_x86, pytest.mark.slow]),
        # AVX-512's tiles, on any processor
        pytest.param("gcc -DVECTOR_BYTES=64 -DVECTOR_REGISTERS=32", marks=pytest.mark.slow),
    ],
)
def test_every_compiler_and_vector_width_gives_the_same_bits(compiler, usual_fingerprint):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    result = python("-W", "error", "-c", FINGERPRINT, MINIGRAPH_CPU="native", CC=compiler)
    assert result.stdout == usual_fingerprint


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.c")), ids=lambda path: path.name)
@pytest.mark.parametrize("compiler", ["gcc", "aarch64-linux-gnu-gcc"])
def test_kernels_compile_without_warnings_here_and_for_arm(compiler, path, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    macros = ["-DITEM=f32", "-DWINNER=u8", "-DKIND=POOL_MAX", "-DSTRIDE=2", "-DREDUCE_SUM"]
    macros += ["-DASCENDING=1", "-DEMULATE_BFLOAT16"]
    for direction in ([], ["-DBACKWARD"])[: 1 + path.name.startswith("window")]:
        command = [
            compiler,
            "-O2",
            "-Wall",
            "-Wextra",
            f"-I{HEADERS}",
            *DEFINES,
            *macros,
            *direction,
            "-c",
            path,
        ]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_working_compiler_it_says_so_once_and_runs(compiler):
    result = python("-c", RELU, CC=compiler, MINIGRAPH_CPU="")
    assert result.stdout == "[0. 2.] 3.0\n"
    assert result.stderr.count("running on NumPy") == 1


def test_the_cache_is_reused_and_a_damaged_entry_rebuilt(tmp_path):
    def run():
        assert (
            python("-c", RELU, XDG_CACHE_HOME=tmp_path, MINIGRAPH_CPU="native").stdout
            == "[0. 2.] 3.0\n"
        )
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("minigraph/*.bin")}

    binaries = run()
    assert binaries and run() == binaries
    for path in binaries:
        path.write_bytes(path.read_bytes()[:3000])
    assert all(path.stat().st_size > 3000 for path in run())


def test_a_cache_that_others_can_write_to_is_not_used(tmp_path):
    (tmp_path / "minigraph").mkdir()
    (tmp_path / "minigraph").chmod(0o777)
    result = python("-c", RELU, XDG_CACHE_HOME=tmp_path, MINIGRAPH_CPU="native")
    assert "other users can write" in result.stderr and result.stdout == "[0. 2.] 3.0\n"
    assert not list(tmp_path.glob("minigraph/*"))


def test_new_sizes_numbers_and_requests_compile_nothing(monkeypatch):
    def run(size, slope, grad_req):
        net = mx.sym.Convolution(mx.sym.Variable("x"), kernel=(3, 3), num_filter=size)
        net = mx.sym.Pooling(mx.sym.LeakyReLU(net, slope=slope) * slope, (3, 3), stride=(2, 2))
        return net.simple_bind(mx.cpu(), grad_req, x=(1, 3, size, size + 5)).outputs[0].shape

    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    run(20, 0.5, "add")
    monkeypatch.setattr(Compiler, "open", lambda *args: pytest.fail("a new kernel was needed"))
    assert run(33, 0.125, "write") == (1, 33, 15, 17)


def test_executors_run_in_several_threads_at_once():
    def work(scale):
        executor = mx.sym.tanh(mx.sym.Variable("x") * scale).bind(mx.cpu(), [mx.nd.ones(200_000)])
        return {
            float(value) for _ in range(100) for value in executor.forward()[0].asnumpy()[::9973]
        }

    scales = [0.1, 0.2, 0.3, 0.4]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(
            [[*found] for found in pool.map(work, scales)], np.tanh([scales]).T, 1e-6
        )


def test_a_forked_child_starts_its_own_workers():
    script = """
import os, minigraph as mx
executor = mx.sym.relu(mx.sym.Variable("x")).bind(mx.cpu(), [mx.nd.ones(1 << 20)])
executor.forward()
if not os.fork():
    os._exit(int(executor.forward(x=mx.nd.full(1 << 20, 7))[0].asnumpy().min()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python("-c", script, MINIGRAPH_NUM_THREADS=3).stdout == "7\n"


@pytest.mark.parametrize(
    "name, value", [("MINIGRAPH_CPU", "nativ"), ("MINIGRAPH_NUM_THREADS", "0")]
)
def test_a_bad_setting_is_named(name, value, monkeypatch):
    monkeypatch.setenv("MINIGRAPH_CPU", "native")
    monkeypatch.setenv(name, value)
    with pytest.raises(mx.MXNetError, match=name):
        mx.nd.relu(mx.nd.ones(1))


def test_importing_and_running_loads_nothing_heavy():
    heavy = ("networkx", "graphviz", "scipy", "pycuda")
    script = f"{RELU}; import sys; print([name for name in {heavy} if name in sys.modules])"
    assert python("-c", script).stdout.endswith("[]\n")
