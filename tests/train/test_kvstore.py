"""The key-value store's errors, its saved state, and its sums over two ranks."""

import json

import numpy as np
import pytest
from support import array
from support.training import on_two_ranks

import minigraph as mx

ones = mx.nd.ones


@pytest.fixture
def store():
    made = mx.kv.create()
    made.init([0, "b"], [ones(2), ones((3, 2))])
    return made


@pytest.mark.parametrize(
    "act, message",
    [
        (lambda kv: kv.init([1, 0], [ones(2), ones(2)]), "key 0 is given a first value twice"),
        (lambda kv: kv.push([0, 1], [ones(2) * 5, ones(2)]), "no key 1. To fix: call init"),
        (lambda kv: kv.push([0, "b"], [ones(2) * 5, ones(2)]), r"'b' has shape \(3, 2\)"),
        (lambda kv: kv.pushpull(0, ones(2) * 5, ones(3)), r"was given \(3,\)"),
        (lambda kv: kv.push([0, "b"], [ones(2)]), "2 keys need a list with as many"),
        (lambda kv: kv.push(0, np.ones(2)), "must be an NDArray"),
        (lambda kv: kv.pull(0), "must be an NDArray"),
        (lambda kv: kv.push(0.5, ones(2)), "an integer or a string"),
        (lambda kv: kv.row_sparse_pull("b", ones((3, 2)), row_ids=array([3])), "no row 3"),
        (lambda kv: kv.set_optimizer("sgd"), "must be an Optimizer"),
        (lambda kv: kv.save_optimizer_states("unused"), "call set_optimizer"),
    ],
)
def test_a_mistake_changes_nothing(store, act, message):
    with pytest.raises((mx.MXNetError, TypeError, ValueError), match=message):
        act(store)
    store.broadcast(1, ones(2), ones(2))
    store.pull(0, out := mx.nd.zeros(2))
    assert out.asnumpy().tolist() == [1, 1]


def test_the_store_shares_no_memory_with_its_caller(store):
    store.init(1, given := ones(2))
    store.push(0, given)
    given += 1
    store.pull([0, 1], outs := [mx.nd.zeros(2), mx.nd.zeros(2)])
    assert np.array(outs).tolist() == [[1, 1], [1, 1]]


def test_pull_says_that_it_leaves_a_sparse_array(store):
    out = mx.nd.zeros((3, 2), stype="row_sparse")
    with pytest.warns(UserWarning, match="row_sparse_pull"):
        store.pull("b", out)
    assert not out.asnumpy().any()
    store.pull("b", out, ignore_sparse=False)
    assert out.asnumpy().all()


def test_the_optimizers_state_is_saved(store, tmp_path):
    other, out = mx.kv.create(), mx.nd.zeros(2)
    for each in store, other:
        each.set_optimizer(mx.optimizer.SGD(learning_rate=1, momentum=0.5))
    store.pushpull(0, ones(2), out)
    store.save_optimizer_states(tmp_path / "states")
    other.init(0, out)
    other.load_optimizer_states(tmp_path / "states")
    other.pushpull(0, ones(2), out)
    assert out.asnumpy().tolist() == [-1.5, -1.5]


JOB = """
import json, os
os.environ["MINIGRAPH_CPU"] = "numpy"
own, out, seen = mx.nd.full((3, 1), store.rank + 1), mx.nd.zeros((3, 1)), {}
def note(name): seen[name] = out.asnumpy().ravel().tolist()
store.init(["a", "b", "noisy"], [own] * 3); store.pull("a", out); note("first")
store.push("a", [own, own]); store.pull("a", out); note("sum")
store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5))
store.pushpull("a", own, out); note("step")
store.push("b", mx.nd.sparse.row_sparse_array(([[2]], [store.rank]), (3, 1)))
store.pull("b", out); note("rows")
store._barrier()
try: store.push("ab"[store.rank], own)
except mx.MXNetError as error: seen["error"] = "out of step" in str(error)
mx.random.seed(store.rank)
store.set_optimizer(mx.optimizer.SGLD()); store.pushpull("noisy", own, out); note("noise")
from support.training import network, parameters
module = mx.mod.Module(network())
module.fit(digits(slice(store.rank, 24, 2)), kvstore=store, optimizer="sgld", num_epoch=1)
seen["module"] = parameters(module).tolist()
out[:] = own; note("untouched")
open(f"{store.rank}.json", "w").write(json.dumps(seen))
"""


def test_two_ranks_share_one_store(tmp_path):
    result = on_two_ranks(JOB, tmp_path)
    assert result.returncode == 0, result.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert (first.pop("untouched"), second.pop("untouched")) == ([1] * 3, [2] * 3)
    assert first == second and len(set(first.pop("noise"))) == 3 and first.pop("module")
    sums = {"first": [1] * 3, "sum": [6] * 3, "step": [4.5] * 3, "rows": [0, 0, 1]}
    assert first == {**sums, "error": True}
