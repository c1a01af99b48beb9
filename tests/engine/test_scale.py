"""Very deep graphs, very large tensors and very many binds."""

import copy
import gc
import os
import pickle
import time
import tracemalloc

import numpy as np
import pytest
from support import array, bind, python, train_step

import minigraph as mx
from minigraph.passes.fuse import MAX_INSTRUCTIONS

S = mx.sym
x = S.Variable("x")
pytestmark = pytest.mark.slow


def test_a_chain_of_100_000_nodes_neither_recurses_nor_blows_up(tmp_path):
    start, net = time.process_time(), x
    for _ in range(50_000):
        net = S.relu(net + 1)
    assert net.infer_shape(x=(3,))[1] == [(3,)]
    net.save(tmp_path / "chain.json")
    net = copy.deepcopy(S.load(tmp_path / "chain.json"))
    executor = bind(net, {"x": np.zeros(3, "f4")})
    assert executor.forward(is_train=True)[0].asnumpy().tolist() == [50_000] * 3
    executor.backward(array([1, 2, 3]))
    assert executor.grad_dict["x"].asnumpy().tolist() == [1, 2, 3]
    assert max(len(step.nodes) for step in executor.memory_plan.steps) <= MAX_INSTRUCTIONS
    del net, executor
    gc.collect()
    assert time.process_time() - start < 300  # anything quadratic would take hours


@pytest.mark.parametrize("recompute", ["cheap", "all"])
def test_thousands_of_layers_bind_and_pickle(recompute):
    net, weight = x, S.Variable("w")
    for _ in range(1500):
        net = S.relu(S.FullyConnected(net, weight, num_hidden=2, no_bias=True))
    values = {"x": np.ones((2, 2), "f4"), "w": np.eye(2, dtype="f4")}
    output, *_ = train_step(bind(pickle.loads(pickle.dumps(net)), values, recompute=recompute))
    assert output.tolist() == [[1, 1], [1, 1]]


def test_sixty_stacked_diamonds():
    net = x
    for _ in range(60):
        net = S.relu(net) + S.abs(net)
    assert net.eval(x=array([1]))[0].asscalar() == 2.0**60
    for recompute in "cheap", "all":
        executor = bind(net, {"x": np.ones((2, 2), "f4")}, recompute=recompute)
        assert len(executor.memory_plan.steps) < 100


def test_a_thousand_binds_leak_nothing(monkeypatch):
    monkeypatch.setattr(mx.runtime.cache, "MOST_STEPS", 200)  # the first binds fill the cache
    net = S.relu(S.FullyConnected(x, num_hidden=8))

    def bind_and_run(sizes):
        for size in sizes:
            train_step(net.simple_bind(mx.cpu(), x=(size, 64)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(gc.get_objects()), open_files()

    def open_files():
        return len(os.listdir("/dev/fd"))

    tracemalloc.start()
    try:
        before, after = bind_and_run(range(1, 50)), bind_and_run(range(50, 1050))
    finally:
        tracemalloc.stop()
    assert after[0] - before[0] < 100_000 and after[1] - before[1] < 500 and after[2] == before[2]


HUGE = """
import minigraph as mx
rows, columns = 2**16 + 3, 2**15
data = mx.nd.ones((rows, columns), dtype="int8")
data[rows - 1, columns - 2] = 7
data += data
last = mx.nd.take(data, mx.nd.array([rows - 1]))
print(data[rows - 1, columns - 3 :].asnumpy(), last.max().asscalar())
print(mx.nd.transpose(data)[columns - 2, rows - 2 :].asnumpy())
del data
image = mx.nd.full((1, 1, rows, columns), -1, dtype="float16")
image[0, 0, rows - 1, columns - 2] = 5
pooled = mx.nd.Pooling(image, kernel=(8, 8), stride=(8, 8), pooling_convention="full")
print(pooled[0, 0, -1, -2:].asnumpy())
"""


def free_memory():
    try:
        with open("/proc/meminfo") as file:
            return next(int(line.split()[1]) << 10 for line in file if "MemAvailable" in line)
    except OSError:
        return 0


@pytest.mark.skipif(free_memory() < 8 << 30, reason="needs 8 GiB of free memory")
def test_more_than_2_to_the_31_elements():
    lines = python("-c", HUGE, MINIGRAPH_CPU="native").stdout.splitlines()
    assert lines == ["[ 2 14  2] 14", "[ 2 14]", "[-1.  5.]"]
