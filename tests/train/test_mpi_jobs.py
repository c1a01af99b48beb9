"""Jobs that would hang, or run alone or on one core. Their ranks meet on this machine only."""

import os
import shutil
import sys
import warnings

import numpy as np
import pytest
from support import python

from minigraph.train import mpi

needs_mpi = pytest.mark.skipif(not shutil.which("mpirun"), reason="there is no MPI")
# Open MPI's settings for a container, in which root may be the only user.
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": 1,
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
    "OMPI_MCA_rmaps_base_oversubscribe": 1,
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo" if sys.platform == "linux" else "lo0",
    "MINIGRAPH_CPU": "numpy",
}
PRELUDE = """
import faulthandler, sys, numpy as np, minigraph as mx
store = mx.kv.create("dist_sync")
faulthandler.dump_traceback_later(120, exit=True)
def fit(words, stype="default"):
    table = mx.sym.Variable("table_weight", stype=stype)
    net = mx.sym.Embedding(mx.sym.Variable("data"), table, 5, 1, sparse_grad=True)
    module = mx.mod.Module(mx.sym.MakeLoss(net), label_names=None)
    settings = {"learning_rate": 0.5, "wd": 0.5, "rescale_grad": 1}
    module.fit(
        mx.io.NDArrayIter(np.array(words, "f4"), None, 2), eval_metric="loss", kvstore=store,
        optimizer_params=settings, initializer=mx.init.Constant(1 - store.rank), num_epoch=1,
    )
    return module.get_params()[0]["table_weight"].asnumpy().ravel()
def attempt(words):
    try:
        fit(words)
    except mx.MXNetError as error:
        print(error, flush=True)
"""


def on_two_ranks(script, folder):
    (folder / "job.py").write_text(PRELUDE + script)
    launch = "import os, sys; os.execvp('mpirun', ['mpirun', '-n', '2', sys.executable, 'job.py'])"
    result = python("-c", launch, cwd=folder, check=False, **SETTINGS)
    assert "Timeout" not in result.stderr
    return result


@needs_mpi
@pytest.mark.parametrize("ending", ["pass", "from mpi4py import MPI; MPI.Finalize()"])
def test_a_job_ends_though_its_script_catches_the_error(ending, tmp_path):
    """The first rank has more batches than the second, and even tries again."""
    script = f"attempt([0] * (4 - 2 * store.rank))\nif not store.rank: attempt([0, 0])\n{ending}"
    result = on_two_ranks(script, tmp_path)
    assert result.returncode == 0 and result.stdout.count("rank 1 has ended") == 2, result.stderr


@needs_mpi
def test_ranks_that_are_out_of_step_say_so_and_then_sum_sparse_gradients(tmp_path):
    script = """
attempt([0] * (4 - 2 * store.rank))
if store.rank: attempt([0, 0])
words = [[0, 3], [3, 4]][store.rank]
np.save(str(store.rank), [fit(words), fit(words, "row_sparse")])
"""
    result = on_two_ranks(script, tmp_path)
    assert result.returncode == 0 and result.stdout.count("out of step") == 2, result.stderr
    for rank in range(2):
        assert np.load(tmp_path / f"{rank}.npy").tolist() == [[0.25, 1, 1, -0.25, 0.25]] * 2


@needs_mpi
def test_a_failure_inside_an_exchange_ends_the_job(tmp_path):
    script = """
def fail(*args): raise MemoryError("no room for a bucket")
if store.rank: mx.kv._buckets = fail
try: fit([0, 0])
except MemoryError: pass
"""
    result = on_two_ranks(script, tmp_path)
    assert result.returncode != 0 and "no room for a bucket" in result.stderr


@needs_mpi
def test_a_process_that_is_alone_by_mistake_says_so():
    script = "import minigraph as mx; mx.kv.create('dist_sync')"
    assert "mpirun" in python("-c", script, DMLC_NUM_WORKER=4, **SETTINGS).stderr


def warnings_of(check, variables, monkeypatch):
    with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        patch.setattr(os, "environ", {key: str(value) for key, value in variables.items()})
        check()
    return "".join(str(each.message) for each in said)


@pytest.mark.parametrize(
    "variables, size, is_alone",
    [
        ({"SLURM_NTASKS": 4, "SLURM_STEP_NUM_TASKS": 4}, 1, True),
        ({"PMI_SIZE": 2}, 1, True),
        ({"OMPI_COMM_WORLD_SIZE": 2}, 1, True),
        ({"WORLD_SIZE": 2}, 1, True),
        ({"OMPI_COMM_WORLD_SIZE": 2}, 2, False),
        ({"OMPI_COMM_WORLD_SIZE": 1, "SLURM_STEP_NUM_TASKS": 4}, 1, False),
        ({"SLURM_NTASKS": 4}, 1, False),  # one process in a batch script, without srun
        ({}, 1, False),
    ],
)
def test_launchers_that_mpi_does_not_hear(variables, size, is_alone, monkeypatch):
    said = warnings_of(lambda: mpi.warn_if_alone(size), variables, monkeypatch)
    assert ("mpirun" in said) == is_alone


@pytest.mark.parametrize(
    "variables, own, is_bound",
    [
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 2}, 2, True),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 2}, 16, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 8}, 2, False),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": 2, "OMPI_MCA_hwloc_base_binding_policy": "core"}, 2, False),
        ({}, 1, False),
    ],
)
def test_a_rank_that_is_bound_to_one_core_says_so(variables, own, is_bound, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(own)), raising=False)
    said = warnings_of(mpi.warn_if_bound, variables, monkeypatch)
    assert ("--bind-to none -x MINIGRAPH_NUM_THREADS=8" in said) == is_bound
