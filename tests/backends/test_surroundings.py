"""Compiler launchers, CPU quotas, old processors, Windows, and the place of the cache."""

import ctypes
import os
import platform
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from minigraph.codegen import cache
from minigraph.codegen.loader import Kernel
from minigraph.native import backend, processor
from minigraph.native.compiler import Compiler
from minigraph.runtime.backend import NUMPY

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")


@needs_gcc
@pytest.mark.parametrize("launcher", ["", "env", "env NAME=value", "nice -n 1", "env nice"])
def test_cc_may_start_with_a_launcher_and_its_own_flags_win(launcher, monkeypatch):
    monkeypatch.setenv("CC", f"{launcher} gcc -U ANSWER -D ANSWER=2")
    kernel = Kernel("int answer(void) { return ANSWER; }", "answer", ("-DANSWER=1",))
    assert ctypes.CFUNCTYPE(ctypes.c_int)(Compiler().load([kernel])[kernel])() == 2


def test_a_new_compiler_behind_a_launcher_compiles_again(tmp_path, monkeypatch):
    program, kernel = tmp_path / "cc", Kernel("", "entry")
    program.touch(0o755)
    monkeypatch.setenv("CC", f"env {program}")
    before = Compiler()._key(kernel)
    os.utime(program, (0, 0))
    assert Compiler()._key(kernel) != before


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    "own, files, threads",
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/a:b.scope", {"a:b.scope/cpu.max": "200000 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "1000 100000"}, 1),
        ("0::/a", {"other/cpu.max": "200000 100000"}, 64),
        ("1:cpu:/", version_1("cpu", "200000"), 2),
        ("1:cpu:/", version_1("cpu", "-1"), 64),
        ("2:cpuset:/a\n1:cpu,cpuacct:/docker/1f\n0::/", version_1("cpu", "400000"), 4),
        ("1:cpu:/a/b", version_1("cpu/a", "300000") | version_1("cpu/a/b", "-1"), 3),
        ("2:cpuset:/a\n1:cpu:/", version_1("cpu/a", "100000"), 64),
        (None, {"cpu.max": "200000 100000"}, 2),
    ],
)
def test_the_tightest_cpu_quota_bounds_the_threads(own, files, threads, tmp_path, monkeypatch):
    for name, text in (files | ({"own": own} if own else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(processor, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(processor, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert processor._default_threads.__wrapped__() == threads


FMA_LOOP = """#include "scalar.h"
void run(i64 count, const %(type)s *abc, %(type)s *restrict to) {
    for (i64 i = 0; i < count; i++) to[i] = %(name)s(abc[i], abc[count + i], abc[2 * count + i]);
}
"""


def hard_triples(dtype):
    """Random ones, sums that cancel, near ties that double rounding gets wrong, and specials."""
    digits, count = np.finfo(dtype).nmant + 1, 50_000
    a, b, c = np.ldexp(np.random.randn(3, count), np.random.randint(-30, 30, (3, count)))
    a, b = a.astype(dtype), b.astype(dtype)
    small = np.random.randint(1, 9, count) * 2.0 ** (1 - digits)
    whole = np.random.randint(1 << digits - 1, 1 << digits, count) * 2.0
    specials = [0.0, -0.0, 1.0, -3.0, np.inf, -np.inf, np.nan]
    parts = [
        [a, b, c],
        [a, b, -a * b],
        [1 + small, np.random.choice([-1, 1], count) * (1 - small), whole],
        np.reshape(np.meshgrid(specials, specials, specials), (3, -1)),
    ]
    return np.concatenate(parts, axis=1).astype(dtype)


@needs_gcc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="these flags are x86's")
@pytest.mark.parametrize("dtype, c_type, name", [("f4", "f32", "fmaf"), ("f8", "f64", "fma")])
def test_without_fma_the_bits_are_the_same_and_libm_is_not_called(dtype, c_type, name, monkeypatch):
    kernel = Kernel(FMA_LOOP % {"type": c_type, "name": name}, "run")
    triples, results = hard_triples(dtype), []
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
    # The first calls the C library's function, whatever this processor has.
    for command in "gcc -fno-builtin -D__FP_FAST_FMA", "gcc -march=nehalem":
        monkeypatch.setenv("CC", command)
        results.append(np.empty_like(triples[0]))
        run = signature(Compiler().load([kernel])[kernel])
        run(triples.shape[1], triples.ctypes.data, results[-1].ctypes.data)
        assert (f"\0{name}\0".encode() in Compiler().compile([kernel])) == ("builtin" in command)
    wanted, found = (np.where(np.isnan(each), np.nan, each).tobytes() for each in results)
    assert found == wanted


def test_on_windows_the_warning_says_why_and_asks_for_no_compiler(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")
    with pytest.warns(RuntimeWarning, match="running on NumPy.*POSIX threads.*WSL") as caught:
        assert backend.load.__wrapped__() is NUMPY
    assert "gcc" not in str(caught[0].message)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have places of their own")
@pytest.mark.parametrize("chosen, place", [("", ".cache"), ("elsewhere", "elsewhere")])
def test_the_cache_keeps_its_place_on_linux(chosen, place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", chosen)
    assert cache.directory.__wrapped__() == Path(tmp_path, place, "minigraph").resolve()
