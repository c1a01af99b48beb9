"""What `python -m minigraph` does for a script: old names, child processes, and GPUs."""

import json
import pickle

import pytest
from support import ROOT, python

import minigraph as mx

OLD_SCRIPT = """
from collections import Iterable, Mapping
import base64, fractions, inspect, math, multiprocessing, os, pickle, subprocess, sys, time
import numpy as np
WHOLE = np.int
import mxnet as mx

def work(number):
    return WHOLE(mx.nd.full(1, number, mx.gpu(1)).asnumpy()), mx.__version__

if __name__ == "__main__":
    assert (np.float, np.object, np.str, np.float_) == (float, object, str, np.float64)
    assert np.zeros(1, np.bool).dtype == bool and np.isnan(np.NaN) and np.NINF == -np.Inf
    assert np.product([2, 3]) == 6 == np.asscalar(np.array([6])) == fractions.gcd(12, 18)
    assert np.in1d([[1, 2]], [2]).tolist() == [False, True] and np.asfarray([1]).dtype == float
    read = np.fromstring(np.int16([1, 2]).tostring(), dtype=np.int16)
    read += np.fromstring("3 4", np.int16, sep=" ")
    assert str(tuple(read)) == "(4, 6)" and isinstance({}, Mapping) and time.clock() > 0
    assert inspect.getargspec(lambda a, **b: 0).keywords == "b"

    mean, column = mx.nd.array([2, 3]).mean().asnumpy(), mx.nd.array([[1], [2]]).asnumpy()
    assert (float(mean), "%.1f %d" % (mean / 2, mean), math.floor(0 + mean)) == (2.5, "1.2 2", 2)
    assert [int(row) for row in column] == [1, 2] and type(column.sum()) is np.float32
    assert repr(mean) == "array([2.5], dtype=float32)" and b"minigraph" not in pickle.dumps(mean)
    assert type(mean + np.ones(2)) is type(mx.nd.ones(2).asnumpy()) is np.ndarray
    read[0] = mean
    assert read[0] == 2
    try:
        float(column)
    except TypeError:
        print("two numbers")

    child = "import mxnet, numpy; print(mxnet.gpu(2), numpy.int)"
    print(subprocess.check_output([sys.executable, "-c", child], cwd="/", text=True), end="")
    del os.environ["PYTHONPATH"]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(work, [7]), sys.argv[1:])
"""


@pytest.mark.parametrize("how", [["tools/old.py"], ["-m", "tools.old"]], ids=["file", "module"])
def test_an_old_script_and_its_children_run(how, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/old.py").write_text(OLD_SCRIPT)
    command = "-W", "error", "-m", "minigraph", "--gpu-as-cpu", *how, "-m", "x"
    assert python(*command, cwd=tmp_path, MINIGRAPH_CPU="numpy").stdout.splitlines() == [
        "two numbers",
        "cpu(2) <class 'int'>",
        "[(7, '1.9.1')] ['-m', 'x']",
    ]


def test_an_import_changes_nothing_outside_and_a_missing_gpu_names_the_switch():
    script = """
import collections, os, numpy as np
before = [dict(vars(np)), dict(vars(collections)), dict(os.environ), np.get_printoptions()]
import minigraph as mx
mx.install_as_mxnet()
assert all(vars(np)[name] is value for name, value in before[0].items())
assert not hasattr(np, "NaN") and not hasattr(collections, "Mapping")
assert before[2:] == [os.environ, np.get_printoptions()]
assert type(mx.nd.ones(1).asnumpy()) is np.ndarray
mx.nd.ones(1, mx.gpu(99))
"""
    last = python("-c", script, check=False).stderr.splitlines()[-1]
    assert "MXNetError" in last and "set MINIGRAPH_GPU_AS_CPU=1" in last


def test_a_missing_module_is_one_line():
    result = python("-m", "minigraph", "-m", "no.such", check=False)
    assert (result.returncode, result.stderr) == (1, "minigraph: No module named no.such\n")


def test_the_switch_reaches_every_way_to_name_a_gpu(monkeypatch):
    saved = pickle.dumps(mx.gpu(1))
    monkeypatch.setenv("MINIGRAPH_GPU_AS_CPU", "1")
    assert mx.gpu(1) == mx.Context("gpu", 1) == pickle.loads(saved) == mx.cpu(1)
    free, total = mx.util.get_gpu_memory(0)
    assert mx.util.get_gpu_count() == 1 and 0 < free <= total
    monkeypatch.setenv("MINIGRAPH_GPU_AS_CPU", "yes")
    with pytest.raises(ValueError, match="MINIGRAPH_GPU_AS_CPU cannot be 'yes'"):
        mx.gpu()


# docs/mxnet.md lists these differences.
DIFFERENT = {
    'r = x.astype("bool").dtype': "an error",
    "r = np.array([x[0], x[1]]).shape": "(2, 3)",
    "r = (mx.nd.zeros((0, 4)) + 1).shape": "(0, 4)",
    "num_filter=8.0": "['a', 'convolution0_weight', 'convolution0_bias']",
}


def test_spellings_give_what_mxnet_gave():
    folder = ROOT / "tests/recorded"
    settings = {"MINIGRAPH_CPU": "numpy", "CUDA_VISIBLE_DEVICES": ""}
    found = json.loads(python("-m", "minigraph", folder / "spellings.py", **settings).stdout)
    lines = (folder / "spellings.txt").read_text().splitlines()
    recorded = json.loads((folder / "spellings.json").read_text())
    for line, ours, theirs in zip(lines, found, recorded, strict=True):
        wanted = next((value for key, value in DIFFERENT.items() if key in line), theirs)
        assert (line, ours) == (line, wanted)
