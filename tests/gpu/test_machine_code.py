"""Signs of speed that need no GPU: what the real nvcc makes of the kernels.

The kernels were tuned on an H100. The limits here are the registers and instructions of the
versions that were timed there, with a margin, as nvcc 13.0 compiles them for sm_90.
"""

import importlib.util
import re
import shutil
import subprocess
from collections import OrderedDict
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
from support import FLOATS
from support.gpu import GPU, side_by_side

import minigraph as mx
from minigraph.codegen.render import HEADERS
from minigraph.cuda import backend
from minigraph.cuda.compiler import FLAGS, KERNELS, Compiler, find_nvcc
from minigraph.cuda.launch import misaligned
from minigraph.runtime import cache
from minigraph.runtime.backend import Code, backend_for

S = mx.sym
pool = partial(S.Pooling, kernel=(3, 3), stride=(2, 2), pad=(1, 1))
depthwise = partial(
    S.Convolution,
    kernel=(3, 3),
    pad=(1, 1),
    num_filter=64,
    num_group=64,
    no_bias=True,
    layout="NHWC",
)
LAST, FIRST = (4, 56, 56, 64), (4, 64, 56, 56)


class Compiled(NamedTuple):
    registers: int
    stack: int
    spilled: int
    instructions: list[str]


@pytest.fixture
def kernels_for(monkeypatch):
    """The kernels that a network would launch, with no need to build them for the stand-in."""
    monkeypatch.setattr(backend.CudaBackend, "compile", lambda self, steps: Code(steps))
    monkeypatch.setattr(cache, "programs", OrderedDict())  # no other test may find these programs

    def find(net, shapes, dtype, grad_req="write", **switches):
        shapes = {f"x{number}": shape for number, shape in enumerate(shapes)}
        types, options = dict.fromkeys(shapes, dtype), mx.BindOptions(**switches)
        executor = net.simple_bind(GPU, grad_req, types, options=options, **shapes)
        steps = executor._execution.main.program.steps
        return [launch.kernel for step in steps for launch in backend.launches_for(step)]

    return find


def find_nvdisasm():
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else ()
    in_wheels = [path for folder in folders for path in Path(folder).glob("*/bin/nvdisasm")]
    return shutil.which("nvdisasm") or in_wheels[0]


def compile_all(kernels, architecture, folder):
    """Each kernel's machine code. Any warning is an error."""
    compiler, units, found = backend_for(GPU).compiler, {}, {}
    assert isinstance(compiler, Compiler)
    for kernel in dict.fromkeys(kernels):
        units.setdefault((kernel.flags, kernel.share or kernel.source), []).append(kernel)
    for (flags, _), unit in units.items():
        (folder / "unit.cu").write_text(compiler.source(unit))
        # The stand-in leaves a fatbin to the real nvcc, which makes a cubin on the way.
        command = [find_nvcc(), "--fatbin", "--keep", *FLAGS[1:], f"-arch={architecture}", *flags]
        command += ["-Xptxas", "-v", "-Werror", "all-warnings", f"-I{KERNELS}", f"-I{HEADERS}"]
        result = subprocess.run([*command, "unit.cu"], cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0 and "warning" not in result.stderr, result.stderr
        (cubin,) = folder.glob("*.cubin")
        listing = subprocess.check_output([find_nvdisasm(), "-c", cubin], text=True)
        cubin.unlink()
        for kernel in unit:
            name = compiler._symbol(kernel)
            usage = rf"for {name}\n\s*(\d+) bytes stack frame, (\d+) bytes spill.*?Used (\d+) reg"
            stack, spilled, registers = map(int, re.search(usage, result.stderr, re.S).groups())
            code = listing.split(f"\n.text.{name}:")[1].split("\n.text.")[0]
            instructions = re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?!NOP)(.*?) ;", code)
            found[kernel] = Compiled(registers, stack, spilled, instructions)
    return found


def normalised(x, **attrs):
    return S.relu(S.BatchNorm(x, axis=3, fix_gamma=False, **attrs))


# A layer, its data's shape, whether it is trained, a word in the source of the kernel that is
# meant, and that kernel's registers and instructions in float32 and in float16.
TIMED = {
    "ReLU": (S.relu, FIRST, False, "map.h", (32, 163), (30, 272)),
    "GELU": (partial(S.LeakyReLU, act_type="gelu"), FIRST, False, "map.h", (31, 839), (32, 1508)),
    "BatchNorm and ReLU": (normalised, LAST, False, "along_last", (32, 213), (40, 406)),
    "max NHWC": (partial(pool, layout="NHWC"), LAST, True, " pool<", (48, 308), (48, 534)),
    "its gradient": (partial(pool, layout="NHWC"), LAST, True, "unpool<", (47, 396), (96, 699)),
    "max NCHW": (pool, FIRST, True, " pool<", (30, 165), (32, 271)),
    "its gradient too": (pool, FIRST, True, "unpool<", (30, 216), (42, 361)),
    "depthwise": (depthwise, LAST, True, "depthwise_output", (104, 647), None),
    "its data": (depthwise, LAST, True, "depthwise_data", (128, 677), None),
    "its weights": (depthwise, LAST, True, "depthwise_weight", (118, 465), None),
}
# These were timed too, but only their loads and divisions are held.
OTHERS = {
    "two sums": (normalised, LAST, True, "SUMS = 2"),
    "staged sums": (partial(S.sum, axis=(0, 1, 2)), LAST, False, "Staged"),
    "global NHWC": (partial(S.sum, axis=(1, 2)), (64, 7, 7, 1024), False, "Alone"),
    "global NCHW": (partial(S.sum, axis=(2, 3)), (8, 64, 7, 7), False, "sum_short_rows"),
    "long rows": (partial(S.sum, axis=(2, 3)), FIRST, False, "sum_long_rows"),
    "average": (partial(pool, pool_type="avg", layout="NHWC"), LAST, False, " pool<"),
    "transpose": (partial(S.transpose, axes=(0, 2, 3, 1)), FIRST, False, "transpose<"),
    "join": (lambda x: S.concat(x, x, dim=3), LAST, False, "copy<"),
    "scatter": (partial(S.Embedding, input_dim=99, output_dim=512), (64,), True, "scatter<"),
}
SINGLE_ITEMS = {"long rows", "transpose"}
FLOAT_DIVISION = {"average"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_tuned_kernels_are_as_lean_as_those_that_were_timed(dtype, kernels_for, tmp_path):
    chosen = {}
    for name, (make, shape, trains, word, *_) in (TIMED | OTHERS).items():
        kernels = kernels_for(side_by_side([make]), [shape], dtype, "write" if trains else "null")
        chosen[name] = next(kernel for kernel in kernels if word in kernel.source)
    compiled = compile_all(chosen.values(), "sm_90", tmp_path)
    is_that_nvcc = "release 13.0" in subprocess.check_output([find_nvcc(), "--version"], text=True)
    for name, kernel in chosen.items():
        registers, stack, spilled, instructions = compiled[kernel]
        text = "\n".join(instructions)
        assert spilled == 0 and stack <= 16, name
        # A division of integers starts by making its divisor a float, rounded up.
        assert not re.search(r"I2F\S*\.RP", text), name
        assert ("CALL" in text) == (name in FLOAT_DIVISION), name
        # Depthwise kernels and column sums take four channels, which in float16 are 8 bytes.
        takes_four = re.search("depthwise.h|column_sums.h", kernel.source) and dtype == "float16"
        assert name in SINGLE_ITEMS or f"LDG.E.{64 if takes_four else 128}" in text, name
        if is_that_nvcc and name in TIMED and (timed := TIMED[name][4 + (dtype == "float16")]):
            assert registers <= timed[0] + 8 and len(instructions) <= 1.15 * timed[1], name


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_kernels_compile_without_a_warning_or_a_spill(dtype, architecture, kernels_for, tmp_path):
    rows = [(row[0], row[1]) for row in (*TIMED.values(), *OTHERS.values())]
    layers = [
        *(partial(S.Activation, act_type=kind) for kind in ("sigmoid", "tanh", "softrelu")),
        *(partial(S.LeakyReLU, act_type=kind) for kind in ("prelu", "elu", "selu")),
        *(partial(pool, pool_type="lp", p_value=3, layout=each) for each in ("NCHW", "NHWC")),
        lambda x: S.SoftmaxOutput(S.FullyConnected(x, num_hidden=3)),
        lambda x: S.Convolution(x, kernel=(2, 2), num_filter=8, stride=(2, 2)),
        lambda x: S.Pooling(x, kernel=(17, 17), pad=(8, 8)),
        lambda x: S.contrib.BilinearResize2D(S.sin(x), height=3, width=5),
        lambda x: S.ROIPooling(x, S.slice(S.flatten(x), (0, 0), (2, 5)), (2, 2), 1),
        lambda x: S.BilinearSampler(x, S.slice_axis(x, axis=1, begin=0, end=2)),
        lambda x: S.min(S.log(S.abs(x) ** 1.5), axis=1),
        lambda x: S.transpose(S.tile(x, (9, 1, 1, 9)), (3, 1, 2, 0)),
    ]
    rows.append((partial(pool, kernel=(7, 7), pad=(0, 0), layout="NHWC"), (2, 7, 7, 8)))
    rows += [(layer, (2, 8, 8, 8)) for layer in layers]
    wider = {"stride": (2, 2)}, {"stride": (2, 2), "kernel": (5, 5)}
    rows += [(partial(depthwise, **attrs), LAST) for attrs in wider]
    net = side_by_side([make for make, _ in rows])
    kernels = kernels_for(net, [shape for _, shape in rows], dtype, disable="libraries")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "MOST_ITEMS", 0)
        kernels += kernels_for(side_by_side([S.sin]), [(9,)], dtype, "null")
    files = {path.name for path in KERNELS.iterdir() if path.suffix == ".cu"}
    assert files <= set(re.findall(r"\w+\.cu", str(kernels)))
    kernels.append(misaligned(next(kernel for kernel in kernels if "Staged" in kernel.source)))
    for kernel, compiled in compile_all(kernels, architecture, tmp_path).items():
        assert compiled.spilled == 0, kernel.source
