"""A small network, its data, and ways to train it."""

import shutil
import sys

import numpy as np
import pytest

import minigraph as mx
from support import python

S = mx.sym
SHAPES = [("data", (12, 1, 6, 6))], [("softmax_label", (12,))]


def network(noisy=False):
    net = S.Convolution(S.Variable("data"), kernel=(3, 3), num_filter=4, no_bias=True, name="conv")
    net = S.Dropout(S.BatchNorm(net, fix_gamma=False, name="bn"), p=0.25) if noisy else net
    return S.SoftmaxOutput(S.FullyConnected(S.tanh(net), num_hidden=3, name="fc"), name="softmax")


def digits(rows=slice(None), batch_size=12, shuffle=False):
    random = np.random.RandomState(0)
    data, labels = random.randn(48, 1, 6, 6), random.randint(0, 3, 48)
    return mx.io.NDArrayIter(data[rows], labels[rows], batch_size, shuffle)


def ready_module(optimizer="sgd", noisy=False, grad_req="write", **settings):
    mx.random.seed(0)
    module = mx.mod.Module(network(noisy), **settings)
    module.bind(*SHAPES, grad_req=grad_req)
    module.init_params(mx.init.Xavier())
    module.init_optimizer(optimizer=optimizer)
    return module


def parameters(module):
    return np.concatenate(
        [x.asnumpy().ravel() for each in module.get_params() for x in each.values()]
    )


def trained(batches, seed=0, kvstore="local", **settings):
    mx.random.seed(seed)
    module, optimizer = (
        mx.mod.Module(network(), **settings),
        {"learning_rate": 0.1, "momentum": 0.9},
    )
    module.fit(
        batches,
        kvstore=kvstore,
        optimizer_params=optimizer,
        initializer=mx.init.Xavier(),
        num_epoch=2,
    )
    return parameters(module)


def on_two_ranks(script, tmp_path):
    if not shutil.which("mpirun"):
        pytest.skip("there is no MPI")
    prelude = (
        "import sys, numpy as np, minigraph as mx\nfrom support.training import digits, trained\n"
    )
    (tmp_path / "job.py").write_text(prelude + "store = mx.kv.create('dist_sync')\n" + script)
    launch = (
        f"import os, sys; os.execvp('mpirun', ['mpirun', '-n', '2', {sys.executable!r}, 'job.py'])"
    )
    # Open MPI's settings for a container, in which root may be the only user.
    allowed = dict.fromkeys(
        [
            "OMPI_ALLOW_RUN_AS_ROOT",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
            "OMPI_MCA_rmaps_base_oversubscribe",
        ],
        1,
    )
    allowed |= dict.fromkeys(
        ["OMPI_MCA_oob_tcp_if_include", "OMPI_MCA_btl_tcp_if_include"],
        "lo" if sys.platform == "linux" else "lo0",
    )
    return python(
        "-c", launch, cwd=tmp_path, check=False, OMPI_MCA_btl="^tcp", MPIEXEC_TIMEOUT=300, **allowed
    )
